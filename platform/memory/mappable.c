#include "platform/memory/mappable.h"

#include "lib/log.h"

void mappable_init(struct mappable *contents)
{
	*contents = (struct mappable){0};
	list_init(&contents->mappings);
}

void mappable_destroy(struct mappable *contents)
{
	INVARIANT(list_empty(&contents->mappings));
}

void mappable_changed(struct mappable *contents, uint64_t first_page, uint64_t end_page, bool copies_too)
{
	list_for_each (mapping, &contents->mappings, struct mapping_link, link)
		contents->invalidate(mapping, first_page, end_page, copies_too);
}

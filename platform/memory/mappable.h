/*
 * mappable: contents that can be mapped, as a filesystem shows them to the memory manager.
 *
 * The filesystem embeds one in each such inode, and a mapping keeps it alive by holding the open file.
 * Sleeping: only load.
 */
#pragma once
#include "lib/list.h"
#include "platform/memory/host_file.h"
#include "platform/memory/pool.h"

struct mapping_link {
	struct list link;
};

struct mappable {
	uint64_t size; /* in bytes; the filesystem keeps it current. Pages past it give SIGBUS */
	/* If set, the contents are this file's and page() is unused. Call mappable_changed after changing it. */
	struct host_file *host;
	/* Returns the page at index without a new reference. A hole gives 0, or with fill a new page, if there is room.
	 */
	pfn_t (*page)(struct mappable *contents, uint64_t index, bool fill);
	/*
	 * Optional, for contents that are fetched. page() holds up the kernel for a page that is not ready, so whoever
	 * may sleep calls load first. load returns 0 or a negative errno.
	 */
	bool (*is_ready)(struct mappable *contents, uint64_t index);
	int (*load)(struct mappable *contents, uint64_t index);
	/* Optional, for a host file that others can write: raises size if they have made it longer. */
	void (*notice_growth)(struct mappable *contents);
	bool has_no_holes; /* page() loads what it is asked for, so 0 is a failure */
	bool immutable;	   /* the contents never change while this is set, so they may be copied ahead */

	/* The memory manager's. */
	struct list mappings;	 /* of struct mapping_link */
	uint32_t shared_writers; /* mappings that write through to it, or could after mprotect */
	void (*invalidate)(struct mapping_link *link, uint64_t first_page, uint64_t end_page, bool copies_too);
};

/* Whether the byte at offset lies inside the contents. */
static inline bool mappable_reaches(struct mappable *contents, uint64_t offset)
{
	if (offset >= contents->size && contents->notice_growth)
		contents->notice_growth(contents);
	return offset < contents->size;
}

void mappable_init(struct mappable *contents);
void mappable_destroy(struct mappable *contents);
/*
 * The pages in [first_page, end_page) are gone or replaced. With copies_too, as on truncation, so are private
 * copies.
 */
void mappable_changed(struct mappable *contents, uint64_t first_page, uint64_t end_page, bool copies_too);

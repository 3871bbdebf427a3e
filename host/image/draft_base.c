/* Loads a stored image's tree into a draft. The contents stay where they are. */
#include <stdlib.h>
#include <sys/stat.h>

#include "host/image/draft.h"

static bool check(struct draft *draft, int error)
{
	return !error ||
	       draft_fail(draft, error == -ENOMEM ? "out of memory"
						  : "the image that it started from is damaged; import it again");
}

static bool load_inode(struct draft *draft, struct image_index *index, uint32_t number)
{
	struct draft_node *node = draft->base[number];
	struct image_inode inode;
	AUTO_TEXT struct text xattrs = {0}, target = {0};
	if (!check(draft, image_index_inode(index, number, &inode)) ||
	    !check(draft, image_index_xattrs(index, &inode, &xattrs)) ||
	    (S_ISLNK(inode.mode) && !check(draft, image_index_target(index, &inode, &target))) ||
	    !draft_describe(draft, node, &inode, &xattrs, &target))
		return false;
	if (S_ISREG(inode.mode) && inode.size) {
		node->is_base = true;
		node->inode.data = inode.data;
	}
	for (uint64_t position = 0; S_ISDIR(inode.mode) && position < inode.size; position++) {
		struct image_name entry;
		if (!check(draft, image_index_entry(index, &inode, position, &entry)) ||
		    !draft_link(draft, node, entry.name, draft->base[entry.number]))
			return false;
	}
	return true;
}

bool draft_load_base(struct draft *draft, struct image_index *index, int folder)
{
	uint32_t count = index->header.inode_count;
	draft->base_folder = folder;
	draft->base = calloc(count + 1, sizeof(struct draft_node *));
	if (!draft->base)
		return check(draft, -ENOMEM);
	for (uint32_t number = IMAGE_ROOT; number <= count; number++)
		if (!(draft->base[number] = number == IMAGE_ROOT ? draft->root : draft_add_node(draft)))
			return false;
	draft->base_count = count;
	for (uint32_t number = IMAGE_ROOT; number <= count; number++)
		if (!load_inode(draft, index, number))
			return false;
	return check(draft, image_index_settings(index, &draft->settings));
}

#include "host/image/save_stream.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "host/archive/inodes.h"
#include "host/base/descriptor.h"
#include "lib/util.h"

struct receiver {
	struct draft *draft;
	const struct save_source *source;
	uint64_t received;
	struct inodes linked;
	struct text linked_nodes; /* pointers, by their number there less 1 */
	struct draft_node *folders[SAVE_MAX_DEPTH];
	size_t depth;
	char buffer[IMAGE_MAX_XATTR_BYTES];
};

static bool require(struct receiver *receiver, bool well_formed)
{
	return well_formed || draft_fail(receiver->draft, "the sentry sent a malformed image");
}

static bool receive(struct receiver *receiver, void *bytes, size_t size)
{
	const struct save_source *source = receiver->source;
	receiver->received += size;
	if (receiver->received > source->max_bytes)
		return draft_fail(receiver->draft, "the sentry sent more than the sandbox could hold");
	for (size_t done = 0, count; done < size; done += count)
		if (!(count = source->receive(source->context, (char *)bytes + done, size - done)))
			return draft_fail(receiver->draft, "the sandbox's files did not all arrive");
	return true;
}

static bool receive_text(struct receiver *receiver, uint64_t size, struct text *text)
{
	if (!require(receiver, size <= sizeof receiver->buffer) || !receive(receiver, receiver->buffer, size))
		return false;
	if (size)
		text_append(text, receiver->buffer, size);
	return true;
}

static bool receive_contents(struct receiver *receiver, struct draft_node *node)
{
	uint64_t size = node->inode.size;
	AUTO_CLOSE int fd = size ? draft_create_contents(receiver->draft, node) : -1;
	if (size && fd < 0)
		return false;
	for (uint64_t at = 0;;) {
		struct save_run run = {0};
		if (!receive(receiver, &run, sizeof run))
			return false;
		if (!run.size)
			return true;
		/* Whole pages only, or each byte sent could cost the host a block. */
		if (!require(receiver, run.offset >= at && run.offset < size && run.size <= size - run.offset &&
					       run.size <= sizeof receiver->buffer &&
					       (run.size >= PAGE_BYTES || run.offset + run.size == size)) ||
		    !receive(receiver, receiver->buffer, run.size) ||
		    !draft_put_contents(receiver->draft, fd, receiver->buffer, run.size, run.offset))
			return false;
		at = run.offset + run.size;
	}
}

static struct draft_node *find_linked(struct receiver *receiver, uint64_t identity)
{
	uint64_t number = inodes_find(&receiver->linked, 0, identity);
	return number ? ((struct draft_node **)receiver->linked_nodes.bytes)[number - 1] : NULL;
}

static bool remember_linked(struct receiver *receiver, uint64_t identity, struct draft_node *node)
{
	if (!require(receiver, !find_linked(receiver, identity) && !S_ISDIR(node->inode.mode)))
		return false;
	text_append(&receiver->linked_nodes, &node, sizeof(struct draft_node *));
	return (!receiver->linked_nodes.failed && inodes_add(&receiver->linked, 0, identity)) ||
	       draft_fail(receiver->draft, "out of memory");
}

/* A base's node is changed in place, so that its names in folders that are never sent see the change too. */
static struct draft_node *node_for(struct receiver *receiver, const struct save_record *record)
{
	struct draft *draft = receiver->draft;
	if (!record->base)
		return draft_add_node(draft);
	struct draft_node *node = record->base <= draft->base_count ? draft->base[record->base] : NULL;
	if (!require(receiver, node && !((node->inode.mode ^ record->inode.mode) & S_IFMT)))
		return NULL;
	draft->base[record->base] = NULL;
	return node;
}

static struct draft_node *receive_inode(struct receiver *receiver, const struct save_record *record)
{
	const struct image_inode *inode = &record->inode;
	AUTO_TEXT struct text xattrs = {0}, target = {0};
	struct draft_node *node = node_for(receiver, record);
	if (!node || !receive_text(receiver, inode->xattr_size, &xattrs) ||
	    !receive_text(receiver, S_ISLNK(inode->mode) ? inode->size : 0, &target))
		return NULL;
	bool keeps_contents = S_ISREG(inode->mode) && !record->has_contents;
	uint64_t base_file = node->inode.data;
	if (!require(receiver, !keeps_contents || (node->is_base && inode->size == node->inode.size)) ||
	    !draft_describe(receiver->draft, node, inode, &xattrs, &target))
		return NULL;
	if (keeps_contents) {
		node->is_base = true;
		node->inode.data = base_file;
	} else if (S_ISREG(inode->mode) && !receive_contents(receiver, node)) {
		return NULL;
	}
	if (S_ISDIR(inode->mode)) {
		if (!require(receiver, receiver->depth < ARRAY_SIZE(receiver->folders)))
			return NULL;
		receiver->folders[receiver->depth++] = node;
	}
	return !record->identity || remember_linked(receiver, record->identity, node) ? node : NULL;
}

static bool receive_record(struct receiver *receiver)
{
	struct draft_node *folder = receiver->folders[receiver->depth - 1], *node;
	struct save_record record = {0};
	char name[NAME_MAX + 1] = {0};
	if (!receive(receiver, &record, sizeof record) || !receive(receiver, name, record.name_length))
		return false;
	if (record.kind == SAVE_INODE && record.base && !record.name_length)
		return receive_inode(receiver, &record);
	if (!require(receiver, record.kind == SAVE_END || image_name_is_valid(name, record.name_length)))
		return false;
	switch (record.kind) {
	case SAVE_END:
		receiver->depth--;
		return true;
	case SAVE_REMOVE: {
		struct draft_entry *entry = draft_find(folder, name);
		if (entry)
			entry->node = NULL;
		return true;
	}
	case SAVE_LINK:
		node = find_linked(receiver, record.identity);
		return require(receiver, node) && draft_link(receiver->draft, folder, name, node);
	case SAVE_INODE:
		node = receive_inode(receiver, &record);
		return node && draft_link(receiver->draft, folder, name, node);
	default:
		return require(receiver, false);
	}
}

static bool receive_root(struct receiver *receiver)
{
	struct save_record record = {0};
	if (!receive(receiver, &record, sizeof record) ||
	    !require(receiver, record.kind == SAVE_INODE && !record.name_length && S_ISDIR(record.inode.mode)))
		return false;
	struct draft_node *root = receive_inode(receiver, &record);
	if (root)
		receiver->draft->root = root;
	return root;
}

bool save_stream_apply(struct draft *draft, const struct save_source *source)
{
	struct receiver *receiver = calloc(1, sizeof *receiver);
	if (!receiver)
		return draft_fail(draft, "out of memory");
	receiver->draft = draft;
	receiver->source = source;
	bool applied = receive_root(receiver);
	while (applied && receiver->depth)
		applied = receive_record(receiver);
	inodes_free(&receiver->linked);
	text_free(&receiver->linked_nodes);
	free(receiver);
	return applied;
}

/* Turns a draft into a stored image. Inodes are numbered breadth first, so a folder's files lie together. */
#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "host/base/descriptor.h"
#include "host/image/draft.h"
#include "lib/util.h"

/* Past this many new files, one sync of the filesystem beats one of each. */
enum { MAX_FILES_SYNCED_SINGLY = 256 };

struct writer {
	struct draft *draft;
	struct image_header header;
	struct draft_node *folder, *last; /* the one being listed, and the end of the queue */
	bool has_loop;
	struct text table, rest; /* the header and inodes, and all that they point to */
	uint64_t next_name_offset;
};

static void number_entry(struct draft_entry *entry, void *context)
{
	struct writer *writer = context;
	struct draft_node *node = entry->node;
	writer->folder->inode.size++;
	writer->folder->inode.nlink += S_ISDIR(node->inode.mode);
	node->inode.nlink++;
	if (node->number) {
		writer->has_loop |= S_ISDIR(node->inode.mode);
		return;
	}
	node->number = ++writer->header.inode_count;
	node->next_to_visit = NULL;
	writer->last = writer->last->next_to_visit = node;
}

static bool number_nodes(struct writer *writer)
{
	struct draft_node *root = writer->last = writer->draft->root;
	root->number = writer->header.inode_count = IMAGE_ROOT;
	root->inode.nlink = 1;
	root->next_to_visit = NULL;
	for (writer->folder = root; writer->folder; writer->folder = writer->folder->next_to_visit) {
		if (!S_ISDIR(writer->folder->inode.mode))
			continue;
		writer->folder->inode.nlink++;
		draft_for_each(writer->folder, number_entry, writer);
	}
	return !writer->has_loop || draft_fail(writer->draft, "a folder has more than one name");
}

static bool sync_file(int folder, const char *name)
{
	AUTO_CLOSE int fd = openat(folder, name, O_RDONLY | O_CLOEXEC);
	return fd >= 0 && fsync(fd) == 0;
}

/* For a filesystem without hard links, or a file that has all it can have. */
static bool copy_file(int from_folder, const char *from_name, int to_folder, const char *to_name)
{
	AUTO_CLOSE int from = openat(from_folder, from_name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
	AUTO_CLOSE int to = from < 0 ? -1 : openat(to_folder, to_name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0444);
	ssize_t count = to < 0 ? -1 : 1;
	while (count > 0)
		count = copy_file_range(from, NULL, to, NULL, 1 << 30, 0);
	return count == 0 && fsync(to) == 0;
}

static bool share_base_file(struct draft *draft, struct draft_node *node)
{
	struct image_file_name from = image_file_name(node->inode.data), to = image_file_name(++draft->files);
	node->inode.data = draft->files;
	return linkat(draft->base_folder, from.text, draft->folder, to.text, 0) == 0 ||
	       copy_file(draft->base_folder, from.text, draft->folder, to.text);
}

static bool settle_files(struct writer *writer, bool syncs_singly)
{
	struct draft *draft = writer->draft;
	for (struct draft_node *node = draft->last_made; node; node = node->next_made) {
		if (!S_ISREG(node->inode.mode) || !node->inode.size || (node->is_base && !node->number))
			continue;
		struct image_file_name name = image_file_name(node->inode.data);
		writer->header.content_bytes += node->number ? node->inode.size : 0;
		bool settled = node->is_base  ? share_base_file(draft, node)
			       : node->number ? !syncs_singly || sync_file(draft->folder, name.text)
					      : unlinkat(draft->folder, name.text, 0) == 0;
		if (!settled)
			return false;
	}
	return true;
}

static uint64_t next_offset(const struct writer *writer)
{
	return sizeof writer->header + writer->header.inode_count * sizeof(struct image_inode) + writer->rest.size;
}

static uint64_t add_text(struct writer *writer, const struct text *text)
{
	uint64_t offset = next_offset(writer);
	if (!text->size)
		return 0;
	text_append(&writer->rest, text->bytes, text->size);
	return offset;
}

static void add_entry(struct draft_entry *entry, void *context)
{
	struct writer *writer = context;
	struct image_entry stored = {writer->next_name_offset, entry->node->number, strlen(entry->name),
				     IFTODT(entry->node->inode.mode)};
	writer->next_name_offset += stored.name_length;
	text_append(&writer->rest, &stored, sizeof stored);
}

static void add_name(struct draft_entry *entry, void *context)
{
	text_append(context, entry->name, strlen(entry->name));
}

static void add_inode(struct writer *writer, const struct draft_node *node)
{
	struct image_inode inode = node->inode;
	inode.xattr_size = node->xattrs.size;
	inode.xattr_offset = add_text(writer, &node->xattrs);
	if (S_ISLNK(inode.mode))
		inode.data = add_text(writer, &node->target);
	if (S_ISDIR(inode.mode)) {
		inode.data = next_offset(writer);
		writer->next_name_offset = inode.data + inode.size * sizeof(struct image_entry);
		draft_for_each(node, add_entry, writer);
		draft_for_each(node, add_name, &writer->rest);
	}
	text_append(&writer->table, &inode, sizeof inode);
}

static bool lay_out(struct writer *writer)
{
	struct draft *draft = writer->draft;
	text_append(&writer->table, &writer->header, sizeof writer->header);
	writer->header.settings_size = draft->settings.size;
	writer->header.settings_offset = add_text(writer, &draft->settings);
	for (const struct draft_node *node = draft->root; node; node = node->next_to_visit)
		add_inode(writer, node);
	if (writer->rest.size)
		text_append(&writer->table, writer->rest.bytes, writer->rest.size);
	return (!writer->table.failed && !writer->rest.failed && !draft->settings.failed) ||
	       draft_fail(draft, "out of memory");
}

static bool write_index(struct writer *writer)
{
	struct image_block block;
	writer->header.block_count = (writer->table.size - 1) / sizeof block.bytes + 1;
	memcpy(writer->table.bytes, &writer->header, sizeof writer->header);
	AUTO_CLOSE int fd =
		openat(writer->draft->folder, IMAGE_INDEX_NAME, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0444);
	for (uint64_t number = 0; fd >= 0 && number < writer->header.block_count; number++) {
		size_t start = number * sizeof block.bytes;
		block = (struct image_block){0};
		memcpy(block.bytes, writer->table.bytes + start, MIN(sizeof block.bytes, writer->table.size - start));
		block.checksum = image_block_checksum(&block, number);
		if (!write_all(fd, &block, sizeof block))
			return false;
	}
	return fd >= 0 && fsync(fd) == 0;
}

bool draft_write(struct draft *draft)
{
	struct writer writer = {.draft = draft, .header = {.version = IMAGE_VERSION, .created = time(NULL)}};
	memcpy(writer.header.magic, IMAGE_MAGIC, sizeof writer.header.magic);
	bool syncs_singly = draft->files <= MAX_FILES_SYNCED_SINGLY;
	bool written = number_nodes(&writer) && settle_files(&writer, syncs_singly) && lay_out(&writer) &&
		       write_index(&writer) && (syncs_singly ? fsync(draft->folder) : syncfs(draft->folder)) == 0;
	if (!written)
		draft_fail_to_write(draft);
	text_free(&writer.table);
	text_free(&writer.rest);
	return written;
}

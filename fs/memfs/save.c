/* Every change to an image is a pinned entry, so only the cache of names is walked, never the image itself. */
#include "fs/memfs/save.h"

#include <string.h>

#include "fs/memfs/internal.h"
#include "fs/vfs/dentry.h"
#include "fs/vfs/xattr.h"
#include "lib/image_index.h"
#include "runtime/charge.h"
#include "runtime/fiber.h"

enum { RUN_BYTES = 64 << 10 };

struct open_directory {
	struct dentry *entry, *child; /* both held; child is the cached one last sent */
	struct host_listing listing;  /* of a host directory, whose names come first */
	size_t position;
};

struct saver {
	struct save_sink *sink;
	struct tree sent; /* the files with several names, by inode number */
	struct open_directory directories[SAVE_MAX_DEPTH];
	size_t depth, used;
	char buffer[RUN_BYTES], contents[RUN_BYTES];
};

static int flush(struct saver *saver)
{
	size_t size = saver->used;
	saver->used = 0;
	return saver->sink->write(saver->sink, saver->buffer, size);
}

static int add(struct saver *saver, const void *bytes, size_t size)
{
	int error = size > sizeof saver->buffer - saver->used ? flush(saver) : 0;
	if (error || !size)
		return error;
	if (size >= sizeof saver->buffer)
		return saver->sink->write(saver->sink, bytes, size);
	memcpy(saver->buffer + saver->used, bytes, size);
	saver->used += size;
	return 0;
}

static int add_record(struct saver *saver, struct save_record record, const struct dentry *entry)
{
	record.name_length = entry && saver->depth ? entry->length : 0;
	return add(saver, &record, sizeof record) ?: add(saver, entry ? entry->name : "", record.name_length);
}

static int add_run(struct saver *saver, uint64_t offset, const void *bytes, size_t size)
{
	return add(saver, &(struct save_run){offset, size}, sizeof(struct save_run)) ?: add(saver, bytes, size);
}

static int add_host_contents(struct saver *saver, struct memfs_inode *self)
{
	int error = 0;
	for (int64_t at = 0; !error && at < self->inode.size; at += RUN_BYTES) {
		size_t size = MIN(RUN_BYTES, self->inode.size - at);
		struct iter to = iter_sentry(saver->contents, size);
		ssize_t count = host_node_read(lower_node(self), &to, at);
		error = count < 0 ? (int)count : count < size ? -EIO : add_run(saver, at, saver->contents, size);
	}
	return error;
}

static int add_pages(struct saver *saver, struct memfs_inode *self)
{
	uint64_t size = self->inode.size, end = align_up(size, PAGE_BYTES) >> PAGE_SHIFT;
	int error = 0;
	for (uint64_t index = 0; !error && (index = pages_next_present(&self->pages, index)) < end;) {
		struct page_run run = pages_run_at(&self->pages, index, MIN(end - index, RUN_BYTES / PAGE_BYTES));
		uint64_t offset = index << PAGE_SHIFT;
		error = add_run(saver, offset, pool_bytes(run.first), MIN(run.count * PAGE_BYTES, size - offset));
		index += run.count;
	}
	return error;
}

static int add_contents(struct saver *saver, struct memfs_inode *self)
{
	return (lower_node(self) ? add_host_contents(saver, self) : add_pages(saver, self)) ?: add_run(saver, 0, "", 0);
}

static uint32_t base_of(const struct memfs_inode *self)
{
	return self->origin ? self->origin->image_number : 0;
}

static bool reads_host_tree(const struct memfs_inode *self)
{
	return lower_node(self) && !base_of(self);
}

static int open_directory(struct saver *saver, struct dentry *entry)
{
	if (saver->depth == ARRAY_SIZE(saver->directories))
		return -ENAMETOOLONG;
	struct open_directory *directory = &saver->directories[saver->depth++];
	*directory = (struct open_directory){.entry = dentry_get(entry)};
	struct memfs_inode *self = memfs_inode(entry->inode);
	int error = reads_host_tree(self) ? host_listing_load(&directory->listing, lower_node(self)) : 0;
	return error == -EACCES ? 0 : error;
}

static void close_directory(struct saver *saver)
{
	struct open_directory *directory = &saver->directories[--saver->depth];
	host_listing_free(&directory->listing);
	dentry_put(directory->child);
	dentry_put(directory->entry);
}

static void collect_xattr(void *all, const char *name, const void *value, size_t size)
{
	image_xattr_append(all, &(struct image_xattr){name, value, size});
}

/* entry is NULL for a file that goes without a name. */
static int add_inode(struct saver *saver, struct inode *inode, struct dentry *entry, uint64_t identity)
{
	struct memfs_inode *self = memfs_inode(inode);
	AUTO_TEXT struct text xattrs = {0};
	xattr_for_each(inode, collect_xattr, &xattrs);
	if (xattrs.failed || xattrs.size > IMAGE_MAX_XATTR_BYTES)
		return xattrs.failed ? -ENOMEM : -E2BIG;
	struct save_record record = {
		.kind = SAVE_INODE,
		.has_contents = S_ISREG(inode->mode) && !(base_of(self) && lower_node(self)),
		.base = base_of(self),
		.identity = identity,
		.inode = {inode->mode, inode->uid, inode->gid, .mtime = inode->mtime.tv_sec,
			  .mtime_ns = inode->mtime.tv_nsec, .xattr_size = xattrs.size, .data = inode->rdev,
			  .size = inode->target ? strlen(inode->target) : inode->size},
	};
	int error = add_record(saver, record, entry) ?: add(saver, xattrs.bytes, xattrs.size);
	if (error)
		return error;
	if (inode->target)
		return add(saver, inode->target, record.inode.size);
	if (entry && S_ISDIR(inode->mode))
		return open_directory(saver, entry);
	return record.has_contents ? add_contents(saver, self) : 0;
}

/* Whether it is empty, new, and there only for something to be mounted on it. */
static bool is_bare_mount_point(const struct dentry *entry)
{
	const struct memfs_inode *self = memfs_inode(entry->inode);
	return entry->mounts && !self->origin && (S_ISDIR(self->inode.mode) ? !self->listed.root : !self->inode.size);
}

static int add_linked(struct saver *saver, struct inode *inode, struct dentry *entry)
{
	if (tree_find(&saver->sent, inode->ino))
		return add_record(saver, (struct save_record){SAVE_LINK, .identity = inode->ino}, entry);
	struct tree_node *note = heap_alloc(sizeof *note);
	if (!note)
		return -ENOMEM;
	tree_insert(&saver->sent, note, inode->ino);
	return add_inode(saver, inode, entry, inode->ino);
}

/* These may have been changed through a name that is gone, while their others were never looked up. */
static int add_kept_files(struct saver *saver, const struct origin *root)
{
	list_for_each (origin, &root->layer->kept, struct origin, kept) {
		int error = add_linked(saver, &origin->owner->inode, NULL);
		if (error)
			return error;
	}
	return 0;
}

static int add_entry(struct saver *saver, struct dentry *entry)
{
	struct inode *inode = entry->inode;
	if (!inode || is_bare_mount_point(entry))
		return entry->hides ? add_record(saver, (struct save_record){SAVE_REMOVE}, entry) : 0;
	struct memfs_inode *self = memfs_inode(inode);
	if (S_ISREG(inode->mode) && reads_host_tree(self) && host_node_open(lower_node(self), false) == -EACCES)
		return 0;
	if (S_ISDIR(inode->mode) || (inode->nlink <= 1 && !(self->origin && self->origin->is_indexed)))
		return add_inode(saver, inode, entry, 0);
	return add_linked(saver, inode, entry);
}

static int add_host_name(struct saver *saver, struct dentry *directory, const char *name)
{
	struct dentry *found;
	int error = dentry_lookup(directory, (struct name){name, strlen(name)}, &found);
	if (error)
		return error == -ENOENT || error == -EACCES ? 0 : error;
	AUTO_DENTRY struct dentry *entry = dentry_get(found);
	return entry->hides ? add_entry(saver, entry) : 0;
}

static int add_next(struct saver *saver)
{
	struct open_directory *directory = &saver->directories[saver->depth - 1];
	const struct linux_dirent64 *record = host_listing_at(&directory->listing, directory->position);
	if (record) {
		directory->position++;
		return add_host_name(saver, directory->entry, record->name);
	}
	struct list *next = directory->child ? directory->child->sibling.next : directory->entry->children.next;
	if (next == &directory->entry->children) {
		close_directory(saver);
		return add_record(saver, (struct save_record){SAVE_END}, NULL);
	}
	struct dentry *child = dentry_get(container_of(next, struct dentry, sibling));
	dentry_put(directory->child);
	directory->child = child;
	return directory->listing.is_loaded && child->hides ? 0 : add_entry(saver, child);
}

int memfs_save(struct dentry *root, struct save_sink *sink)
{
	/* This must work when the guest has filled its memory. */
	static struct saver saver;
	if (root->inode->file_ops != &memfs_directory_file_ops)
		return -EXDEV;
	saver.sink = sink;
	saver.used = 0;
	int error = add_inode(&saver, root->inode, root, 0);
	if (!error && base_of(memfs_inode(root->inode)))
		error = add_kept_files(&saver, memfs_inode(root->inode)->origin);
	for (; !error && saver.depth; fiber_yield_if_due())
		error = add_next(&saver);
	while (saver.depth)
		close_directory(&saver);
	for (struct tree_node *note; (note = saver.sent.root); heap_free(note))
		tree_remove(&saver.sent, note);
	return error ?: flush(&saver);
}

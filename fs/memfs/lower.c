/* The lower layer: host files that in-memory ones start out as. The host is asked once, and expected not to change. */
#include <string.h>

#include "fs/memfs/image.h"
#include "kernel/caller.h"
#include "runtime/charge.h"
#include "runtime/fiber.h"

void lower_forget(struct memfs_inode *self)
{
	struct origin *origin = self->origin;
	if (!origin)
		return;
	if (origin->is_indexed)
		hash_remove(&origin->layer->linked_files, &origin->by_number);
	host_node_put(origin->node);
	heap_free(origin);
	self->origin = NULL;
}

int lower_set_origin(struct memfs_inode *self, struct layer *layer, struct host_node *node, const struct stat *status)
{
	struct origin *origin = heap_alloc(sizeof *origin);
	if (!origin)
		return -ENOMEM;
	*origin = (struct origin){.layer = layer, .node = node, .owner = self, .kept = LIST_INIT(origin->kept)};
	self->origin = origin;
	host_tree_show(&layer->tree, status, &self->inode);
	if (S_ISDIR(status->st_mode)) {
		self->inode.ops = &memfs_lower_directory_ops;
	} else if (S_ISREG(status->st_mode)) {
		self->contents.size = status->st_size;
		self->contents.immutable = node;
	}
	return 0;
}

void lower_name_removed(struct memfs_inode *self)
{
	struct origin *origin = self->origin;
	if (!origin || !origin->is_indexed)
		return;
	bool was_kept = !list_empty(&origin->kept);
	if (self->inode.nlink && !was_kept) {
		list_append(&origin->layer->kept, &origin->kept);
		inode_get(&self->inode);
	} else if (!self->inode.nlink && was_kept) {
		list_remove(&origin->kept);
		inode_put(&self->inode);
	}
}

void lower_destroy_layers(struct memfs *fs)
{
	list_for_each (layer, &fs->layers, struct layer, link) {
		list_for_each (origin, &layer->kept, struct origin, kept)
			inode_put(&origin->owner->inode);
		hash_destroy(&layer->linked_files);
		image_layer_free(layer->image);
		heap_free(layer);
	}
}

void lower_set_number(struct memfs_inode *self, uint64_t number, bool is_linked)
{
	struct origin *origin = self->origin;
	self->inode.ino = number;
	origin->is_indexed = is_linked;
	if (is_linked)
		hash_insert(&origin->layer->linked_files, &origin->by_number, hash_word(number, 0));
}

struct inode *lower_find_linked(struct layer *layer, uint64_t number)
{
	for (struct hash_node *at = hash_first(&layer->linked_files, hash_word(number, 0)); at; at = hash_next(at)) {
		struct inode *inode = &container_of(at, struct origin, by_number)->owner->inode;
		if (inode->ino == number)
			return inode_get(inode);
	}
	return NULL;
}

static int describe(struct memfs_inode *self, const struct origin *directory, const char *name,
		    const struct stat *status)
{
	if (S_ISLNK(status->st_mode)) {
		AUTO_TEXT struct text target = {0};
		int error = host_node_readlink(directory->node, name, &target);
		self->inode.target = error ? NULL : heap_strndup(target.bytes, target.size);
		if (!self->inode.target)
			return error ?: -ENOMEM;
	}
	bool has_contents = S_ISDIR(status->st_mode) || S_ISREG(status->st_mode);
	struct host_node *node = has_contents ? host_node_create(directory->node, name, status) : NULL;
	int error = has_contents && !node ? -ENOMEM : lower_set_origin(self, directory->layer, node, status);
	if (error)
		host_node_put(node);
	return error;
}

int lower_list(const struct origin *directory, struct host_listing *listing)
{
	return directory->image_number ? image_layer_list(directory, listing)
				       : host_listing_load(listing, directory->node);
}

int lower_lookup(struct inode *dir, const char *name, struct inode **found)
{
	const struct origin *directory = memfs_inode(dir)->origin;
	if (directory->image_number)
		return image_layer_lookup(directory, name, found);
	struct stat status;
	int error = host_node_stat_child(directory->node, name, &status);
	if (error)
		return error;
	uint64_t number = host_tree_number(&directory->layer->tree, status.st_dev, status.st_ino);
	bool is_linked = !S_ISDIR(status.st_mode) && status.st_nlink > 1;
	if (is_linked && (*found = lower_find_linked(directory->layer, number)))
		return 0;
	struct memfs_inode *self = memfs_inode_create(memfs_of(dir), status.st_mode);
	if (!self)
		return -ENOMEM;
	error = describe(self, directory, name, &status);
	if (error) {
		inode_put(&self->inode);
		return error;
	}
	lower_set_number(self, number, is_linked);
	*found = &self->inode;
	return 0;
}

int lower_open(struct file *file)
{
	struct memfs_inode *self = memfs_inode(file->inode);
	if (!self->origin)
		return 0;
	bool needs_contents = lower_node(self) && !(file->flags & O_TRUNC);
	AUTO_HOST_NODE struct host_node *node = needs_contents ? host_node_get(lower_node(self)) : NULL;
	int fd = needs_contents ? host_node_open(node, false) : 0;
	if (!lower_node(self)) { /* copied up, perhaps meanwhile */
		needs_contents = false;
		fd = 0;
	}
	if (needs_contents && self->origin->image_number &&
	    (fd == -ENOENT || fd == -ESTALE || (fd >= 0 && node->size != self->inode.size)))
		return image_layer_damaged(self->origin->layer);
	if (fd < 0)
		return fd;
	/* If the host has replaced the file after all, at least it reads whole. */
	if (needs_contents && node->size != self->inode.size && !self->origin->open_files) {
		self->contents.size = self->inode.size = node->size;
		mappable_changed(&self->contents, 0, UINT64_MAX, true);
	}
	self->origin->open_files++;
	file->path.dentry->pinned |= file_is_writable(file);
	return 0;
}

static void stop_mapping_from_host(struct memfs_inode *self)
{
	if (self->contents.host)
		host_node_unhold(self->origin->node);
	self->contents.host = NULL;
}

void lower_release(struct file *file)
{
	struct memfs_inode *self = memfs_inode(file->inode);
	if (self->origin && file->opened_by_vfs && --self->origin->open_files == 0)
		stop_mapping_from_host(self);
}

ssize_t lower_read(struct memfs_inode *self, struct iter *to, int64_t offset)
{
	size_t beyond = to->left - MIN(to->left, (uint64_t)(self->inode.size - offset));
	to->left -= beyond;
	ssize_t size = host_node_read(self->origin->node, to, offset);
	to->left += beyond;
	return size;
}

static int copy_pages(struct memfs_inode *self, uint64_t first, uint64_t end)
{
	int error = memfs_fill(self, first, end, POOL_STALE);
	struct page_run run;
	for (uint64_t index = first; !error && index < end; index += run.count) {
		run = pages_run_at(&self->pages, index, end - index);
		char *bytes = pool_bytes(run.first);
		int64_t offset = (int64_t)index << PAGE_SHIFT;
		struct iter to = iter_sentry(bytes, MIN(run.count * PAGE_BYTES, (uint64_t)(self->inode.size - offset)));
		ssize_t copied = host_node_read(self->origin->node, &to, offset);
		if (copied < 0)
			return (int)copied;
		memset(bytes + copied, 0, run.count * PAGE_BYTES - copied);
	}
	return error;
}

/* Copies the next pages below end. A failure drops them all. */
static int copy_step(struct memfs_inode *self, uint64_t end)
{
	uint64_t blocks = self->inode.blocks, first = self->pages.count;
	int error = caller_is_killed() ? -EINTR : memfs_could_hold(self, end) ? 0 : -ENOSPC;
	error = error ?: copy_pages(self, first, MIN(end, first + PAGES_PER_STEP));
	uint64_t before = self->pages.count;
	if (error)
		pages_drop(&self->pages, 0, UINT64_MAX);
	memfs_count_pages(self, before);
	self->inode.blocks = blocks;
	return error;
}

static void leave_host(struct memfs_inode *self)
{
	memfs_count_pages(self, self->pages.count);
	stop_mapping_from_host(self);
	self->contents.immutable = false;
	mappable_changed(&self->contents, 0, UINT64_MAX, false);
	host_node_put(self->origin->node);
	self->origin->node = NULL;
}

/* Until the last step, readers use the host file. */
int lower_copy_up(struct memfs_inode *self, int64_t size)
{
	for (; unlikely(lower_node(self)); fiber_yield_if_due()) {
		uint64_t end = align_up(MIN(size, self->inode.size), PAGE_BYTES) >> PAGE_SHIFT;
		int error = self->pages.count < end ? copy_step(self, end) : 0;
		if (error)
			return error;
		if (self->pages.count >= end) {
			leave_host(self);
			break;
		}
	}
	return 0;
}

int lower_map(struct memfs_inode *self)
{
	if (self->contents.host)
		return 0;
	if (host_node_forbids_exec(self->origin->node))
		return lower_copy_up(self, self->inode.size);
	int fd = host_node_hold(self->origin->node);
	if (fd < 0)
		return fd == -ENFILE ? lower_copy_up(self, self->inode.size) : fd;
	self->contents.host = self->origin->node->file;
	return 0;
}

int lower_graft(struct dentry *entry, int fd, enum host_owners owners)
{
	struct inode *inode = entry->inode;
	struct stat status;
	struct host_node *node;
	int error = host_node_adopt(fd, false, &status, &node);
	if (error)
		return error;
	bool fits = node->is_directory ? inode->ops == &memfs_directory_ops && list_empty(&entry->children)
				       : inode->ops->open == lower_open && !inode->size && !memfs_inode(inode)->origin;
	struct layer *layer = fits ? heap_alloc(sizeof *layer) : NULL;
	if (layer) {
		layer->tree.owners = owners;
		list_init(&layer->kept);
		list_append(&memfs_of(inode)->layers, &layer->link);
	}
	if (!layer || lower_set_origin(memfs_inode(inode), layer, node, &status)) {
		host_node_put(node);
		return fits ? -ENOMEM : -EINVAL;
	}
	return 0;
}

/* Regular files. A read or write yields between chunks, so a long one is not atomic, as on Linux's own filesystems. */
#include <unistd.h>

#include "fs/vfs/regular.h"
#include "fs/workspace/internal.h"

/* Copying may fault a page of some workspace in, which must not evict the chunk. */
static ssize_t read_chunk(struct chunk *chunk, struct iter *to, size_t start, size_t end)
{
	size_t at = start;
	ssize_t size = 0;
	refcount_get_from_zero(&chunk->users);
	for (; at < end; at += size) {
		size_t wanted = MIN(end - at, PAGE_BYTES - at % PAGE_BYTES);
		pfn_t page = chunk->pages[at / PAGE_BYTES];
		size = page ? iter_put(to, (char *)pool_bytes(page) + at % PAGE_BYTES, wanted) : iter_zero(to, wanted);
		if (size <= 0)
			break;
	}
	refcount_put(&chunk->users);
	return at > start ? (ssize_t)(at - start) : size;
}

static ssize_t remote_read(struct file *file, struct iter *to, int64_t *position, unsigned io_flags)
{
	struct remote_inode *self = remote_inode(file->inode);
	int64_t start = *position, at = start;
	ssize_t size = 0;
	while (to->left && at < self->inode.size) {
		size_t within = at % CHUNK_BYTES, end = MIN(CHUNK_BYTES, within + MIN(to->left, self->inode.size - at));
		struct chunk *chunk;
		size = cache_find(self, at / CHUNK_BYTES, &chunk) ?: read_chunk(chunk, to, within, end);
		if (size <= 0)
			break;
		at += size;
		if (to->left)
			fiber_yield_if_due();
	}
	*position = at;
	return at > start ? at - start : size;
}

static ssize_t write_chunk(struct chunk *chunk, struct iter *from, size_t start)
{
	size_t at = start;
	ssize_t size = 0;
	refcount_get_from_zero(&chunk->users);
	for (; from->left && at < CHUNK_BYTES; at += size) {
		chunk->owner->inode.blocks += chunk->pages[at / PAGE_BYTES] ? 0 : PAGE_BYTES / S_BLKSIZE;
		pfn_t page = chunk_page(chunk, at);
		size = page ? iter_get(from, (char *)pool_bytes(page) + at % PAGE_BYTES, PAGE_BYTES - at % PAGE_BYTES)
			    : -ENOMEM;
		if (size <= 0)
			break;
		chunk_mark_dirty(chunk);
	}
	refcount_put(&chunk->users);
	return at > start ? (ssize_t)(at - start) : size;
}

static int begin_change(struct remote_inode *self)
{
	if (remote_fs(&self->inode)->write_error)
		return remote_fs(&self->inode)->write_error;
	self->inode.mode = regular_mode_after_write(&self->inode);
	inode_touch(&self->inode);
	self->changed = true;
	return 0;
}

/* A mapping may have written past the end, and that must not show once the file has grown. */
static void clear_past_end(struct remote_inode *self)
{
	cache_erase(self, self->inode.size, align_up(self->inode.size, PAGE_BYTES), false);
}

static void grow(struct remote_inode *self, int64_t size)
{
	self->contents.size = self->inode.size = MAX(self->inode.size, size);
	self->changed = true;
}

/* Appending never yields, so that two appends do not mix. */
static ssize_t remote_write(struct file *file, struct iter *from, int64_t *position, unsigned io_flags)
{
	struct remote_inode *self = remote_inode(file->inode);
	int64_t start = io_flags & IO_APPEND ? self->inode.size : *position, at = start;
	ssize_t size = from->left ? regular_limit_write(from, start) ?: begin_change(self) : 0;
	while (size >= 0 && from->left) {
		if (at > self->inode.size)
			clear_past_end(self);
		struct chunk *chunk;
		size = cache_find(self, at / CHUNK_BYTES, &chunk) ?: write_chunk(chunk, from, at % CHUNK_BYTES);
		if (size <= 0)
			break;
		*position = at += size;
		grow(self, at);
		if (from->left && !(io_flags & IO_APPEND))
			fiber_yield_if_due();
	}
	return at > start ? at - start : size;
}

static int64_t remote_seek(struct file *file, int64_t offset, int whence)
{
	int64_t size = file->inode->size;
	if (whence != SEEK_DATA && whence != SEEK_HOLE)
		return file_seek_within(file, offset, whence, size);
	if (offset < 0 || offset >= size)
		return -ENXIO;
	cache_write_back(remote_inode(file->inode));
	request_begin(whence == SEEK_DATA ? WORKSPACE_SEEK_DATA : WORKSPACE_SEEK_HOLE, file->inode)->head.argument =
		offset / CHUNK_BYTES;
	int error = request_ask(remote_fs(file->inode));
	if (error)
		return error;
	return file->position = MAX(offset, (int64_t)MIN(monitor_reply.head.value * CHUNK_BYTES, (uint64_t)size));
}

static int remote_mappable(struct file *file, bool shared_write, struct mappable **contents)
{
	*contents = &remote_inode(file->inode)->contents;
	return shared_write ? begin_change(remote_inode(file->inode)) : 0;
}

/* No space is set aside: every write takes new space, as on other copy-on-write filesystems. */
static int remote_allocate(struct file *file, int mode, int64_t offset, int64_t size)
{
	struct remote_inode *self = remote_inode(file->inode);
	bool grows = !(mode & FALLOC_FL_KEEP_SIZE) && offset + size > self->inode.size;
	if (mode & ~(FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE))
		return -EOPNOTSUPP;
	int error = (grows ? regular_may_grow(offset + size) : 0) ?: begin_change(self);
	if (error)
		return error;
	if (mode & (FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE)) {
		cache_erase(self, offset, offset + size, false);
		struct workspace_request *request = &request_begin(WORKSPACE_PUNCH, &self->inode)->head;
		request->argument = offset;
		request->status.size = size;
		request_send_late(remote_fs(&self->inode));
	}
	if (grows) {
		clear_past_end(self);
		grow(self, offset + size);
	}
	return remote_inode_save(self);
}

static void remote_release(struct file *file)
{
	if (file_is_writable(file) && file->inode->nlink)
		remote_inode_save(remote_inode(file->inode));
	cache_trim_soon();
}

const struct file_ops remote_file_ops = {
	.read = remote_read,
	.write = remote_write,
	.seek = remote_seek,
	.mappable = remote_mappable,
	.sync = remote_sync,
	.allocate = remote_allocate,
	.release = remote_release,
};

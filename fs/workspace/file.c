/*
 * Regular files. Those who change one take turns, but a long write sleeps between chunks, so a reader or a commit may
 * see part of it, as on Linux's own filesystems.
 */
#include <unistd.h>

#include "fs/vfs/regular.h"
#include "fs/workspace/internal.h"
#include "kernel/caller.h"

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

/* Returns false if the caller was killed. */
static bool pause_between_chunks(const struct iter *it, int64_t done)
{
	if (done % ITER_STEP_BYTES < CHUNK_BYTES)
		return iter_next_step(it);
	fiber_yield_if_due();
	return true;
}

static ssize_t remote_read(struct file *file, struct iter *to, int64_t *position, unsigned io_flags)
{
	struct remote_inode *self = remote_inode(file->inode);
	int64_t start = *position, at = start;
	ssize_t size = 0;
	while (to->left && at < self->inode.size) {
		struct chunk *chunk;
		size = cache_find(self, at / CHUNK_BYTES, CHUNK_READ, &chunk);
		if (size || at >= self->inode.size) /* it may have been truncated meanwhile */
			break;
		size_t within = at % CHUNK_BYTES, end = MIN(CHUNK_BYTES, within + MIN(to->left, self->inode.size - at));
		size = read_chunk(chunk, to, within, end);
		if (size <= 0)
			break;
		at += size;
		if (to->left && !pause_between_chunks(to, at - start))
			break;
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
	}
	refcount_put(&chunk->users);
	return at > start ? (ssize_t)(at - start) : size;
}

/* The credit for it is there. */
static void note_change(struct remote_inode *self)
{
	self->inode.mode = regular_mode_after_write(&self->inode);
	inode_touch(&self->inode);
	remote_inode_mark_dirty(self);
}

/* A mapping may have written past the end, and that must not show once the file has grown. */
static void clear_past_end(struct remote_inode *self)
{
	cache_erase(self, self->inode.size, align_up(self->inode.size, PAGE_BYTES));
}

static ssize_t remote_write(struct file *file, struct iter *from, int64_t *position, unsigned io_flags)
{
	struct remote_inode *self = remote_inode(file->inode);
	AUTO_UNLOCK struct mutex *held = mutex_lock(&self->inode.writing);
	int64_t start = io_flags & IO_APPEND ? self->inode.size : *position, at = start;
	ssize_t size = from->left ? regular_limit_write(from, start) ?: remote_drop_capabilities(&self->inode) : 0;
	while (size >= 0 && from->left) {
		struct chunk *chunk;
		size = cache_find(self, at / CHUNK_BYTES, CHUNK_WRITE, &chunk);
		if (size)
			break;
		if (at > self->inode.size)
			clear_past_end(self);
		note_change(self);
		size = write_chunk(chunk, from, at % CHUNK_BYTES);
		if (size <= 0)
			break;
		*position = at += size;
		self->contents.size = self->inode.size = MAX(self->inode.size, at);
		if (from->left && !pause_between_chunks(from, at - start))
			break;
	}
	return at > start ? at - start : size;
}

static int64_t remote_seek(struct file *file, int64_t offset, int whence)
{
	struct remote_inode *self = remote_inode(file->inode);
	int64_t size = file->inode->size;
	if ((whence != SEEK_DATA && whence != SEEK_HOLE) || offset < 0 || offset >= size)
		return file_seek_within(file, offset, whence, size);
	cache_write_back(self, false);
	if (!list_empty(&self->dirty_chunks)) /* a mapping may be filling any hole */
		return file_seek_within(file, offset, whence, size);
	struct call call = call_about(whence == SEEK_DATA ? WORKSPACE_SEEK_DATA : WORKSPACE_SEEK_HOLE, file->inode);
	call.request.head.argument = offset / CHUNK_BYTES;
	int error = call_make(remote_fs(file->inode), &call);
	if (error)
		return error;
	return file->position = MAX(offset, (int64_t)MIN(call.reply.value * CHUNK_BYTES, (uint64_t)size));
}

static int remote_mappable(struct file *file, bool shared_write, struct mappable **contents)
{
	*contents = &remote_inode(file->inode)->contents;
	int error = shared_write ? credit_wait(remote_fs(file->inode), 0, NEED_TO_REWRITE, MAY_SLEEP) : 0;
	if (shared_write && !error)
		note_change(remote_inode(file->inode));
	return error;
}

/* Returns at a moment when a PUNCH can be paid for, and no WRITE still needs the file's pages. */
static int prepare_to_erase(struct remote_inode *self, enum workspace_need need)
{
	struct remote_fs *fs = remote_fs(&self->inode);
	for (;;) {
		int error = credit_wait(fs, WORKSPACE_PUNCH_COST, need, MAY_SLEEP);
		if (error || !self->pending_writes)
			return error;
		channel_wait(&fs->channel, MAY_SLEEP);
	}
}

/* Erases in the monitor what was just erased in the cache. Dirty chunks go first, so that it can count the blocks. */
static int punch_stored(struct remote_inode *self, uint64_t start, uint64_t end)
{
	struct remote_fs *fs = remote_fs(&self->inode);
	struct call call = call_about(WORKSPACE_PUNCH, &self->inode);
	call.request.head.argument = start;
	call.request.head.status.size = end - start;
	cache_write_back(self, false);
	fs->credit -= WORKSPACE_PUNCH_COST;
	int error = call_make(fs, &call);
	if (error)
		note_lost_write(self, error);
	else
		remote_set_blocks(self, &call.reply.status);
	return error;
}

static int shrink(struct remote_inode *self, int64_t size)
{
	/* Damage to a chunk that is partly kept refuses the truncation, before anything has changed. */
	struct chunk *chunk;
	int error = size % CHUNK_BYTES ? cache_find(self, size / CHUNK_BYTES, CHUNK_READ, &chunk) : 0;
	error = error ?: prepare_to_erase(self, NEED_TO_FREE);
	if (error)
		return error;
	bool is_stored = self->stored_size > (uint64_t)size;
	self->contents.size = self->inode.size = size;
	self->stored_size = MIN(self->stored_size, (uint64_t)size);
	inode_touch(&self->inode);
	remote_inode_mark_dirty(self);
	mappable_changed(&self->contents, align_up(size, PAGE_BYTES) / PAGE_BYTES, UINT64_MAX, true);
	uint64_t erased = cache_erase_limit(self, size, UINT64_MAX);
	cache_erase(self, size, erased);
	if (is_stored || size)
		error = punch_stored(self, size, INT64_MAX);
	/* Nothing reads or writes the chunks past the end meanwhile. */
	for (uint64_t start; (start = erased) < UINT64_MAX; fiber_yield_if_due())
		cache_erase(self, start, erased = cache_erase_limit(self, start, UINT64_MAX));
	if (!error && !size) {
		self->inode.blocks = 0;
		self->lost_write = 0;
	}
	return error;
}

int remote_truncate(struct remote_inode *self, int64_t size)
{
	if (size < self->inode.size)
		return shrink(self, size);
	int error = credit_wait(remote_fs(&self->inode), 0, NEED_TO_REWRITE, MAY_SLEEP);
	if (error)
		return error;
	clear_past_end(self);
	self->contents.size = self->inode.size = size;
	inode_touch(&self->inode);
	remote_inode_mark_dirty(self);
	return 0;
}

static int punch(struct remote_inode *self, uint64_t start, uint64_t end)
{
	int error = 0;
	for (uint64_t stop; !error && start < end; start = stop) {
		error = prepare_to_erase(self, NEED_TO_FREE);
		if (error)
			break;
		stop = cache_erase_limit(self, start, end);
		note_change(self);
		mappable_changed(&self->contents, align_up(start, PAGE_BYTES) / PAGE_BYTES, stop / PAGE_BYTES, false);
		cache_erase(self, start, stop);
		error = punch_stored(self, start, stop);
		fiber_yield_if_due();
	}
	return error;
}

/* Refuses at once what cannot fit, rather than filling the disk to find out. A commit frees what was removed. */
static int check_room(struct remote_inode *self, uint64_t size)
{
	struct remote_fs *fs = remote_fs(&self->inode);
	for (bool has_committed = false;; has_committed = true) {
		struct call call = call_about(WORKSPACE_SPACE, NULL);
		int error = call_make(fs, &call);
		if (error || size <= call.reply.value + self->inode.blocks * S_BLKSIZE)
			return error;
		if ((error = has_committed ? -ENOSPC : commit_now(fs)))
			return error;
	}
}

/* Has the monitor store the range's zeros. Writing to it is then rewriting, for which there is always room. */
static int take_room(struct remote_inode *self, uint64_t start, uint64_t end)
{
	for (; start < end; fiber_yield_if_due()) {
		uint64_t index = start / CHUNK_BYTES;
		start = MIN(end, (index + 1) * CHUNK_BYTES);
		struct call call = call_about(WORKSPACE_ALLOCATE, &self->inode);
		call.request.head.argument = start - 1;
		int error = caller_is_killed() ? -EINTR : call_change(remote_fs(&self->inode), &call);
		if (error)
			return error;
		self->stored_size = MAX(self->stored_size, start);
		remote_set_blocks(self, &call.reply.status);
		struct chunk *cached = tree_entry(tree_find(&self->chunks, index), struct chunk, node);
		if (cached)
			cached->is_stored = true;
	}
	return 0;
}

/* Nothing is stored past a file's end, so no room can be kept there. */
static int remote_allocate(struct file *file, int mode, int64_t offset, int64_t size)
{
	struct remote_inode *self = remote_inode(file->inode);
	AUTO_UNLOCK struct mutex *held = mutex_lock(&self->inode.writing);
	int64_t end = offset + size, old_size = self->inode.size;
	if (mode & FALLOC_FL_PUNCH_HOLE)
		return remote_drop_capabilities(&self->inode) ?: punch(self, offset, end);
	bool grows = end > old_size;
	if (mode & ~(FALLOC_FL_KEEP_SIZE | FALLOC_FL_ZERO_RANGE) || (grows && mode & FALLOC_FL_KEEP_SIZE)) {
		note_unsupported("fallocate mode %#x in a workspace", mode);
		return -EOPNOTSUPP;
	}
	int error = (grows ? regular_may_grow(end) : 0) ?: check_room(self, size);
	error = error ?: remote_drop_capabilities(&self->inode);
	if (!error && mode & FALLOC_FL_ZERO_RANGE)
		error = punch(self, offset, end);
	/* The file grows first, or a commit meanwhile would cut the new room off again. */
	if (!error && grows && !(error = remote_truncate(self, end)))
		note_change(self);
	error = error ?: take_room(self, offset, end);
	if (error && self->inode.size > old_size)
		(void)!shrink(self, old_size);
	return error;
}

static void remote_release(struct file *file)
{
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

/*
 * The contents of in-memory files. Long work yields between steps. Whoever changes a file holds inode.writing, so
 * writes do not mix; as on Linux, a long read may see part of one.
 */
#include <string.h>
#include <unistd.h>

#include "fs/memfs/internal.h"
#include "fs/vfs/regular.h"
#include "fs/vfs/xattr.h"
#include "kernel/caller.h"
#include "runtime/charge.h"
#include "runtime/fiber.h"

#define WRITE_SEALS (F_SEAL_WRITE | F_SEAL_FUTURE_WRITE)

static uint64_t pages_for(uint64_t bytes)
{
	return align_up(bytes, PAGE_BYTES) >> PAGE_SHIFT;
}

static void set_size(struct memfs_inode *self, int64_t size)
{
	self->contents.size = self->inode.size = size;
}

/* Gets up to run->count pages for the hole at index, and their slots. NULL if there is no room. */
static pfn_t *allocate(struct memfs_inode *self, uint64_t index, struct page_run *run, enum pool_fill fill)
{
	run->count = MIN(run->count, memfs_page_room(self));
	pfn_t *slots = run->count ? pages_slot(&self->pages, index) : NULL;
	run->first = slots ? pool_alloc_run(&run->count, fill) : 0;
	return run->first ? slots : NULL;
}

/* The same for a write, which can be refused while a page of a mapping could still be had. */
static pfn_t *allocate_to_write(struct memfs_inode *self, uint64_t index, struct page_run *run, enum pool_fill fill)
{
	if (memfs_of(&self->inode)->is_disk)
		run->count = MIN(run->count, caller_room_for_files() / PAGE_BYTES);
	return allocate(self, index, run, fill);
}

/* A slot may have been filled meanwhile, by a copy from a mapping of this very file. */
static void install(struct memfs_inode *self, pfn_t *slots, struct page_run run)
{
	uint64_t before = self->pages.count;
	for (uint32_t i = 0; i < run.count; i++) {
		if (unlikely(slots[i])) {
			memcpy(pool_bytes(slots[i]), pool_bytes(run.first + i), PAGE_BYTES);
			pool_put(run.first + i);
		} else {
			slots[i] = run.first + i;
			self->pages.count++;
		}
	}
	memfs_count_pages(self, before);
}

static void holes_filled(struct memfs_inode *self, uint64_t first, uint64_t count)
{
	if (!list_empty(&self->contents.mappings))
		mappable_changed(&self->contents, first, first + count, false);
}

bool memfs_could_hold(const struct memfs_inode *self, uint64_t pages)
{
	return pages <= MIN(memfs_page_room(self), charge_usage()->limit / PAGE_BYTES) + self->pages.count;
}

int memfs_fill(struct memfs_inode *self, uint64_t first, uint64_t end, enum pool_fill fill)
{
	for (struct page_run run; first < end; first += run.count) {
		run = pages_run_at(&self->pages, first, end - first);
		if (run.first)
			continue;
		pfn_t *slots = allocate_to_write(self, first, &run, fill);
		if (!slots)
			return -ENOSPC;
		install(self, slots, run);
	}
	return 0;
}

static pfn_t page_for_mapping(struct mappable *contents, uint64_t index, bool fill)
{
	struct memfs_inode *self = container_of(contents, struct memfs_inode, contents);
	struct page_run run = pages_run_at(&self->pages, index, 1);
	pfn_t *slots = fill && !run.first ? allocate(self, index, &run, POOL_ZEROED) : NULL;
	if (slots)
		install(self, slots, run);
	return run.first;
}

static void drop_pages(struct memfs_inode *self, uint64_t first, uint64_t end, bool copies_too)
{
	uint64_t before = self->pages.count;
	mappable_changed(&self->contents, first, end, copies_too);
	pages_drop(&self->pages, first, end);
	memfs_count_pages(self, before);
}

/* Zeros from start to end or to the end of start's page, whichever comes first. */
static void zero_part_of_page(struct memfs_inode *self, uint64_t start, uint64_t end)
{
	end = MIN(end, align_up(start, PAGE_BYTES));
	pfn_t page = start < end ? pages_run_at(&self->pages, start >> PAGE_SHIFT, 1).first : 0;
	if (page)
		memset((char *)pool_bytes(page) + start % PAGE_BYTES, 0, end - start);
}

void memfs_contents_init(struct memfs_inode *self)
{
	self->inode.file_ops = &memfs_file_ops;
	mappable_init(&self->contents);
	self->contents.page = page_for_mapping;
}

void memfs_contents_destroy(struct memfs_inode *self)
{
	drop_pages(self, 0, UINT64_MAX, true);
	mappable_destroy(&self->contents);
}

int memfs_truncate(struct memfs_inode *self, int64_t size)
{
	AUTO_UNLOCK struct mutex *writing = mutex_lock(&self->inode.writing);
	int error = lower_copy_up(self, size);
	if (error)
		return error;
	int64_t old_size = self->inode.size;
	if (size != old_size && (self->seals & (size < old_size ? F_SEAL_SHRINK : F_SEAL_GROW)))
		return -EPERM;
	set_size(self, size);
	/* When it grows too: a mapping may have written past the old end. */
	zero_part_of_page(self, MIN(size, old_size), UINT64_MAX);
	if (size <= old_size)
		drop_pages(self, pages_for(size), UINT64_MAX, true);
	inode_touch(&self->inode);
	return 0;
}

static ssize_t read_pages(struct memfs_inode *self, struct iter *to, uint64_t start, uint64_t end)
{
	uint64_t at = start;
	for (uint64_t step_end = start + ITER_STEP_BYTES; at < end;) {
		if (unlikely(at >= step_end)) {
			end = iter_next_step(to) ? MIN(end, (uint64_t)self->inode.size) : at;
			step_end = at + ITER_STEP_BYTES;
			continue;
		}
		size_t within = at % PAGE_BYTES;
		struct page_run run = pages_run_at(&self->pages, at >> PAGE_SHIFT, pages_for(within + end - at));
		size_t wanted = MIN(end - at, run.count * PAGE_BYTES - within);
		ssize_t size = run.first ? iter_put(to, (char *)pool_bytes(run.first) + within, wanted)
					 : iter_zero(to, wanted);
		if (size < 0 && at == start)
			return size;
		at += MAX(size, 0);
		if (size != wanted)
			break;
	}
	return (ssize_t)(at - start);
}

static ssize_t memfs_read(struct file *file, struct iter *to, int64_t *position, unsigned io_flags)
{
	struct memfs_inode *self = memfs_inode(file->inode);
	if (*position >= self->inode.size || !to->left)
		return 0;
	ssize_t size;
	if (lower_node(self)) {
		size = lower_read(self, to, *position);
	} else {
		size = read_pages(self, to, *position, MIN(*position + to->left, (uint64_t)self->inode.size));
		regular_note_access(file);
	}
	*position += MAX(size, 0);
	return size;
}

/* New pages are written before the file gets them, so only what the write leaves over needs zeroing. */
static ssize_t write_hole(struct memfs_inode *self, struct iter *from, uint64_t at, struct page_run run)
{
	size_t within = at % PAGE_BYTES;
	pfn_t *slots = allocate_to_write(self, at >> PAGE_SHIFT, &run, POOL_STALE);
	if (!slots)
		return -ENOSPC;
	char *bytes = pool_bytes(run.first);
	ssize_t size = iter_get(from, bytes + within, run.count * PAGE_BYTES - within);
	uint32_t used = size > 0 ? pages_for(within + size) : 0;
	if (used < run.count)
		pool_put_run(run.first + used, run.count - used);
	if (!used)
		return size;
	memset(bytes, 0, within);
	memset(bytes + within + size, 0, used * PAGE_BYTES - within - size);
	install(self, slots, (struct page_run){run.first, used});
	holes_filled(self, at >> PAGE_SHIFT, used);
	return size;
}

static ssize_t write_pages(struct memfs_inode *self, struct iter *from, uint64_t start)
{
	uint64_t at = start;
	for (uint64_t step_end = start + ITER_STEP_BYTES; from->left;) {
		/* Telling a file's mappings of each hole that is filled can be a step's work too. */
		if (unlikely(at >= step_end || (at > start && !list_empty(&self->contents.mappings)))) {
			set_size(self, MAX(self->inode.size, (int64_t)at));
			if (!iter_next_step(from))
				break;
			step_end = at + ITER_STEP_BYTES;
		}
		size_t within = at % PAGE_BYTES;
		struct page_run run = pages_run_at(&self->pages, at >> PAGE_SHIFT, pages_for(within + from->left));
		ssize_t size = run.first ? iter_get(from, (char *)pool_bytes(run.first) + within,
						    run.count * PAGE_BYTES - within)
					 : write_hole(self, from, at, run);
		if (size <= 0)
			return at > start ? (ssize_t)(at - start) : size;
		at += size;
	}
	return (ssize_t)(at - start);
}

static void begin_change(struct memfs_inode *self)
{
	xattr_drop_capabilities(&self->inode);
	self->inode.mode = regular_mode_after_write(&self->inode);
	inode_touch(&self->inode);
}

static ssize_t memfs_write(struct file *file, struct iter *from, int64_t *position, unsigned io_flags)
{
	struct memfs_inode *self = memfs_inode(file->inode);
	if (!from->left)
		return 0;
	AUTO_UNLOCK struct mutex *writing = mutex_lock(&self->inode.writing);
	int error = lower_copy_up(self, self->inode.size);
	int64_t start = io_flags & IO_APPEND ? self->inode.size : *position;
	error = error ?: regular_limit_write(from, start);
	if (error)
		return error;
	if ((self->seals & WRITE_SEALS) || ((self->seals & F_SEAL_GROW) && start + from->left > self->contents.size))
		return -EPERM;
	begin_change(self);
	zero_part_of_page(self, self->inode.size, start);
	ssize_t size = write_pages(self, from, start);
	if (size <= 0)
		return size;
	*position = start + size;
	set_size(self, MAX(self->inode.size, *position));
	return size;
}

static int64_t memfs_seek(struct file *file, int64_t offset, int whence)
{
	struct memfs_inode *self = memfs_inode(file->inode);
	int64_t size = self->inode.size;
	if ((whence != SEEK_DATA && whence != SEEK_HOLE) || lower_node(self))
		return file_seek_within(file, offset, whence, size);
	if (offset < 0 || offset >= size)
		return -ENXIO;
	uint64_t index = whence == SEEK_DATA ? pages_next_present(&self->pages, offset >> PAGE_SHIFT)
					     : pages_next_hole(&self->pages, offset >> PAGE_SHIFT);
	if (index >= pages_for(size))
		return whence == SEEK_DATA ? -ENXIO : (file->position = size);
	return file->position = MAX(offset, (int64_t)(index << PAGE_SHIFT));
}

static int memfs_mappable(struct file *file, bool shared_write, struct mappable **contents)
{
	struct memfs_inode *self = memfs_inode(file->inode);
	*contents = &self->contents;
	if (!shared_write && (!lower_node(self) || self->contents.host))
		return 0;
	AUTO_UNLOCK struct mutex *writing = mutex_lock(&self->inode.writing);
	if (shared_write && (self->seals & WRITE_SEALS))
		return -EPERM;
	if (!shared_write)
		return lower_node(self) ? lower_map(self) : 0;
	int error = lower_copy_up(self, self->inode.size);
	if (!error)
		begin_change(self);
	return error;
}

static void punch_hole(struct memfs_inode *self, uint64_t start, uint64_t end)
{
	zero_part_of_page(self, start, end);
	if (pages_for(start) > end >> PAGE_SHIFT)
		return;
	pfn_t last = pages_run_at(&self->pages, end >> PAGE_SHIFT, 1).first;
	if (last)
		memset(pool_bytes(last), 0, end % PAGE_BYTES);
	drop_pages(self, pages_for(start), end >> PAGE_SHIFT, false);
}

static int fill_in_steps(struct memfs_inode *self, uint64_t first, uint64_t end)
{
	if (!memfs_could_hold(self, end - first))
		return -ENOSPC;
	for (;; fiber_yield_if_due()) {
		uint64_t count = MIN(end - first, PAGES_PER_STEP);
		int error = caller_is_killed() ? -EINTR : memfs_fill(self, first, first + count, POOL_ZEROED);
		holes_filled(self, first, count);
		first += count;
		if (error || first == end)
			return error;
	}
}

static int reserve(struct memfs_inode *self, int64_t start, int64_t end, bool keep_size)
{
	int error = fill_in_steps(self, start >> PAGE_SHIFT, pages_for(end));
	int64_t old_size = self->inode.size;
	if (error && pages_for(end) > pages_for(old_size)) {
		drop_pages(self, MAX(pages_for(old_size), (uint64_t)start >> PAGE_SHIFT), pages_for(end), false);
	} else if (!error && !keep_size && end > old_size) {
		zero_part_of_page(self, old_size, UINT64_MAX);
		set_size(self, end);
	}
	return error;
}

static int memfs_allocate(struct file *file, int mode, int64_t offset, int64_t size)
{
	struct memfs_inode *self = memfs_inode(file->inode);
	AUTO_UNLOCK struct mutex *writing = mutex_lock(&self->inode.writing);
	bool punches = mode & FALLOC_FL_PUNCH_HOLE, erases = punches || (mode & FALLOC_FL_ZERO_RANGE);
	bool grows = !punches && offset + size > self->inode.size;
	if (mode & ~(FALLOC_FL_KEEP_SIZE | FALLOC_FL_PUNCH_HOLE | FALLOC_FL_ZERO_RANGE))
		return -EOPNOTSUPP;
	if ((erases && (self->seals & WRITE_SEALS)) || (grows && (self->seals & F_SEAL_GROW)))
		return -EPERM;
	int error = (grows ? regular_may_grow(offset + size) : 0) ?: lower_copy_up(self, self->inode.size);
	if (error)
		return error;
	begin_change(self);
	if (erases)
		punch_hole(self, offset, offset + size);
	return punches ? 0 : reserve(self, offset, offset + size, mode & FALLOC_FL_KEEP_SIZE);
}

const struct file_ops memfs_file_ops = {
	.read = memfs_read,
	.write = memfs_write,
	.seek = memfs_seek,
	.mappable = memfs_mappable,
	.sync = memfs_sync,
	.allocate = memfs_allocate,
	.release = lower_release,
};

/*
 * The chunks of files that are in memory, oldest first.
 *
 * A chunk has at most one request pending. While that is a READ it has no contents yet, and while it is a WRITE they
 * must not change. A chunk that a shared mapping could write to is exposed: it counts as dirty from the fault that maps
 * it, and a commit unmaps it again.
 *
 * A chunk is evicted only while no address space holds a page of it, so no write through a mapping is lost. When
 * memory is short, old chunks are unmapped to that end; from a timer, since a fault may be what asks for room.
 */
#include <string.h>

#include "fs/workspace/internal.h"
#include "fs/workspace/workspace.h"
#include "kernel/caller.h"
#include "platform/platform.h"
#include "runtime/charge.h"
#include "runtime/clock.h"

#define LEAST_BUDGET (8 * CHUNK_BYTES)
#define MAX_BUDGET (64UL << 20)
#define UNMAPPING_TIME (2 * NS_PER_MS) /* for an address space to let go of its pages */

enum {
	LIMIT_PER_BUDGET = 16,
	EVICTION_TRIES = 32,
	MAX_LEAVING = 8,
	MAX_RECLAIMED_AT_ONCE = 256,
	MAX_ERASED_AT_ONCE = 128,
	READ_AHEAD_CHUNKS = 3,
	FREEZE_ROUNDS = 16,
};

static struct list chunks_by_age = LIST_INIT(chunks_by_age);
static size_t cached_bytes, pending_writes, leaving_count;
static struct timer reclaimer;

static struct chunk *chunk_of(struct tree_node *node)
{
	return tree_entry(node, struct chunk, node);
}

static bool is_mapped(const struct chunk *chunk)
{
	for (size_t i = 0; i < CHUNK_PAGES; i++)
		if (chunk->pages[i] && pool_is_shared(chunk->pages[i]))
			return true;
	return false;
}

static void drop_page(struct chunk *chunk, size_t slot)
{
	if (!chunk->pages[slot])
		return;
	pool_put(chunk->pages[slot]);
	chunk->pages[slot] = 0;
	cached_bytes -= PAGE_BYTES;
}

static struct remote_fs *fs_of(const struct chunk *chunk)
{
	return remote_fs(&chunk->owner->inode);
}

static bool is_dirty(const struct chunk *chunk)
{
	return !list_empty(&chunk->dirty);
}

static bool is_loading(const struct chunk *chunk)
{
	return chunk->request.is_pending && chunk->request.head.operation == WORKSPACE_READ;
}

/* It will not be written, so its credit comes back. */
static void cancel_write(struct chunk *chunk)
{
	fs_of(chunk)->credit += is_dirty(chunk) ? WORKSPACE_WRITE_COST : 0;
	list_remove(&chunk->dirty);
	list_remove(&chunk->exposed);
}

static void drop_chunk(struct chunk *chunk)
{
	for (size_t i = 0; i < CHUNK_PAGES; i++)
		drop_page(chunk, i);
	cancel_write(chunk);
	tree_remove(&chunk->owner->chunks, &chunk->node);
	list_remove(&chunk->by_age);
	cached_bytes -= sizeof *chunk;
	heap_free(chunk);
}

static void submit(struct chunk *chunk, enum workspace_operation operation, uint64_t argument)
{
	inode_get(&chunk->owner->inode);
	chunk->request = (struct request){.origin = FROM_CHUNK,
					  .head = {operation, .node = chunk->owner->inode.ino, .argument = argument}};
	channel_submit(&fs_of(chunk)->channel, &chunk->request);
}

static void copy_pages(const struct chunk *chunk, char *to)
{
	for (size_t at = 0; at < chunk->write_size; at += PAGE_BYTES) {
		pfn_t page = chunk->pages[at / PAGE_BYTES];
		size_t size = MIN(PAGE_BYTES, chunk->write_size - at);
		if (page)
			memcpy(to + at, pool_bytes(page), size);
		else
			memset(to + at, 0, size);
	}
}

size_t chunk_request_data(const struct chunk *chunk, char *data)
{
	if (chunk->request.head.operation == WORKSPACE_READ)
		return 0;
	if (chunk->copy)
		memcpy(data, chunk->copy, chunk->write_size);
	else
		copy_pages(chunk, data);
	return chunk->write_size;
}

/* One that could not be unmapped is copied as it is now. It stays dirty, on credit that the next grant repays. */
static void write_back(struct chunk *chunk)
{
	struct remote_inode *self = chunk->owner;
	uint64_t start = chunk->node.key * CHUNK_BYTES, size = self->inode.size;
	chunk->write_size = MIN(CHUNK_BYTES, size - MIN(size, start));
	if (!chunk->write_size) {
		cancel_write(chunk);
		return;
	}
	if (!list_empty(&chunk->exposed) && is_mapped(chunk)) {
		fs_of(chunk)->credit -= WORKSPACE_WRITE_COST;
		if ((chunk->copy = heap_alloc_raw(chunk->write_size)))
			copy_pages(chunk, chunk->copy);
	} else {
		list_remove(&chunk->dirty);
		list_remove(&chunk->exposed);
	}
	chunk->is_stored = true;
	self->stored_size = MAX(self->stored_size, start + chunk->write_size);
	self->pending_writes++;
	pending_writes++;
	submit(chunk, WORKSPACE_WRITE, start);
}

void cache_write_back(struct remote_inode *self, bool exposed_too)
{
	list_for_each (chunk, &self->dirty_chunks, struct chunk, dirty)
		if (!chunk->request.is_pending && (exposed_too || list_empty(&chunk->exposed)))
			write_back(chunk);
}

/*
 * A fault on a page that was taken away waits for the end of this. A system call that copies to one cannot, and maps it
 * again, so its thread waits before it returns. Each round thus stops more threads, until none is left to map a page.
 */
void cache_freeze(struct remote_fs *fs)
{
	for (unsigned round = 0; !list_empty(&fs->exposed_chunks); round++) {
		fs->is_freezing = true;
		struct list left = LIST_INIT(left);
		list_splice(&left, &fs->exposed_chunks);
		for (struct chunk *chunk; (chunk = list_first(&left, struct chunk, exposed)); fiber_yield_if_due()) {
			list_remove(&chunk->exposed);
			if (!is_mapped(chunk))
				continue;
			list_append(&fs->exposed_chunks, &chunk->exposed);
			uint64_t first = chunk->node.key * CHUNK_PAGES;
			mappable_changed(&chunk->owner->contents, first, first + CHUNK_PAGES, false);
		}
		if (round == FREEZE_ROUNDS || list_empty(&fs->exposed_chunks))
			break;
		if (!platform_reclaim())
			fiber_pause(UNMAPPING_TIME / FREEZE_ROUNDS);
	}
	fs->is_freezing = false; /* the answer to the commit wakes those who waited */
}

static void make_youngest(struct chunk *chunk)
{
	list_remove(&chunk->by_age);
	list_append(&chunks_by_age, &chunk->by_age);
	leaving_count -= chunk->is_leaving;
	chunk->is_leaving = false;
}

static bool memory_is_short(void)
{
	return charge_room() < charge_usage()->limit / 4;
}

static bool is_over_budget(void)
{
	size_t budget = MIN(MIN(charge_usage()->limit / LIMIT_PER_BUDGET, MAX_BUDGET), charge_room());
	return cached_bytes > MAX(budget, LEAST_BUDGET);
}

static bool is_in_use(const struct chunk *chunk)
{
	return chunk->users || chunk->request.is_pending || is_mapped(chunk);
}

static void evict(struct chunk *chunk)
{
	if (is_dirty(chunk))
		write_back(chunk);
	if (!chunk->request.is_pending) {
		drop_chunk(chunk);
		return;
	}
	list_remove(&chunk->by_age);
	chunk->is_leaving = true;
	leaving_count++;
}

static bool reclaim(void)
{
	size_t before = cached_bytes, evicted = 0, unmapped = 0;
	size_t max_unmapped = memory_is_short() ? MIN(cached_bytes / CHUNK_BYTES / 2, MAX_RECLAIMED_AT_ONCE) : 0;
	list_for_each (chunk, &chunks_by_age, struct chunk, by_age) {
		if (!is_over_budget() || evicted == MAX_RECLAIMED_AT_ONCE)
			break;
		uint64_t first = chunk->node.key * CHUNK_PAGES;
		if (!is_in_use(chunk)) {
			evict(chunk);
			evicted++;
		} else if (!chunk->users && !chunk->request.is_pending && unmapped < max_unmapped) {
			mappable_changed(&chunk->owner->contents, first, first + CHUNK_PAGES, false);
			unmapped++;
		}
	}
	return cached_bytes < before || unmapped;
}

bool workspaces_reclaim(void)
{
	if (reclaim())
		return true;
	if (!pending_writes || !fiber_current())
		return false;
	channels_wait();
	return true;
}

static void reclaim_when_due(struct timer *timer)
{
	reclaim();
}

static void reclaim_at(ktime_t deadline)
{
	if (is_over_budget() && (!deadline || !timer_is_armed(&reclaimer)))
		timer_arm(&reclaimer, deadline, reclaim_when_due);
}

void cache_trim_soon(void)
{
	reclaim_at(clock_monotonic() + UNMAPPING_TIME);
}

static void make_room(void)
{
	for (size_t tries = 0; tries < EVICTION_TRIES && is_over_budget() && leaving_count < MAX_LEAVING; tries++) {
		struct chunk *oldest = list_first(&chunks_by_age, struct chunk, by_age);
		if (!oldest)
			break;
		if (!is_in_use(oldest)) {
			evict(oldest);
			continue;
		}
		make_youngest(oldest);
		if (memory_is_short())
			reclaim_at(0);
	}
}

static int fill(struct chunk *chunk, const char *data, size_t size)
{
	uint32_t page_count = align_up(size, PAGE_BYTES) / PAGE_BYTES;
	for (uint32_t done = 0, count; done < page_count; done += count) {
		count = page_count - done;
		pfn_t first = pool_alloc_run(&count, POOL_STALE);
		if (!first)
			return -ENOMEM;
		size_t part = MIN(count * PAGE_BYTES, size - done * PAGE_BYTES);
		memset(mempcpy(pool_bytes(first), data + done * PAGE_BYTES, part), 0, count * PAGE_BYTES - part);
		for (uint32_t i = 0; i < count; i++)
			chunk->pages[done + i] = first + i;
		cached_bytes += count * PAGE_BYTES;
	}
	chunk->is_stored = size;
	return 0;
}

void chunk_answered(struct chunk *chunk, int result, const char *data)
{
	struct remote_inode *self = chunk->owner;
	if (chunk->request.head.operation == WORKSPACE_WRITE) {
		self->pending_writes--;
		pending_writes--;
		heap_free(chunk->copy);
		chunk->copy = NULL;
		if (result < 0)
			note_lost_write(self, result);
		if (chunk->is_leaving) {
			leaving_count--;
			drop_chunk(chunk);
		}
	} else if (chunk->is_stale) {
		chunk->is_stale = false;
		submit(chunk, WORKSPACE_READ, chunk->node.key);
	} else {
		/* After a lost write, what is stored is not what the guest wrote. */
		chunk->error = result < 0 ? result : self->lost_write ? -EIO : fill(chunk, data, result);
		if (chunk->error && !chunk->users)
			drop_chunk(chunk);
	}
	inode_put(&self->inode);
}

/* Starts to load it, if it is stored. NULL without memory. */
static struct chunk *add_chunk(struct remote_inode *self, uint64_t index)
{
	struct chunk *chunk = heap_alloc(sizeof *chunk);
	if (!chunk)
		return NULL;
	chunk->owner = self;
	cached_bytes += sizeof *chunk;
	tree_insert(&self->chunks, &chunk->node, index);
	list_append(&chunks_by_age, &chunk->by_age);
	list_init(&chunk->dirty);
	list_init(&chunk->exposed);
	if (index * CHUNK_BYTES < self->stored_size)
		submit(chunk, WORKSPACE_READ, index);
	return chunk;
}

/* Of chunks that are used in a row, the next are decrypted meanwhile. */
static void read_ahead(struct remote_inode *self, uint64_t index)
{
	bool is_next = index && index == self->next_chunk && !memory_is_short();
	self->next_chunk = index + 1;
	for (uint64_t next = index + 1; is_next && next <= index + READ_AHEAD_CHUNKS; next++) {
		if (next * CHUNK_BYTES >= self->stored_size || tree_find(&self->chunks, next))
			continue;
		make_room();
		add_chunk(self, next);
	}
}

static bool needs_dirtying(const struct remote_inode *self, enum chunk_use use)
{
	return use == CHUNK_WRITE || (use == CHUNK_MAP && self->contents.shared_writers);
}

/* Waits until the chunk is fit for its use. The caller is among its users. */
static int prepare(struct chunk *chunk, enum chunk_use use, enum waiting waiting)
{
	struct remote_inode *self = chunk->owner;
	struct remote_fs *fs = fs_of(chunk);
	while (is_loading(chunk))
		channel_wait(&fs->channel, waiting);
	while (!chunk->error && needs_dirtying(self, use)) {
		if (use == CHUNK_MAP && fs->is_freezing && waiting == MAY_SLEEP) {
			channel_wait(&fs->channel, waiting);
			continue;
		}
		if (is_dirty(chunk))
			break;
		if (chunk->request.is_pending) {
			channel_wait(&fs->channel, waiting);
			continue;
		}
		int error = credit_wait(fs, WORKSPACE_WRITE_COST, chunk->is_stored ? NEED_TO_REWRITE : NEED_TO_GROW,
					waiting);
		if (error)
			return error;
		if (!is_dirty(chunk) && !chunk->request.is_pending) {
			fs->credit -= WORKSPACE_WRITE_COST;
			list_append(&self->dirty_chunks, &chunk->dirty);
			remote_inode_mark_dirty(self);
		}
	}
	return chunk->error;
}

static int find(struct remote_inode *self, uint64_t index, enum chunk_use use, enum waiting waiting,
		struct chunk **found)
{
	struct chunk *chunk;
	/* Whoever would make the cache larger waits for what is on its way out of it. */
	for (unsigned tries = 0; !(chunk = chunk_of(tree_find(&self->chunks, index))); tries++) {
		make_room();
		if (waiting == MUST_BLOCK || !pending_writes || !is_over_budget() || tries == EVICTION_TRIES)
			break;
		channels_wait();
	}
	chunk = *found = chunk ?: add_chunk(self, index);
	if (!chunk)
		return -ENOMEM;
	make_youngest(chunk);
	refcount_get_from_zero(&chunk->users);
	if (waiting == MAY_SLEEP)
		read_ahead(self, index);
	int error = prepare(chunk, use, waiting);
	if (refcount_put(&chunk->users) && chunk->error)
		drop_chunk(chunk);
	return error;
}

int cache_find(struct remote_inode *self, uint64_t index, enum chunk_use use, struct chunk **found)
{
	return find(self, index, use, MAY_SLEEP, found);
}

pfn_t chunk_page(struct chunk *chunk, size_t offset)
{
	pfn_t *page = &chunk->pages[offset / PAGE_BYTES];
	if (*page)
		return *page;
	refcount_get_from_zero(&chunk->users);
	make_room();
	refcount_put(&chunk->users);
	*page = pool_alloc(POOL_ZEROED);
	cached_bytes += *page ? PAGE_BYTES : 0;
	return *page;
}

static bool page_is_ready(struct mappable *contents, uint64_t index)
{
	struct remote_inode *self = container_of(contents, struct remote_inode, contents);
	const struct chunk *chunk = chunk_of(tree_find(&self->chunks, index / CHUNK_PAGES));
	return chunk && !is_loading(chunk) && !chunk->error &&
	       (!contents->shared_writers || (is_dirty(chunk) && !fs_of(chunk)->is_freezing));
}

static int load_page(struct mappable *contents, uint64_t index)
{
	struct chunk *chunk;
	return cache_find(container_of(contents, struct remote_inode, contents), index / CHUNK_PAGES, CHUNK_MAP,
			  &chunk);
}

static pfn_t page_for_mapping(struct mappable *contents, uint64_t index, bool fill_hole)
{
	struct chunk *chunk;
	if (find(container_of(contents, struct remote_inode, contents), index / CHUNK_PAGES, CHUNK_MAP, MUST_BLOCK,
		 &chunk))
		return 0;
	if (contents->shared_writers && list_empty(&chunk->exposed))
		list_append(&fs_of(chunk)->exposed_chunks, &chunk->exposed);
	if (contents->shared_writers && fs_of(chunk)->is_freezing)
		caller_hold_for_freeze();
	return chunk_page(chunk, index % CHUNK_PAGES * PAGE_BYTES);
}

void cache_init(struct remote_inode *self)
{
	list_init(&self->dirty_chunks);
	mappable_init(&self->contents);
	self->contents.size = self->inode.size;
	self->contents.page = page_for_mapping;
	self->contents.is_ready = page_is_ready;
	self->contents.load = load_page;
	self->contents.has_no_holes = true;
}

static void erase_in_chunk(struct chunk *chunk, uint64_t start, uint64_t end)
{
	for (size_t slot = 0; slot < CHUNK_PAGES; slot++) {
		uint64_t first = chunk->node.key * CHUNK_BYTES + slot * PAGE_BYTES;
		uint64_t from = MAX(start, first), to = MIN(end, first + PAGE_BYTES);
		if (from < to && to - from == PAGE_BYTES)
			drop_page(chunk, slot);
		else if (from < to && chunk->pages[slot])
			memset((char *)pool_bytes(chunk->pages[slot]) + (from - first), 0, to - from);
	}
}

uint64_t cache_erase_limit(struct remote_inode *self, uint64_t start, uint64_t end)
{
	struct tree_node *node = tree_at_or_after(&self->chunks, start / CHUNK_BYTES);
	for (size_t count = 0; node && count < MAX_ERASED_AT_ONCE; count++)
		node = tree_next(node);
	return node ? MIN(end, node->key * CHUNK_BYTES) : end;
}

void cache_erase(struct remote_inode *self, uint64_t start, uint64_t end)
{
	struct tree_node *node = start < end ? tree_at_or_after(&self->chunks, start / CHUNK_BYTES) : NULL;
	for (struct tree_node *next; node && node->key * CHUNK_BYTES < end; node = next) {
		struct chunk *chunk = chunk_of(node);
		bool is_whole = node->key * CHUNK_BYTES >= start && end - node->key * CHUNK_BYTES >= CHUNK_BYTES;
		next = tree_next(node);
		chunk->is_stale = is_loading(chunk);
		if (is_whole && !chunk->users && !chunk->request.is_pending)
			drop_chunk(chunk);
		else
			erase_in_chunk(chunk, start, end);
	}
}

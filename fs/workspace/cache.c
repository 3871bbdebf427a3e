/*
 * The chunks of files that are in memory, oldest first.
 *
 * A chunk is evicted only while no address space holds a page of it, so no write through a mapping is lost. When
 * memory is short, old chunks are unmapped to that end; from a timer, since a fault may be what asks for room.
 */
#include <string.h>

#include "fs/workspace.h"
#include "fs/workspace/internal.h"
#include "lib/charge.h"
#include "lib/clock.h"
#include "lib/timer.h"

#define LEAST_BUDGET (8 * CHUNK_BYTES)
#define MOST_BUDGET (64UL << 20)
#define UNMAPPING_TIME (2 * NS_PER_MS) /* for an address space to let go of its pages */

enum { LIMIT_PER_BUDGET = 16, EVICTION_TRIES = 16, MOST_UNMAPPED_AT_ONCE = 256 };

static struct list chunks_by_age = LIST_INIT(chunks_by_age);
static size_t cached_bytes;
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

static void drop_chunk(struct chunk *chunk)
{
	for (size_t i = 0; i < CHUNK_PAGES; i++)
		drop_page(chunk, i);
	tree_remove(&chunk->owner->chunks, &chunk->node);
	list_remove(&chunk->by_age);
	list_remove(&chunk->dirty);
	cached_bytes -= sizeof *chunk;
	heap_free(chunk);
}

void chunk_mark_dirty(struct chunk *chunk)
{
	if (list_empty(&chunk->dirty))
		list_append(&chunk->owner->dirty_chunks, &chunk->dirty);
}

/* A chunk that is mapped stays dirty, since the guest may write to it unseen. */
static void write_back(struct chunk *chunk)
{
	struct remote_inode *self = chunk->owner;
	uint64_t start = chunk->node.key * CHUNK_BYTES, size = self->inode.size;
	size_t length = MIN(CHUNK_BYTES, size - MIN(size, start));
	if (!is_mapped(chunk))
		list_remove(&chunk->dirty);
	request_begin(WORKSPACE_WRITE, &self->inode)->head.argument = start;
	for (size_t at = 0; at < length; at += PAGE_BYTES) {
		pfn_t page = chunk->pages[at / PAGE_BYTES];
		request_add(page ? pool_bytes(page) : NULL, MIN(PAGE_BYTES, length - at));
	}
	request_send_late(remote_fs(&self->inode));
	self->stored_size = MAX(self->stored_size, MIN(start + length, size));
}

void cache_write_back(struct remote_inode *self)
{
	list_for_each (chunk, &self->dirty_chunks, struct chunk, dirty)
		write_back(chunk);
}

static void make_youngest(struct chunk *chunk)
{
	list_remove(&chunk->by_age);
	list_append(&chunks_by_age, &chunk->by_age);
}

static bool memory_is_short(void)
{
	return charge_room() < charge_usage()->limit / 4;
}

static bool is_over_budget(void)
{
	size_t budget = MIN(MIN(charge_usage()->limit / LIMIT_PER_BUDGET, MOST_BUDGET), charge_room());
	return cached_bytes > MAX(budget, LEAST_BUDGET);
}

static bool is_in_use(const struct chunk *chunk)
{
	return chunk->users || is_mapped(chunk);
}

static void evict(struct chunk *chunk)
{
	if (!list_empty(&chunk->dirty))
		write_back(chunk);
	drop_chunk(chunk);
}

bool workspaces_reclaim(void)
{
	size_t before = cached_bytes, unmapped = 0;
	size_t most_unmapped = memory_is_short() ? MIN(cached_bytes / CHUNK_BYTES / 2, MOST_UNMAPPED_AT_ONCE) : 0;
	list_for_each (chunk, &chunks_by_age, struct chunk, by_age) {
		if (!is_over_budget())
			break;
		uint64_t first = chunk->node.key * CHUNK_PAGES;
		if (!is_in_use(chunk)) {
			evict(chunk);
		} else if (!chunk->users && unmapped < most_unmapped) {
			mappable_changed(&chunk->owner->contents, first, first + CHUNK_PAGES, false);
			unmapped++;
		}
	}
	return cached_bytes < before || unmapped;
}

static void reclaim_when_due(struct timer *timer)
{
	workspaces_reclaim();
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
	for (size_t tries = 0; tries < EVICTION_TRIES && is_over_budget(); tries++) {
		struct chunk *oldest = list_first(&chunks_by_age, struct chunk, by_age);
		if (!is_in_use(oldest)) {
			evict(oldest);
			continue;
		}
		make_youngest(oldest);
		if (memory_is_short())
			reclaim_at(0);
	}
}

static int load(struct chunk *chunk)
{
	int size = request_chunk(chunk->owner, chunk->node.key);
	if (size < 0)
		return size;
	uint32_t page_count = align_up(size, PAGE_BYTES) / PAGE_BYTES;
	memset(monitor_reply.data + size, 0, page_count * PAGE_BYTES - size);
	for (uint32_t done = 0, count; done < page_count; done += count) {
		count = page_count - done;
		pfn_t first = pool_alloc_run(&count, POOL_STALE);
		if (!first)
			return -ENOMEM;
		memcpy(pool_bytes(first), monitor_reply.data + done * PAGE_BYTES, count * PAGE_BYTES);
		for (uint32_t i = 0; i < count; i++)
			chunk->pages[done + i] = first + i;
		cached_bytes += count * PAGE_BYTES;
	}
	return 0;
}

int cache_find(struct remote_inode *self, uint64_t index, struct chunk **found)
{
	struct chunk *chunk = *found = chunk_of(tree_find(&self->chunks, index));
	if (chunk) {
		make_youngest(chunk);
		return 0;
	}
	make_room();
	chunk = *found = heap_alloc(sizeof *chunk);
	if (!chunk)
		return -ENOMEM;
	chunk->owner = self;
	cached_bytes += sizeof *chunk;
	tree_insert(&self->chunks, &chunk->node, index);
	list_append(&chunks_by_age, &chunk->by_age);
	list_init(&chunk->dirty);
	int error = index * CHUNK_BYTES < self->stored_size ? load(chunk) : 0;
	if (error)
		drop_chunk(chunk);
	return error;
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

static pfn_t page_for_mapping(struct mappable *contents, uint64_t index, bool fill)
{
	struct chunk *chunk;
	if (cache_find(container_of(contents, struct remote_inode, contents), index / CHUNK_PAGES, &chunk))
		return 0;
	if (contents->shared_writers)
		chunk_mark_dirty(chunk);
	return chunk_page(chunk, index % CHUNK_PAGES * PAGE_BYTES);
}

void cache_init(struct remote_inode *self)
{
	list_init(&self->dirty_chunks);
	mappable_init(&self->contents);
	self->contents.size = self->inode.size;
	self->contents.page = page_for_mapping;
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

void cache_erase(struct remote_inode *self, uint64_t start, uint64_t end, bool copies_too)
{
	uint64_t first_page = align_up(start, PAGE_BYTES) / PAGE_BYTES, end_page = end / PAGE_BYTES;
	if (first_page < end_page)
		mappable_changed(&self->contents, first_page, end == UINT64_MAX ? end : end_page, copies_too);
	struct tree_node *node = tree_at_or_after(&self->chunks, start / CHUNK_BYTES);
	for (struct tree_node *next; node && node->key * CHUNK_BYTES < end; node = next) {
		next = tree_next(node);
		if (node->key * CHUNK_BYTES >= start && end - node->key * CHUNK_BYTES >= CHUNK_BYTES)
			drop_chunk(chunk_of(node));
		else
			erase_in_chunk(chunk_of(node), start, end);
	}
}

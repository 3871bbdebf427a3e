/*
 * pages: the pool pages of a sparse file, by index. A zeroed map is empty.
 *
 * Ownership: the map holds one reference to each page. Sleeping: never.
 */
#pragma once
#include "lib/tree.h"
#include "platform/memory/pool.h"

enum { PAGES_PER_CHUNK = 64 };

struct page_map {
	struct tree chunks;
	struct page_chunk *recent;
	uint64_t count;
};

/* Consecutive pages of the pool, or a hole if first is 0. */
struct page_run {
	pfn_t first;
	uint32_t count;
};

/* The run that starts at index: at least one page and at most `most`. It never leaves index's chunk. */
struct page_run pages_run_at(struct page_map *map, uint64_t index, uint64_t most);
/*
 * Where the page at index is recorded, for the caller to fill and count. The slots of one chunk are consecutive,
 * and good until a page is dropped. NULL without memory.
 */
MUST_CHECK pfn_t *pages_slot(struct page_map *map, uint64_t index);
/* Drops the pages in [first, end). */
void pages_drop(struct page_map *map, uint64_t first, uint64_t end);
/* The first index from `from` on that has a page, or UINT64_MAX. */
uint64_t pages_next_present(const struct page_map *map, uint64_t from);
uint64_t pages_next_hole(struct page_map *map, uint64_t from);
/* How many pages there are in [first, end). */
uint64_t pages_count(const struct page_map *map, uint64_t first, uint64_t end);

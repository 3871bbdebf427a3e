#include "fs/memfs/pages.h"

#include "runtime/charge.h"

struct page_chunk {
	struct tree_node node; /* keyed by its first index */
	pfn_t pages[PAGES_PER_CHUNK];
};

static struct page_chunk *chunk_of(struct tree_node *node)
{
	return tree_entry(node, struct page_chunk, node);
}

static struct page_chunk *find_chunk(struct page_map *map, uint64_t index)
{
	uint64_t key = align_down(index, PAGES_PER_CHUNK);
	if (!map->recent || map->recent->node.key != key)
		map->recent = chunk_of(tree_find(&map->chunks, key));
	return map->recent;
}

struct page_run pages_run_at(struct page_map *map, uint64_t index, uint64_t most)
{
	const struct page_chunk *chunk = find_chunk(map, index);
	uint32_t slot = index % PAGES_PER_CHUNK;
	most = MIN(most, PAGES_PER_CHUNK - slot);
	if (!chunk)
		return (struct page_run){0, most};
	struct page_run run = {chunk->pages[slot], 1};
	while (run.count < most && chunk->pages[slot + run.count] == (run.first ? run.first + run.count : 0))
		run.count++;
	return run;
}

pfn_t *pages_slot(struct page_map *map, uint64_t index)
{
	struct page_chunk *chunk = find_chunk(map, index);
	if (!chunk) {
		chunk = map->recent = heap_alloc(sizeof *chunk);
		if (!chunk)
			return NULL;
		tree_insert(&map->chunks, &chunk->node, align_down(index, PAGES_PER_CHUNK));
	}
	return &chunk->pages[index % PAGES_PER_CHUNK];
}

/* Returns whether the chunk has pages left. */
static bool drop_from_chunk(struct page_map *map, struct page_chunk *chunk, uint64_t first, uint64_t end)
{
	bool any_left = false;
	struct page_run run = {0};
	for (uint32_t slot = 0; slot < PAGES_PER_CHUNK; slot++) {
		pfn_t page = chunk->pages[slot];
		if (!page)
			continue;
		if (chunk->node.key + slot < first || chunk->node.key + slot >= end) {
			any_left = true;
			continue;
		}
		if (run.count && page != run.first + run.count) {
			pool_put_run(run.first, run.count);
			run.count = 0;
		}
		if (run.count++ == 0)
			run.first = page;
		chunk->pages[slot] = 0;
		map->count--;
	}
	if (run.count)
		pool_put_run(run.first, run.count);
	return any_left;
}

void pages_drop(struct page_map *map, uint64_t first, uint64_t end)
{
	map->recent = NULL;
	struct tree_node *node = tree_at_or_after(&map->chunks, align_down(first, PAGES_PER_CHUNK));
	for (struct tree_node *next; node && node->key < end; node = next) {
		next = tree_next(node);
		if (!drop_from_chunk(map, chunk_of(node), first, end)) {
			tree_remove(&map->chunks, node);
			heap_free(chunk_of(node));
		}
	}
}

uint64_t pages_next_present(const struct page_map *map, uint64_t from)
{
	struct tree_node *node = tree_at_or_after(&map->chunks, align_down(from, PAGES_PER_CHUNK));
	for (; node; node = tree_next(node)) {
		for (uint64_t index = MAX(from, node->key); index < node->key + PAGES_PER_CHUNK; index++) {
			if (chunk_of(node)->pages[index - node->key])
				return index;
		}
	}
	return UINT64_MAX;
}

uint64_t pages_next_hole(struct page_map *map, uint64_t from)
{
	for (struct page_run run; (run = pages_run_at(map, from, PAGES_PER_CHUNK)).first;)
		from += run.count;
	return from;
}

uint64_t pages_count(const struct page_map *map, uint64_t first, uint64_t end)
{
	uint64_t count = 0;
	struct tree_node *node = tree_at_or_after(&map->chunks, align_down(first, PAGES_PER_CHUNK));
	for (; node && node->key < end; node = tree_next(node)) {
		for (uint64_t index = MAX(first, node->key); index < MIN(end, node->key + PAGES_PER_CHUNK); index++)
			count += chunk_of(node)->pages[index - node->key] != 0;
	}
	return count;
}

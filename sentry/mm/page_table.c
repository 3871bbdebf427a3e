#include "sentry/mm/page_table.h"

#include "runtime/charge.h"

size_t host_directory_bytes(uint64_t below, uint64_t first, uint64_t last, uint64_t above)
{
	size_t tables = 0;
	for (int shift = 30; shift <= 39; shift += 9) {
		bool first_is_new = (first ^ below) >> shift && (first ^ above) >> shift;
		tables += first_is_new + ((last ^ first) >> shift && (last ^ above) >> shift);
	}
	return tables * PAGE_BYTES;
}

static size_t host_table_bytes(struct tree_node *leaf)
{
	struct tree_node *below = tree_prev(leaf), *above = tree_next(leaf);
	return PAGE_BYTES + host_directory_bytes(below ? below->key : NO_NEIGHBOUR, leaf->key, leaf->key,
						 above ? above->key : NO_NEIGHBOUR);
}

static unsigned index_of(uint64_t address)
{
	return (address >> PAGE_SHIFT) % LEAF_ENTRIES;
}

/* The leaf that covers address, else the next one. */
static struct page_leaf *leaf_from(struct page_table *table, uint64_t address)
{
	uint64_t start = align_down(address, HUGE_PAGE_BYTES);
	if (likely(table->recent && table->recent->node.key == start))
		return table->recent;
	return table->recent = tree_entry(tree_at_or_after(&table->leaves, start), struct page_leaf, node);
}

pte_t *page_table_slot(struct page_table *table, uint64_t address)
{
	struct page_leaf *leaf = leaf_from(table, address);
	return leaf && leaf->node.key <= address ? &leaf->entries[index_of(address)] : NULL;
}

bool page_table_reserve(struct page_table *table, uint64_t address)
{
	if (page_table_slot(table, address))
		return true;
	struct page_leaf *leaf = heap_alloc(sizeof *leaf);
	if (!leaf)
		return false;
	tree_insert(&table->leaves, &leaf->node, align_down(address, HUGE_PAGE_BYTES));
	if (!charge(host_table_bytes(&leaf->node))) {
		tree_remove(&table->leaves, &leaf->node);
		heap_free(leaf);
		return false;
	}
	table->leaf_count++;
	return true;
}

static void count(struct page_table *table, struct page_leaf *leaf, pte_t entry, int change)
{
	if (!entry)
		return;
	leaf->used += change;
	*(entry & PTE_FILE ? &table->file_pages : &table->private_pages) += change;
}

pte_t page_table_set(struct page_table *table, uint64_t address, pte_t entry)
{
	struct page_leaf *leaf = leaf_from(table, address);
	pte_t old = leaf->entries[index_of(address)];
	leaf->entries[index_of(address)] = entry;
	count(table, leaf, old, -1);
	count(table, leaf, entry, 1);
	table->peak_pages = MAX(table->peak_pages, table->file_pages + table->private_pages);
	return old;
}

uint64_t page_table_next(struct page_table *table, uint64_t start, uint64_t end)
{
	while (start < end) {
		struct page_leaf *leaf = leaf_from(table, start);
		if (!leaf)
			break;
		uint64_t stop = MIN(end, leaf->node.key + HUGE_PAGE_BYTES);
		for (start = MAX(start, leaf->node.key); leaf->used && start < stop; start += PAGE_BYTES)
			if (leaf->entries[index_of(start)])
				return start;
		start = stop;
	}
	return end;
}

/* How many bytes lie in one leaf both from one address and from the other. */
static uint64_t common_span(uint64_t one, uint64_t other)
{
	return HUGE_PAGE_BYTES - MAX(one % HUGE_PAGE_BYTES, other % HUGE_PAGE_BYTES);
}

/* It cannot yield, so it looks leaves up once for each span and not for each page. */
bool page_table_move(struct page_table *table, uint64_t from, uint64_t to, uint64_t size)
{
	uint64_t end = from + size, shift = to - from;
	for (uint64_t at = from; (at = page_table_next(table, at, end)) < end; at += common_span(at, at + shift)) {
		if (!page_table_reserve(table, at + shift)) {
			page_table_prune(table, to, to + size);
			return false;
		}
	}
	for (uint64_t at = from; (at = page_table_next(table, at, end)) < end;) {
		struct page_leaf *source = leaf_from(table, at), *target = leaf_from(table, at + shift);
		for (uint64_t stop = MIN(end, at + common_span(at, at + shift)); at < stop; at += PAGE_BYTES) {
			pte_t entry = source->entries[index_of(at)];
			source->entries[index_of(at)] = 0;
			target->entries[index_of(at + shift)] = entry & ~PTE_MAPPED;
			source->used -= entry != 0;
			target->used += entry != 0;
		}
	}
	page_table_prune(table, from, end);
	return true;
}

uint64_t page_table_step(struct page_table *table, uint64_t start, uint64_t end)
{
	enum { LEAVES_PER_STEP = 64 };
	if (table->leaf_count <= LEAVES_PER_STEP || end - start <= LEAVES_PER_STEP * HUGE_PAGE_BYTES)
		return end;
	struct page_leaf *leaf = leaf_from(table, start);
	for (int count = 0; leaf && leaf->node.key < end && count < LEAVES_PER_STEP; count++)
		leaf = tree_entry(tree_next(&leaf->node), struct page_leaf, node);
	return leaf ? MIN(leaf->node.key, end) : end;
}

void page_table_prune(struct page_table *table, uint64_t start, uint64_t end)
{
	for (struct page_leaf *leaf = leaf_from(table, start), *next; leaf && leaf->node.key < end; leaf = next) {
		next = tree_entry(tree_next(&leaf->node), struct page_leaf, node);
		if (leaf->used)
			continue;
		uncharge(host_table_bytes(&leaf->node));
		tree_remove(&table->leaves, &leaf->node);
		table->leaf_count--;
		table->recent = NULL;
		heap_free(leaf);
	}
}

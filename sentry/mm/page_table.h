/*
 * page_table: which pool page stands at each guest page. Private to sentry/mm/.
 *
 * An entry holds a reference to its page; the caller takes and drops it. A zeroed table is empty.
 * Sleeping: never.
 */
#pragma once
#include "lib/tree.h"
#include "platform/memory/pool.h"

/* A page number and flags, or 0. */
typedef uint32_t pte_t;
#define PTE_FILE 0x80000000U   /* the page is a file's own, not private memory */
#define PTE_MAPPED 0x40000000U /* a hint: the host was told to map it */

#define LEAF_ENTRIES 512

struct page_leaf {
	struct tree_node node;
	uint32_t used;
	pte_t entries[LEAF_ENTRIES];
};

struct page_table {
	struct tree leaves;
	struct page_leaf *recent;
	uint64_t leaf_count, private_pages, file_pages, peak_pages;
};

static inline pfn_t pte_page(pte_t entry)
{
	return entry & ~(PTE_FILE | PTE_MAPPED);
}

/*
 * Above its leaves the host needs a table for each gigabyte in use, and for each 512. This is what a range costs in
 * those, given the nearest addresses in use on either side, or NO_NEIGHBOUR.
 */
#define NO_NEIGHBOUR UINT64_MAX
size_t host_directory_bytes(uint64_t below, uint64_t first, uint64_t last, uint64_t above);

/* Returns the slot for an address, or NULL if no leaf covers it. The slots of one huge page are consecutive. */
pte_t *page_table_slot(struct page_table *table, uint64_t address);

static inline pte_t page_table_get(struct page_table *table, uint64_t address)
{
	pte_t *slot = page_table_slot(table, address);
	return slot ? *slot : 0;
}

/* Makes the leaf for an address. Returns false without memory. */
MUST_CHECK bool page_table_reserve(struct page_table *table, uint64_t address);
/* The leaf must exist. Returns the old entry. */
pte_t page_table_set(struct page_table *table, uint64_t address, pte_t entry);
/* The first address in [start, end) that has an entry, or end. */
uint64_t page_table_next(struct page_table *table, uint64_t start, uint64_t end);
/* Where a step of long work on [start, end) ends: after a few leaves, or at end. */
uint64_t page_table_step(struct page_table *table, uint64_t start, uint64_t end);
/* Frees the empty leaves that touch [start, end). */
void page_table_prune(struct page_table *table, uint64_t start, uint64_t end);
/* Moves a range's entries to an empty range, as not yet mapped. Without memory it moves none and returns false. */
MUST_CHECK bool page_table_move(struct page_table *table, uint64_t from, uint64_t to, uint64_t size);

/* Declares address, which visits each page in [start, end) that has an entry. */
// NOLINTBEGIN(bugprone-macro-parentheses): the argument forms a declaration.
#define for_each_present(address, table, start, end) \
	for (uint64_t address = page_table_next(table, start, end); (address) < (end); \
	     (address) = page_table_next(table, (address) + PAGE_BYTES, end))
// NOLINTEND(bugprone-macro-parentheses)

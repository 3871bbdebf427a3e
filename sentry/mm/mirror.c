/*
 * The sentry's page table is the truth about an address space, and the host's mappings are a cache of it. The host may
 * lack any page, since the guest then faults and mirror_around maps it. But the host must never allow more than the
 * table does. So code that takes a page or a right away tells the host at once, while code that adds one may leave it
 * to a fault. A private page is mapped read-only while another address space shares it, which is how a write to it
 * comes to be copied.
 *
 * Each host mapping costs a host call, so neighbouring pages that are also neighbours in the pool, with the same
 * rights, are mapped as one run. Where a mapping of a host file has no page in the table, the host maps the file
 * itself. The platform queues all these changes and makes them in order. A page that leaves the table goes to
 * space_release, behind its unmapping, so that nobody else gets it while this guest can still reach it.
 */
#include "sentry/mm/internal.h"

/* Past this many pieces, the rest of a range is left for faults to bring. */
enum { MAX_RUNS_AT_ONCE = 64, MAX_RUNS_PER_FAULT = 8 };
/* More than this, the host is left to fault in by itself. */
#define MAX_POPULATED (4 * HUGE_PAGE_BYTES)

bool page_is_writable(const struct vma *vma, pte_t entry)
{
	return vma->flags & VMA_SHARED || (entry && !(entry & PTE_FILE) && !pool_is_shared(pte_page(entry)));
}

static int host_prot(const struct vma *vma, pte_t entry)
{
	/* As on any x86, what can be written or run can be read. */
	bool is_frozen = vma->mm->freezes && !(vma->flags & VMA_SHARED);
	return (page_is_writable(vma, entry) && !is_frozen ? vma->prot : vma->prot & ~PROT_WRITE) | PROT_READ;
}

static bool continues(const struct vma *vma, pte_t lower, pte_t upper)
{
	return lower && upper && pte_page(lower) + 1 == pte_page(upper) &&
	       host_prot(vma, lower) == host_prot(vma, upper);
}

/* Maps the pages from start that one host mapping can hold, and returns where they end. */
static uint64_t map_run(struct vma *vma, uint64_t start, uint64_t limit, bool soon_used, bool only_unmapped)
{
	struct page_table *table = &vma->mm->table;
	pte_t first = page_table_get(table, start), last = first, *slot = page_table_slot(table, start);
	uint64_t end = start;
	do {
		last = *slot |= PTE_MAPPED;
		end += PAGE_BYTES;
		slot = end < limit ? page_table_slot(table, end) : NULL;
	} while (slot && continues(vma, last, *slot) && !(only_unmapped && *slot & PTE_MAPPED));
	int prot = host_prot(vma, first) | (soon_used && end - start <= MAX_POPULATED ? PROT_SOON_USED : 0);
	space_map_pool(vma->mm->space, start, end - start, prot, pte_page(first));
	return end;
}

static void map_host_file(struct vma *vma, uint64_t start, uint64_t end)
{
	uint64_t paid = MAX(start, MIN(end, vma_paid_until(vma)));
	if (paid > start)
		space_map_file(vma->mm->space, start, paid - start, host_prot(vma, 0), vma_host_file(vma),
			       vma_offset_at(vma, start));
	if (paid < end)
		space_unmap(vma->mm->space, paid, end - paid);
}

static void forget_range(struct mm *mm, uint64_t start, uint64_t end)
{
	space_unmap(mm->space, start, end - start);
	for_each_present (address, &mm->table, start, end)
		*page_table_slot(&mm->table, address) &= ~PTE_MAPPED;
}

void mirror_range(struct vma *vma, uint64_t start, uint64_t end, bool soon_used)
{
	struct mm *mm = vma->mm;
	for (int runs = 0; start < end; runs++) {
		uint64_t present = page_table_next(&mm->table, start, end);
		if (present == end && !vma_host_file(vma))
			return;
		if (!vma->prot || runs == MAX_RUNS_AT_ONCE) {
			forget_range(mm, start, end);
			return;
		}
		if (present > start && vma_host_file(vma))
			map_host_file(vma, start, present);
		start = present < end ? map_run(vma, present, end, soon_used, false) : end;
	}
}

void mirror_around(struct vma *vma, uint64_t address)
{
	struct page_table *table = &vma->mm->table;
	uint64_t low = MAX(vma->start, align_down(address, HUGE_PAGE_BYTES));
	uint64_t high = MIN(vma->end, align_down(address, HUGE_PAGE_BYTES) + HUGE_PAGE_BYTES);
	uint64_t start = align_down(address, PAGE_BYTES);
	if (!page_table_get(table, start)) {
		if (page_table_next(table, vma->start, start) == start)
			start = vma->start;
		while (start > low && !page_table_get(table, start - PAGE_BYTES))
			start -= PAGE_BYTES;
		map_host_file(vma, start, page_table_next(table, start, vma->end));
		return;
	}
	while (start > low && continues(vma, page_table_get(table, start - PAGE_BYTES), page_table_get(table, start)))
		start -= PAGE_BYTES;
	start = map_run(vma, start, high, true, false);
	for (int runs = 1; runs < MAX_RUNS_PER_FAULT && (start = page_table_next(table, start, high)) < high; runs++) {
		if (page_table_get(table, start) & PTE_MAPPED)
			return;
		start = map_run(vma, start, high, true, true);
	}
}

void release_pages(struct mm *mm, uint64_t start, uint64_t end, bool keep_private)
{
	pfn_t first = 0;
	uint32_t count = 0;
	for_each_present (address, &mm->table, start, end) {
		pte_t *slot = page_table_slot(&mm->table, address);
		if (keep_private && !(*slot & PTE_FILE)) {
			*slot &= ~PTE_MAPPED;
			continue;
		}
		pfn_t page = pte_page(page_table_set(&mm->table, address, 0));
		if (count && page != first + count) {
			space_release(mm->space, first, count);
			count = 0;
		}
		if (!count++)
			first = page;
	}
	if (count)
		space_release(mm->space, first, count);
	page_table_prune(&mm->table, start, end);
}

void drop_pages(struct vma *vma, uint64_t start, uint64_t end, bool keep_private)
{
	struct mm *mm = vma->mm;
	/* A file may have been the host's until a moment ago. */
	if ((vma->contents && vma->prot) || page_table_next(&mm->table, start, end) < end)
		space_unmap(mm->space, start, end - start);
	release_pages(mm, start, end, keep_private);
}

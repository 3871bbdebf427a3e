/*
 * A fault costs as much as making forty pages, so each brings in a window of them. The window grows with the
 * run of pages already there, up to a huge page, and shrinks as memory gets short.
 */
#include <signal.h>
#include <string.h>
#include <sys/resource.h>

#include "kernel/caller.h"
#include "runtime/charge.h"
#include "runtime/fiber.h"
#include "sentry/mm/internal.h"

#define FIRST_WINDOW (8 * PAGE_BYTES)
#define FILE_WINDOW (8 * FIRST_WINDOW)
#define STACK_STEP (32 * PAGE_BYTES)
#define EAGER_PRIVATE_BYTES (40 * PAGE_BYTES)
enum { WINDOW_GROWTH = 3, RECLAIM_TRIES = 3, ZERO_PAGES = 64 };

static uint64_t end_of_contents(const struct vma *vma)
{
	if (!vma->contents)
		return vma->end;
	uint64_t size = align_up(vma->contents->size, PAGE_BYTES);
	return vma->start + MIN(vma->end - vma->start, size - MIN(size, vma->offset));
}

static bool may_grow_down(struct vma *vma, uint64_t start)
{
	struct vma *below = vma_prev(vma);
	bool needs_gap = below && below->prot && !(below->flags & VMA_GROWS_DOWN);
	uint64_t floor = below ? below->end + (needs_gap ? STACK_GUARD_GAP : 0) : GUEST_FLOOR;
	return start >= floor && vma->end - start <= caller_rlimit(RLIMIT_STACK) &&
	       may_grow(vma->mm, vma->start - start, vma->prot, vma->flags);
}

struct vma *vma_for_access(struct mm *mm, uint64_t address)
{
	struct vma *vma = vma_from(mm, address);
	if (!vma || vma->start <= address)
		return vma;
	if (!(vma->flags & VMA_GROWS_DOWN))
		return NULL;
	uint64_t start = align_down(address, STACK_STEP);
	if (!may_grow_down(vma, start))
		start = align_down(address, PAGE_BYTES);
	if (!may_grow_down(vma, start))
		return NULL;
	vma_set_range(vma, start, vma->end);
	return vma;
}

static bool needs_private_page(const struct vma *vma, uint64_t address)
{
	return !page_is_writable(vma, page_table_get(&vma->mm->table, address));
}

/* Fills a fresh page with what the guest sees at address. */
static bool copy_visible_page(struct vma *vma, uint64_t address, pfn_t to)
{
	pfn_t page = pte_page(page_table_get(&vma->mm->table, address));
	const void *from = NULL;
	if (!page && vma_host_file(vma)) {
		from = host_file_page(vma_host_file(vma), vma_offset_at(vma, address));
		if (!from)
			return false;
	} else if (!page && vma->contents) {
		page = vma->contents->page(vma->contents, vma_offset_at(vma, address) >> PAGE_SHIFT, false);
		if (!page && vma->contents->has_no_holes)
			return false;
	}
	if (page || from)
		memcpy(pool_bytes(to), page ? pool_bytes(page) : from, PAGE_BYTES);
	else
		memset(pool_bytes(to), 0, PAGE_BYTES);
	return true;
}

/* Puts a run of private pages in place of what is there. The host is told before the old pages are let go. */
static void install_run(struct vma *vma, uint64_t start, pfn_t first, uint32_t count)
{
	struct mm *mm = vma->mm;
	UNINITIALIZED pfn_t old[POOL_MAX_RUN];
	for (uint32_t i = 0; i < count; i++)
		old[i] = pte_page(page_table_set(&mm->table, start + i * PAGE_BYTES, first + i));
	mirror_range(vma, start, start + count * PAGE_BYTES, true);
	for (uint32_t i = 0; i < count; i++)
		if (old[i])
			space_release(mm->space, old[i], 1);
}

/* Makes a private run from start, where one is needed, within one leaf. Returns its size, or 0. */
static uint64_t make_private_run(struct vma *vma, uint64_t start, uint64_t end)
{
	struct page_table *table = &vma->mm->table;
	uint32_t count = 1;
	while (start + count * PAGE_BYTES < end && needs_private_page(vma, start + count * PAGE_BYTES))
		count++;
	bool all_new = !vma->contents &&
		       page_table_next(table, start, start + count * PAGE_BYTES) >= start + count * PAGE_BYTES;
	pfn_t first = page_table_reserve(table, start) ? pool_alloc_run(&count, all_new ? POOL_ZEROED : POOL_STALE) : 0;
	if (!first)
		return 0;
	for (uint32_t i = 0; i < count && !all_new; i++) {
		if (!copy_visible_page(vma, start + i * PAGE_BYTES, first + i)) {
			pool_put_run(first, count);
			return 0;
		}
	}
	install_run(vma, start, first, count);
	return count * PAGE_BYTES;
}

static uint64_t leaf_end(uint64_t address)
{
	return align_down(address, HUGE_PAGE_BYTES) + HUGE_PAGE_BYTES;
}

/* With only_new, pages that are there stay as they are, shared or not. */
static int make_private(struct vma *vma, uint64_t start, uint64_t end, bool only_new)
{
	struct page_table *table = &vma->mm->table;
	while (start < end) {
		uint64_t size = PAGE_BYTES, limit = MIN(end, leaf_end(start));
		if (only_new)
			limit = page_table_next(table, start, limit);
		if (limit > start && needs_private_page(vma, start))
			size = make_private_run(vma, start, limit);
		if (!size)
			return -ENOMEM;
		start += size;
	}
	return 0;
}

/* Enters an in-memory file's own pages. Holes are filled, or with !fill left. */
static int enter_file_pages(struct vma *vma, uint64_t start, uint64_t end, bool fill)
{
	struct page_table *table = &vma->mm->table;
	uint64_t run_start = start, address = start;
	int error = 0;
	for (; address < end; address += PAGE_BYTES) {
		if (page_table_get(table, address)) {
			mirror_range(vma, run_start, address, true);
			run_start = address + PAGE_BYTES;
			continue;
		}
		if (!fill && !page_is_ready(vma, address))
			continue;
		pfn_t page = vma->contents->page(vma->contents, vma_offset_at(vma, address) >> PAGE_SHIFT, fill);
		if (page && page_table_reserve(table, address)) {
			pool_get(page);
			page_table_set(table, address, page | PTE_FILE);
		} else if (page || fill) {
			/* A full filesystem is a bus error, as on Linux. */
			error = !page && charge_room() > HUGE_PAGE_BYTES ? -ENXIO : -ENOMEM;
			break;
		}
	}
	mirror_range(vma, run_start, address, true);
	return error;
}

int populate(struct vma *vma, uint64_t start, uint64_t end, bool for_writing)
{
	uint64_t backed = MAX(start, MIN(end, end_of_contents(vma)));
	int error = 0;
	if (!vma->contents)
		error = make_private(vma, start, backed, !for_writing);
	else if (for_writing && !(vma->flags & VMA_SHARED))
		error = make_private(vma, start, backed, false);
	else if (!vma_host_file(vma))
		error = enter_file_pages(vma, start, backed, true);
	return error || backed == end ? error : -ENXIO;
}

int populate_mapped(struct mm *mm, uint64_t start, uint64_t end, bool for_writing)
{
	int error = 0;
	for (struct vma *vma; !error && start < end && (vma = vma_at(mm, start)); fiber_yield_if_due()) {
		if (caller_is_killed())
			return -EINTR;
		uint64_t step_end = vma->contents && vma->contents->load ? start + FILE_WINDOW : leaf_end(start);
		if (vma->prot && (!vma_host_file(vma) || (for_writing && vma->prot & PROT_WRITE)))
			fetch_pages(vma, start, MIN(end, step_end));
		if (!(vma = vma_at(mm, start)))
			break;
		uint64_t stop = MIN(end, vma->prot ? MIN(vma->end, step_end) : vma->end);
		if (vma->prot)
			error = populate(vma, start, stop, for_writing && vma->prot & PROT_WRITE);
		start = stop;
	}
	return error;
}

/* Lets anonymous memory be read without making it. Returns false without memory. */
static bool enter_zeros(struct vma *vma, uint64_t start, uint64_t end)
{
	static pfn_t zeros;
	static uint32_t count;
	struct page_table *table = &vma->mm->table;
	if (!zeros) {
		count = ZERO_PAGES;
		zeros = pool_alloc_run(&count, POOL_ZEROED);
	}
	if (!zeros || !page_table_reserve(table, start))
		return false;
	for (uint64_t address = start; address < end; address += PAGE_BYTES) {
		pfn_t page = zeros + (address >> PAGE_SHIFT) % count;
		if (!page_table_get(table, address)) {
			pool_get(page);
			page_table_set(table, address, page | PTE_FILE);
		}
	}
	mirror_range(vma, start, end, false);
	return true;
}

/* How many bytes next to a page, in one direction, were brought in the same way. */
static uint64_t run_beside(struct vma *vma, uint64_t page, int64_t step, bool for_writing)
{
	uint64_t length = 0;
	for (page += step; page >= vma->start && page < vma->end && length < HUGE_PAGE_BYTES; page += step) {
		pte_t entry = page_table_get(&vma->mm->table, page);
		if (!entry || (for_writing && !page_is_writable(vma, entry)))
			break;
		length += PAGE_BYTES;
	}
	return length;
}

static bool memory_is_plentiful(void)
{
	return charge_room() > charge_usage()->limit / 4 * 3;
}

/* A page copied before it is written would miss later writes to its file. */
static bool may_copy_ahead(const struct vma *vma)
{
	return !vma->contents || vma->contents->immutable;
}

struct window {
	uint64_t start, end;
	bool sequential;
};

static struct window choose_window(struct vma *vma, uint64_t page, bool for_writing)
{
	uint64_t below = run_beside(vma, page, -(int64_t)PAGE_BYTES, for_writing);
	uint64_t above = below ? 0 : run_beside(vma, page, PAGE_BYTES, for_writing);
	/* Pages that are never touched still count against the limit, so guess less as it nears. */
	uint64_t affordable = MAX(align_down(charge_room() / 64, PAGE_BYTES), PAGE_BYTES);
	struct window window = {.sequential = MAX(below, above) >= FIRST_WINDOW};
	/* Copying is dearer than zeroing, and writes to what a fork left shared are often scattered. */
	bool copies = for_writing && page_table_get(&vma->mm->table, page);
	uint64_t size = MAX(MAX(below, above) * (copies ? 1 : WINDOW_GROWTH), FIRST_WINDOW);
	if (below) {
		window.start = page;
		window.end = page + MIN(size, affordable);
	} else if (above) {
		window.start = page - MIN(page, MIN(size, affordable) - PAGE_BYTES);
		window.end = page + PAGE_BYTES;
	} else {
		bool plenty = memory_is_plentiful() || (copies && affordable > FIRST_WINDOW);
		size = plenty ? FIRST_WINDOW : PAGE_BYTES;
		window.start = align_down(page, size);
		window.end = window.start + size;
	}
	window.start = MAX(window.start, MAX(vma->start, align_down(page, HUGE_PAGE_BYTES)));
	window.end = MIN(window.end, MIN(end_of_contents(vma), leaf_end(page)));
	return window;
}

int fault_in(struct vma *vma, uint64_t address, bool for_writing)
{
	uint64_t page = align_down(address, PAGE_BYTES);
	if (vma->contents && !mappable_reaches(vma->contents, vma_offset_at(vma, page)))
		return -ENXIO;
	/* Others may have truncated a shared host file since we learnt its size. */
	if (vma_host_file(vma) && !vma->contents->immutable && !page_table_get(&vma->mm->table, page) &&
	    !host_file_touch_page(vma_host_file(vma), vma_offset_at(vma, page), false))
		return -ENXIO;
	vma->mm->faults++;
	struct window window = choose_window(vma, page, for_writing);
	/* What is read is usually written next, so while memory is plentiful one fault serves for both. */
	if (!vma->contents && !for_writing && !memory_is_plentiful() && enter_zeros(vma, window.start, window.end))
		return 0;
	if (vma->contents && !vma_host_file(vma) && (vma->flags & VMA_SHARED || !for_writing)) {
		/* Pages that the file has already cost nothing more, so take many. */
		if (!window.sequential || vma->contents->load)
			window = (struct window){page, page + PAGE_BYTES};
		populate(vma, window.start, window.end, false);
		uint64_t around = align_down(page, FILE_WINDOW);
		enter_file_pages(vma, MAX(around, vma->start), MIN(around + FILE_WINDOW, end_of_contents(vma)), false);
	} else if (may_copy_ahead(vma)) {
		populate(vma, window.start, window.end,
			 for_writing && (vma->contents || page_table_get(&vma->mm->table, page)));
	}
	return populate(vma, page, page + PAGE_BYTES, for_writing);
}

void prepare_new_range(struct vma *vma, uint64_t start, uint64_t end)
{
	uint64_t size = end - start, backed = MAX(start, MIN(end, end_of_contents(vma)));
	if (!vma->prot)
		return;
	bool is_private_data = vma->prot & PROT_WRITE && !(vma->flags & VMA_SHARED);
	if (vma_host_file(vma))
		mirror_range(vma, start, end, false);
	if (is_private_data && may_copy_ahead(vma) && size <= EAGER_PRIVATE_BYTES &&
	    charge_room() > charge_usage()->limit / 2)
		populate(vma, start, backed, true);
	else if (vma->contents && !vma_host_file(vma) && size <= HUGE_PAGE_BYTES)
		enter_file_pages(vma, start, backed, false);
}

int replace_bytes(struct vma *vma, uint64_t address, const void *bytes, size_t size)
{
	uint64_t start = align_down(address, PAGE_BYTES);
	if (!needs_private_page(vma, start) && !space_is_running(vma->mm->space)) {
		memcpy((char *)pool_bytes(pte_page(page_table_get(&vma->mm->table, start))) + (address - start), bytes,
		       size);
		return 0;
	}
	pfn_t page = page_table_reserve(&vma->mm->table, start) ? pool_alloc(POOL_STALE) : 0;
	if (!page)
		return -ENOMEM;
	if (!copy_visible_page(vma, start, page)) {
		pool_put(page);
		return -ENOMEM;
	}
	memcpy((char *)pool_bytes(page) + (address - start), bytes, size);
	install_run(vma, start, page, 1);
	return 0;
}

static int deliver(struct stop *stop, int signal, int code)
{
	stop->fault.signal = signal;
	stop->fault.code = code;
	return -EFAULT;
}

/*
 * Works out a fault's kind where the platform cannot say. If the host had nothing there, mapping the page for
 * reading is tried first. If it had, the page was readable, so this was a write or a fetch.
 */
static uint32_t fault_kind(const struct vma *vma, const struct stop *stop)
{
	uint32_t error = stop->fault.error;
	if (!(error & PAGE_FAULT_UNKNOWN))
		return error;
	if (stop->fault.code != SEGV_ACCERR)
		return 0;
	bool awaits_copy = vma->prot & PROT_WRITE && needs_private_page(vma, stop->fault.address);
	return error & PAGE_FAULT_FETCH && !(vma->prot & PROT_EXEC) && !awaits_copy ? PAGE_FAULT_FETCH
										    : PAGE_FAULT_WRITE;
}

static int serve_page_fault(struct mm *mm, struct stop *stop)
{
	uint64_t address = stop->fault.address;
	struct vma *vma = address < GUEST_CEILING ? vma_for_access(mm, address) : NULL;
	if (!vma)
		return deliver(stop, SIGSEGV, SEGV_MAPERR);
	stop->fault.error = fault_kind(vma, stop);
	bool write = stop->fault.error & PAGE_FAULT_WRITE;
	int needed = write ? PROT_WRITE : stop->fault.error & PAGE_FAULT_FETCH ? PROT_EXEC : PROT_ALL;
	if (!(vma->prot & needed))
		return deliver(stop, SIGSEGV, SEGV_ACCERR);
	pte_t entry = page_table_get(&mm->table, address);
	bool is_there =
		write ? page_is_writable(vma, entry) && (entry || vma_host_file(vma)) : entry || vma_host_file(vma);
	if (is_there && !entry && !vma_pay_until(vma, address + 1))
		return -ENOMEM;
	if (is_there) {
		mirror_around(vma, address);
		return 0;
	}
	int error = fault_in(vma, address, write);
	return error == -ENXIO ? deliver(stop, SIGBUS, BUS_ADRERR) : error;
}

/* The host maps its own files, so the sentry reads one only to make a private copy of a page. */
static void fetch_for_fault(struct mm *mm, const struct stop *stop)
{
	uint64_t page = align_down(stop->fault.address, PAGE_BYTES);
	struct vma *vma = page < GUEST_CEILING ? vma_at(mm, page) : NULL;
	if (!vma || !vma->contents || page_table_get(&mm->table, page))
		return;
	if (!vma_host_file(vma) && !page_is_ready(vma, page)) {
		fetch_pages(vma, align_down(page, FILE_WINDOW), align_down(page, FILE_WINDOW) + FILE_WINDOW);
		/* While the others were fetched, the page itself may have been evicted or written back. */
		if ((vma = vma_at(mm, page)))
			fetch_pages(vma, page, page + PAGE_BYTES);
	} else if (vma_host_file(vma) && !(vma->flags & VMA_SHARED) && fault_kind(vma, stop) & PAGE_FAULT_WRITE) {
		fetch_pages(vma, page, page + FILE_WINDOW);
	}
}

int mm_handle_fault(struct mm *mm, struct stop *stop)
{
	if (stop->fault.signal == SIGTRAP && stop->fault.code == TRAP_TRACE)
		mm_stop_rewriting(mm);
	if (stop->fault.signal != SIGSEGV || stop->fault.trap != TRAP_PAGE_FAULT || stop->fault.code == SEGV_PKUERR)
		return -EFAULT;
	fetch_for_fault(mm, stop);
	await_forks(mm);
	int error = serve_page_fault(mm, stop);
	for (int tries = 0; error == -ENOMEM && tries < RECLAIM_TRIES && platform_reclaim(); tries++)
		error = serve_page_fault(mm, stop);
	stop->fault.error &= ~PAGE_FAULT_UNKNOWN;
	return error;
}

/*
 * A buddy allocator over chunks of one huge page. Freed pages stay resident, since a fresh one costs ten
 * times as much; they go back to the host when they stay unused, or the limit needs the room.
 */
#include "platform/memory/pool.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "runtime/charge.h"
#include "runtime/clock.h"
#include "runtime/fiber.h"
#include "runtime/refcount.h"
#include "runtime/timer.h"

#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25
#endif

enum { CHUNK_ORDER = 9, CHUNK_PAGES = 1 << CHUNK_ORDER };
/* Free lists: one for each order of resident block, and one for chunks that the host has back. */
enum { ABSENT = CHUNK_ORDER + 1, LISTS };
enum { STARTER_PAGES = 15 }; /* of chunk 0 */
#define LARGEST_POOL (1UL << 41)
#define WORTH_TRIMMING (256 * 1024UL)
#define TRIM_DELAY (2 * NS_PER_SEC)
/* Giving pages back cannot yield, so only this much goes at a time. */
#define TRIM_STEP_BYTES (8UL << 20)
#define TRIM_STEP_PAUSE NS_PER_MS

struct page {
	union {
		struct {
			pfn_t next, prev; /* for the first page of a free block */
		};
		struct charge_share *payer; /* for a page in use; may be NULL */
	};
	refcount_t refs;
	uint8_t list; /* 1 + the list that this page's block is on, or 0 */
	bool dirty;   /* may hold something other than zeros */
	bool punched; /* free, and given back to the host */
};

char *pool_base;
static int memfd = -1;
static struct page *pages;
static pfn_t free_lists[LISTS];
static pfn_t frontier, capacity;	 /* pages from frontier on were never used */
static size_t free_pages, punched_pages; /* in the chunks we hold, and those of them that are not resident */
static size_t unneeded_pages;		 /* the least that free_pages has been since the trim timer was armed */
static bool was_used;			 /* since then */
static struct timer trim_timer;

static void fit_limit(void);

int pool_init(size_t memory_limit)
{
	/* Chunk 0 is left out, so that no page has the number 0. */
	size_t size = align_up(MIN(memory_limit, LARGEST_POOL), HUGE_PAGE_BYTES) + 2 * HUGE_PAGE_BYTES;
	memfd = memfd_create("glovebox-pool", MFD_CLOEXEC);
	if (memfd < 0 || ftruncate(memfd, (off_t)size) < 0)
		return -errno;
	charge_on_growth(fit_limit);
	capacity = size >> PAGE_SHIFT;
	frontier = CHUNK_PAGES;
	int reserve = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
	pages = mmap(NULL, capacity * sizeof *pages, PROT_READ | PROT_WRITE, reserve, -1, 0);
	char *room = mmap(NULL, size + HUGE_PAGE_BYTES, PROT_NONE, reserve, -1, 0);
	if (pages == MAP_FAILED || room == MAP_FAILED)
		return -errno;
	pool_base = (char *)align_up((uintptr_t)room, HUGE_PAGE_BYTES);
	return mmap(pool_base, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, memfd, 0) == MAP_FAILED ? -errno
													     : 0;
}

int pool_fd(void)
{
	return memfd;
}

static void push(int list, pfn_t block)
{
	pfn_t first = free_lists[list];
	pages[block].next = first;
	pages[block].prev = 0;
	pages[block].list = list + 1;
	if (first)
		pages[first].prev = block;
	free_lists[list] = block;
}

static void unlink_block(pfn_t block)
{
	struct page *page = &pages[block];
	*(page->prev ? &pages[page->prev].next : &free_lists[page->list - 1]) = page->next;
	if (page->next)
		pages[page->next].prev = page->prev;
	page->list = 0;
}

static void free_block(pfn_t block, int order)
{
	free_pages += 1U << order;
	for (; order < CHUNK_ORDER && pages[block ^ 1U << order].list == order + 1; order++) {
		unlink_block(block ^ 1U << order);
		block &= ~(1U << order);
	}
	push(order, block);
}

static void free_run(pfn_t first, uint32_t count)
{
	while (count) {
		int order = MIN(__builtin_ctz(first | CHUNK_PAGES), 31 - __builtin_clz(count));
		free_block(first, order);
		first += 1U << order;
		count -= 1U << order;
	}
}

static void punch(pfn_t first, uint32_t count)
{
	uint32_t resident = 0;
	for (pfn_t page = first; page < first + count; page++)
		resident += !pages[page].punched;
	if (!resident || fallocate(memfd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)first << PAGE_SHIFT,
				   (off_t)count << PAGE_SHIFT) < 0)
		return;
	punched_pages += resident;
	for (pfn_t page = first; page < first + count; page++) {
		pages[page].punched = true;
		pages[page].dirty = false;
	}
}

/* Gives one wholly free chunk back to the host. */
static bool drop_chunk(void)
{
	pfn_t chunk = free_lists[CHUNK_ORDER];
	if (chunk)
		punch(chunk, CHUNK_PAGES);
	if (!chunk || !pages[chunk].punched)
		return false;
	unlink_block(chunk);
	for (pfn_t page = chunk; page < chunk + CHUNK_PAGES; page++) {
		punched_pages -= pages[page].punched;
		pages[page].punched = false;
	}
	push(ABSENT, chunk);
	free_pages -= CHUNK_PAGES;
	return true;
}

static size_t idle_bytes(void)
{
	return (free_pages - punched_pages) << PAGE_SHIFT;
}

static void shrink_to(size_t goal)
{
	while (idle_bytes() > goal && drop_chunk())
		continue;
	for (int order = CHUNK_ORDER - 1; order >= 0; order--)
		for (pfn_t block = free_lists[order]; block && idle_bytes() > goal; block = pages[block].next)
			punch(block, 1U << order);
}

/* Free pages are resident but not charged, so they must go as other things take their room. */
static void fit_limit(void)
{
	size_t room = charge_sandbox_room();
	if (unlikely(idle_bytes() > room + 2 * HUGE_PAGE_BYTES))
		shrink_to(room - MIN(room / 2, TRIM_STEP_BYTES)); /* well below, because finding them is a search */
}

static void trim(struct timer *timer);

static void schedule_trim(void)
{
	if (timer_is_armed(&trim_timer) || idle_bytes() < WORTH_TRIMMING)
		return;
	unneeded_pages = free_pages;
	was_used = false;
	timer_arm(&trim_timer, deadline_after(TRIM_DELAY), trim);
}

static void trim(struct timer *timer)
{
	size_t goal = idle_bytes() - MIN(idle_bytes(), TRIM_STEP_BYTES);
	while (idle_bytes() > goal && unneeded_pages >= CHUNK_PAGES && drop_chunk())
		unneeded_pages -= CHUNK_PAGES;
	/* Scraps go only from a sandbox at rest, since their huge pages are split for it. */
	if (!was_used)
		shrink_to(goal);
	if (goal && idle_bytes() <= goal)
		timer_arm(&trim_timer, deadline_after(TRIM_STEP_PAUSE), trim);
	else if (was_used)
		schedule_trim();
}

/* One huge page is much cheaper than 512 faults. The host wants a page to start from, and may refuse. */
static void make_huge(pfn_t chunk)
{
	static bool host_collapses = true;
	if (!host_collapses)
		return;
	(void)*(volatile char *)pool_bytes(chunk);
	host_collapses = madvise(pool_bytes(chunk), HUGE_PAGE_BYTES, MADV_COLLAPSE) == 0 || errno != EINVAL;
}

void pool_start_small(void)
{
	for (pfn_t page = 1; page <= STARTER_PAGES; page++)
		pages[page].punched = true;
	punched_pages += STARTER_PAGES;
	free_run(1, STARTER_PAGES);
}

void pool_warm_up(void)
{
	make_huge(frontier);
}

static bool add_chunk(void)
{
	pfn_t chunk = free_lists[ABSENT];
	if (chunk) {
		unlink_block(chunk);
	} else if (frontier < capacity) {
		chunk = frontier;
		frontier += CHUNK_PAGES;
	} else {
		return false;
	}
	make_huge(chunk);
	free_block(chunk, CHUNK_ORDER);
	return true;
}

static int smallest_free_order(int least)
{
	while (least <= CHUNK_ORDER && !free_lists[least])
		least++;
	return least;
}

/* Returns a block's order: enough for count if possible, else the largest there is, or -1. */
static int choose_order(uint32_t count)
{
	int wanted = count > 1 ? 32 - __builtin_clz(count - 1) : 0, order = smallest_free_order(wanted);
	if (order <= CHUNK_ORDER)
		return order;
	/* Scraps are resident though not charged, so they are used up before the host is asked for too much. */
	bool host_has_room = idle_bytes() < charge_sandbox_room();
	if ((host_has_room || !free_pages) && add_chunk())
		return CHUNK_ORDER;
	for (order = wanted - 1; order >= 0 && !free_lists[order];)
		order--;
	return order;
}

static void zero_dirty_pages(pfn_t first, uint32_t count)
{
	for (pfn_t end = first + count, stop; first < end; first = stop + 1) {
		for (stop = first; stop < end && pages[stop].dirty;)
			stop++;
		memset(pool_bytes(first), 0, (size_t)(stop - first) << PAGE_SHIFT);
	}
}

pfn_t pool_alloc_run(uint32_t *count, enum pool_fill fill)
{
	struct charge_share *payer = fiber_current_payer();
	if (payer && !charge_share_admits(payer, PAGE_BYTES))
		return 0;
	size_t affordable = MAX(charge_room() >> PAGE_SHIFT, 1);
	uint32_t taken = MIN(MIN(MAX(*count, 1), POOL_MAX_RUN), affordable);
	if (!charge((size_t)taken << PAGE_SHIFT))
		return 0;
	int order = choose_order(taken);
	uint32_t missing = order < 0 ? taken : taken - MIN(taken, 1U << order);
	uncharge((size_t)missing << PAGE_SHIFT);
	taken -= missing;
	if (order < 0)
		return 0;
	pfn_t first = free_lists[order];
	unlink_block(first);
	free_pages -= 1U << order;
	free_run(first + taken, (1U << order) - taken);
	unneeded_pages = MIN(unneeded_pages, free_pages);
	if (fill == POOL_ZEROED)
		zero_dirty_pages(first, taken);
	for (pfn_t page = first; page < first + taken; page++) {
		punched_pages -= pages[page].punched;
		pages[page] = (struct page){.payer = payer, .refs = 1, .dirty = true};
	}
	if (payer)
		charge_share_add(payer, (size_t)taken << PAGE_SHIFT);
	*count = taken;
	schedule_trim();
	was_used = true;
	return first;
}

pfn_t pool_alloc(enum pool_fill fill)
{
	uint32_t count = 1;
	return pool_alloc_run(&count, fill);
}

void pool_get(pfn_t page)
{
	refcount_get(&pages[page].refs);
}

void pool_put_run(pfn_t first, uint32_t count)
{
	for (pfn_t end = first + count, stop; first < end; first = stop + 1) {
		for (stop = first; stop < end; stop++) {
			if (!refcount_put(&pages[stop].refs))
				break;
			if (pages[stop].payer)
				charge_share_remove(pages[stop].payer, PAGE_BYTES);
		}
		uncharge((size_t)(stop - first) << PAGE_SHIFT);
		free_run(first, stop - first);
	}
	schedule_trim();
}

void pool_put(pfn_t page)
{
	pool_put_run(page, 1);
}

uint32_t pool_references(pfn_t page)
{
	return pages[page].refs;
}

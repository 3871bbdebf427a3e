#include <stdlib.h>
#include <sys/stat.h>

#include "lib/util.h"
#include "platform/memory/changes.h"
#include "runtime/charge.h"
#include "tests/support/harness.h"

#define LIMIT (16UL << 20)

static void start_pool(void)
{
	charge_set_limit(LIMIT);
	ASSERT_EQ(pool_init(LIMIT), 0);
}

TEST(pool_runs_never_overlap_and_come_zeroed)
{
	struct {
		pfn_t first;
		uint32_t count;
	} runs[200] = {0};
	unsigned seed = 2;
	size_t held = 0;
	start_pool();
	for (int step = 0; step < 5000; step++) {
		size_t slot = rand_r(&seed) % ARRAY_SIZE(runs);
		for (uint32_t i = 0; i < runs[slot].count; i++) {
			ASSERT_EQ(*(size_t *)pool_bytes(runs[slot].first + i), slot + 1);
			pool_put(runs[slot].first + i);
		}
		held -= runs[slot].count;
		uint32_t count = 1 + rand_r(&seed) % (step % 8 ? 20 : POOL_MAX_RUN);
		runs[slot].first = pool_alloc_run(&count, POOL_ZEROED);
		ASSERT(runs[slot].first || held == LIMIT / PAGE_BYTES);
		held += runs[slot].count = runs[slot].first ? count : 0;
		for (uint32_t i = 0; i < runs[slot].count; i++) {
			size_t *word = pool_bytes(runs[slot].first + i);
			ASSERT_EQ(*word, 0);
			*word = slot + 1;
		}
		ASSERT_EQ(charge_usage()->used, held * PAGE_BYTES);
	}
}

TEST(pool_page_waits_for_its_unmapping)
{
	struct changes queue = {0};
	start_pool();
	pfn_t page = pool_alloc(POOL_STALE);
	pool_get(page);
	changes_add(&queue, &(struct change){.kind = CHANGE_UNMAP, .address = 0x10000, .size = PAGE_BYTES});
	changes_release(&queue, page, 1);
	changes_retire(&queue, 0);
	EXPECT_EQ(pool_references(page), 2);
	changes_submit(&queue, 1);
	changes_submit(&queue, 1);
	changes_retire(&queue, UINT32_MAX); /* tickets wrap: this one is earlier */
	EXPECT_EQ(pool_references(page), 2);
	changes_retire(&queue, 1);
	EXPECT_EQ(pool_references(page), 1);
	EXPECT(!queue.submitted && !queue.held_pages);
}

TEST(pool_changes_that_nobody_submits_stay_few)
{
	struct changes queue = {0};
	start_pool();
	changes_release(&queue, pool_alloc(POOL_STALE), 1);
	for (uint64_t i = 0; i < 1000000; i++) {
		changes_add(&queue,
			    &(struct change){.kind = CHANGE_UNMAP, .address = 2 * i * PAGE_BYTES, .size = PAGE_BYTES});
		ASSERT(charge_usage()->used < 2 << 20);
	}
	EXPECT(queue.unsubmitted->size == GUEST_CEILING && queue.unsubmitted->next->kind == CHANGE_RELEASE);
	changes_retire_all(&queue);
	EXPECT_EQ(charge_usage()->used, 0);
}

TEST(pool_free_pages_make_way_for_the_heap)
{
	static pfn_t taken[LIMIT / PAGE_BYTES];
	start_pool();
	for (size_t i = 0; i < ARRAY_SIZE(taken); i++)
		*(char *)pool_bytes(taken[i] = pool_alloc(POOL_STALE)) = 1;
	for (size_t i = 0; i < ARRAY_SIZE(taken); i++)
		if (i % 256) /* no chunk becomes wholly free */
			pool_put(taken[i]);
	ASSERT(charge(LIMIT / 2));
	struct stat pool;
	ASSERT_EQ(fstat(pool_fd(), &pool), 0);
	EXPECT(pool.st_blocks * 512 <= LIMIT / 2);
	EXPECT_EQ(*(char *)pool_bytes(taken[256]), 1);
	uncharge(LIMIT / 2);
	for (pfn_t page; (page = pool_alloc(POOL_ZEROED));)
		ASSERT_EQ(*(char *)pool_bytes(page), 0);
}

/* The checks that stop a memory error in the sentry from going further. */
#include <sys/uio.h>
#include <unistd.h>

#include "lib/list.h"
#include "platform/memory/pool.h"
#include "runtime/fiber.h"
#include "runtime/refcount.h"
#include "tests/support/harness.h"

/* Returns true in a child whose standard error *from reads. */
static bool in_child(int *from, pid_t *child)
{
	int ends[2];
	ASSERT(pipe(ends) == 0 && (*child = fork()) >= 0);
	if (!*child)
		dup2(ends[1], STDERR_FILENO);
	close(ends[1]);
	*from = ends[0];
	return !*child;
}

static bool panicked(int from, pid_t child, const char *words)
{
	char said[1024] = "";
	bool failed = test_wait(child) == EXIT_GLOVEBOX_FAILED;
	return failed && read(from, said, sizeof said - 1) > 0 && strstr(said, words);
}

#define EXPECT_PANIC(statement, words) \
	do { \
		int from; \
		pid_t child; \
		if (in_child(&from, &child)) { \
			statement; \
			_exit(0); \
		} \
		EXPECT(panicked(from, child, words)); \
	} while (0)

TEST(a_corrupt_link_is_not_written_through)
{
	struct list head = LIST_INIT(head), other = LIST_INIT(other), victim = LIST_INIT(victim), first, second, added;
	list_append(&head, &first);
	list_append(&head, &second);
	EXPECT_PANIC((first.next = &victim, list_remove(&first)), "a list is corrupt");
	EXPECT_PANIC((first.prev = &victim, list_remove(&first)), "a list is corrupt");
	EXPECT_PANIC((head.next = &victim, list_prepend(&head, &added)), "a list is corrupt");
	EXPECT_PANIC((head.prev = &victim, list_append(&head, &added)), "a list is corrupt");
	EXPECT_PANIC((head.prev = &victim, list_splice(&other, &head)), "a list is corrupt");
	EXPECT_PANIC((other.prev = &victim, list_splice(&other, &head)), "a list is corrupt");
	EXPECT_PANIC(list_append(&head, &second), "added twice");
	EXPECT_PANIC(list_prepend(&head, &first), "added twice");
	list_remove(&first);
	list_remove(&first);
	EXPECT(head.next == &second && head.prev == &second);
}

TEST(a_full_count_is_never_released)
{
	refcount_t count = REFCOUNT_SATURATED - 1;
	refcount_get(&count);
	refcount_get(&count);
	refcount_get_from_zero(&count);
	EXPECT(!refcount_put(&count));
	EXPECT_EQ(count, REFCOUNT_SATURATED);
}

TEST(a_released_count_is_neither_raised_nor_lowered)
{
	refcount_t count = 1;
	refcount_get(&count);
	EXPECT(!refcount_put(&count));
	EXPECT(refcount_put(&count));
	EXPECT_PANIC(refcount_get(&count), "released object");
	EXPECT_PANIC(refcount_put(&count), "dropped twice");
	refcount_get_from_zero(&count);
	EXPECT_EQ(count, 1);
}

TEST(a_free_page_is_neither_taken_nor_freed)
{
	ASSERT_EQ(pool_init(16 << 20), 0);
	pfn_t page = pool_alloc(POOL_ZEROED);
	pool_put(page);
	EXPECT_PANIC(pool_get(page), "released object");
	EXPECT_PANIC(pool_put(page), "dropped twice");
}

/* The stack is the run of readable pages around a frame. */
static char *stack_edge(char *from, ssize_t step)
{
	char byte, *page = (char *)align_down((uintptr_t)from, PAGE_BYTES);
	while (process_vm_readv(getpid(), &(struct iovec){&byte, 1}, 1, &(struct iovec){page, 1}, 1, 0) == 1)
		page += step;
	return page;
}

static void examine_stack(void *mark)
{
	char *frame = __builtin_frame_address(0);
	char *below = stack_edge(frame, -(ssize_t)PAGE_BYTES), *above = stack_edge(frame, PAGE_BYTES);
	EXPECT_EQ(above - below, (128 << 10) + PAGE_BYTES);
	FIBER_LOCAL(char *, outer);
	EXPECT((char *)outer < below || (char *)outer > above);
	EXPECT((char *)fiber_current() < below || (char *)fiber_current() > above);
	*outer = mark;
	for (int round = 0; round < 1000; round++) {
		FIBER_LOCAL(char *, inner);
		EXPECT(!*inner);
		*inner = frame;
		fiber_yield();
		EXPECT(*outer == mark && *inner == frame);
	}
	++*(int *)mark;
}

TEST(fibers_and_their_locals_lie_outside_guarded_stacks)
{
	int finished[2] = {0};
	ASSERT(fiber_start(examine_stack, &finished[0]) && fiber_start(examine_stack, &finished[1]));
	while (fibers_run())
		continue;
	EXPECT(finished[0] && finished[1]);
}

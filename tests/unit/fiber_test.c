#include "runtime/clock.h"
#include "runtime/loop.h"
#include "runtime/wait.h"
#include "runtime/worker.h"
#include "tests/support/harness.h"

static struct waitq queue = WAITQ_INIT(queue);
static int result = 1, ran_meanwhile;

static void sleep_on_queue(void *unused)
{
	result = waitq_sleep(&queue, 1, NO_DEADLINE);
}

static void run_on_fiber(void (*run)(void *argument))
{
	ASSERT(loop_init() == 0 && worker_init() == 0 && fiber_start(run, NULL));
	loop_run();
}

static void wake_and_interrupt(void *unused)
{
	struct fiber *sleeper = fiber_start(sleep_on_queue, NULL);
	fiber_yield();
	waitq_wake(&queue, 2);
	fiber_yield();
	EXPECT_EQ(result, 1);
	fiber_set_interrupted(sleeper, true);
	fiber_yield();
	EXPECT_EQ(result, -ERESTARTSYS);

	sleeper = fiber_start(sleep_on_queue, NULL);
	fiber_yield();
	fiber_set_interrupted(sleeper, true);
	waitq_wake(&queue, 1);
	fiber_yield();
	EXPECT_EQ(result, 0);

	ktime_t deadline = deadline_after(2 * NS_PER_MS);
	EXPECT_EQ(fiber_sleep(deadline), -ETIMEDOUT);
	EXPECT(clock_monotonic() >= deadline);
	loop_stop();
}

TEST(fiber_sleep_ends_by_wake_interrupt_or_deadline)
{
	run_on_fiber(wake_and_interrupt);
}

static void note_turn(void *unused)
{
	__atomic_store_n(&ran_meanwhile, 1, __ATOMIC_SEQ_CST);
}

static void wait_for_other_fiber(void *unused)
{
	while (!__atomic_load_n(&ran_meanwhile, __ATOMIC_SEQ_CST))
		continue;
}

static void use_worker(void *unused)
{
	ASSERT(fiber_start(note_turn, NULL));
	worker_run(wait_for_other_fiber, NULL);
	loop_stop();
}

TEST(fiber_others_run_during_a_worker_job)
{
	run_on_fiber(use_worker);
	EXPECT(ran_meanwhile);
}

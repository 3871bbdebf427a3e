/* Steps of the host's wall clock, which this program simulates by standing in for clock_gettime. */
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "fs/anon/timerfd.h"
#include "kernel/iter.h"
#include "runtime/deadline.h"
#include "runtime/loop.h"
#include "runtime/timer.h"
#include "tests/support/harness.h"

enum { HOUR = 3600 };
static time_t stepped_seconds;

int clock_gettime(clockid_t clock, struct timespec *now)
{
	int result = (int)syscall(SYS_clock_gettime, clock, now);
	now->tv_sec += clock == CLOCK_REALTIME ? stepped_seconds : 0;
	return result;
}

static void run_on_fiber(void (*run)(void *argument))
{
	ASSERT(loop_init() == 0 && fiber_start(run, NULL));
	loop_run();
}

static struct file *timer_in_an_hour(int flags)
{
	struct file *file = timerfd_file_create(CLOCK_REALTIME, 0);
	struct timerfd_setting setting = {.deadline = deadline_after(HOUR * NS_PER_SEC), .flags = flags};
	ASSERT(file && timerfd_set(file, setting) == 0);
	return file;
}

static ssize_t read_timer(struct file *file)
{
	uint64_t ticks = 0;
	struct iter to = iter_sentry(&ticks, sizeof ticks);
	ssize_t size = file->ops->read(file, &to, NULL, IO_NONBLOCK);
	return size < 0 ? size : (ssize_t)ticks;
}

static void step_under_timers(void *unused)
{
	struct file *relative = timer_in_an_hour(TFD_TIMER_CANCEL_ON_SET);
	EXPECT(timers_fire(clock_monotonic()) > deadline_after(HOUR / 2 * NS_PER_SEC));
	struct file *absolute = timer_in_an_hour(TFD_TIMER_ABSTIME);
	struct file *cancelled = timer_in_an_hour(TFD_TIMER_ABSTIME | TFD_TIMER_CANCEL_ON_SET);
	EXPECT_EQ(read_timer(cancelled), -EAGAIN);

	stepped_seconds = -HOUR;
	EXPECT_EQ(file_wait(cancelled, POLLIN, NO_DEADLINE), 0);
	EXPECT_EQ(read_timer(cancelled), -ECANCELED);
	EXPECT_EQ(read_timer(cancelled), -EAGAIN);
	EXPECT(timerfd_get(absolute).deadline > deadline_after(3 * HOUR / 2 * NS_PER_SEC));
	file_put(cancelled);

	stepped_seconds = HOUR;
	EXPECT_EQ(file_wait(absolute, POLLIN, NO_DEADLINE), 0);
	EXPECT_EQ(read_timer(absolute), 1);
	EXPECT_EQ(read_timer(relative), -EAGAIN);
	file_put(relative);
	EXPECT_EQ(timers_fire(clock_monotonic()), NO_DEADLINE);
	file_put(absolute);
	loop_stop();
}

TEST(only_absolute_timer_files_follow_a_step_and_cause_wake_ups)
{
	run_on_fiber(step_under_timers);
}

static void step_under_sleeps(void *unused)
{
	struct deadline deadline = {clock_realtime() + HOUR * NS_PER_SEC, .is_wall = true};
	EXPECT_EQ(deadline_sleep(deadline), 0);
	stepped_seconds = HOUR;
	int error;
	while (!(error = deadline_sleep(deadline)))
		continue;
	EXPECT_EQ(error, -ETIMEDOUT);
	EXPECT(clock_realtime() >= deadline.time);
	loop_stop();
}

TEST(a_sleep_until_a_wall_clock_time_follows_a_step)
{
	run_on_fiber(step_under_sleeps);
}

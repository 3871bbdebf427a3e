/* Reading clocks, and sleeping on them. Times are only ever checked from below. */
#include <limits.h>
#include <pthread.h>
#include <sys/timex.h>

#include "tests/guest/signal_helpers.h"

static int64_t now_by_syscall(clockid_t clock)
{
	struct timespec now;
	ASSERT_EQ(syscall(SYS_clock_gettime, clock, &now), 0);
	return now.tv_sec * SECOND + now.tv_nsec;
}

TEST(clock_syscall_and_vdso_agree_and_never_go_back)
{
	const clockid_t clocks[] = {CLOCK_REALTIME,	     CLOCK_MONOTONIC,	  CLOCK_PROCESS_CPUTIME_ID,
				    CLOCK_THREAD_CPUTIME_ID, CLOCK_MONOTONIC_RAW, CLOCK_REALTIME_COARSE,
				    CLOCK_MONOTONIC_COARSE,  CLOCK_BOOTTIME,	  CLOCK_TAI};
	for (size_t i = 0; i < sizeof clocks / sizeof *clocks; i++) {
		struct timespec resolution;
		EXPECT(syscall(SYS_clock_getres, clocks[i], &resolution) == 0 && resolution.tv_nsec > 0);
		int64_t before = 0;
		for (int round = 0; round < 200; round++) {
			int64_t now = round % 2 ? now_on(clocks[i]) : now_by_syscall(clocks[i]);
			ASSERT(now >= before);
			before = now;
		}
	}
}

TEST(clock_older_calls_read_the_wall_clock)
{
	struct timeval now;
	time_t before = now_on(CLOCK_REALTIME_COARSE) / SECOND, stored, seconds = syscall(SYS_time, &stored);
	EXPECT_EQ(syscall(SYS_gettimeofday, &now, NULL), 0);
	EXPECT(before <= seconds && seconds == stored && seconds <= now.tv_sec);
	EXPECT(now.tv_sec <= now_on(CLOCK_REALTIME) / SECOND);
	struct timex state = {0};
	EXPECT(adjtimex(&state) >= 0 && state.time.tv_sec >= seconds);
}

TEST(clock_syscalls_check_their_arguments)
{
	struct timespec time = {0, 1};
	EXPECT_ERRNO(syscall(SYS_clock_gettime, 10, &time), EINVAL);
	EXPECT_ERRNO(syscall(SYS_clock_gettime, 1000, &time), EINVAL);
	EXPECT_ERRNO(syscall(SYS_clock_gettime, -1, &time), EINVAL);
	EXPECT_ERRNO(syscall(SYS_clock_gettime, CLOCK_REALTIME, WILD_POINTER), EFAULT);
	EXPECT_EQ(syscall(SYS_clock_getres, CLOCK_REALTIME, NULL), 0);
	EXPECT_ERRNO(syscall(SYS_gettimeofday, NULL, WILD_POINTER), EFAULT);
	EXPECT_ERRNO(syscall(SYS_time, WILD_POINTER), EFAULT);
	EXPECT_ERRNO(syscall(SYS_clock_settime, CLOCK_MONOTONIC, &time), EINVAL);
	EXPECT_ERRNO(syscall(SYS_nanosleep, &(struct timespec){0, SECOND}, NULL), EINVAL);
	EXPECT_ERRNO(syscall(SYS_nanosleep, &(struct timespec){-1, 0}, NULL), EINVAL);
	EXPECT_ERRNO(syscall(SYS_nanosleep, NULL, NULL), EFAULT);
	EXPECT_ERRNO(syscall(SYS_clock_nanosleep, CLOCK_MONOTONIC_RAW, 0, &time, NULL), EOPNOTSUPP);
	EXPECT_ERRNO(syscall(SYS_clock_nanosleep, CLOCK_THREAD_CPUTIME_ID, 0, &time, NULL), EOPNOTSUPP);
}

TEST(clock_sleep_lasts_at_least_as_long_as_asked)
{
	const clockid_t clocks[] = {CLOCK_REALTIME, CLOCK_MONOTONIC, CLOCK_BOOTTIME};
	for (int i = 0; i < 3; i++) {
		int64_t end = now_on(clocks[i]) + 3 * MILLISECOND;
		EXPECT_EQ(clock_nanosleep(clocks[i], 0, &(struct timespec){0, 3 * MILLISECOND}, NULL), 0);
		EXPECT(now_on(clocks[i]) >= end);
		end = now_on(clocks[i]) + 3 * MILLISECOND;
		struct timespec until = timespec_of(end);
		EXPECT_EQ(clock_nanosleep(clocks[i], TIMER_ABSTIME, &until, NULL), 0);
		EXPECT(now_on(clocks[i]) >= end);
		EXPECT_EQ(clock_nanosleep(clocks[i], TIMER_ABSTIME, &(struct timespec){0}, NULL), 0);
	}
}

TEST(clock_sleep_that_a_handler_ends_reports_the_rest)
{
	struct timespec left = {0}, untouched = {7};
	keep_interrupting(SA_RESTART);
	EXPECT_ERRNO(nanosleep(&(struct timespec){1000}, &left), EINTR);
	EXPECT(left.tv_sec > 900 && left.tv_sec <= 1000);
	EXPECT_ERRNO(nanosleep(&(struct timespec){LONG_MAX}, NULL), EINTR);
	EXPECT_ERRNO(nanosleep(&(struct timespec){1000}, WILD_POINTER), EFAULT);
	EXPECT_EQ(clock_nanosleep(CLOCK_REALTIME, TIMER_ABSTIME, &(struct timespec){LONG_MAX}, &untouched), EINTR);
	EXPECT_EQ(untouched.tv_sec, 7);
}

static void *work_for_a_while(void *unused)
{
	while (now_on(CLOCK_THREAD_CPUTIME_ID) < 20 * MILLISECOND)
		for (volatile int i = 0; i < 100000; i++)
			continue;
	return NULL;
}

TEST(clock_of_a_process_counts_its_ended_threads)
{
	pthread_t thread;
	ASSERT_EQ(pthread_create(&thread, NULL, work_for_a_while, NULL), 0);
	pthread_join(thread, NULL);
	int64_t own = now_on(CLOCK_THREAD_CPUTIME_ID);
	EXPECT(now_on(CLOCK_PROCESS_CPUTIME_ID) >= own + 20 * MILLISECOND);
}

TEST(clock_of_another_process_can_be_read_and_slept_on)
{
	clockid_t clock;
	struct timespec time = {0, 20 * MILLISECOND};
	pid_t child = CHILD(for (;;) continue);
	ASSERT_EQ(clock_getcpuclockid(child, &clock), 0);
	EXPECT_EQ(clock_nanosleep(clock, 0, &time, NULL), 0);
	EXPECT(now_on(clock) >= 20 * MILLISECOND);
	end_child(child);
	EXPECT_ERRNO(clock_gettime(clock, &time), EINVAL);
}

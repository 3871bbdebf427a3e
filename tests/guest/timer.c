/* Timers that send signals: alarm, interval timers, POSIX timers and RLIMIT_CPU. */
#include <limits.h>
#include <sys/resource.h>

#include "tests/guest/signal_helpers.h"

static timer_t create_timer(clockid_t clock, int notify)
{
	struct sigevent event = {.sigev_notify = notify, .sigev_signo = SIGUSR1, .sigev_value = {42}};
	event._sigev_un._tid = gettid();
	timer_t timer;
	change_mask(SIG_BLOCK, SIGUSR1);
	ASSERT_EQ(timer_create(clock, &event, &timer), 0);
	return timer;
}

static void set_timer(timer_t timer, int flags, int64_t value, int64_t interval)
{
	ASSERT_EQ(timer_settime(timer, flags, &(struct itimerspec){timespec_of(interval), timespec_of(value)}, NULL),
		  0);
}

static int64_t time_left(timer_t timer)
{
	struct itimerspec setting;
	ASSERT_EQ(timer_gettime(timer, &setting), 0);
	return setting.it_value.tv_sec * SECOND + setting.it_value.tv_nsec;
}

static void work_until_pending(int signal)
{
	while (!is_pending(signal))
		for (volatile int i = 0; i < 100000; i++)
			continue;
}

TEST(timer_syscalls_check_their_arguments)
{
	int id;
	struct itimerval interval = {.it_value = {0, 1000000}};
	EXPECT_ERRNO(setitimer(ITIMER_REAL, &interval, NULL), EINVAL);
	EXPECT_ERRNO(getitimer(3, &interval), EINVAL);
	EXPECT_ERRNO(syscall(SYS_getitimer, ITIMER_REAL, WILD_POINTER), EFAULT);
	EXPECT_ERRNO(syscall(SYS_timer_create, 1000, NULL, &id), EINVAL);
	EXPECT_ERRNO(syscall(SYS_timer_create, CLOCK_MONOTONIC_RAW, NULL, &id), EOPNOTSUPP);
	EXPECT_ERRNO(syscall(SYS_timer_create, CLOCK_MONOTONIC, NULL, WILD_POINTER), EFAULT);
	EXPECT_ERRNO(syscall(SYS_timer_create, CLOCK_MONOTONIC, &(struct sigevent){.sigev_signo = 65}, &id), EINVAL);
	struct sigevent foreign = {
		.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGUSR1, ._sigev_un._tid = getppid()};
	EXPECT_ERRNO(syscall(SYS_timer_create, CLOCK_MONOTONIC, &foreign, &id), EINVAL);
	ASSERT_EQ(syscall(SYS_timer_create, CLOCK_MONOTONIC, NULL, &id), 0);
	EXPECT_ERRNO(syscall(SYS_timer_settime, id, 0, NULL, NULL), EINVAL);
	EXPECT_EQ(syscall(SYS_timer_delete, id), 0);
	EXPECT_ERRNO(syscall(SYS_timer_getoverrun, id), EINVAL);
	ASSERT_EQ(setrlimit(RLIMIT_SIGPENDING, &(struct rlimit){0, 0}), 0);
	EXPECT_ERRNO(syscall(SYS_timer_create, CLOCK_MONOTONIC, NULL, &id), EAGAIN);
}

TEST(timer_alarm_is_the_real_interval_timer_and_no_child_inherits_it)
{
	struct itimerval setting;
	alarm(1000);
	EXPECT(getitimer(ITIMER_REAL, &setting) == 0 && setting.it_value.tv_sec > 900);
	EXPECT_EQ(test_wait(CHILD(EXPECT_EQ(alarm(0), 0))), 0);
	EXPECT(alarm(0) > 900);
	EXPECT_EQ(alarm(0), 0);
}

TEST(timer_interval_ones_repeat_on_their_own_clocks)
{
	const int signals[] = {[ITIMER_REAL] = SIGALRM, [ITIMER_VIRTUAL] = SIGVTALRM, [ITIMER_PROF] = SIGPROF};
	for (int which = 0; which < 3; which++) {
		change_mask(SIG_BLOCK, signals[which]);
		struct itimerval setting = {{0, 2000}, {0, 2000}};
		ASSERT_EQ(setitimer(which, &setting, NULL), 0);
		for (int i = 0; i < 3; i++) {
			work_until_pending(signals[which]);
			EXPECT_EQ(take(signals[which]).si_code, SI_KERNEL);
		}
		ASSERT_EQ(setitimer(which, &(struct itimerval){0}, &setting), 0);
		EXPECT_EQ(setting.it_interval.tv_usec, 2000);
	}
}

TEST(timer_fires_once_no_sooner_than_set)
{
	timer_t timer = create_timer(CLOCK_REALTIME, SIGEV_THREAD_ID);
	int64_t end = now_on(CLOCK_REALTIME) + 5 * MILLISECOND;
	set_timer(timer, TIMER_ABSTIME, end, 0);
	siginfo_t info = take(SIGUSR1);
	EXPECT(now_on(CLOCK_REALTIME) >= end);
	EXPECT(info.si_code == SI_TIMER && info.si_int == 42 && info.si_overrun == 0);
	EXPECT_EQ(time_left(timer), 0);
}

TEST(timer_counts_overruns_while_its_signal_waits)
{
	timer_t timer = create_timer(CLOCK_MONOTONIC, SIGEV_SIGNAL);
	set_timer(timer, 0, MILLISECOND, MILLISECOND);
	usleep(21000);
	int overrun = take(SIGUSR1).si_overrun;
	EXPECT(overrun >= 19);
	EXPECT_EQ(timer_getoverrun(timer), overrun);

	timer = create_timer(CLOCK_REALTIME, SIGEV_THREAD_ID);
	set_timer(timer, TIMER_ABSTIME, 1, 1);
	usleep(5000);
	EXPECT_EQ(take(SIGUSR1).si_overrun, INT_MAX);
}

TEST(timer_with_a_tiny_interval_leaves_time_for_others)
{
	for (int i = 0; i < 100; i++)
		set_timer(create_timer(CLOCK_MONOTONIC, SIGEV_SIGNAL), 0, 1, 1);
	EXPECT_EQ(test_wait(CHILD(usleep(2000))), 0);
	EXPECT(is_pending(SIGUSR1));
}

TEST(timer_whose_signal_was_ignored_goes_on)
{
	timer_t timer = create_timer(CLOCK_MONOTONIC, SIGEV_SIGNAL);
	signal(SIGUSR1, SIG_IGN);
	change_mask(SIG_UNBLOCK, SIGUSR1);
	set_timer(timer, 0, MILLISECOND, MILLISECOND);
	usleep(5000);
	change_mask(SIG_BLOCK, SIGUSR1);
	handle(SIGUSR1, do_nothing, 0);
	EXPECT_EQ(take(SIGUSR1).si_code, SI_TIMER);
}

TEST(timer_without_a_signal_still_counts_down)
{
	timer_t timer = create_timer(CLOCK_MONOTONIC, SIGEV_NONE);
	set_timer(timer, 0, MILLISECOND, 1000 * SECOND);
	usleep(2000);
	EXPECT(time_left(timer) > 900 * SECOND);
	set_timer(timer, 0, MILLISECOND, 0);
	usleep(2000);
	EXPECT(time_left(timer) == 0 && !is_pending(SIGUSR1));
}

TEST(timer_on_processor_time_waits_for_work)
{
	timer_t timer = create_timer(CLOCK_THREAD_CPUTIME_ID, SIGEV_SIGNAL);
	int64_t end = now_on(CLOCK_THREAD_CPUTIME_ID) + 20 * MILLISECOND;
	set_timer(timer, TIMER_ABSTIME, end, 0);
	usleep(30000);
	work_until_pending(SIGUSR1);
	EXPECT(now_on(CLOCK_THREAD_CPUTIME_ID) >= end);
}

TEST_HELPER(timer_after_exec)
{
	return !(syscall(SYS_timer_getoverrun, 0) == -1 && !is_pending(SIGUSR1));
}

TEST(timer_and_its_pending_signal_end_at_exec)
{
	EXPECT_EQ(test_wait(CHILD({
			  set_timer(create_timer(CLOCK_MONOTONIC, SIGEV_SIGNAL), 0, 1, MILLISECOND);
			  work_until_pending(SIGUSR1);
			  execl(test_binary(), test_binary(), "--helper", "timer_after_exec", NULL);
			  _exit(2);
		  })),
		  0);
}

TEST(timer_rlimit_cpu_warns_and_then_kills)
{
	EXPECT_EQ(test_wait(CHILD({
			  change_mask(SIG_BLOCK, SIGXCPU);
			  ASSERT_EQ(setrlimit(RLIMIT_CPU, &(struct rlimit){0, 100}), 0);
			  work_until_pending(SIGXCPU);
			  ASSERT_EQ(setrlimit(RLIMIT_CPU, &(struct rlimit){0, 0}), 0);
			  work_until_pending(SIGUSR1);
		  })),
		  128 + SIGKILL);
}

TEST(timer_rlimit_cpu_is_not_put_off_by_setting_it_again)
{
	EXPECT_EQ(test_wait(CHILD({
			  while (now_on(CLOCK_PROCESS_CPUTIME_ID) < 100 * MILLISECOND)
				  ASSERT_EQ(setrlimit(RLIMIT_CPU, &(struct rlimit){0, 0}), 0);
		  })),
		  128 + SIGKILL);
}

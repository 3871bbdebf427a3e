/* Processor clocks count use, and not the wait for a processor. Their signals go to the thread that runs. */
#include <pthread.h>
#include <sched.h>
#include <sys/resource.h>

#include "tests/guest/signal_helpers.h"

enum { MAX_SPINNERS = 64 };

static void compute_until(clockid_t clock, int64_t end)
{
	while (now_on(clock) < end)
		for (volatile int i = 0; i < 100000; i++)
			continue;
}

static int processors(void)
{
	cpu_set_t set;
	ASSERT_EQ(sched_getaffinity(0, sizeof set, &set), 0);
	return CPU_COUNT(&set);
}

static int crowd(void)
{
	return 4 * processors() < MAX_SPINNERS ? 4 * processors() : MAX_SPINNERS;
}

static int64_t time_in(const struct rusage *usage)
{
	return (usage->ru_utime.tv_sec + usage->ru_stime.tv_sec) * SECOND +
	       (usage->ru_utime.tv_usec + usage->ru_stime.tv_usec) * 1000;
}

TEST(cpu_time_of_crowded_processes_fits_the_processors)
{
	int count = crowd();
	int64_t began = now_on(CLOCK_MONOTONIC), used = 0;
	for (int i = 0; i < count; i++)
		CHILD(compute_until(CLOCK_MONOTONIC, began + 200 * MILLISECOND));
	for (struct rusage usage; wait4(-1, NULL, 0, &usage) > 0;)
		used += time_in(&usage);
	EXPECT(used > 0);
	EXPECT(used < (now_on(CLOCK_MONOTONIC) - began) * processors() * 3 / 2);
}

static void *compute_and_report(void *time)
{
	compute_until(CLOCK_MONOTONIC, *(int64_t *)time);
	*(int64_t *)time = now_on(CLOCK_THREAD_CPUTIME_ID);
	return NULL;
}

TEST(cpu_time_of_crowded_threads_fits_the_processors)
{
	int count = crowd();
	pthread_t threads[MAX_SPINNERS];
	int64_t times[MAX_SPINNERS], began = now_on(CLOCK_MONOTONIC), before = now_on(CLOCK_PROCESS_CPUTIME_ID),
				     sum = 0;
	for (int i = 0; i < count; i++) {
		times[i] = began + 200 * MILLISECOND;
		ASSERT_EQ(pthread_create(&threads[i], NULL, compute_and_report, &times[i]), 0);
	}
	for (int i = 0; i < count; i++) {
		pthread_join(threads[i], NULL);
		sum += times[i];
	}
	int64_t used = now_on(CLOCK_PROCESS_CPUTIME_ID);
	EXPECT(sum > 0 && sum <= used);
	EXPECT(used - before < (now_on(CLOCK_MONOTONIC) - began) * processors() * 3 / 2);
}

TEST(cpu_time_of_a_killed_process_is_kept)
{
	clockid_t clock;
	struct rusage usage;
	pid_t child = CHILD(for (;;) continue);
	ASSERT_EQ(clock_getcpuclockid(child, &clock), 0);
	ASSERT_EQ(clock_nanosleep(clock, TIMER_ABSTIME, &(struct timespec){0, 20 * MILLISECOND}, NULL), 0);
	ASSERT_EQ(kill(child, SIGKILL), 0);
	ASSERT_EQ(wait4(child, NULL, 0, &usage), child);
	EXPECT(time_in(&usage) >= 19 * MILLISECOND);
}

static void *compute_for_ever(void *unused)
{
	for (;;)
		continue;
	return NULL;
}

TEST(cpu_time_never_falls)
{
	pthread_t thread;
	clockid_t clocks[] = {CLOCK_PROCESS_CPUTIME_ID, CLOCK_THREAD_CPUTIME_ID, 0};
	int64_t last[3] = {0};
	ASSERT_EQ(pthread_create(&thread, NULL, compute_for_ever, NULL), 0);
	ASSERT_EQ(pthread_getcpuclockid(thread, &clocks[2]), 0);
	for (int i = 0; last[2] < 20 * MILLISECOND; i = (i + 1) % 3) {
		int64_t now = now_on(clocks[i]);
		ASSERT(now >= last[i]);
		last[i] = now;
	}
}

static __thread volatile int samples;
static int all_samples;

static void take_sample(int signal, siginfo_t *info, void *context)
{
	samples++;
	__atomic_add_fetch(&all_samples, 1, __ATOMIC_RELAXED);
}

static void *compute_until_sampled(void *unused)
{
	while (samples < 4)
		for (volatile int i = 0; i < 100000; i++)
			continue;
	return NULL;
}

/* The main thread only waits, and each of the others ends once it has had signals of its own. */
static void expect_samples_in_the_workers(void)
{
	pthread_t workers[2];
	for (int i = 0; i < 2; i++)
		ASSERT_EQ(pthread_create(&workers[i], NULL, compute_until_sampled, NULL), 0);
	for (int i = 0; i < 2; i++)
		pthread_join(workers[i], NULL);
	EXPECT(samples < all_samples / 2);
}

TEST(cpu_time_interval_timers_signal_the_running_thread)
{
	const int signals[] = {[ITIMER_VIRTUAL] = SIGVTALRM, [ITIMER_PROF] = SIGPROF};
	for (int which = ITIMER_VIRTUAL; which <= ITIMER_PROF; which++) {
		handle(signals[which], take_sample, SA_RESTART);
		ASSERT_EQ(setitimer(which, &(struct itimerval){{0, 5000}, {0, 5000}}, NULL), 0);
		expect_samples_in_the_workers();
		ASSERT_EQ(setitimer(which, &(struct itimerval){0}, NULL), 0);
	}
}

TEST(cpu_time_posix_timers_signal_the_running_thread)
{
	timer_t timer;
	struct timespec period = {0, 5 * MILLISECOND};
	handle(SIGALRM, take_sample, SA_RESTART);
	ASSERT_EQ(timer_create(CLOCK_PROCESS_CPUTIME_ID, NULL, &timer), 0);
	ASSERT_EQ(timer_settime(timer, 0, &(struct itimerspec){period, period}, NULL), 0);
	expect_samples_in_the_workers();
}

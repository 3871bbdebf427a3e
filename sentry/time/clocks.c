#include "sentry/time/clocks.h"

#include <linux/capability.h>

#include "sentry/mm/mm.h"
#include "sentry/task/task.h"

/* A negative clock number holds the complement of a pid, above these bits. */
#define CPU_CLOCK_MEASURE 3
#define CPU_CLOCK_PER_THREAD 4
#define CPU_CLOCK_PID_SHIFT 3
enum { MEASURE_PROFILE, MEASURE_USER, MEASURE_SCHEDULED, MEASURE_NONE };

/* The resolution of coarse clocks, and how often processor time is looked at, at most. */
#define TICK (4 * NS_PER_MS)

static int ktime_from_parts(int64_t seconds, int64_t fraction, int64_t unit, ktime_t *time)
{
	if (seconds < 0 || fraction < 0 || fraction >= NS_PER_SEC / unit)
		return -EINVAL;
	*time = seconds >= NO_DEADLINE / NS_PER_SEC ? NO_DEADLINE : seconds * NS_PER_SEC + fraction * unit;
	return 0;
}

int ktime_from_timespec(const struct timespec *from, ktime_t *time)
{
	return ktime_from_parts(from->tv_sec, from->tv_nsec, 1, time);
}

int ktime_from_timeval(const struct timeval *from, ktime_t *time)
{
	return ktime_from_parts(from->tv_sec, from->tv_usec, NS_PER_US, time);
}

int timespec_in(struct task *t, ktime_t *time, gaddr_t from)
{
	struct timespec value;
	return copy_in(t->mm, &value, from, sizeof value) ? -EFAULT : ktime_from_timespec(&value, time);
}

int timespec_out(struct task *t, gaddr_t to, ktime_t time)
{
	struct timespec value = timespec_from_ktime(time);
	return copy_out(t->mm, to, &value, sizeof value);
}

int timeval_out(struct task *t, gaddr_t to, ktime_t time)
{
	struct timeval value = timeval_from_ktime(time);
	return copy_out(t->mm, to, &value, sizeof value);
}

int timeout_in(struct task *t, ktime_t *deadline, gaddr_t from)
{
	*deadline = NO_DEADLINE;
	if (!from.va)
		return 0;
	ktime_t duration;
	int error = timespec_in(t, &duration, from);
	if (!error)
		*deadline = deadline_after(duration);
	return error;
}

int deadline_in(struct task *t, struct deadline *deadline, clockid_t clock, gaddr_t from)
{
	*deadline = (struct deadline){NO_DEADLINE, .is_wall = clock == CLOCK_REALTIME};
	if (!from.va)
		return 0;
	if (clock != CLOCK_REALTIME && clock != CLOCK_MONOTONIC)
		return -EINVAL;
	return timespec_in(t, &deadline->time, from);
}

ktime_t time_until(ktime_t deadline)
{
	ktime_t now = clock_monotonic();
	return deadline > now ? deadline - now : 0;
}

static int find_cpu_clock(struct task *t, clockid_t id, struct guest_clock *clock)
{
	int measure = id & CPU_CLOCK_MEASURE;
	pid_t pid = ~(id >> CPU_CLOCK_PID_SHIFT);
	struct task *target = pid ? task_find(t->pids, pid) : t;
	if (measure == MEASURE_NONE || !target)
		return -EINVAL;
	clock->source = measure == MEASURE_USER ? SOURCE_USER_CPU : SOURCE_CPU;
	clock->resolution = measure == MEASURE_SCHEDULED ? 1 : TICK;
	if (id & CPU_CLOCK_PER_THREAD) {
		clock->thread = target;
		return target->process == t->process ? 0 : -EINVAL;
	}
	clock->process = target->process;
	return target == t || target == target->process->leader ? 0 : -EINVAL;
}

int guest_clock_find(struct task *t, clockid_t id, struct guest_clock *clock)
{
	static const struct guest_clock fixed[] = {
		[CLOCK_REALTIME] = {SOURCE_REALTIME, .resolution = 1},
		[CLOCK_MONOTONIC] = {SOURCE_MONOTONIC, .resolution = 1},
		[CLOCK_PROCESS_CPUTIME_ID] = {SOURCE_CPU, .resolution = 1},
		[CLOCK_THREAD_CPUTIME_ID] = {SOURCE_CPU, .resolution = 1},
		[CLOCK_MONOTONIC_RAW] = {SOURCE_MONOTONIC, .only_reads = true, .resolution = 1},
		[CLOCK_REALTIME_COARSE] = {SOURCE_REALTIME, .only_reads = true, .resolution = TICK},
		[CLOCK_MONOTONIC_COARSE] = {SOURCE_MONOTONIC, .only_reads = true, .resolution = TICK},
		[CLOCK_BOOTTIME] = {SOURCE_MONOTONIC, .resolution = 1},
		[CLOCK_REALTIME_ALARM] = {SOURCE_REALTIME, .wakes_system = true, .resolution = 1},
		[CLOCK_BOOTTIME_ALARM] = {SOURCE_MONOTONIC, .wakes_system = true, .resolution = 1},
		[CLOCK_TAI] = {SOURCE_REALTIME, .resolution = 1},
	};
	*clock = (struct guest_clock){0};
	if (id < 0)
		return find_cpu_clock(t, id, clock);
	if (id >= ARRAY_SIZE(fixed) || !fixed[id].resolution)
		return -EINVAL;
	*clock = fixed[id];
	if (id == CLOCK_PROCESS_CPUTIME_ID)
		clock->process = t->process;
	if (id == CLOCK_THREAD_CPUTIME_ID)
		clock->thread = t;
	return 0;
}

int guest_clock_check_timers(const struct task *t, const struct guest_clock *clock)
{
	if (clock->only_reads)
		return -EOPNOTSUPP;
	return clock->wakes_system && !cred_capable(t->cred, CAP_WAKE_ALARM) ? -EPERM : 0;
}

void guest_clock_hold(const struct guest_clock *clock)
{
	if (clock->thread)
		task_get(clock->thread);
	if (clock->process)
		process_get(clock->process);
}

void guest_clock_release(const struct guest_clock *clock)
{
	task_put(clock->thread);
	process_put(clock->process);
}

ktime_t guest_clock_read(const struct guest_clock *clock)
{
	if (!guest_clock_is_cpu(clock))
		return clock->source == SOURCE_REALTIME ? clock_realtime() : clock_monotonic();
	if (clock->source == SOURCE_CPU)
		return clock->thread ? task_cpu_time(clock->thread) : process_cpu_time(clock->process);
	struct usage usage;
	if (clock->thread)
		task_usage(clock->thread, &usage);
	else
		process_usage(clock->process, &usage);
	return usage.user_time;
}

/*
 * Linux signals the thread that its timer tick finds running, so each thread gets signals in proportion to its use.
 * Here it is the running thread that has used most since its last one, which gives about the same proportions.
 */
struct task *guest_clock_user(const struct guest_clock *clock)
{
	if (!guest_clock_is_cpu(clock) || clock->thread)
		return clock->thread;
	struct task *chosen = NULL;
	ktime_t most = 0, chosen_time = 0;
	bool chosen_runs = false;
	list_for_each (t, &clock->process->threads, struct task, in_process) {
		ktime_t time = task_cpu_time(t), gain = time - t->signals.sampled_at;
		bool runs = t->in_guest || (t->fiber && fiber_is_runnable(t->fiber));
		if (!runs)
			t->signals.sampled_at = time;
		if (gain > 0 && (runs != chosen_runs ? runs : gain > most)) {
			chosen = t;
			chosen_runs = runs;
			chosen_time = time;
			most = gain;
		}
	}
	if (chosen)
		chosen->signals.sampled_at = chosen_time;
	return chosen;
}

ktime_t guest_clock_next_look(const struct guest_clock *clock, ktime_t left)
{
	if (!guest_clock_is_cpu(clock)) {
		ktime_t due = deadline_after(left);
		ktime_t look = clock->source == SOURCE_REALTIME ? wall_clock_next_look() : NO_DEADLINE;
		return MIN(due, look);
	}
	if ((clock->thread ? clock->thread->state : clock->process->state) != LIFE_RUNNING)
		return NO_DEADLINE;
	/* A process can use every processor at once. */
	ktime_t soonest = clock->thread ? left : left / MAX(task_totals()->cpus, 1);
	return deadline_after(MAX(soonest, TICK));
}

int time_read(struct task *t, clockid_t id, ktime_t *now)
{
	struct guest_clock clock;
	int error = guest_clock_find(t, id, &clock);
	if (!error)
		*now = guest_clock_read(&clock);
	return error;
}

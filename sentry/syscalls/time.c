/* Syscalls that read clocks and sleep on them. The clocks are the host's, so nobody may set them. */
#include <string.h>
#include <sys/timex.h>

#include "sentry/mm/mm.h"
#include "sentry/syscalls/syscall.h"
#include "sentry/task/task.h"
#include "sentry/time/clocks.h"

SYSCALL(clock_gettime, clockid_t, id, gaddr_t, result)
{
	ktime_t now;
	int error = time_read(t, id, &now);
	return error ? error : timespec_out(t, result, now);
}

SYSCALL(clock_getres, clockid_t, id, gaddr_t, result)
{
	struct guest_clock clock;
	int error = guest_clock_find(t, id, &clock);
	return error || !result.va ? error : timespec_out(t, result, clock.resolution);
}

SYSCALL(gettimeofday, gaddr_t, now, gaddr_t, zone)
{
	static const struct timezone utc;
	if (now.va && timeval_out(t, now, clock_realtime()))
		return -EFAULT;
	return zone.va ? copy_out(t->mm, zone, &utc, sizeof utc) : 0;
}

SYSCALL(time, gaddr_t, result)
{
	time_t seconds = clock_realtime() / NS_PER_SEC;
	return result.va && copy_out(t->mm, result, &seconds, sizeof seconds) ? -EFAULT : seconds;
}

SYSCALL(clock_settime, clockid_t, id, gaddr_t, value)
{
	struct guest_clock clock;
	ktime_t time;
	if (id > CLOCK_REALTIME || guest_clock_find(t, id, &clock))
		return -EINVAL;
	int error = timespec_in(t, &time, value);
	return error ? error : -EPERM;
}

SYSCALL(settimeofday, gaddr_t, value, gaddr_t, zone)
{
	struct timeval now = {0};
	struct timezone place;
	ktime_t time;
	if ((value.va && copy_in(t->mm, &now, value, sizeof now)) ||
	    (zone.va && copy_in(t->mm, &place, zone, sizeof place)))
		return -EFAULT;
	return ktime_from_timeval(&now, &time) ? -EINVAL : -EPERM;
}

/* Reports a clock that no NTP daemon of the sandbox's steers, with Linux's initial values. */
static long adjust_clock(struct task *t, clockid_t id, gaddr_t request)
{
	const long unknown_error_us = 16000000, tolerance_ppm = 500;
	struct guest_clock clock;
	struct timex state;
	if (copy_in(t->mm, &state, request, sizeof state))
		return -EFAULT;
	if (guest_clock_find(t, id, &clock))
		return -EINVAL;
	if (id != CLOCK_REALTIME)
		return -EOPNOTSUPP;
	if (state.modes & ADJ_OFFSET_SINGLESHOT & ~ADJ_OFFSET && !(state.modes & ADJ_OFFSET))
		return -EINVAL;
	if (state.modes && state.modes != ADJ_OFFSET_SS_READ)
		return -EPERM;
	unsigned modes = state.modes;
	memset(&state, 0, sizeof state);
	state.modes = modes;
	state.maxerror = state.esterror = unknown_error_us;
	state.status = STA_UNSYNC;
	state.constant = 2;
	state.precision = 1;
	state.tolerance = tolerance_ppm << 16;
	state.time = timeval_from_ktime(clock_realtime());
	state.tick = NS_PER_SEC / NS_PER_US / USER_HZ;
	return copy_out(t->mm, request, &state, sizeof state) ? -EFAULT : TIME_ERROR;
}

SYSCALL(adjtimex, gaddr_t, request)
{
	return adjust_clock(t, CLOCK_REALTIME, request);
}

SYSCALL(clock_adjtime, clockid_t, id, gaddr_t, request)
{
	return adjust_clock(t, id, request);
}

/* Returns 0, or the time that was left when an interrupt came. */
static ktime_t sleep_until(const struct guest_clock *clock, ktime_t end)
{
	ktime_t left;
	bool interrupted = false;
	guest_clock_hold(clock);
	while ((left = end - guest_clock_read(clock)) > 0 && !interrupted)
		interrupted = fiber_sleep(guest_clock_next_look(clock, left)) == -ERESTARTSYS;
	guest_clock_release(clock);
	return MAX(left, 0);
}

/* A relative sleep. args: the clock, and where to store the time left. */
static long resume_sleep(struct task *t, const struct restart_block *block)
{
	struct guest_clock clock;
	if (guest_clock_find(t, (clockid_t)block->args[0], &clock))
		return -EINVAL;
	ktime_t left = sleep_until(&clock, block->deadline);
	if (!left)
		return 0;
	if (block->args[1] && timespec_out(t, gaddr(block->args[1]), left))
		return -EFAULT;
	return signal_restart_with(t, block);
}

static long sleep_on_clock(struct task *t, clockid_t id, int flags, gaddr_t request, gaddr_t remaining)
{
	struct guest_clock clock;
	ktime_t time;
	int error = guest_clock_find(t, id, &clock);
	if (!error)
		error = id == CLOCK_THREAD_CPUTIME_ID ? -EOPNOTSUPP : guest_clock_check_timers(t, &clock);
	if (!error)
		error = timespec_in(t, &time, request);
	if (error)
		return error;
	if (clock.thread == t) /* it would never advance */
		return -EINVAL;
	if (flags & TIMER_ABSTIME)
		return sleep_until(&clock, time) ? -ERESTARTNOHAND : 0;
	bool is_cpu = guest_clock_is_cpu(&clock);
	FIBER_LOCAL(struct restart_block, block);
	*block = (struct restart_block){
		.resume = resume_sleep,
		.deadline = is_cpu ? ktime_add(guest_clock_read(&clock), time) : deadline_after(time),
		.args = {is_cpu ? id : CLOCK_MONOTONIC, remaining.va},
	};
	return resume_sleep(t, block);
}

SYSCALL(nanosleep, gaddr_t, duration, gaddr_t, remaining)
{
	return sleep_on_clock(t, CLOCK_MONOTONIC, 0, duration, remaining);
}

SYSCALL(clock_nanosleep, clockid_t, id, int, flags, gaddr_t, request, gaddr_t, remaining)
{
	return sleep_on_clock(t, id, flags, request, remaining);
}

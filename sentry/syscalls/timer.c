/* Syscalls on timers that send signals. */
#include "sentry/mm/mm.h"
#include "sentry/syscalls/syscall.h"
#include "sentry/task/task.h"
#include "sentry/time/timers.h"

SYSCALL(alarm, unsigned, seconds)
{
	ktime_t left = itimer_get(t->process, ITIMER_REAL).value;
	int error = itimer_set(t->process, ITIMER_REAL, (struct timer_setting){.value = seconds * NS_PER_SEC});
	if (error)
		return error;
	/* Rounded to the nearest second, but never to 0, which means that there was no alarm. */
	return left ? MAX(ktime_add(left, NS_PER_SEC / 2) / NS_PER_SEC, 1) : 0;
}

static bool is_itimer(int which)
{
	return which == ITIMER_REAL || which == ITIMER_VIRTUAL || which == ITIMER_PROF;
}

static int itimerval_out(struct task *t, gaddr_t to, struct timer_setting setting)
{
	struct itimerval value = {timeval_from_ktime(setting.interval), timeval_from_ktime(setting.value)};
	return copy_out(t->mm, to, &value, sizeof value);
}

SYSCALL(getitimer, int, which, gaddr_t, current)
{
	return is_itimer(which) ? itimerval_out(t, current, itimer_get(t->process, which)) : -EINVAL;
}

SYSCALL(setitimer, int, which, gaddr_t, new_value, gaddr_t, old_value)
{
	struct itimerval value = {0};
	struct timer_setting setting;
	if (new_value.va && copy_in(t->mm, &value, new_value, sizeof value))
		return -EFAULT;
	if (ktime_from_timeval(&value.it_value, &setting.value) ||
	    ktime_from_timeval(&value.it_interval, &setting.interval) || !is_itimer(which))
		return -EINVAL;
	struct timer_setting old = itimer_get(t->process, which);
	int error = itimer_set(t->process, which, setting);
	return error || !old_value.va ? error : itimerval_out(t, old_value, old);
}

SYSCALL(timer_create, clockid_t, clock, gaddr_t, event_in, gaddr_t, id_out)
{
	struct abi_sigevent event;
	if (event_in.va && copy_in(t->mm, &event, event_in, sizeof event))
		return -EFAULT;
	int id = posix_timer_create(t, clock, event_in.va ? &event : NULL);
	if (id < 0)
		return id;
	int error = copy_out(t->mm, id_out, &id, sizeof id);
	if (error)
		posix_timer_delete(posix_timer_find(t->process, id));
	return error;
}

static int itimerspec_out(struct task *t, gaddr_t to, struct timer_setting setting)
{
	struct itimerspec value = {timespec_from_ktime(setting.interval), timespec_from_ktime(setting.value)};
	return copy_out(t->mm, to, &value, sizeof value);
}

SYSCALL(timer_gettime, int, id, gaddr_t, current)
{
	const struct posix_timer *timer = posix_timer_find(t->process, id);
	return timer ? itimerspec_out(t, current, signal_timer_get(&timer->timer)) : -EINVAL;
}

SYSCALL(timer_settime, int, id, int, flags, gaddr_t, new_value, gaddr_t, old_value)
{
	struct itimerspec value;
	struct timer_setting setting;
	if (!new_value.va)
		return -EINVAL;
	if (copy_in(t->mm, &value, new_value, sizeof value))
		return -EFAULT;
	struct posix_timer *timer = posix_timer_find(t->process, id);
	if (ktime_from_timespec(&value.it_value, &setting.value) ||
	    ktime_from_timespec(&value.it_interval, &setting.interval) || !timer)
		return -EINVAL;
	struct timer_setting old = signal_timer_get(&timer->timer);
	posix_timer_set(timer, setting, flags & TIMER_ABSTIME);
	return old_value.va ? itimerspec_out(t, old_value, old) : 0;
}

SYSCALL(timer_getoverrun, int, id)
{
	const struct posix_timer *timer = posix_timer_find(t->process, id);
	return timer ? timer->timer.overrun : -EINVAL;
}

SYSCALL(timer_delete, int, id)
{
	struct posix_timer *timer = posix_timer_find(t->process, id);
	if (!timer)
		return -EINVAL;
	posix_timer_delete(timer);
	return 0;
}

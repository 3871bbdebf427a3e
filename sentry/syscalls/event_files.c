/* eventfd and timerfd. */
#include <linux/capability.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>

#include "fs/anon/eventfd.h"
#include "fs/anon/timerfd.h"
#include "sentry/mm/mm.h"
#include "sentry/syscalls/syscall.h"
#include "sentry/task/descriptors.h"
#include "sentry/task/task.h"
#include "sentry/time/time.h"

SYSCALL(eventfd2, unsigned, count, int, flags)
{
	if (flags & ~(EFD_CLOEXEC | EFD_NONBLOCK | EFD_SEMAPHORE))
		return -EINVAL;
	AUTO_FILE struct file *file = eventfd_create(count, flags);
	return file ? fd_install(t, file, flags) : -ENOMEM;
}

SYSCALL(eventfd, unsigned, count)
{
	return sys_eventfd2(t, count, 0);
}

SYSCALL(timerfd_create, clockid_t, clock, int, flags)
{
	bool is_alarm = clock == CLOCK_REALTIME_ALARM || clock == CLOCK_BOOTTIME_ALARM;
	if ((flags & ~(TFD_CLOEXEC | TFD_NONBLOCK)) ||
	    !(is_alarm || clock == CLOCK_REALTIME || clock == CLOCK_MONOTONIC || clock == CLOCK_BOOTTIME))
		return -EINVAL;
	if (is_alarm && !cred_capable(t->cred, CAP_WAKE_ALARM))
		return -EPERM;
	AUTO_FILE struct file *file = timerfd_file_create(clock, flags);
	return file ? fd_install(t, file, flags) : -ENOMEM;
}

static int setting_out(struct task *t, gaddr_t to, struct timerfd_setting setting)
{
	/* 0 would say that it is disarmed. */
	ktime_t left = setting.deadline == NO_DEADLINE ? 0 : time_until(setting.deadline - 1) + 1;
	struct itimerspec shown = {timespec_from_ktime(setting.interval), timespec_from_ktime(left)};
	return copy_out(t->mm, to, &shown, sizeof shown);
}

/* It may lie before the monotonic clock began: the periods since then count, and set the phase. */
static ktime_t first_deadline(clockid_t clock, int flags, ktime_t value)
{
	if ((flags & TFD_TIMER_ABSTIME) && (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_ALARM))
		value -= clock_realtime();
	else if (flags & TFD_TIMER_ABSTIME)
		return MIN(value, NO_DEADLINE - 1);
	ktime_t deadline = deadline_after(value);
	return MIN(deadline, NO_DEADLINE - 1);
}

SYSCALL(timerfd_settime, int, fd, int, flags, gaddr_t, new_setting, gaddr_t, old_setting)
{
	struct itimerspec given;
	struct timerfd_setting setting = {.deadline = NO_DEADLINE, .flags = flags};
	ktime_t value;
	if (copy_in(t->mm, &given, new_setting, sizeof given))
		return -EFAULT;
	if ((flags & ~(TFD_TIMER_ABSTIME | TFD_TIMER_CANCEL_ON_SET)) || ktime_from_timespec(&given.it_value, &value) ||
	    ktime_from_timespec(&given.it_interval, &setting.interval))
		return -EINVAL;
	AUTO_FILE struct file *file = fd_file(t, fd);
	if (!file)
		return -EBADF;
	if (!file_is_timerfd(file))
		return -EINVAL;
	struct timerfd_setting old = timerfd_get(file);
	if (value)
		setting.deadline = first_deadline(timerfd_clock(file), flags, value);
	return timerfd_set(file, setting) ?: old_setting.va ? setting_out(t, old_setting, old) : 0;
}

SYSCALL(timerfd_gettime, int, fd, gaddr_t, setting)
{
	AUTO_FILE struct file *file = fd_file(t, fd);
	if (!file)
		return -EBADF;
	return file_is_timerfd(file) ? setting_out(t, setting, timerfd_get(file)) : -EINVAL;
}

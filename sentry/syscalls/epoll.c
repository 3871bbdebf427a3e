/* epoll_create, epoll_ctl and the three ways to wait. */
#include "fs/vfs/epoll.h"

#include <limits.h>

#include "fs/vfs/poll.h"
#include "sentry/mm/mm.h"
#include "sentry/syscalls/syscall.h"
#include "sentry/task/descriptors.h"
#include "sentry/task/task.h"
#include "sentry/time/time.h"

SYSCALL(epoll_create1, int, flags)
{
	if (flags & ~EPOLL_CLOEXEC)
		return -EINVAL;
	AUTO_FILE struct file *set = epoll_file_create();
	return set ? fd_install(t, set, flags) : -ENOMEM;
}

SYSCALL(epoll_create, int, size)
{
	return size > 0 ? sys_epoll_create1(t, 0) : -EINVAL;
}

SYSCALL(epoll_ctl, int, set_fd, int, operation, int, fd, gaddr_t, event_address)
{
	struct epoll_event event = {0};
	if (operation != EPOLL_CTL_DEL && copy_in(t->mm, &event, event_address, sizeof event))
		return -EFAULT;
	AUTO_FILE struct file *set = fd_file(t, set_fd);
	AUTO_FILE struct file *file = fd_file(t, fd);
	return set && file ? epoll_control(set, operation, file, fd, event) : -EBADF;
}

static long wait_for_events(struct task *t, int set_fd, gaddr_t events, int most, ktime_t timeout)
{
	AUTO_FILE struct file *set = fd_file(t, set_fd);
	if (!set)
		return -EBADF;
	if (most <= 0 || most > (int)(INT_MAX / sizeof(struct epoll_event)))
		return -EINVAL;
	struct iter to;
	if (import_buffer(t, &to, events, most * sizeof(struct epoll_event)))
		return -EFAULT;
	to.left -= to.left % sizeof(struct epoll_event);
	return epoll_collect(set, &to, poll_deadline(timeout));
}

SYSCALL(epoll_wait, int, set_fd, gaddr_t, events, int, most, int, milliseconds)
{
	return wait_for_events(t, set_fd, events, most, milliseconds < 0 ? NO_DEADLINE : milliseconds * NS_PER_MS);
}

SYSCALL(epoll_pwait, int, set_fd, gaddr_t, events, int, most, int, milliseconds, gaddr_t, mask, size_t, mask_size)
{
	int error = signal_push_mask(t, mask, mask_size);
	return error ? error : signal_pop_mask(t, sys_epoll_wait(t, set_fd, events, most, milliseconds));
}

SYSCALL(epoll_pwait2, int, set_fd, gaddr_t, events, int, most, gaddr_t, timeout, gaddr_t, mask, size_t, mask_size)
{
	ktime_t duration = NO_DEADLINE;
	int error = timeout.va ? timespec_in(t, &duration, timeout) : 0;
	if (!error)
		error = signal_push_mask(t, mask, mask_size);
	return error ? error : signal_pop_mask(t, wait_for_events(t, set_fd, events, most, duration));
}

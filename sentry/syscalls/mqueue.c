/* The POSIX message queue syscalls. */
#include "sentry/ipc/mqueue.h"

#include <limits.h>

#include "sentry/mm/mm.h"
#include "sentry/syscalls/syscall.h"
#include "sentry/task/descriptors.h"
#include "sentry/task/task.h"
#include "sentry/time/time.h"

SYSCALL(mq_open, gaddr_t, name_in, int, flags, uint32_t, mode, gaddr_t, attributes)
{
	struct mq_attr wanted;
	char name[PATH_MAX];
	if (attributes.va && copy_in(t->mm, &wanted, attributes, sizeof wanted))
		return -EFAULT;
	ssize_t length = copy_string_in(t->mm, name, name_in, sizeof name);
	if (length < 0)
		return length;
	AUTO_FILE struct file *file = NULL;
	int error = fd_check_room(t);
	if (!error)
		error = mqueue_open(t, name, flags, mode, attributes.va ? &wanted : NULL, &file);
	return error ? error : fd_install(t, file, O_CLOEXEC);
}

SYSCALL(mq_unlink, gaddr_t, name_in)
{
	char name[PATH_MAX];
	ssize_t length = copy_string_in(t->mm, name, name_in, sizeof name);
	return length < 0 ? length : mqueue_unlink(t, name);
}

/* Returns a new reference, or NULL for -EBADF. */
static struct file *queue_file(struct task *t, int fd)
{
	AUTO_FILE struct file *file = fd_file(t, fd);
	return file && file_is_mqueue(file) ? file_get(file) : NULL;
}

SYSCALL(mq_timedsend, int, fd, gaddr_t, text, size_t, size, unsigned, priority, gaddr_t, timeout)
{
	struct deadline deadline;
	int error = deadline_in(t, &deadline, CLOCK_REALTIME, timeout);
	if (error)
		return error;
	if (priority >= MQUEUE_PRIORITIES)
		return -EINVAL;
	AUTO_FILE struct file *file = queue_file(t, fd);
	return file && file_is_writable(file) ? mqueue_send(t, file, text, size, priority, deadline) : -EBADF;
}

SYSCALL(mq_timedreceive, int, fd, gaddr_t, text, size_t, capacity, gaddr_t, priority_out, gaddr_t, timeout)
{
	struct deadline deadline;
	int error = deadline_in(t, &deadline, CLOCK_REALTIME, timeout);
	if (error)
		return error;
	AUTO_FILE struct file *file = queue_file(t, fd);
	if (!file || !file_is_readable(file))
		return -EBADF;
	unsigned priority;
	ssize_t size = mqueue_receive(t, file, text, capacity, &priority, deadline);
	return size >= 0 && priority_out.va && copy_out(t->mm, priority_out, &priority, sizeof priority) ? -EFAULT
													 : size;
}

static bool is_valid_event(const struct abi_sigevent *event)
{
	if (event->notify == SIGEV_SIGNAL)
		return event->signal >= 0 && event->signal <= SIGNAL_COUNT;
	return event->notify == SIGEV_NONE || event->notify == SIGEV_THREAD;
}

SYSCALL(mq_notify, int, fd, gaddr_t, event_in)
{
	struct abi_sigevent event;
	if (event_in.va && copy_in(t->mm, &event, event_in, sizeof event))
		return -EFAULT;
	if (event_in.va && !is_valid_event(&event))
		return -EINVAL;
	AUTO_FILE struct file *file = queue_file(t, fd);
	return file ? mqueue_notify(t, fd, file, event_in.va ? &event : NULL) : -EBADF;
}

SYSCALL(mq_getsetattr, int, fd, gaddr_t, new_attributes, gaddr_t, old_attributes)
{
	struct mq_attr wanted = {0};
	if (new_attributes.va && copy_in(t->mm, &wanted, new_attributes, sizeof wanted))
		return -EFAULT;
	if (wanted.mq_flags & ~O_NONBLOCK)
		return -EINVAL;
	AUTO_FILE struct file *file = queue_file(t, fd);
	if (!file)
		return -EBADF;
	struct mq_attr old = mqueue_attributes(file);
	if (new_attributes.va)
		file->flags = (file->flags & ~O_NONBLOCK) | (int)wanted.mq_flags;
	return old_attributes.va ? copy_out(t->mm, old_attributes, &old, sizeof old) : 0;
}

#include "fs/anon/eventfd.h"

#include <inttypes.h>
#include <sys/eventfd.h>

#include "fs/vfs/special.h"
#include "runtime/charge.h"

#define OVERFLOWED UINT64_MAX /* no write can reach it */

struct eventfd {
	uint64_t count;
	bool is_semaphore;
	struct waitq readiness;
};

static ssize_t counter_read(struct file *file, struct iter *to, int64_t *position, unsigned io_flags)
{
	struct eventfd *event = file->state;
	if (to->left < sizeof event->count)
		return -EINVAL;
	while (!event->count) {
		int error = io_flags & IO_NONBLOCK ? -EAGAIN : file_wait(file, POLLIN, NO_DEADLINE);
		if (error)
			return error;
	}
	uint64_t value = event->is_semaphore ? 1 : event->count;
	event->count -= value;
	waitq_wake(&event->readiness, POLLOUT);
	return iter_put_record(to, &value, sizeof value) ?: (ssize_t)sizeof value;
}

static ssize_t counter_write(struct file *file, struct iter *from, int64_t *position, unsigned io_flags)
{
	struct eventfd *event = file->state;
	uint64_t value;
	if (from->left != sizeof value)
		return -EINVAL;
	if (iter_get(from, &value, sizeof value) != sizeof value)
		return -EFAULT;
	if (value == OVERFLOWED)
		return -EINVAL;
	while (value >= OVERFLOWED - event->count) {
		int error = io_flags & IO_NONBLOCK ? -EAGAIN : waitq_sleep(&event->readiness, POLLOUT, NO_DEADLINE);
		if (error)
			return error;
	}
	event->count += value;
	waitq_wake(&event->readiness, POLLIN);
	return sizeof value;
}

static uint32_t counter_poll(struct file *file)
{
	uint64_t count = ((struct eventfd *)file->state)->count;
	return (count ? POLLIN : 0) | (count < OVERFLOWED - 1 ? POLLOUT : 0) | (count == OVERFLOWED ? POLLERR : 0);
}

static void counter_describe(struct file *file, struct text *text)
{
	const struct eventfd *event = file->state;
	text_printf(text, "eventfd-count: %16" PRIx64 "\neventfd-id: %" PRIu64 "\neventfd-semaphore: %d\n",
		    event->count, file->inode->ino, event->is_semaphore);
}

static void counter_release(struct file *file)
{
	heap_free(file->state);
}

static const struct file_ops eventfd_ops = {
	.read = counter_read,
	.write = counter_write,
	.seek = file_seek_nowhere,
	.poll = counter_poll,
	.describe = counter_describe,
	.release = counter_release,
};

struct file *eventfd_create(unsigned count, int flags)
{
	struct file *file = pseudo_file_create(PSEUDO_ANON, "[eventfd]", O_RDWR | (flags & EFD_NONBLOCK), &eventfd_ops);
	struct eventfd *event = file ? heap_alloc(sizeof *event) : NULL;
	if (!event) {
		file_put(file);
		return NULL;
	}
	*event = (struct eventfd){count, flags & EFD_SEMAPHORE, WAITQ_INIT(event->readiness)};
	file->state = event;
	file->readiness = &event->readiness;
	return file;
}

bool file_is_eventfd(const struct file *file)
{
	return file->ops == &eventfd_ops;
}

void eventfd_signal(struct file *file)
{
	struct eventfd *event = file->state;
	event->count += event->count != OVERFLOWED;
	waitq_wake(&event->readiness, POLLIN);
}

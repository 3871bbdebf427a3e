#include "sentry/control/streams.h"

#include <poll.h>
#include <unistd.h>

#include "control/request.h"
#include "fs/anon/pipe.h"
#include "fs/vfs/inode.h"
#include "runtime/charge.h"
#include "runtime/clock.h"
#include "sentry/control/control.h"
#include "sentry/control/host_stream.h"

/* A busy guest's output is gathered for this long, so that its small writes share one host write. */
#define GATHER_TIME (200 * NS_PER_US)
#define GATHER_BYTES 32768

struct pump {
	struct host_stream host;
	struct file *pipe;
	struct waiter on_pipe; /* passes the pipe's changes on to host.changes, so there is one place to sleep */
	uint64_t owner;
	bool is_input, finishing, gathering, is_cut;
	size_t owed;		/* bytes that may still be passed on */
	uint64_t taken, passed; /* of the output, in all */
	struct list link;
	char buffer[INPUT_CHUNK_BYTES];
};

static struct list pumps = LIST_INIT(pumps);

static void pipe_changed(struct waiter *waiter, uint32_t events)
{
	struct pump *pump = container_of(waiter, struct pump, on_pipe);
	if (!pump->gathering || events & POLLHUP || pipe_unread(pump->pipe) >= GATHER_BYTES)
		waitq_wake(&pump->host.changes, WAKE_ANY);
}

static void end_pump(struct pump *pump)
{
	list_remove(&pump->link);
	waitq_remove(&pump->on_pipe);
	if (pump->host.watch.fd >= 0)
		host_stream_close(&pump->host);
	file_put(pump->pipe);
	heap_free(pump);
	control_release();
}

static void gather(struct pump *pump, ktime_t deadline)
{
	pump->gathering = true;
	(void)!waitq_sleep(&pump->host.changes, WAKE_ANY, deadline);
	pump->gathering = false;
}

static void drop_output(struct pump *pump)
{
	host_stream_close(&pump->host);
	pump->host.watch.fd = -1;
	for (ssize_t size = 1; size && !pump->finishing;) {
		struct iter to = iter_sentry(pump->buffer, sizeof pump->buffer);
		size = file_read(pump->pipe, &to, NULL, IO_NONBLOCK);
		if (size < 0)
			waitq_park(&pump->host.changes);
		else
			fiber_yield_if_due();
	}
}

/* Ending closes the pipe's only reader, so the guest's next write raises SIGPIPE. */
static void pump_output(void *argument)
{
	struct pump *pump = argument;
	for (ktime_t busy_until = 0; !pump->host.broken && pump->owed;) {
		bool hurries = pump->finishing || pump->is_cut;
		if (busy_until > clock_monotonic() && !hurries && pipe_unread(pump->pipe) < GATHER_BYTES)
			gather(pump, busy_until);
		struct iter to = iter_sentry(pump->buffer, MIN(sizeof pump->buffer, pump->owed));
		ssize_t size = file_read(pump->pipe, &to, NULL, IO_NONBLOCK);
		pump->taken += MAX(size, 0);
		if (pump->is_cut && size > 0)
			pump->owed -= size;
		if (size == -EAGAIN && !pump->finishing && !pump->is_cut)
			waitq_park(&pump->host.changes);
		else if (size <= 0 || host_stream_write(&pump->host, pump->buffer, size) < 0)
			break;
		else
			busy_until = deadline_after(GATHER_TIME);
		pump->passed = pump->taken;
	}
	if (pump->is_cut)
		drop_output(pump);
	end_pump(pump);
}

static bool guest_may_read(struct pump *pump)
{
	return !pump->finishing && !(pump->pipe->ops->poll(pump->pipe) & POLLERR);
}

/* Returns how much of the chunk the guest has read, once that is all it will. */
static uint32_t deliver(struct pump *pump, size_t size)
{
	struct iter from = iter_sentry(pump->buffer, size);
	while (guest_may_read(pump) && (from.left || pipe_unread(pump->pipe))) {
		ssize_t count = from.left ? file_write(pump->pipe, &from, NULL, IO_NONBLOCK | IO_NOSIGNAL) : -EAGAIN;
		if (count == -ENOMEM) /* Memory is freed with no word to us. */
			(void)!waitq_sleep(&pump->host.changes, WAKE_ANY, deadline_after(10 * NS_PER_MS));
		else if (count < 0)
			waitq_park(&pump->host.changes);
	}
	size_t written = size - from.left;
	return written - MIN(written, pipe_unread(pump->pipe));
}

static void pump_input(void *argument)
{
	struct pump *pump = argument;
	while (guest_may_read(pump)) {
		ssize_t size = read(pump->host.watch.fd, pump->buffer, sizeof pump->buffer);
		if (size < 0 && errno == EAGAIN) {
			waitq_park(&pump->host.changes);
			continue;
		}
		if (size <= 0)
			break;
		uint32_t taken = deliver(pump, size);
		if (host_stream_write(&pump->host, &taken, sizeof taken) < 0)
			break;
	}
	end_pump(pump);
}

int stream_open(int host_fd, bool is_input, const struct cred *user, uint64_t owner, struct file **guest_end)
{
	struct file *ends[2];
	struct pump *pump = heap_alloc_raw(sizeof *pump);
	if (!pump) {
		close(host_fd);
		return -ENOMEM;
	}
	int error = host_stream_open(&pump->host, host_fd);
	if (!error && (error = pipe_create(0, ends)) < 0)
		host_stream_close(&pump->host);
	if (error) {
		heap_free(pump);
		return error;
	}
	pump->pipe = ends[is_input];
	pump->pipe->inode->uid = user->uid;
	pump->pipe->inode->gid = user->gid;
	pump->owner = owner;
	pump->is_input = is_input;
	pump->finishing = pump->gathering = pump->is_cut = false;
	pump->owed = SIZE_MAX;
	pump->on_pipe = (struct waiter){.events = WAKE_ANY, .notify = pipe_changed};
	waitq_add(pump->pipe->readiness, &pump->on_pipe);
	pump->taken = pump->passed = 0;
	list_append(&pumps, &pump->link);
	control_hold();
	if (!fiber_start(is_input ? pump_input : pump_output, pump)) {
		end_pump(pump);
		file_put(ends[!is_input]);
		return -ENOMEM;
	}
	*guest_end = ends[!is_input];
	return 0;
}

void streams_cut(uint64_t owner)
{
	list_for_each (pump, &pumps, struct pump, link) {
		if (pump->owner != owner)
			continue;
		pump->is_cut = true;
		pump->owed = pipe_unread(pump->pipe);
		pump->finishing |= pump->is_input;
		waitq_wake(&pump->host.changes, WAKE_ANY);
	}
}

void streams_finish(void)
{
	list_for_each (pump, &pumps, struct pump, link) {
		pump->finishing = true;
		waitq_wake(&pump->host.changes, WAKE_ANY);
	}
}

static const struct pump *find_pump(const struct file *guest_end)
{
	list_for_each (pump, &pumps, struct pump, link)
		if (pump->pipe->inode == guest_end->inode)
			return pump;
	return NULL;
}

uint64_t stream_mark(const struct file *guest_end)
{
	const struct pump *pump = find_pump(guest_end);
	return pump ? pump->taken + pipe_unread(pump->pipe) : 0;
}

/* The guest may have read some back itself. */
bool stream_has_passed(const struct file *guest_end, uint64_t mark)
{
	const struct pump *pump = find_pump(guest_end);
	return !pump || pump->passed >= MIN(mark, stream_mark(guest_end));
}

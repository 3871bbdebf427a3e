#include "host/cmd/shim/pump.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "host/base/descriptor.h"

struct pump {
	struct events *events;
	struct pump **owner;
	struct event_watch from, to; /* one is active: `to` while bytes are held */
	struct event_alarm deadline;
	uint64_t left_to_read;
	size_t start, end;
	char bytes[65536];
};

static void disown(struct pump *pump)
{
	if (pump->owner)
		*pump->owner = NULL;
	pump->owner = NULL;
}

void pump_stop(struct pump *pump)
{
	if (!pump)
		return;
	disown(pump);
	events_cancel_alarm(&pump->deadline);
	events_unwatch(pump->events, &pump->from);
	events_unwatch(pump->events, &pump->to);
	close(pump->from.fd);
	close(pump->to.fd);
	free(pump);
}

static bool await(struct pump *pump, bool room)
{
	struct event_watch *watch = room ? &pump->to : &pump->from;
	events_unwatch(pump->events, room ? &pump->from : &pump->to);
	return watch->active || events_watch(pump->events, watch, room ? EPOLLOUT : EPOLLIN) == 0;
}

/* Returns false at the end. */
static bool move(struct pump *pump)
{
	if (pump->start == pump->end) {
		ssize_t size = read(pump->from.fd, pump->bytes, MIN(sizeof pump->bytes, pump->left_to_read));
		if (size <= 0)
			return size < 0 && errno == EAGAIN;
		pump->left_to_read -= size;
		pump->start = 0;
		pump->end = size;
	}
	while (pump->start < pump->end) {
		ssize_t size = write(pump->to.fd, pump->bytes + pump->start, pump->end - pump->start);
		if (size < 0)
			return errno == EAGAIN && await(pump, true);
		pump->start += size;
	}
	return pump->left_to_read && await(pump, false);
}

static void step(struct pump *pump)
{
	if (!move(pump))
		pump_stop(pump);
}

static void has_bytes(struct event_watch *watch, uint32_t epoll_events)
{
	step(container_of(watch, struct pump, from));
}

static void has_room(struct event_watch *watch, uint32_t epoll_events)
{
	step(container_of(watch, struct pump, to));
}

static void grace_ended(struct event_alarm *alarm)
{
	struct pump *pump = container_of(alarm, struct pump, deadline);
	int waiting = 0;
	ioctl(pump->from.fd, FIONREAD, &waiting);
	pump->left_to_read = waiting;
	step(pump);
}

void pump_wind_down(struct pump *pump, ktime_t grace)
{
	if (!pump)
		return;
	disown(pump);
	events_set_alarm(pump->events, &pump->deadline, events_now() + grace);
}

static bool stop_blocking(int fd)
{
	return fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK) == 0;
}

bool pump_start(struct events *events, int from, int to, struct pump **owner)
{
	struct pump *pump = *owner = calloc(1, sizeof *pump);
	if (!pump) {
		close_fd(&from);
		close_fd(&to);
		return false;
	}
	pump->events = events;
	pump->owner = owner;
	pump->from = (struct event_watch){from, has_bytes};
	pump->to = (struct event_watch){to, has_room};
	pump->deadline.ring = grace_ended;
	pump->left_to_read = UINT64_MAX;
	if (!stop_blocking(from) || !stop_blocking(to) || !await(pump, false))
		pump_stop(pump);
	return *owner;
}

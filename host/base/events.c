#include "host/base/events.h"

#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

struct events {
	int epoll;
	struct list alarms; /* soonest first */
	struct epoll_event batch[64];
	int batch_size;
};

struct events *events_create(void)
{
	struct events *events = calloc(1, sizeof *events);
	if (!events)
		return NULL;
	list_init(&events->alarms);
	events->epoll = epoll_create1(EPOLL_CLOEXEC);
	if (events->epoll >= 0)
		return events;
	free(events);
	return NULL;
}

void events_destroy(struct events *events)
{
	close(events->epoll);
	free(events);
}

int events_watch(struct events *events, struct event_watch *watch, uint32_t epoll_events)
{
	struct epoll_event wanted = {.events = epoll_events, .data.ptr = watch};
	if (epoll_ctl(events->epoll, watch->active ? EPOLL_CTL_MOD : EPOLL_CTL_ADD, watch->fd, &wanted) < 0)
		return -errno;
	watch->active = true;
	return 0;
}

void events_unwatch(struct events *events, struct event_watch *watch)
{
	if (!watch->active)
		return;
	watch->active = false;
	epoll_ctl(events->epoll, EPOLL_CTL_DEL, watch->fd, NULL);
	for (int i = 0; i < events->batch_size; i++)
		if (events->batch[i].data.ptr == watch)
			events->batch[i].data.ptr = NULL;
}

ktime_t events_now(void)
{
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * NS_PER_SEC + now.tv_nsec;
}

int64_t realtime_ms(void)
{
	struct timespec now;
	clock_gettime(CLOCK_REALTIME, &now);
	return now.tv_sec * 1000 + now.tv_nsec / NS_PER_MS;
}

void events_cancel_alarm(struct event_alarm *alarm)
{
	if (alarm->link.next)
		list_remove(&alarm->link);
}

void events_set_alarm(struct events *events, struct event_alarm *alarm, ktime_t when)
{
	events_cancel_alarm(alarm);
	alarm->when = when;
	/* A new alarm is usually among the latest. */
	struct list *before = events->alarms.prev;
	while (before != &events->alarms && container_of(before, struct event_alarm, link)->when > when)
		before = before->prev;
	list_prepend(before, &alarm->link);
}

static struct event_alarm *next_alarm(struct events *events)
{
	return list_first(&events->alarms, struct event_alarm, link);
}

static int milliseconds_to_sleep(struct events *events)
{
	struct event_alarm *alarm = next_alarm(events);
	if (!alarm)
		return -1;
	ktime_t left = alarm->when - events_now();
	return left <= 0 ? 0 : (int)MIN(left / NS_PER_MS + 1, INT_MAX);
}

void events_run_once(struct events *events)
{
	events->batch_size =
		epoll_wait(events->epoll, events->batch, ARRAY_SIZE(events->batch), milliseconds_to_sleep(events));
	for (int i = 0; i < events->batch_size; i++) {
		struct event_watch *watch = events->batch[i].data.ptr;
		if (watch)
			watch->ready(watch, events->batch[i].events);
	}
	events->batch_size = 0;

	ktime_t now = events_now();
	for (struct event_alarm *alarm; (alarm = next_alarm(events)) && alarm->when <= now;) {
		list_remove(&alarm->link);
		alarm->ring(alarm);
	}
}

int events_start_thread(pthread_t *thread, size_t stack_bytes, void *(*run)(void *), void *argument)
{
	sigset_t all, ours;
	pthread_attr_t attributes;
	sigfillset(&all);
	pthread_attr_init(&attributes);
	if (stack_bytes)
		pthread_attr_setstacksize(&attributes, stack_bytes);
	pthread_sigmask(SIG_SETMASK, &all, &ours);
	int error = pthread_create(thread, &attributes, run, argument);
	pthread_sigmask(SIG_SETMASK, &ours, NULL);
	pthread_attr_destroy(&attributes);
	return error;
}

/*
 * events: the monitor's event loop. One thread runs it, and callbacks must not block: the deadline hangs on it.
 *
 * A callback may remove or free any watch or alarm, its own included. Slow work (a name lookup, a write to the
 * user's descriptors) belongs on a thread, which reports back through a descriptor.
 */
#pragma once
#include <pthread.h>
#include <sys/epoll.h>

#include "lib/list.h"

struct events;

/* Level-triggered. Hang-ups and errors are always reported. */
struct event_watch {
	int fd;
	void (*ready)(struct event_watch *watch, uint32_t epoll_events);
	bool active; /* the loop's own; start it as false */
};

/* A zeroed alarm is off. */
struct event_alarm {
	void (*ring)(struct event_alarm *alarm);
	ktime_t when;
	struct list link;
};

MUST_CHECK struct events *events_create(void);
void events_destroy(struct events *events);

/* Starts watching, or changes what for. Returns 0 or a negative errno. */
MUST_CHECK int events_watch(struct events *events, struct event_watch *watch, uint32_t epoll_events);
/* Call it before closing the descriptor. Harmless if the watch is not active. */
void events_unwatch(struct events *events, struct event_watch *watch);

/* The host's monotonic clock. */
ktime_t events_now(void);
/* The host's wall clock, since 1970. */
int64_t realtime_ms(void);
/* Moves the alarm if it is set. */
void events_set_alarm(struct events *events, struct event_alarm *alarm, ktime_t when);
void events_cancel_alarm(struct event_alarm *alarm);

/* Sleeps until something happens, and runs its callbacks. Not from a callback. */
void events_run_once(struct events *events);
/* Starts a thread for slow work, which gets no signals. A stack of 0 is the usual one. Returns 0 or an errno. */
MUST_CHECK int events_start_thread(pthread_t *thread, size_t stack_bytes, void *(*run)(void *), void *argument);

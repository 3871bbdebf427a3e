/* internal: what the monitor's own files share. */
#pragma once
#include "host/base/request.h"
#include "host/monitor/input.h"
#include "host/monitor/meter.h"
#include "host/monitor/monitor.h"
#include "host/monitor/output.h"

struct spawned {
	struct guest_process process;
	struct monitor *monitor;
	struct event_watch connection; /* of its request; active until the last reply */
	bool has_started;
	struct input *input;
	struct output *outputs[2];
	/* For a launched process. */
	struct process_listener *listener;
	struct output_budget budget;
	bool ends_streams;
	struct list link;
};

struct throttle {
	struct meter meter;
	struct event_alarm alarm;
	ktime_t looked_at, balance;
	ktime_t unspent;  /* of its recent earnings */
	ktime_t deadline; /* on the meter, for a sentry that should be exiting */
	long host_cpus;
	bool frozen;
};

struct monitor {
	const struct sandbox_config *config;
	struct events *events;
	struct outcome outcome;
	ktime_t start_time;
	pid_t sentry; /* also names the session and process group of the whole sandbox */
	struct supervisor *supervisor;
	struct watches *watches; /* NULL if it shares no host files */
	bool enforces_public_root;

	struct event_watch control; /* active while the sentry is believed */
	struct event_watch death;   /* its pidfd; active until it has exited */
	bool sealed;
	struct list queue; /* messages that wait for room in the socket, oldest first */
	unsigned queued_count;

	struct event_alarm deadline, grace;
	bool winding_down; /* waits end with the grace, no longer with the ending */
	bool out_of_grace;
	struct throttle throttle;

	struct output_budget budget;
	struct output *log;
	struct list processes;
};

/* The first ending stays. */
void monitor_end(struct monitor *monitor, enum ending ending);
/* Waits until fd is ready. */
MUST_CHECK bool monitor_await_fd(struct monitor *monitor, int fd, uint32_t epoll_events);

/* Between these, the limits on processor time hold. */
MUST_CHECK bool throttle_start(struct monitor *monitor);
void throttle_stop(struct monitor *monitor);
/* After a stop, and until the next: kills a sentry that works on when it has only to exit. */
void throttle_watch_exit(struct monitor *monitor);

/* Sends a message, or queues it. A failure ends the sandbox. */
MUST_CHECK bool control_tell(struct monitor *monitor, const struct outgoing *message);
/* The same for a request. Returns its connection, or -1. */
MUST_CHECK int control_ask(struct monitor *monitor, const struct outgoing *request);
/* Waits for the next reply on a connection, which may be -1. Returns false if there is none, or it is a refusal. */
MUST_CHECK bool control_await(struct monitor *monitor, int connection, struct received_reply *reply);
struct problem control_refusal(const struct received_reply *reply);
/* These two end the sandbox: the first in good order, and the second at once. */
void control_refused(struct monitor *monitor, const struct problem *refusal);
void control_broken(struct monitor *monitor);
void control_ready(struct event_watch *watch, uint32_t epoll_events);
/* Frees what was never sent. */
void control_discard(struct monitor *monitor);

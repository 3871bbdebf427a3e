/* internal: what the monitor's own files share. */
#pragma once
#include "host/monitor/input.h"
#include "host/monitor/meter.h"
#include "host/monitor/monitor.h"
#include "host/monitor/output.h"

struct spawned {
	struct guest_process process;
	struct input *input;
	struct output *outputs[2];
	/* For a launched process. */
	struct process_listener *listener;
	struct question start;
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
	uint32_t asked, answered;   /* the ids of the latest request and answer */
	bool refused;		    /* the latest answer was FAILED */
	bool sealed;
	struct list questions, outbox; /* oldest first */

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
/* Ends the sandbox in good order, with a problem. Returns false. */
__attribute__((format(printf, 2, 3))) bool monitor_fail(struct monitor *monitor, const char *format, ...);
/* Waits until fd is ready. */
MUST_CHECK bool monitor_await_fd(struct monitor *monitor, int fd, uint32_t epoll_events);
/* Lengthens the grace of a sentry that is being wound down. */
void monitor_allow(struct monitor *monitor, ktime_t time);

/* Between these, the limits on processor time hold. */
MUST_CHECK bool throttle_start(struct monitor *monitor);
void throttle_stop(struct monitor *monitor);
/* After a stop, and until the next: kills a sentry that works on when it has only to exit. */
void throttle_watch_exit(struct monitor *monitor);

/* Sends a set-up message, or a request, whose id it sets. */
MUST_CHECK bool control_tell(struct monitor *monitor, const struct outgoing *message);
MUST_CHECK bool control_ask(struct monitor *monitor, struct outgoing *request);
/* Waits for the answer to every request so far. Returns whether the last was DONE. */
MUST_CHECK bool control_await(struct monitor *monitor);
/* Asks for a transfer, and returns our end of its stream, or -1. */
MUST_CHECK int control_ask_transfer(struct monitor *monitor, enum control_type type, const char *guest_folder);
void control_ready(struct event_watch *watch, uint32_t epoll_events);
/* Frees what was never sent. */
void control_discard(struct monitor *monitor);

/* The sentry has told of its end. */
void spawned_exited(struct spawned *spawned);

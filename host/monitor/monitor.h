/*
 * monitor: runs one sandbox on behalf of a front end, from outside its confinement.
 *
 * Calls read straight down: each runs the event loop until it has its answer. They return false once the sandbox
 * is ending, because of a failure, a limit or monitor_interrupt; the outcome says which. The order is create, start,
 * any of put, spawn and wait, then stop, any get, finish and destroy. Stop and finish are always called.
 * A keeper, which serves many at once, uses the calls at the end of this file instead of spawn and wait.
 *
 * Trust:   the sentry may have been taken over. No call waits for it without a deadline, unless the user lifted it.
 * Threads: one thread uses a monitor, and the sandbox dies with that thread. SIGCHLD must not be ignored.
 */
#pragma once
#include "control/request.h"
#include "host/archive/pack.h"
#include "host/base/sandbox_config.h"
#include "host/monitor/service.h"
#include "lib/message.h"

enum ending {
	ENDING_NONE,
	ENDING_FAILURE, /* see the problem */
	ENDING_TIMEOUT,
	ENDING_CPU_TIME,
	ENDING_OUTPUT,
	ENDING_INTERRUPTED,
};

struct outcome {
	enum ending ending;
	struct problem problem; /* may also be set beside another ending, as when files could not be copied out */
	ktime_t wall_time, cpu_time;
	struct reply_usage used;
	json_t *unsupported, *files_out, *confinement; /* lists of strings */
	json_t *files_left_out;
};

/* NULL with errno set on failure. */
MUST_CHECK struct monitor *monitor_create(const struct sandbox_config *config);
/* The timeout counts from here. */
MUST_CHECK bool monitor_start(struct monitor *monitor);
/* Waits until the sentry has set itself up, which other calls do by the way. */
MUST_CHECK bool monitor_await_ready(struct monitor *monitor);

/* Sends a request and waits for its one reply, which must have this size. A refusal ends the sandbox. */
MUST_CHECK bool monitor_call(struct monitor *monitor, const struct outgoing *request, void *result, size_t size);

/* A request with a stream for bulk data. End it even if it could not begin; that waits for its reply. */
struct monitor_transfer {
	struct monitor *monitor;
	int connection, stream;
	ktime_t left_at; /* when we last turned from the stream to our own disk */
};

MUST_CHECK bool monitor_begin_transfer(struct monitor *monitor, enum request_type type, const char *guest_folder,
				       struct monitor_transfer *transfer);
/* Returns 0 at the end. A sentry that is being wound down earns time by sending, so bound the total. */
size_t monitor_read_transfer(struct monitor_transfer *transfer, void *bytes, size_t size, ktime_t time_per_byte);
/* Gives the sentry back the time since left_at, since a slow disk on our side is not its fault. Reading does so too. */
void monitor_resume_transfer(struct monitor_transfer *transfer);
MUST_CHECK bool monitor_end_transfer(struct monitor_transfer *transfer);

/* Copies items into a guest folder, which is made if need be. Only an image's own files are replaced. */
MUST_CHECK bool monitor_put(struct monitor *monitor, const char *guest_folder, const struct put_item *items,
			    size_t count);

struct process_config {
	const char *const *arguments, *const *environment; /* each ends with NULL */
	const char *workdir;
	struct guest_user user;
	int streams[3];		   /* host descriptors to relay, or -1 for closed. Their flags are never changed */
	unsigned terminal_streams; /* bit N: stream N is the terminal instead */
	int terminal_channel;
	unsigned flags; /* SPAWN_* */
};

struct guest_process {
	uint32_t pid;
	bool exited;
	struct reply_exit end;
};

/* The process belongs to the monitor. NULL if it could not start. */
MUST_CHECK struct guest_process *monitor_spawn(struct monitor *monitor, const struct process_config *config);
/* Returns whether the process exited. */
bool monitor_wait(struct monitor *monitor, const struct guest_process *process);
/* These three do not wait, so callbacks may use them. */
void monitor_signal(struct monitor *monitor, const struct guest_process *process, int signal, bool whole_group);
void monitor_interrupt(struct monitor *monitor);
/* Stops or continues the sentry and its stubs on the host, unknown to the guest. */
void monitor_freeze(struct monitor *monitor, bool frozen);

/* Kills every guest process. Files can still be fetched if it returns true. */
bool monitor_stop(struct monitor *monitor);
/* Copies what a guest folder holds below a host one, which `label` names in messages. */
bool monitor_get(struct monitor *monitor, const char *guest_folder, int host_folder, const char *label);
/* Passes on the remaining output and ends the sentry. The outcome lasts until destroy. */
const struct outcome *monitor_finish(struct monitor *monitor);
/* Ends the sandbox in good order, with a problem. Returns false. */
__attribute__((format(printf, 2, 3))) bool monitor_fail(struct monitor *monitor, const char *format, ...);
/* Lengthens the grace of a sentry that is being wound down. */
void monitor_allow(struct monitor *monitor, ktime_t time);
const struct sandbox_config *monitor_config(const struct monitor *monitor);
/* Work was lost, so the sandbox has failed, however else it was ending. */
void monitor_note_loss(struct monitor *monitor);
/* As it stands so far. */
const struct outcome *monitor_outcome(const struct monitor *monitor);
/* After finish: adds all that the monitor and its services know. */
void monitor_report(struct monitor *monitor, json_t *report);
void monitor_destroy(struct monitor *monitor);

/* Runs the loop once. Returns false, without doing so, if there is no point in waiting for the sentry any more. */
MUST_CHECK bool monitor_turn(struct monitor *monitor);

/* The rest never waits, and is for callbacks. A request that the sentry refuses does not end the sandbox. */

/* The sandbox times out this long from now; 0 lifts that. */
void monitor_set_timeout(struct monitor *monitor, ktime_t timeout);
/* On the clock of events_now; 0 if there is none. */
ktime_t monitor_deadline(const struct monitor *monitor);

/*
 * Sends a request that has its connection already, on which the sentry replies. Its descriptors stay the caller's.
 * Returns 0, -ESHUTDOWN once the sandbox is ending, -EBUSY if the sentry is too far behind, or another errno.
 */
MUST_CHECK int monitor_pass_on(struct monitor *monitor, const struct outgoing *request);

/* Hears of one process. Only `changed` and `max_output_bytes` are the caller's to set; zero the rest. */
struct process_listener {
	/* It started, was refused, exited, or one of its streams ended. The callback may forget the process. */
	void (*changed)(struct process_listener *listener);
	uint64_t max_output_bytes; /* 0: no limit */

	bool started;
	struct problem refusal; /* set if it was refused */
	int output_error;	/* the first errno of a write, or OUTPUT_OVER_BUDGET. That stream has ended */
};

/* Returns NULL after setting the listener's refusal. The streams' descriptors must stay open while they are in use. */
MUST_CHECK struct guest_process *monitor_launch(struct monitor *monitor, const struct process_config *config,
						struct process_listener *listener);
/* Whether the descriptor of a standard stream is still in use. */
bool monitor_uses_stream(const struct guest_process *process, int number);
/* Cuts off and frees a launched process that was refused or has exited, or any once the monitor has finished. */
void monitor_forget(struct guest_process *process);

/*
 * control: the sentry's side of the control protocol. One fiber reads the socket and serves each request in turn.
 *
 * Trust:    the monitor's messages are checked like any other input.
 * Sleeping: all but boot_machine run on a fiber and may sleep.
 */
#pragma once
#include "lib/message.h"

/* Reads CONFIGURE and starts the pool and the platform. Before the event loop runs. */
void boot_machine(void);
/* The control fiber: builds the files, seals the sentry, serves requests, and stops the loop at the end. */
void control_serve(void *unused);
/* Tells the monitor why the sandbox cannot start, and exits. */
__attribute__((format(printf, 1, 2), noreturn)) void boot_fail(const char *format, ...);

/* The rest is for the files of this directory. */

struct world {
	struct control_configure settings;
	struct mount_namespace *mounts;
	struct pid_namespace *pids;
	struct uts_namespace *uts;
};

/* Why a request failed. */
struct refusal {
	uint32_t exit_code;
	uint32_t error; /* a positive errno, or 0 */
	char line[1024];
};

/* Sets the line, with exit status 125 and no errno. Returns false. */
__attribute__((format(printf, 2, 3))) bool refuse(struct refusal *refusal, const char *format, ...);

/* Returns false once the monitor has hung up. Release the message afterwards. */
MUST_CHECK bool control_receive(struct message *message);
void control_send(const struct outgoing *message);
/* The sentry does not exit between these, so that output still on its way is not lost. */
void control_hold(void);
void control_release(void);

/* Serves the set-up messages up to SEAL, and installs the filter. */
const struct world *boot_world(void);
/* Serves NODE. Returns 0 or a negative errno. */
MUST_CHECK int boot_add_node(struct message *message);

enum filter_features {
	FILTER_PTRACE = 1,
	FILTER_WRITABLE_MOUNTS = 2,
	FILTER_NETWORK = 4,
	FILTER_KVM = 8,
	FILTER_POD = 16,
	FILTER_MOUNTS = 32,
	FILTER_COMBINATIONS = 64,
};
/* Returns 0 or a negative errno. */
MUST_CHECK int filter_install(unsigned features);

/* Each of these serves the request of its name, and returns false after filling in the refusal. */
typedef bool request_server(const struct world *world, struct message *request, struct refusal *refusal);
request_server serve_start, serve_signal, serve_stop, serve_put, serve_get, serve_errand, serve_save;
/* Calls every errand off, and waits until they have ended. */
void errands_stop(void);

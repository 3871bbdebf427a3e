/*
 * control: the sentry's side of the control socket. One fiber reads it, first for the set-up and then for requests.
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

/* Set once boot_world has returned. */
extern struct world sandbox_world;

/* Returns false once the monitor has hung up. Release the message afterwards. */
MUST_CHECK bool control_receive(struct message *message);
/* The sentry does not exit between these, so that output still on its way is not lost. */
void control_hold(void);
void control_release(void);
/* Each hold stands for a host descriptor. Returns whether a further request would take too many. */
bool control_is_full(void);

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

/*
 * launch: starts a sentry inside its confinement.
 *
 * A child is cloned into new namespaces, where it is pid 1. It sends the granted trees over the control socket as
 * detached mounts, moves into an empty root, gives up its rights and executes the sentry, which adds the seccomp
 * filter. It dies with the thread that launched it, and takes every process of the sandbox along.
 */
#pragma once
#include "host/problem.h"
#include "host/sandbox.h"

struct launch {
	const struct sandbox_config *config;
	int monitor_end, sentry_end; /* of the control socket; borrowed */
	int log;		     /* borrowed; becomes the sentry's descriptor 2 */

	/* Results. The caller closes the descriptors and reaps the process, even after a failure. */
	pid_t pid;
	int pidfd;
	int status; /* reads as ended once the sentry is executed; before that, may give a struct problem */
};

/* Returns without waiting for the child. */
MUST_CHECK bool launch_sentry(struct launch *launch, struct problem *problem);
/* How many descriptors the sentry may open. */
uint32_t launch_descriptor_limit(void);

/*
 * launch: starts a sentry inside its confinement.
 *
 * A child is cloned into new namespaces, where it is pid 1. It sends the granted trees over the control socket as
 * detached mounts, moves into an empty root, gives up its rights and executes the sentry, which adds the seccomp
 * filter. It dies with the thread that launched it, and takes every process of the sandbox along.
 *
 * Where the host refuses namespaces, or mounts in them, the child stays in the host's. Then Landlock alone bounds its
 * files, and the seccomp supervisor (supervisor.h) does the rest. With neither, the launch fails.
 */
#pragma once
#include "host/base/events.h"
#include "host/base/problem.h"
#include "host/base/sandbox_config.h"

struct launch {
	const struct sandbox_config *config;
	int monitor_end, sentry_end; /* of the control socket; borrowed */
	int log;		     /* borrowed; becomes the sentry's descriptor 2 */
	struct events *events;	     /* for a seccomp supervisor; it must keep running while the sentry works */

	/* Results. Even after a failure, the caller closes these, reaps the process and finishes the supervisor. */
	pid_t pid;
	int pidfd;
	int status; /* reads as ended once the sentry is executed; before that, may give a struct problem */
	bool has_namespaces;
	struct supervisor *supervisor; /* NULL with namespaces */
	bool enforces_public_root;     /* the host lets the sentry read only what everyone may, in the default world */

	/* For the steps of the launch. */
	uint32_t spare_id; /* the user and group that the sentry becomes; 0 if it stays the invoking user */
	struct public_tree *public_trees;
};

/* Returns once the kind of confinement is known, without waiting for the rest. */
MUST_CHECK bool launch_sentry(struct launch *launch, struct problem *problem);
/* How many descriptors the sentry may open. */
uint32_t launch_descriptor_limit(void);

enum { MAX_LAYERS = 8 };
/* Names the layers around a sentry that was launched and sealed. Returns how many. */
size_t launch_layers(bool has_namespaces, bool enforces_public_root, const char *layers[static MAX_LAYERS]);

#define HOW_TO_GET_NAMESPACES \
	"set the sysctls user.max_user_namespaces above 0, kernel.unprivileged_userns_clone=1 and " \
	"kernel.apparmor_restrict_unprivileged_userns=0 where they exist; in Docker, add " \
	"--security-opt seccomp=unconfined --security-opt apparmor=unconfined"
#define HOW_TO_GET_LANDLOCK \
	"use Linux 5.19 or later with landlock in its lsm= list, and a container runtime that allows the calls " \
	"(Docker 23 or later)"

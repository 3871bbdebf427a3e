/*
 * supervised_calls: makes a host call on the sentry's behalf, if its target is the sandbox's own.
 *
 * Trust: the call and the sentry's memory are hostile. A file is opened here first, and that descriptor is what is
 *        checked and then changed, so the sentry cannot swap it in between.
 */
#pragma once
#include <linux/seccomp.h>
#include <sys/types.h>

#include "host/base/sandbox_config.h"

struct bounds {
	pid_t sentry; /* also the session of all the sandbox's processes, which cannot leave it */
	int process;  /* the sentry's folder in /proc; -1 if nothing is writable */
	struct {
		int fd;
		bool is_writable;
	} mounts[MAX_MOUNTS];
	size_t mount_count;
};

/* Returns 0 or a negative errno. */
int supervised_call_serve(const struct bounds *bounds, const struct seccomp_data *call);
/* Whether the file lies in one of the sandbox's mounts. */
bool supervised_call_is_in_mount(const struct bounds *bounds, int file, bool must_be_writable);

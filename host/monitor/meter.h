/*
 * meter: the processor time of a sentry and all its stubs, dead ones included, as the host counts it.
 *
 * Trust: the sentry is not asked. It leads a session that its filter keeps it and its stubs from leaving, every stub
 *        is its child, and it cannot have them reaped without their time being added to its own account.
 */
#pragma once
#include <dirent.h>

#include "host/base/problem.h"

enum { METER_MAX_REMEMBERED = 64 };

/* A zeroed meter is closed. */
struct meter {
	pid_t sentry; /* not reaped while the meter is read */
	DIR *processes;
	ktime_t total; /* as last read */

	/* The processes that the last search found, as far as they fit. */
	struct metered {
		pid_t pid;
		ktime_t time;
	} found[METER_MAX_REMEMBERED];
	size_t found_count;
	bool is_settled; /* the search before it found the same, so neither missed a new process */
};

MUST_CHECK bool meter_open(struct meter *meter, pid_t sentry, struct problem *problem);
/* Updates the total, which never runs ahead of the truth and never falls. Returns false with errno set. */
MUST_CHECK bool meter_read(struct meter *meter);
void meter_close(struct meter *meter);

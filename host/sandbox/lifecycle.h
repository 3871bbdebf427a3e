/*
 * lifecycle: all that the options of `run` ask for around a sandbox's processes. `run` and a keeper both follow it.
 *
 * The order is prepare, start, (the processes), end, conclude, free. Once prepare has succeeded, end and conclude are
 * always called; free is called in any case. Host files are opened in prepare: a keeper then leaves the user's working
 * folder, and closes the descriptors that are not close-on-exec.
 */
#pragma once
#include "host/sandbox/job.h"
#include "host/sandbox/root.h"
#include "host/sandbox/verdict.h"

struct lifecycle {
	struct run_options *options;
	struct job job;
	struct image image;
	/* Both are opened before the guest runs, so that it cannot redirect them through a writable mount. */
	int out, report_file;
	struct monitor *monitor;

	/* Set by conclude. */
	struct verdict verdict;
	struct problem problem; /* the first thing that went wrong, if any */
	json_t *report;
};

MUST_CHECK bool lifecycle_prepare(struct lifecycle *lifecycle, struct run_options *options, struct problem *problem);
/* Starts the sandbox and copies the inputs in. On failure, the monitor's outcome says why. */
MUST_CHECK bool lifecycle_start(struct lifecycle *lifecycle);

/* How the sandbox was used. */
struct lifecycle_use {
	bool has_run;			     /* the guest had its turn, so it may have left files worth keeping */
	const struct guest_process *process; /* the one whose end is the run's; NULL in a sandbox that stays up */
	const int *interrupted_by;	     /* see verdict_reach; it may change while the sandbox ends */
};

/* Kills the guest, keeps what the options say to keep, and ends the sentry. */
void lifecycle_end(struct lifecycle *lifecycle, const struct lifecycle_use *use);
/* Reaches the verdict, and makes and writes the report. It prints nothing. */
void lifecycle_conclude(struct lifecycle *lifecycle, const struct lifecycle_use *use);
void lifecycle_free(struct lifecycle *lifecycle);

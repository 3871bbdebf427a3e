/* job: what a run copies into the sandbox and what it starts there, worked out from its options. */
#pragma once
#include "host/monitor/monitor.h"
#include "host/sandbox/options.h"
#include "lib/text.h"

struct job {
	struct words command;
	const char *folder; /* in the guest, for the items */
	struct put_item *items;
	size_t item_count;

	struct text script;
	struct words names; /* the items' */
};

/* Reads the script, which may be standard input. Free a zeroed job afterwards, also on failure. */
MUST_CHECK bool job_plan(struct job *job, const struct run_options *options, struct problem *problem);
void job_free(struct job *job);

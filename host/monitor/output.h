/*
 * output: copies a pipe from the sentry to one of the user's descriptors.
 *
 * Such a write can block for ever and the descriptor's flags are not ours to change, so a thread does it, started
 * by the first byte. When the write fails the pipe is closed, which is how the guest comes to get SIGPIPE.
 */
#pragma once
#include "host/base/events.h"

enum output_kind {
	OUTPUT_GUEST, /* bytes pass unchanged, but to a terminal through host/terminal/screen_filter.h */
	OUTPUT_LOG,   /* the sentry's lines, made printable and marked as ours; dropped if they cannot be written */
};

#define OUTPUT_OVER_BUDGET (-1)

struct output_budget {
	uint64_t limit; /* for the guest's streams together, and again for the log */
	_Atomic uint64_t used[2];
	bool is_unfiltered; /* even to a terminal */
	/* Runs on the event loop when an output ends: with 0, an errno, or OUTPUT_OVER_BUDGET. */
	void (*ended)(struct output_budget *budget, int error);
};

struct output;

/* Sets *sentry_end, for the caller to send and close. NULL with errno set on failure. */
MUST_CHECK struct output *output_create(struct events *events, int destination, enum output_kind kind,
					struct output_budget *budget, int *sentry_end);
/* These accept NULL. */
bool output_is_open(const struct output *output);
void output_destroy(struct output *output);

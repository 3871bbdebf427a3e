/*
 * progress: one line on standard error that shows how far a long job has come.
 *
 * It appears only on a terminal, and only once the job has taken a moment, so callers need no condition.
 */
#pragma once
#include "kernel/types.h"

/* Set the first two and zero the rest. */
struct progress {
	const char *label; /* such as "copying data"; it is made printable */
	uint64_t total;	   /* bytes; 0 if unknown */
	ktime_t due;
	bool shown;
};

/* Cheap enough to call for every block. */
void progress_show(struct progress *progress, uint64_t bytes);
/* Wipes the line: call it at the end, and before any message. */
void progress_clear(struct progress *progress);

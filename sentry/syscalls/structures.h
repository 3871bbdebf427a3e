/*
 * structures: arguments that several process syscalls share.
 *
 * Calls return 0 or a negative errno. Sleeping: never.
 */
#pragma once
#include "sentry/task/task.h"

/* Reads a structure that grows with Linux's versions: missing fields are zero, and unknown ones must be (-E2BIG). */
MUST_CHECK int extensible_in(struct task *t, void *to, size_t known_size, gaddr_t from, size_t size);
/* Writes a struct rusage. */
MUST_CHECK int usage_out(struct task *t, gaddr_t to, const struct usage *usage);

/* 0 names the caller. */
static inline struct task *task_or_self(struct task *t, pid_t tid)
{
	return tid ? task_find(t->pids, tid) : t;
}

/*
 * table: from a syscall's number to its handler, and the trace of calls.
 *
 * Trust: any number and arguments may arrive. Sleeping: as the handler, or the trace's receiver, does.
 */
#pragma once
#include "sentry/syscalls/syscall.h"

struct syscall_description {
	const char *name, *arguments; /* see table.def */
};

long syscall_dispatch(struct task *t, long number, const uint64_t args[6]);
/* For a call made by a 32-bit entry path. */
long syscall_refuse_foreign(long number);
/* NULL if Linux has no such call. */
const struct syscall_description *syscall_describe(long number);

/* Makes every call go through syscall_traced, which hands a line to receive. NULL turns that off. */
void syscall_set_trace(void (*receive)(const char *line, size_t length));
long syscall_untraced(struct task *t, long number, const uint64_t args[6]);
long syscall_traced(struct task *t, long number, const uint64_t args[6], void (*receive)(const char *, size_t));

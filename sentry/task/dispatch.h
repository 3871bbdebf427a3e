/*
 * dispatch: what the task loop asks of the syscall table. Handlers use the whole kernel, so sentry/syscalls lies above
 * the tasks and defines these functions for them.
 *
 * Trust:    any number and arguments may arrive.
 * Sleeping: syscall_dispatch sleeps when the handler, or the trace's receiver, does.
 */
#pragma once
#include "kernel/types.h"

struct task;

struct syscall_description {
	const char *name, *arguments; /* see sentry/syscalls/table.def */
};

long syscall_dispatch(struct task *t, long number, const uint64_t args[6]);
/* For a call made by a 32-bit entry path. */
long syscall_refuse_foreign(long number);
/* NULL if Linux has no such call. */
const struct syscall_description *syscall_describe(long number);

/* Hands a line for every call to receive. NULL turns that off. */
void syscall_set_trace(void (*receive)(const char *line, size_t length));

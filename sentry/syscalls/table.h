/*
 * table: from a syscall's number to its handler, and the trace of calls. It defines sentry/task/dispatch.h.
 *
 * Trust: any number and arguments may arrive. Sleeping: as the handler, or the trace's receiver, does.
 */
#pragma once
#include "sentry/syscalls/syscall.h"
#include "sentry/task/dispatch.h"

/* The two ways in which syscall_dispatch makes a call. */
long syscall_untraced(struct task *t, long number, const uint64_t args[6]);
long syscall_traced(struct task *t, long number, const uint64_t args[6], void (*receive)(const char *, size_t));

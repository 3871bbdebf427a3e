/*
 * seccomp: the filters that a guest puts on its own syscalls. They have nothing to do with the sentry's own.
 *
 * Trust:     a program is checked once, when it is attached: it only jumps forward and always returns.
 * Ownership: filters are counted, and each holds the one attached before it.
 * Sleeping:  only seccomp_allows, for a tracer or a core file.
 */
#pragma once
#include <linux/filter.h>
#include <linux/seccomp.h>

#include "sentry/task/task.h"

struct stop;

/* seccomp(2). Returns its result. */
MUST_CHECK long seccomp_control(struct task *t, unsigned operation, unsigned flags, gaddr_t argument);
/* For a task whose mode is set. Returns whether the call is to be served; if not, sets *result. */
bool seccomp_allows(struct task *t, struct stop *stop, long *number, long *result);
/* Hands down the filters, and no_new_privileges, on which they rest. */
void seccomp_inherit(struct task *child, const struct task *parent);
/* For a container's profile. Gives 0 and a reference, -EINVAL or -ENOMEM. */
MUST_CHECK int seccomp_filter_create(const struct sock_filter *program, size_t count, struct seccomp_filter **filter);
void seccomp_filter_put(struct seccomp_filter *filter); /* accepts NULL */
/* Makes it the only filter of a task that has none. */
void seccomp_impose(struct task *t, struct seccomp_filter *filter);
void seccomp_release(struct task *t);

/* The classic BPF machine, with the instructions that seccomp allows. */
bool filter_program_is_valid(const struct sock_filter *program, size_t count);
uint32_t filter_program_run(const struct sock_filter *program, const struct seccomp_data *data);

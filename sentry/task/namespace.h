/*
 * namespace: the pid and uts namespaces. Mount namespaces are the VFS's.
 *
 * Ownership: a uts namespace is counted. A pid namespace lasts as long as the sentry. Sleeping: never.
 */
#pragma once
#include "lib/list.h"
#include "lib/tree.h"
#include "runtime/refcount.h"

#define PID_LIMIT 4194304 /* every number is below it */
#define UTS_NAME_BYTES 65

struct mount_namespace;
struct process;

struct pid_namespace {
	struct tree tasks, groups, sessions; /* by number */
	pid_t last;			     /* the number handed out last */
	struct process *init;
	bool is_claimed; /* by a container */
	struct list in_all;
};

struct uts_namespace {
	refcount_t refs;
	uint32_t number; /* tells it from the others */
	char host_name[UTS_NAME_BYTES], domain_name[UTS_NAME_BYTES];
};

/* What uname and /proc say of the kernel. */
#define KERNEL_RELEASE "6.18.0-glovebox"
#define KERNEL_VERSION "#1 SMP PREEMPT_DYNAMIC"

/* These return NULL without memory. */
MUST_CHECK struct uts_namespace *uts_namespace_create(const char *host_name);
/* Makes its pid 1 too, which takes a reference to uts. */
MUST_CHECK struct pid_namespace *pid_namespace_create(struct uts_namespace *uts);

/* One for a container, whose first process will be pid 1. Clear is_claimed to let it be used again once it is empty. */
MUST_CHECK struct pid_namespace *pid_namespace_claim(struct uts_namespace *uts);

struct uts_namespace *uts_namespace_get(struct uts_namespace *uts);
void uts_namespace_put(struct uts_namespace *uts); /* accepts NULL */

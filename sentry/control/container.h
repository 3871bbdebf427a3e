/*
 * container: a root, namespaces and limits, in which requests start processes and reach files.
 *
 * Container 0 is the sandbox itself. It lasts as long as the sentry, and has no cgroup, because the sandbox's limits
 * are its limits. The other containers are those of a pod. They share the network, IPC, ptys and host trees, and each
 * has its own mounts and cgroup.
 *
 * Ownership: containers are counted. The list of those that have not ended holds no reference: REQUEST_CREATE does.
 * Sleeping:  all may sleep.
 */
#pragma once
#include "control/pod.h"
#include "runtime/refcount.h"
#include "sentry/control/control.h"
#include "sentry/task/cgroup.h"

struct container {
	refcount_t refs;
	uint32_t id;
	bool has_ended, has_read_only_root, host_limits_cpu, is_placeholder;
	struct cgroup *cgroup;
	struct mount_namespace *mounts; /* NULL once it has ended and its requests are over */
	struct uts_namespace *uts;
	struct pid_namespace *pids;
	struct container *pids_owner; /* whose namespace that is, if not its own */
	struct process *first;	      /* NULL until it is spawned, and in container 0. Its end is the container's */
	struct pod_limits limits;
	struct seccomp_filter *profile; /* or NULL */
	struct list spawned;		/* of struct spawned */
	/* For set_id_bits.c, which asks the owner one thing at a time. */
	struct request *owner; /* its REQUEST_CREATE; borrowed */
	struct mutex asking;
	bool awaits_answer;
	struct waitq answers;
	struct list link;
};

/* A process that a request started. */
struct spawned {
	struct process *process;
	uint32_t proxy;
	struct list link;
};

/* container.c */
void container_make_zero(void);
struct container *container_find(uint32_t id);				       /* borrowed; NULL if it has ended */
struct container *container_with_mounts(const struct mount_namespace *mounts); /* likewise */
struct container *container_get(struct container *container);
void container_put(struct container *container); /* accepts NULL */
/* Takes root_fd over. Returns 0, -ESRCH if a container whose namespaces it shares is gone, or another errno. */
MUST_CHECK int container_make(uint32_t id, const struct pod_create *settings, int root_fd, struct container **made);
void container_set_limits(struct container *container, const struct pod_limits *limits);
void container_release_first(struct container *container);
void container_signal(struct container *container, int signal, bool all);
/* Kills its processes and cancels its requests, and waits until they are gone or the deadline has passed. */
void container_kill_all(struct container *container, ktime_t deadline);
/* Does that, and releases its mounts. Not for container 0. */
void container_end(struct container *container);
void container_measure(struct container *container, struct pod_stats *stats);
size_t container_list(struct container *container, uint32_t after, struct pod_process *entries, size_t most);

/* root.c. Descriptors are taken over. Those that return int give 0 or a negative errno. */
MUST_CHECK int root_create(struct container *container, int fd);
MUST_CHECK int root_mount(struct container *container, const struct pod_mount *settings, const char *path, int fd);
MUST_CHECK int root_show_console(struct container *container, const struct file *terminal);
/* Ends the set-up: makes the working directory if it is missing, and then the root read-only if it is to be. */
MUST_CHECK int root_seal(struct container *container, const char *working_directory);
void root_forget_unused_trees(void);

/* sysctl.c. Returns 0 or a negative errno. */
MUST_CHECK int pod_set_sysctl(char *assignment);

/* set_id_bits.c */
void container_keep_set_id_bits(const struct path *path);

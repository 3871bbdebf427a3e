/*
 * internal: what the parts of a pod share. Each connection has a fiber, on which all of this runs and may sleep.
 *
 * Ownership: containers are counted. The list of those that have not ended holds no reference: the owner does.
 */
#pragma once
#include "control/pod.h"
#include "runtime/refcount.h"
#include "sentry/container/pod.h"
#include "sentry/control/host_stream.h"
#include "sentry/task/cgroup.h"

struct container {
	refcount_t refs;
	uint32_t id;
	bool has_ended, has_read_only_root, host_limits_cpu, is_placeholder;
	struct cgroup *cgroup;
	struct mount_namespace *mounts; /* NULL once it has ended */
	struct uts_namespace *uts;
	struct pid_namespace *pids;
	struct container *pids_owner; /* whose namespace that is, if not its own */
	struct process *first;	      /* NULL until it is spawned */
	struct pod_limits limits;
	struct seccomp_filter *profile; /* or NULL */
	struct list guests;		/* of struct guest */
	/* For set_id_bits.c, which asks the owner one thing at a time. */
	struct connection *owner; /* borrowed */
	struct mutex asking;
	bool awaits_answer;
	struct waitq answers;
	struct list link;
};

/* A process that a front end spawned. A zeroed one is none. */
struct guest {
	struct process *process;
	uint32_t proxy;
	bool is_over;
	struct waitq *changes; /* woken when it is */
	struct console *console;
	struct file *outputs[2];
	struct list link;
};

extern const struct world *pod_world;

/* connection.c */
void connection_say(struct connection *connection, enum pod_type type, const void *body, size_t size, const char *line);

/* set_id_bits.c */
void container_keep_set_id_bits(const struct path *path);

/* container.c */
struct container *container_find(uint32_t id);				       /* borrowed; NULL if it has ended */
struct container *container_with_mounts(const struct mount_namespace *mounts); /* likewise */
struct container *container_get(struct container *container);
void container_put(struct container *container); /* accepts NULL */
/* Takes root_fd over. NULL after filling in the refusal. */
MUST_CHECK struct container *container_make(uint32_t id, const struct pod_create *settings, int root_fd,
					    struct refusal *refusal);
void container_set_limits(struct container *container, const struct pod_limits *limits);
void container_release_first(struct container *container);
void container_signal(struct container *container, int signal, bool all);
/* Kills what is left of it, and waits until that is gone. */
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

/* guest.c */
MUST_CHECK bool guest_spawn(struct guest *guest, struct container *container, struct message *request,
			    struct refusal *refusal);
/* Once it is over: sleeps until its output has left the sentry, or the front end has. */
void guest_flush(struct guest *guest, const struct host_stream *front_end);
/* Kills it if need be, and waits for that. */
void guest_dispose(struct guest *guest);

/* sandbox_config: what a front end asks for. Everything is borrowed, and must last as long as the monitor. */
#pragma once
#include <sched.h>

#include "kernel/types.h"

#define MAX_MOUNTS 64
#define MAX_WORKSPACES 16
#define MAX_SERVICES 4
#define MILLICPUS_PER_CPU 1000

struct shared_tree {
	const char *host;
	const char *guest; /* absolute, without "." or ".." */
	bool writable;
};

struct guest_user {
	uint32_t uid, gid;
	const char *home;
};

struct sandbox_config {
	const char *sentry_path;
	const char *platform;
	uint64_t memory_bytes, disk_bytes;
	uint64_t max_output_bytes; /* 0: no limit */
	uint32_t max_tasks;
	uint32_t millicpus;	   /* 0: all processors */
	ktime_t timeout, cpu_time; /* 0: none */
	bool trace, no_rewrite;
	bool is_pod; /* it starts with no files, and is handed containers' trees later: so it needs root, and has no
			Landlock */
	const char *root;   /* a host folder; NULL for the default world */
	bool root_is_image; /* it holds a stored image, rather than the files themselves */
	struct guest_user user;
	struct shared_tree mounts[MAX_MOUNTS]; /* an outer one comes before those inside it */
	size_t mount_count;
	struct shared_tree workspaces[MAX_WORKSPACES]; /* in the order given, with a workspace's name as the host */
	size_t workspace_count;
	uint64_t workspace_growth; /* of each, in bytes; 0: no limit */
	struct service *services[MAX_SERVICES];
	size_t service_count;
};

/* How many processors the guest sees. */
static inline uint32_t sandbox_cpus(const struct sandbox_config *config)
{
	cpu_set_t cpus;
	if (config->millicpus)
		return (config->millicpus + MILLICPUS_PER_CPU - 1) / MILLICPUS_PER_CPU;
	return sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? CPU_COUNT(&cpus) : CPU_SETSIZE;
}

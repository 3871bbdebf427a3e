/*
 * pod: what front ends say to a sentry that runs containers.
 *
 * The keeper accepts connections to the pod's socket and hands each to the sentry, as POD_CONNECTION on the service's
 * channel. The sentry closes that channel once no connection is left. On a connection, requests are framed as in
 * protocol.h and answered one at a time, by POD_DONE or POD_FAILED. The header's id names the container: it is the
 * host pid of the proxy process of its first process.
 *
 * Trust: as in protocol.h. The sentry sends no descriptor.
 */
#pragma once
#include <stdint.h>

#define POD_NAME_BYTES 65
#define POD_RLIMITS 16
#define POD_MAX_GROUPS 2000
#define POD_NO_LIMIT UINT64_MAX

enum pod_type {
	POD_CONNECTION = 1, /* descriptor */

	/* The connection that makes a container owns it: closing it kills the container. */
	POD_CREATE, /* pod_create; descriptor: the root */
	POD_MOUNT,  /* pod_mount; tail: the guest path; descriptor: the tree, for POD_MOUNT_HOST */
	POD_SYSCTL, /* tail: NAME=VALUE */
	/* A connection spawns at most once, and closing it kills that process. The owner's is held until POD_START. */
	POD_SPAWN,  /* pod_spawn; tail: supplementary groups; descriptors: see there. Later comes POD_EXITED */
	POD_SIGNAL, /* pod_signal, for the connection's process. Not answered */

	POD_LINK, /* link_settings; descriptor: a packet socket */
	POD_START,
	POD_KILL, /* pod_signal */
	POD_PAUSE,
	POD_RESUME,
	POD_UPDATE,    /* pod_limits */
	POD_STATS,     /* the answer holds pod_stats */
	POD_PROCESSES, /* a uint32_t pid; the answer holds some pod_process above it, in order, or none at the end */
	POD_WATCH,     /* later come POD_OUT_OF_MEMORY, and the connection is closed with the container */

	/* From the sentry. */
	POD_DONE,
	POD_FAILED, /* a uint32_t pod_failure; tail: a line for the user */
	POD_EXITED, /* a uint32_t wait status */
	POD_OUT_OF_MEMORY,
	POD_SET_ID_BITS, /* pod_set_id_bits; tail: the guest path. To the owner, once the container has started */

	/* To the sentry again. */
	POD_ID_BITS_SET, /* follows each POD_SET_ID_BITS, whatever became of it. Not answered */
	POD_SECCOMP,	 /* descriptor: a file with the BPF program for every process that is spawned from now on */
};

enum pod_failure { POD_REFUSED, POD_NOT_RUNNING, POD_WRONG_STATE };

/* What is killed when a container's memory runs out. */
enum pod_oom_scope { POD_OOM_PROCESS = 1, POD_OOM_CONTAINER };

/* What a sandbox may hold whose containers may hold so much: the kernel's objects for them come on top. */
static inline uint64_t pod_memory_allowance(uint64_t bytes)
{
	return bytes + bytes / 8 + (48 << 20);
}

/* 0 leaves one as it is. */
struct pod_limits {
	uint64_t memory_bytes, tasks;
	uint64_t cpu_quota_us, cpu_period_us;
	uint64_t oom_scope;
};

struct pod_create {
	uint32_t pids_of, names_of; /* the container whose pid or uts namespace it shares, or 0 */
	uint32_t read_only_root;
	char host_name[POD_NAME_BYTES], domain_name[POD_NAME_BYTES];
	struct pod_limits limits;
	uint8_t host_limits_cpu; /* so the sentry only shows the quota */
	uint8_t is_placeholder;	 /* it only holds a pod open, and adds nothing to the memory that the pod may use */
};

enum pod_mount_kind {
	POD_MOUNT_HOST,
	POD_MOUNT_TMPFS,
	POD_MOUNT_PROC,
	POD_MOUNT_SYSFS,
	POD_MOUNT_CGROUP,
	POD_MOUNT_DEVPTS,
	POD_MOUNT_MQUEUE,
	/* These two pass over a path that does not exist. */
	POD_MOUNT_MASK,
	POD_MOUNT_READ_ONLY,
};

struct pod_mount {
	uint32_t kind;
	uint32_t flags; /* MS_RDONLY, MS_NOSUID, MS_NODEV, MS_NOEXEC, the two for access times, and MS_REC */
	/* Of a tmpfs. */
	uint64_t size; /* 0: no limit of its own */
	uint32_t has_mode, mode, uid, gid;
};

/*
 * Descriptors, in order: a file of NUL-ended strings (the working folder, the arguments, the environment); then a
 * console's channel, or else an input socket and pipes for the output and, unless they are merged, for errors.
 */
struct pod_spawn {
	uint32_t proxy;
	uint32_t uid, gid, umask;
	uint32_t argument_count, variable_count, string_bytes;
	int32_t oom_score_adjust;
	uint64_t effective, permitted, inheritable, bounding, ambient;
	struct {
		uint64_t soft, hard;
	} rlimits[POD_RLIMITS];
	uint32_t rlimits_set; /* a bit for each */
	uint8_t terminal, merges_errors, no_new_privileges, reserved;
};

struct pod_set_id_bits {
	uint64_t host_inode, bits;
};

struct pod_signal {
	uint32_t signal;
	uint32_t all;
};

enum pod_status { POD_CREATED, POD_RUNNING, POD_PAUSED };

struct pod_stats {
	uint32_t status, reserved;
	struct pod_limits limits; /* none is 0; POD_NO_LIMIT where there is none */
	uint64_t memory_bytes, peak_memory_bytes, anonymous_bytes;
	uint64_t memory_refusals, memory_kills;
	uint64_t user_ns, system_ns, faults;
	uint64_t throttled_periods, throttled_ns;
	uint64_t tasks;
};

struct pod_process {
	uint32_t pid, parent, uid; /* as the guest sees them */
	uint32_t proxy;		   /* 0 for a process that the guest made */
	uint64_t cpu_ns;
	char name[16];
};

/*
 * pod: the bodies and replies of those requests of control/request.h that are about the containers of a pod.
 *
 * Trust: neither side believes the other.
 */
#pragma once
#include "control/request.h"

#define POD_NAME_BYTES 65
#define POD_NO_LIMIT UINT64_MAX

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

/* With the guest path, once the container has started. The client answers with a byte, whatever became of it. */
struct pod_set_id_bits {
	uint64_t host_inode, bits;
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

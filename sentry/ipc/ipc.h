/*
 * ipc: System V shared memory, semaphores and message queues, and POSIX message queues, as the rest of the
 * sentry sees them. The sandbox has one set, and none of the host's.
 *
 * Sleeping: nothing here sleeps.
 */
#pragma once
#include "kernel/types.h"

struct process;
struct text;

/* The sysctls. Any value is safe: each use also meets a fixed bound, and all memory is charged. */
struct ipc_limits {
	uint64_t shmmax, shmall, shmmni;
	uint64_t msgmax, msgmnb, msgmni;
	uint64_t semmsl, semmns, semopm, semmni; /* kernel.sem, in its order */
	struct {
		uint64_t queues_max, msg_max, msgsize_max, msg_default, msgsize_default;
	} mqueue;
};

extern struct ipc_limits ipc_limits;

/* The text of /proc/sysvipc. */
void sysv_print_shm(struct text *out);
void sysv_print_sem(struct text *out);
void sysv_print_msg(struct text *out);

/* For CLONE_SYSVSEM. Returns 0 or -ENOMEM. */
MUST_CHECK int semaphores_share_undos(struct process *child, struct process *parent);
/* At exit: takes back the SEM_UNDO operations, unless another process still shares them. */
void semaphores_undo(struct process *process);

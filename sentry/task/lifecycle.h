/*
 * lifecycle: how tasks are made, run, ended and reaped. For sentry/task/, sentry/exec/ and their syscalls.
 *
 * A task is allocated, given its resources, started on a fiber and then published, with no sleep between the last
 * two. From then on its number holds one reference, until task_release, and its fiber holds another.
 * Sleeping: only where a comment says so.
 */
#pragma once
#include "sentry/task/task.h"

struct stop;

/* tasks.c */

extern struct task_totals totals;

/* A task with one reference, counted against the limit. Returns 0, -EAGAIN or -ENOMEM. */
MUST_CHECK int task_allocate(struct task **made);
/* Gives t a new process of its own, like parent if there is one. Returns 0 or -ENOMEM. */
MUST_CHECK int process_allocate(struct task *t, struct process *parent, uint64_t clone_flags);
/* Undoes the above for a task that was never published. Sleeps. */
void task_discard(struct task *t);
/* Makes t visible under t->tid. A process's first thread brings the process under parent and into group. */
void task_publish(struct task *t, struct process *parent, struct process_group *group);
/* Frees the number of a task that has exited. */
void task_release(struct task *t);
/* Drops the context, address space, descriptors and directories. Sleeps. */
void task_drop_resources(struct task *t);
/* Drops only the first two, keeping the record of what they used. Sleeps. */
void task_drop_address_space(struct task *t);
/* Keeps writers out of the file that t runs, and lets them at the one before. Accepts NULL. Sleeps. */
void task_set_program(struct task *t, struct file *program);
/* Records the address space's peak before it is emptied. */
void task_note_peak_memory(struct task *t);

/* pids.c */

bool pid_is_free(const struct pid_namespace *pids, pid_t pid);
/* A number that stays free until the fiber sleeps, or -EAGAIN. */
MUST_CHECK pid_t pid_allocate(struct pid_namespace *pids);

/* groups.c */

/* A group without members in session, or with NULL in a new session of the same number. NULL without memory. */
MUST_CHECK struct process_group *group_create(struct pid_namespace *pids, struct session *session, pid_t id);
/* NULL leaves it in none. */
void process_join_group(struct process *process, struct process_group *group);
/* Hangs up member's group if losing its tie to parent has orphaned it with stopped members. */
void group_hang_up_if_orphaned(struct process *member, const struct process *parent);
MUST_CHECK int process_set_group(struct process *caller, pid_t pid, pid_t group_id);
MUST_CHECK int process_start_session(struct process *process);

/* run.c */

/* Gives t a fiber, which first runs when the caller sleeps. Returns 0 or -ENOMEM. */
MUST_CHECK int task_start(struct task *t);

/* clone.c */

struct clone_request {
	uint64_t flags; /* CLONE_*, without the signal */
	int exit_signal;
	uint64_t stack, tls;
	gaddr_t parent_tid, child_tid, pidfd;
	pid_t chosen_tid; /* or 0 */
};

/* Sleeps. Returns the child's number or a negative errno. */
MUST_CHECK long task_clone(struct task *t, const struct clone_request *request);
/* Sleeps. Returns 0 or a negative errno. */
MUST_CHECK int task_unshare(struct task *t, uint64_t flags);

/* exit.c */

/* The end of a killed task, on its own fiber. Sleeps. */
void task_exit(struct task *t);
/* At exit and exec: frees the futexes, joiners and vfork parent that wait on t in its address space. */
void task_release_waiters(struct task *t);
/* Kills the other threads, sleeps until they are gone, and makes t the leader. Returns 0, or -EINTR if killed. */
MUST_CHECK int task_become_only_thread(struct task *t);
/* Tells whoever must wait for an ended process next, or reaps it if nobody will. */
void process_announce_end(struct process *process);
void process_reap(struct process *process);

/* wait.c */

struct wait_request {
	enum { WAIT_FOR_ANY, WAIT_FOR_PID, WAIT_FOR_GROUP } kind;
	pid_t id;
	unsigned options; /* as waitid takes them */
};

struct wait_result {
	siginfo_t info; /* si_pid is 0 if WNOHANG found nothing */
	int status;	/* as wait4 encodes it */
	struct usage usage;
};

/* Sleeps. Returns 0, -ECHILD or -ERESTARTSYS. */
MUST_CHECK int task_wait(struct task *t, const struct wait_request *request, struct wait_result *result);
/* Signals and wakes `to` about a change in child, given as wait4 encodes it. Returns whether no zombie is wanted. */
bool process_notify(struct process *to, struct task *child, int signal, int status);

#define STATUS_CONTINUED 0xffff

static inline int status_stopped(int code)
{
	return code << 8 | 0x7f;
}

/* memory_pressure.c */

/* A fault found no memory, attempts times in a row. Makes room or waits for it, and may kill t. Sleeps. */
void relieve_memory_pressure(struct task *t, unsigned attempts);
/* Before a task that has used the reserve runs guest code. Sleeps, and may kill t. */
void repay_reserve(struct task *t);
/* Kills a process and says that memory ran out. */
void kill_for_memory(struct process *victim);

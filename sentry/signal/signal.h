/*
 * signal: sending, queueing and delivering signals, job-control stops, and restarting interrupted calls.
 *
 * Trust:     any number may arrive as a signal in the checked calls; the others take 1 to SIGNAL_COUNT.
 * Ownership: queued signals are charged, and freed with the task or process that holds them.
 * Sleeping:  signal_sleep_killable, and signal_deliver, which waits out stops and writes core files. Sending never
 *            sleeps and needs no fiber.
 */
#pragma once
#include <signal.h>
#include <time.h>

#include "kernel/cred.h"
#include "lib/list.h"
#include "lib/tree.h"

struct process;
struct process_group;
struct process_timers;
struct signal_actions;
struct stop;
struct task;
struct undo_list;

#define SIGNAL_COUNT 64
#define SIGNAL_FIRST_REALTIME 32

/* The kernel's sigset_t. */
typedef uint64_t sigmask_t;
#define SIGNAL_BIT(signal) ((sigmask_t)1 << ((signal)-1))
#define SIGNALS_UNBLOCKABLE (SIGNAL_BIT(SIGKILL) | SIGNAL_BIT(SIGSTOP))

static inline bool signal_is_valid(int signal)
{
	return signal >= 1 && signal <= SIGNAL_COUNT;
}

struct signal_queue {
	sigmask_t pending;
	struct tree entries; /* by signal, oldest first. A signal sent without memory to spare has none */
};

/* How restart_syscall goes on with a call that returned -ERESTART_RESTARTBLOCK. */
struct restart_block {
	long (*resume)(struct task *t, const struct restart_block *block); /* NULL: the call fails with EINTR */
	ktime_t deadline;
	uint64_t args[4];
};

struct task_signals {
	bool work; /* signal_deliver has something to do */
	bool restore_mask;
	bool stopped; /* asleep in a job-control stop */
	bool parked;  /* in signal_sleep_killable */
	bool frozen;  /* runs no more guest code, and waits to be killed */
	bool exiting; /* takes no more signals */
	sigmask_t blocked;
	sigmask_t saved_mask; /* comes back on return to the guest, if restore_mask is set */
	sigmask_t awaited;    /* blocked, but sigtimedwait is waiting for them */
	struct signal_queue queue;
	struct {
		uint64_t base, size;
		uint32_t flags;
	} alternate_stack;
	struct {
		uint64_t trap, error, address;
	} last_fault;
	ktime_t sampled_at; /* its processor time when guest_clock_user last chose it or found it asleep */
	struct restart_block restart;
	gaddr_t robust_list;
	struct list futex_claimants; /* waiters for the priority-inheriting futexes that it holds */
	struct task *futex_holder;   /* holds the one that it waits for */
};

struct process_signals {
	struct signal_actions *actions; /* counted: CLONE_SIGHAND shares them */
	struct signal_queue queue;
	struct process_timers *timers;	   /* NULL until one is used */
	struct undo_list *semaphore_undos; /* counted: CLONE_SYSVSEM shares it. NULL until it is needed */
	int stop_signal;		   /* set from the start of a job-control stop until SIGCONT */
};

/* The life of a task. */

/* For a new process, before its first thread's call below. parent is NULL for a first process. 0 or -ENOMEM. */
MUST_CHECK int signal_init_process(struct process *process, struct process *parent, uint64_t clone_flags);
/* For a new task, once t->process is set. parent may be NULL. It allocates nothing, so nothing needs undoing. */
void signal_init_task(struct task *t, struct task *parent, uint64_t clone_flags);
/* Once the other threads are gone: resets handlers and deletes POSIX timers. Returns 0 or -ENOMEM. */
MUST_CHECK int signal_exec(struct task *t);
/* First step of a thread's exit: passes its share of the process's signals and of a stop to the others. */
void signal_exit_task(struct task *t);
/* After the last thread's signal_exit_task, or a failed fork: cancels timers and frees the queue. */
void signal_exit_process(struct process *process);
/* When the process is freed. Until then a zombie's dispositions can be read. */
void signal_free_process(struct process *process);

/*
 * Returning to the guest. After each stop the task loop sets the syscall's result, if there was one, and then:
 *
 *	if (signal_has_work(&t->signals) || signal_is_restart(result))
 *		signal_deliver(t, number, result);
 */
#define NOT_IN_SYSCALL (-1L)

static inline bool signal_has_work(const struct task_signals *signals)
{
	return signals->work;
}

static inline bool signal_is_restart(long result)
{
	return result <= -ERESTARTSYS && result >= -ERESTART_RESTARTBLOCK;
}

/*
 * Takes pending signals: builds handlers' frames, sleeps through stops, and restarts syscall `number` or makes
 * it fail with EINTR. After rt_sigreturn, and for a stop that is no syscall, number is NOT_IN_SYSCALL.
 * A fatal signal calls process_kill, so check t->killed afterwards.
 */
void signal_deliver(struct task *t, long number, long result);

/*
 * Makes the thread call signal_deliver soon: a stop or an interruptible sleep ends, and so does running guest code.
 * Once t->killed is set, the thread stays interrupted.
 */
void signal_interrupt(struct task *t);
/* Sleeps until fiber_wake, deaf to all but t->killed, as vfork needs. Returns 0, or -EINTR once killed. */
MUST_CHECK int signal_sleep_killable(struct task *t);

/* Sending. None of these checks permission. */

/* What kill would send from this task, or with NULL what the kernel sends. */
siginfo_t signal_info_from(const struct task *sender, int signal);
/* These return 0, or -EAGAIN if a real-time signal found the queue full. A zombie ignores them. */
int signal_send_task(struct task *t, const siginfo_t *info);
int signal_send_process(struct process *process, const siginfo_t *info);
void signal_send_group(struct process_group *group, const siginfo_t *info);
/* The same from the kernel, as for a terminal or the monitor. */
void signal_process(struct process *process, int signal);
void signal_group(struct process_group *group, int signal);
/* Sends a thread a signal from itself, such as SIGPIPE. */
void signal_raise(struct task *t, int signal);

/* Sends a signal that the thread can neither block nor ignore. */
void signal_force(struct task *t, const siginfo_t *info);
/* The same for a STOP_FAULT that the memory manager could not serve. */
void signal_force_fault(struct task *t, const struct stop *stop);

/*
 * Tells parent of a child's CLD_* event with info->si_signo, which may be 0, obeying SIG_IGN and SA_NOCLDSTOP.
 * The caller wakes wait. Returns whether the parent wants no zombie (SIG_IGN or SA_NOCLDWAIT on SIGCHLD).
 */
bool signal_notify_parent(struct process *parent, const siginfo_t *info);

/* Whether kill lets sender signal target. */
bool signal_is_permitted(const struct task *sender, const struct task *target, int signal);
/* For terminals, which treat SIGTTIN and SIGTTOU differently then. */
bool signal_is_blocked_or_ignored(const struct task *t, int signal);

/* Masks. */

void signal_set_mask(struct task *t, sigmask_t blocked);
/* Returns 0, -EINVAL for a wrong size, or -EFAULT. */
MUST_CHECK int signal_mask_in(struct task *t, sigmask_t *mask, gaddr_t from, size_t size);
/* For ppoll and its kin: blocks the guest's mask, unless that is NULL, until the call below. Returns as above. */
MUST_CHECK int signal_push_mask(struct task *t, gaddr_t mask, size_t size);
/* Pass the call's result, which is returned. After -EINTR or a restart code, handlers run under the pushed mask. */
long signal_pop_mask(struct task *t, long result);

/* Saves block for restart_syscall and returns -ERESTART_RESTARTBLOCK. */
long signal_restart_with(struct task *t, const struct restart_block *block);

/* For /proc. */
struct signal_summary {
	sigmask_t pending, shared_pending, blocked, ignored, caught;
	uint64_t queued; /* for the task's real user */
};
void signal_summarise(const struct task *t, struct signal_summary *summary);

/*
 * internal: what the parts of the signal code, its syscalls and the timers share.
 *
 * Sleeping: only where a comment says so.
 */
#pragma once
#include "abi/signal.h"
#include "runtime/refcount.h"
#include "sentry/signal/queue.h"
#include "sentry/task/task.h"

#define ALL_SIGNALS (~(sigmask_t)0)
#define STOP_SIGNALS (SIGNAL_BIT(SIGSTOP) | SIGNAL_BIT(SIGTSTP) | SIGNAL_BIT(SIGTTIN) | SIGNAL_BIT(SIGTTOU))

static inline bool signal_is_valid(int signal)
{
	return signal >= 1 && signal <= SIGNAL_COUNT;
}

/* Dispositions. */

struct signal_actions {
	refcount_t refs;
	struct abi_sigaction of[SIGNAL_COUNT];
};

enum signal_effect { EFFECT_IGNORE, EFFECT_HANDLE, EFFECT_STOP, EFFECT_TERMINATE, EFFECT_CRASH };

static inline struct abi_sigaction *signal_action(const struct process *process, int signal)
{
	return &process->signals.actions->of[signal - 1];
}

/* What delivering the signal would do now. */
enum signal_effect signal_effect(const struct process *process, int signal);
void signal_set_action(struct process *process, int signal, const struct abi_sigaction *action);

/* Pending signals. */

static inline sigmask_t signal_pending(const struct task *t)
{
	return t->signals.queue.pending | t->process->signals.queue.pending;
}

/* Brings the thread's interrupt in line with what is pending. Only the thread itself calls this. */
void signal_recalculate(struct task *t);
/* Finds other threads for those of the process's pending signals that t will no longer take. */
void signal_pass_on(struct task *t, sigmask_t signals);
/* Takes one of the wanted signals, the thread's before the process's. Returns it or 0. */
int signal_take(struct task *t, sigmask_t wanted, siginfo_t *info);
/* The same, sleeping until there is one. Returns it, -ETIMEDOUT or -ERESTARTSYS. */
MUST_CHECK int signal_await(struct task *t, sigmask_t wanted, siginfo_t *info, ktime_t deadline);
/* Discards signals from the queues of a process and all its threads. */
void signal_discard(struct process *process, sigmask_t signals);
/*
 * Sends a timer's own entry to a thread, or with NULL to the process. In that case `preferred`, which may be NULL, is
 * the thread to take it unless it blocks it. Returns false if it was dropped.
 */
bool signal_send_lent(struct process *process, struct task *thread, struct task *preferred,
		      struct queued_signal *entry);

/* Woken for every signal queued anywhere: a signalfd reports on whichever thread asks it. */
extern struct waitq signal_arrivals;

/* Job control. */

bool signal_must_stop(const struct task *t);
void signal_begin_stop(struct process *process, int signal);
/* Sleeps until the process is continued, or the thread is killed, gets a tracer or is resumed by one. */
void signal_join_stop(struct task *t);
/* Tells the parent if no thread is left to stop. */
void signal_check_stop_complete(struct process *process);
void signal_continue(struct process *process);

/* Frames. */

/* Sets the thread up to run a handler, which restores mask when it returns. Returns 0 or -EFAULT. */
MUST_CHECK int signal_push_frame(struct task *t, const struct abi_sigaction *action, const siginfo_t *info,
				 sigmask_t mask);
/* Restores the state in the frame at the thread's stack pointer. Returns 0 or -EFAULT. */
MUST_CHECK int signal_pop_frame(struct task *t);
/* sigaltstack's two halves, for a thread whose stack pointer is sp. */
struct abi_stack signal_get_stack(const struct task *t, uint64_t sp);
int signal_set_stack(struct task *t, const struct abi_stack *stack, uint64_t sp);

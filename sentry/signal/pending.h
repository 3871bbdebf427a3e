/*
 * pending: a process's dispositions and the signals that wait for it, as the signal syscalls and the timers use them.
 *
 * Trust:    a signal's number must have passed signal_is_valid.
 * Sleeping: only signal_await.
 */
#pragma once
#include "abi/signal.h"
#include "runtime/refcount.h"
#include "sentry/signal/queue.h"
#include "sentry/task/task.h"

/* Dispositions. */

struct signal_actions {
	refcount_t refs;
	struct abi_sigaction of[SIGNAL_COUNT];
};

static inline struct abi_sigaction *signal_action(const struct process *process, int signal)
{
	return &process->signals.actions->of[signal - 1];
}

void signal_set_action(struct process *process, int signal, const struct abi_sigaction *action);

/* Pending signals. */

static inline sigmask_t signal_pending(const struct task *t)
{
	return t->signals.queue.pending | t->process->signals.queue.pending;
}

/* Takes one of the wanted signals, the thread's before the process's. Returns it or 0. */
int signal_take(struct task *t, sigmask_t wanted, siginfo_t *info);
/* The same, sleeping until there is one. Returns it, -ETIMEDOUT or -ERESTARTSYS. */
MUST_CHECK int signal_await(struct task *t, sigmask_t wanted, siginfo_t *info, ktime_t deadline);
/*
 * Sends a timer's own entry to a thread, or with NULL to the process. In that case `preferred`, which may be NULL, is
 * the thread to take it unless it blocks it. Returns false if it was dropped.
 */
bool signal_send_lent(struct process *process, struct task *thread, struct task *preferred,
		      struct queued_signal *entry);

/* Woken for every signal queued anywhere: a signalfd reports on whichever thread asks it. */
extern struct waitq signal_arrivals;

/*
 * internal: what the parts of the signal code share: default actions, choosing a thread, and job-control stops.
 *
 * Sleeping: only where a comment says so.
 */
#pragma once
#include "sentry/signal/frame.h"
#include "sentry/signal/pending.h"

#define ALL_SIGNALS (~(sigmask_t)0)
#define STOP_SIGNALS (SIGNAL_BIT(SIGSTOP) | SIGNAL_BIT(SIGTSTP) | SIGNAL_BIT(SIGTTIN) | SIGNAL_BIT(SIGTTOU))

enum signal_effect { EFFECT_IGNORE, EFFECT_HANDLE, EFFECT_STOP, EFFECT_TERMINATE, EFFECT_CRASH };

/* What delivering the signal would do now. */
enum signal_effect signal_effect(const struct process *process, int signal);
/* Brings the thread's interrupt in line with what is pending. Only the thread itself calls this. */
void signal_recalculate(struct task *t);
/* Finds other threads for those of the process's pending signals that t will no longer take. */
void signal_pass_on(struct task *t, sigmask_t signals);
/* Discards signals from the queues of a process and all its threads. */
void signal_discard(struct process *process, sigmask_t signals);

/* Job control. */

bool signal_must_stop(const struct task *t);
void signal_begin_stop(struct process *process, int signal);
/* Sleeps until the process is continued, or the thread is killed, gets a tracer or is resumed by one. */
void signal_join_stop(struct task *t);
/* Tells the parent if no thread is left to stop. */
void signal_check_stop_complete(struct process *process);
void signal_continue(struct process *process);

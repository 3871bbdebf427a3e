/*
 * queue: the signals that wait for a thread or a process, and the count that RLIMIT_SIGPENDING bounds.
 *
 * Ownership: the queue frees the entries it made. A timer lends its own, so that it can never fail to fire.
 * Sleeping:  never.
 */
#pragma once
#include "sentry/signal/signal.h"

struct signal_quota;

struct queued_signal {
	struct tree_node node;
	struct signal_queue *queue; /* NULL while in none */
	struct signal_quota *quota;
	/* Set in a lent entry. Called when it is taken or discarded, and may amend info first. */
	void (*left_queue)(struct queued_signal *entry);
	siginfo_t info;
};

/* Counts one more signal for a user. NULL at the limit, or without memory. */
MUST_CHECK struct signal_quota *signal_quota_take(uint32_t uid, uint64_t limit);
void signal_quota_return(struct signal_quota *quota); /* accepts NULL */
uint64_t signal_quota_used(uint32_t uid);

/* Queues a copy of info at the expense of t's user. Returns 0 or -EAGAIN. */
MUST_CHECK int signal_queue_add(struct signal_queue *queue, const struct task *t, const siginfo_t *info);
void signal_queue_lend(struct signal_queue *queue, struct queued_signal *entry);
/* Takes a lent entry back, if it is queued, without calling left_queue. */
void signal_queue_withdraw(struct queued_signal *entry);

/* Takes the most urgent of the wanted signals. Returns it, or 0 if there is none. */
int signal_queue_take(struct signal_queue *queue, sigmask_t wanted, siginfo_t *info);
void signal_queue_discard(struct signal_queue *queue, sigmask_t unwanted);

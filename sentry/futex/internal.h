/*
 * internal: the one table of waiters that the futex operations share.
 *
 * Only one fiber runs at a time, so checking a word and joining the table is atomic against every wake.
 * Ownership: a waiter belongs to the fiber that sleeps on it.
 * Sleeping:  only futex_sleep.
 */
#pragma once
#include "sentry/futex/futex.h"

static inline bool futex_is_same(const struct futex *a, const struct futex *b)
{
	return a->key.object == b->key.object && a->key.offset == b->key.offset;
}

static inline bool futex_is_queued(const struct futex_waiter *waiter)
{
	return waiter->node.height != 0;
}

void futex_enqueue(struct futex_waiter *waiter);
void futex_dequeue(struct futex_waiter *waiter);
void futex_wake_waiter(struct futex_waiter *waiter);
/* The waiters on one futex, oldest first, then NULL. */
struct futex_waiter *futex_first(const struct futex *futex);
struct futex_waiter *futex_next(struct futex_waiter *waiter);
/* Sleeps until the waiter is woken and returns 0. Otherwise it is still queued. */
MUST_CHECK int futex_sleep(struct futex_waiter *waiter, struct deadline deadline);

/* Hands each lock that t holds to its first claimant, marked FUTEX_OWNER_DIED. */
void futex_abandon_pi(struct task *t);

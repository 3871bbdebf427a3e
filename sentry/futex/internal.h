/*
 * internal: the futex operations, and the one table of waiters that they share.
 *
 * Only one fiber runs at a time, so checking a word and joining the table is atomic against every wake.
 * Ownership: a waiter belongs to the fiber that sleeps on it.
 * Sleeping:  the waits and futex_lock_pi. They return -ETIMEDOUT or -ERESTARTSYS as fiber_sleep does.
 */
#pragma once
#include <linux/futex.h>

#include "runtime/deadline.h"
#include "sentry/futex/futex.h"
#include "sentry/mm/mm.h"
#include "sentry/task/task.h"

/* A word as one task sees it. */
struct futex {
	gaddr_t address;
	struct memory_key key;
};

struct futex_waiter {
	struct tree_node node; /* in the table until it is woken */
	struct task *task;
	struct futex futex;
	uint32_t bitset;
	const struct futex *requeue_target; /* set by FUTEX_WAIT_REQUEUE_PI */
	struct list in_holder;		    /* while it claims a priority-inheriting futex */
	bool claims_lock;
};

/* Returns 0, -EINVAL for a misaligned address, or -EFAULT. */
MUST_CHECK int futex_locate(struct task *t, gaddr_t address, bool private, struct futex *futex);
/* Returns 0, -EAGAIN if the word holds something else, or -EFAULT. */
MUST_CHECK int futex_expect(struct task *t, const struct futex *futex, uint32_t value);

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

MUST_CHECK int futex_wait(struct task *t, const struct futex *futex, uint32_t value, uint32_t bitset,
			  struct deadline deadline);
/* Each waiter has its futex set. Returns the index of one that was woken. */
MUST_CHECK int futex_wait_any(struct task *t, struct futex_waiter *waiters, const uint32_t *values, int count,
			      struct deadline deadline);
/* These return how many waiters they woke or moved. */
int futex_wake(const struct futex *futex, int most, uint32_t bitset);
int futex_requeue(const struct futex *from, const struct futex *to, int max_woken, int max_moved);
int futex_wake_op(struct task *t, const struct futex *first, int max_first, const struct futex *second, int max_second,
		  uint32_t operation);

/* Priority-inheriting futexes. The host schedules, so they hand locks over in order and lend no priority. */
MUST_CHECK int futex_lock_pi(struct task *t, const struct futex *futex, bool only_try, struct deadline deadline);
MUST_CHECK int futex_unlock_pi(struct task *t, const struct futex *futex);
MUST_CHECK int futex_wait_requeue_pi(struct task *t, const struct futex *futex, uint32_t value,
				     const struct futex *lock, struct deadline deadline);
MUST_CHECK int futex_requeue_pi(struct task *t, const struct futex *from, const struct futex *lock, int max_moved);
/* Hands each lock that t holds to its first claimant, marked FUTEX_OWNER_DIED. */
void futex_abandon_pi(struct task *t);

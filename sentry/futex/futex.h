/*
 * futex: sleeping on, and waking, words of guest memory.
 *
 * Trust:    the words and robust lists are the guest's, and change at any moment.
 * Sleeping: the waits and futex_lock_pi. They return -ETIMEDOUT or -ERESTARTSYS as fiber_sleep does.
 */
#pragma once
#include <linux/futex.h>

#include "runtime/deadline.h"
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

/* Stores 0 at a CLONE_CHILD_CLEARTID address and wakes one waiter. */
void futex_clear_and_wake(struct task *t, gaddr_t address);
/* At exit and exec, while t still has its old address space and tid: gives up the locks that it holds. */
void futex_release_task(struct task *t);

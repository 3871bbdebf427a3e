/*
 * Priority-inheriting futexes. The word holds the holder's tid. While others claim the lock, FUTEX_WAITERS is set,
 * so the holder must unlock through us, and we write the next holder's tid before we wake it.
 */
#include "sentry/futex/internal.h"

/* A guest that keeps changing a word must not keep the sentry. */
#define MAX_ATTEMPTS 128
/* Linux's max_lock_depth. */
#define MAX_CHAIN 1024

static bool replace(uint32_t *word, uint32_t old, uint32_t value)
{
	return __atomic_compare_exchange_n(word, &old, value, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
}

static void begin_claim(struct futex_waiter *waiter, struct task *holder)
{
	waiter->claims_lock = true;
	waiter->task->signals.futex_holder = holder;
	list_append(&holder->signals.futex_claimants, &waiter->in_holder);
}

static void end_claim(struct futex_waiter *waiter)
{
	waiter->task->signals.futex_holder = NULL;
	list_remove(&waiter->in_holder);
}

static bool would_deadlock(const struct task *claimant, const struct task *holder)
{
	for (int depth = 0; holder; holder = holder->signals.futex_holder)
		if (holder == claimant || ++depth > MAX_CHAIN)
			return true;
	return false;
}

/* Who holds a lock whose word is value, and not 0. */
static int find_holder(struct task *t, const struct futex_waiter *first, uint32_t value, struct task **holder)
{
	pid_t tid = (pid_t)(value & FUTEX_TID_MASK);
	if (first) {
		*holder = first->task->signals.futex_holder;
		return first->claims_lock && tid == (*holder)->tid ? 0 : -EINVAL;
	}
	*holder = task_find(t->pids, tid);
	if (!*holder || (*holder)->signals.exiting)
		return -ESRCH;
	return process_is_init((*holder)->process) ? -EPERM : 0;
}

/*
 * Takes the lock for claimant if it is free, and sets *holder to NULL. Otherwise marks the word as contended and
 * names the holder. The address is t's.
 */
static int try_acquire(struct task *t, const struct futex *lock, struct task *claimant, struct task **holder)
{
	const struct futex_waiter *first = futex_first(lock);
	uint32_t *word = mm_word(t->mm, lock->address, true);
	if (!word)
		return -EFAULT;
	*holder = NULL;
	for (int attempt = 0; attempt < MAX_ATTEMPTS; attempt++) {
		uint32_t value = __atomic_load_n(word, __ATOMIC_SEQ_CST);
		if ((value & FUTEX_TID_MASK) == claimant->tid)
			return -EDEADLK;
		if (!first && !(value & FUTEX_TID_MASK)) {
			if (replace(word, value, (value & FUTEX_OWNER_DIED) | claimant->tid))
				return 0;
		} else if (replace(word, value, value | FUTEX_WAITERS)) {
			return find_holder(t, first, value, holder);
		}
	}
	return -EAGAIN;
}

/* Makes heir the holder. word is NULL if the lock's memory is gone. */
static void hand_over(struct futex_waiter *heir, uint32_t *word, uint32_t marks)
{
	if (word)
		__atomic_store_n(word, heir->task->tid | FUTEX_WAITERS | marks, __ATOMIC_SEQ_CST);
	for (struct futex_waiter *other = futex_first(&heir->futex); other; other = futex_next(other)) {
		if (other != heir && other->claims_lock) {
			end_claim(other);
			begin_claim(other, heir->task);
		}
	}
	end_claim(heir);
	futex_wake_waiter(heir);
}

static int await_lock(struct futex_waiter *waiter, struct deadline deadline)
{
	futex_enqueue(waiter);
	int error = futex_sleep(waiter, deadline);
	if (error && waiter->claims_lock)
		end_claim(waiter);
	futex_dequeue(waiter);
	return error;
}

int futex_lock_pi(struct task *t, const struct futex *futex, bool only_try, struct deadline deadline)
{
	struct task *holder;
	int error = try_acquire(t, futex, t, &holder);
	if (error || !holder)
		return error;
	if (only_try)
		return -EAGAIN;
	if (would_deadlock(t, holder))
		return -EDEADLK;
	struct futex_waiter waiter = {.task = t, .futex = *futex};
	begin_claim(&waiter, holder);
	error = await_lock(&waiter, deadline);
	return error == -ERESTARTSYS ? -ERESTARTNOINTR : error;
}

int futex_unlock_pi(struct task *t, const struct futex *futex)
{
	uint32_t *word = mm_word(t->mm, futex->address, true);
	if (!word)
		return -EFAULT;
	uint32_t value = __atomic_load_n(word, __ATOMIC_SEQ_CST);
	if ((value & FUTEX_TID_MASK) != t->tid)
		return -EPERM;
	struct futex_waiter *first = futex_first(futex);
	if (!first)
		return replace(word, value, 0) ? 0 : -EAGAIN;
	if (!first->claims_lock || first->task->signals.futex_holder != t)
		return -EINVAL;
	hand_over(first, word, 0);
	return 0;
}

void futex_abandon_pi(struct task *t)
{
	struct futex_waiter *heir;
	while ((heir = list_first(&t->signals.futex_claimants, struct futex_waiter, in_holder)))
		hand_over(heir, mm_word(heir->task->mm, heir->futex.address, true), FUTEX_OWNER_DIED);
}

int futex_wait_requeue_pi(struct task *t, const struct futex *futex, uint32_t value, const struct futex *lock,
			  struct deadline deadline)
{
	int error = futex_is_same(futex, lock) ? -EINVAL : futex_expect(t, futex, value);
	if (error)
		return error;
	struct futex_waiter waiter = {.task = t, .futex = *futex, .requeue_target = lock};
	error = await_lock(&waiter, deadline);
	if (error != -ERESTARTSYS)
		return error;
	/* Once it was moved, waiting on the first word again would miss that wake. */
	return waiter.claims_lock ? -EAGAIN : -ERESTARTNOINTR;
}

/* Gives a waiter the lock, or makes it a claimant. */
static int move_to_lock(struct task *t, struct futex_waiter *waiter, const struct futex *lock)
{
	if (!waiter->requeue_target || waiter->claims_lock || !futex_is_same(waiter->requeue_target, lock))
		return -EINVAL;
	struct task *holder;
	int error = try_acquire(t, lock, waiter->task, &holder);
	if (error)
		return error;
	if (!holder) {
		futex_wake_waiter(waiter);
		return 0;
	}
	if (would_deadlock(waiter->task, holder))
		return -EDEADLK;
	futex_dequeue(waiter);
	waiter->futex = *waiter->requeue_target;
	futex_enqueue(waiter);
	begin_claim(waiter, holder);
	return 0;
}

int futex_requeue_pi(struct task *t, const struct futex *from, const struct futex *lock, int max_moved)
{
	if (futex_is_same(from, lock))
		return -EINVAL;
	int count = 0;
	for (struct futex_waiter *waiter; count <= max_moved && (waiter = futex_first(from)); count++) {
		int error = move_to_lock(t, waiter, lock);
		if (error)
			return error;
	}
	return count;
}

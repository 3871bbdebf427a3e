/*
 * The table of waiters, and the operations that leave the meaning of a word to the guest.
 *
 * A word in a shared host file may also be used on the host, in another sandbox or through another mount. A wake there
 * never reaches this table, so such a waiter looks at the word from time to time, and returns once it has changed.
 */
#include <limits.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "platform/memory/mappable.h"
#include "runtime/clock.h"
#include "sentry/futex/internal.h"

/* A waiter on a host file's word is late by this part of its wait at most, within these bounds. */
enum { HOST_POLL_DIVISOR = 8 };
#define MIN_HOST_POLL (500 * NS_PER_US)
#define MAX_HOST_POLL (100 * NS_PER_MS)

/* By a digest of the memory key. Equal keys keep their order, so each futex's waiters are a queue. */
static struct tree table;

static uint64_t digest(const struct futex *futex)
{
	return (uintptr_t)futex->key.object * 0x9e3779b97f4a7c15 + futex->key.offset;
}

int futex_locate(struct task *t, gaddr_t address, bool private, struct futex *futex)
{
	if (address.va % sizeof(uint32_t))
		return -EINVAL;
	/* Linux finds a shared futex by its page, so there must be one. */
	if (!private && !mm_word(t->mm, address, false))
		return -EFAULT;
	futex->address = address;
	return mm_memory_key(t->mm, address, private, &futex->key);
}

int futex_expect(struct task *t, const struct futex *futex, uint32_t value)
{
	const uint32_t *word = mm_word(t->mm, futex->address, false);
	if (!word)
		return -EFAULT;
	return __atomic_load_n(word, __ATOMIC_SEQ_CST) == value ? 0 : -EAGAIN;
}

void futex_enqueue(struct futex_waiter *waiter)
{
	tree_insert(&table, &waiter->node, digest(&waiter->futex));
}

void futex_dequeue(struct futex_waiter *waiter)
{
	if (futex_is_queued(waiter))
		tree_remove(&table, &waiter->node);
}

void futex_wake_waiter(struct futex_waiter *waiter)
{
	futex_dequeue(waiter);
	fiber_wake(waiter->task->fiber);
}

static struct futex_waiter *first_from(struct tree_node *node, const struct futex *futex)
{
	for (uint64_t wanted = digest(futex); node && node->key == wanted; node = tree_next(node)) {
		struct futex_waiter *waiter = container_of(node, struct futex_waiter, node);
		if (futex_is_same(&waiter->futex, futex))
			return waiter;
	}
	return NULL;
}

struct futex_waiter *futex_first(const struct futex *futex)
{
	return first_from(tree_find(&table, digest(futex)), futex);
}

struct futex_waiter *futex_next(struct futex_waiter *waiter)
{
	return first_from(tree_next(&waiter->node), &waiter->futex);
}

int futex_sleep(struct futex_waiter *waiter, struct deadline deadline)
{
	int error = 0;
	while (futex_is_queued(waiter) && !error)
		error = deadline_sleep(deadline);
	return futex_is_queued(waiter) ? error : 0;
}

/* Sleeps once, as fiber_sleep does. Wakes each waiter whose word lies in a host file and no longer has its value. */
static int sleep_and_poll(struct futex_waiter *waiters, const uint32_t *values, int count, ktime_t began,
			  struct deadline deadline)
{
	ktime_t now = clock_monotonic();
	ktime_t next_poll = now + MIN(MAX((now - began) / HOST_POLL_DIVISOR, MIN_HOST_POLL), MAX_HOST_POLL);
	ktime_t next_look = deadline_next_look(deadline);
	int error = fiber_sleep(MIN(next_look, next_poll));
	if (error != -ETIMEDOUT || deadline_has_passed(deadline))
		return error;
	for (int i = 0; i < count; i++) {
		struct futex_waiter *waiter = &waiters[i];
		if (waiter->futex.key.is_in_host_file &&
		    futex_expect(waiter->task, &waiter->futex, values[i]) == -EAGAIN)
			futex_dequeue(waiter);
	}
	return 0;
}

int futex_wait(struct task *t, const struct futex *futex, uint32_t value, uint32_t bitset, struct deadline deadline)
{
	int error = futex_expect(t, futex, value);
	if (error)
		return error;
	struct futex_waiter waiter = {.task = t, .futex = *futex, .bitset = bitset};
	futex_enqueue(&waiter);
	if (unlikely(futex->key.is_in_host_file)) {
		for (ktime_t began = clock_monotonic(); futex_is_queued(&waiter) && !error;)
			error = sleep_and_poll(&waiter, &value, 1, began, deadline);
		error = futex_is_queued(&waiter) ? error : 0;
	} else {
		error = futex_sleep(&waiter, deadline);
	}
	futex_dequeue(&waiter);
	return error;
}

static int last_woken(const struct futex_waiter *waiters, int count)
{
	while (--count >= 0 && futex_is_queued(&waiters[count]))
		continue;
	return count;
}

int futex_wait_any(struct task *t, struct futex_waiter *waiters, const uint32_t *values, int count,
		   struct deadline deadline)
{
	int error = 0;
	for (int i = 0; i < count && !error; i++)
		error = futex_expect(t, &waiters[i].futex, values[i]);
	if (error)
		return error;
	bool must_poll = false;
	for (int i = 0; i < count; i++) {
		must_poll |= waiters[i].futex.key.is_in_host_file;
		waiters[i] =
			(struct futex_waiter){.task = t, .futex = waiters[i].futex, .bitset = FUTEX_BITSET_MATCH_ANY};
		futex_enqueue(&waiters[i]);
	}
	int woken;
	for (ktime_t began = clock_monotonic(); (woken = last_woken(waiters, count)) < 0 && !error;)
		error = must_poll ? sleep_and_poll(waiters, values, count, began, deadline) : deadline_sleep(deadline);
	for (int i = 0; i < count; i++)
		futex_dequeue(&waiters[i]);
	return woken >= 0 ? woken : error;
}

/* Only the priority-inheriting operations may end such a wait. */
static bool is_for_lock(const struct futex_waiter *waiter)
{
	return waiter->claims_lock || waiter->requeue_target;
}

/* Wakes processes of the host that wait on the word. Returns how many. */
static int wake_on_host(const struct futex *futex, int most)
{
	const struct mappable *contents = futex->key.object;
	char *page =
		futex->key.is_in_host_file && contents->host ? host_file_page(contents->host, futex->key.offset) : NULL;
	long woken = page ? syscall(SYS_futex, page + futex->key.offset % PAGE_BYTES, (long)FUTEX_WAKE, (long)most) : 0;
	return (int)MAX(woken, 0);
}

int futex_wake(const struct futex *futex, int most, uint32_t bitset)
{
	int woken = 0;
	for (struct futex_waiter *waiter = futex_first(futex), *next; waiter; waiter = next) {
		next = futex_next(waiter);
		if (is_for_lock(waiter))
			return -EINVAL;
		if (!(waiter->bitset & bitset))
			continue;
		futex_wake_waiter(waiter);
		if (++woken >= most) /* so a limit of 0 wakes one, as on Linux */
			return woken;
	}
	/* The host is not told the bitset, so all its waiters wake. */
	return woken + wake_on_host(futex, bitset == FUTEX_BITSET_MATCH_ANY ? most - woken : INT_MAX);
}

int futex_requeue(const struct futex *from, const struct futex *to, int max_woken, int max_moved)
{
	int count = 0;
	for (struct futex_waiter *waiter = futex_first(from), *next; waiter; waiter = next) {
		next = futex_next(waiter);
		if (count - max_woken >= max_moved)
			break;
		if (is_for_lock(waiter))
			return -EINVAL;
		if (++count <= max_woken) {
			futex_wake_waiter(waiter);
		} else if (!futex_is_same(from, to)) {
			futex_dequeue(waiter);
			waiter->futex.key = to->key;
			futex_enqueue(waiter);
		}
	}
	/* The host's waiters cannot be moved, so they wake early, which a futex allows. */
	return count + (count - max_woken < max_moved ? wake_on_host(from, INT_MAX) : 0);
}

static int32_t signed_field(uint32_t operation, int shift)
{
	const int bits = 12;
	return (int32_t)(operation << (32 - bits - shift)) >> (32 - bits);
}

static int apply_operation(uint32_t *word, uint32_t operation, uint32_t *old)
{
	uint32_t argument = signed_field(operation, 12);
	if (operation >> 28 & FUTEX_OP_OPARG_SHIFT)
		argument = 1U << (argument & 31);
	switch (operation >> 28 & ~FUTEX_OP_OPARG_SHIFT) {
	case FUTEX_OP_SET:
		*old = __atomic_exchange_n(word, argument, __ATOMIC_SEQ_CST);
		return 0;
	case FUTEX_OP_ADD:
		*old = __atomic_fetch_add(word, argument, __ATOMIC_SEQ_CST);
		return 0;
	case FUTEX_OP_OR:
		*old = __atomic_fetch_or(word, argument, __ATOMIC_SEQ_CST);
		return 0;
	case FUTEX_OP_ANDN:
		*old = __atomic_fetch_and(word, ~argument, __ATOMIC_SEQ_CST);
		return 0;
	case FUTEX_OP_XOR:
		*old = __atomic_fetch_xor(word, argument, __ATOMIC_SEQ_CST);
		return 0;
	default:
		return -ENOSYS;
	}
}

/* Returns 1, 0 or -ENOSYS. */
static int compare(int32_t old, uint32_t operation)
{
	int32_t argument = signed_field(operation, 0);
	switch (operation >> 24 & 0xf) {
	case FUTEX_OP_CMP_EQ:
		return old == argument;
	case FUTEX_OP_CMP_NE:
		return old != argument;
	case FUTEX_OP_CMP_LT:
		return old < argument;
	case FUTEX_OP_CMP_LE:
		return old <= argument;
	case FUTEX_OP_CMP_GT:
		return old > argument;
	case FUTEX_OP_CMP_GE:
		return old >= argument;
	default:
		return -ENOSYS;
	}
}

int futex_wake_op(struct task *t, const struct futex *first, int max_first, const struct futex *second, int max_second,
		  uint32_t operation)
{
	uint32_t old, *word = mm_word(t->mm, second->address, true);
	int error = word ? apply_operation(word, operation, &old) : -EFAULT;
	if (error)
		return error;
	int holds = compare((int32_t)old, operation);
	if (holds < 0)
		return holds;
	int woken = futex_wake(first, max_first, FUTEX_BITSET_MATCH_ANY);
	if (woken < 0 || !holds)
		return woken;
	int more = futex_wake(second, max_second, FUTEX_BITSET_MATCH_ANY);
	return more < 0 ? more : woken + more;
}

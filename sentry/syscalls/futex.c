/* The futex syscalls: the multiplexed one, the newer separate ones, and robust lists. */
#include "sentry/futex/futex.h"
#include "runtime/charge.h"
#include "sentry/syscalls/syscall.h"
#include "sentry/time/time.h"

struct futex_call {
	int command;
	bool private;
	gaddr_t address, second_address;
	uint32_t value, third_value;
	int second_count;
	struct deadline deadline;
};

/* args: the address, the value, the bitset, and the FUTEX_PRIVATE_FLAG and FUTEX_CLOCK_REALTIME bits. */
static long resume_wait(struct task *t, const struct restart_block *block)
{
	struct futex futex;
	int error = futex_locate(t, gaddr(block->args[0]), block->args[3] & FUTEX_PRIVATE_FLAG, &futex);
	struct deadline deadline = {block->deadline, block->args[3] & FUTEX_CLOCK_REALTIME};
	if (!error)
		error = futex_wait(t, &futex, block->args[1], block->args[2], deadline);
	return error == -ERESTARTSYS && block->deadline != NO_DEADLINE ? signal_restart_with(t, block) : error;
}

static long wait_on(struct task *t, const struct futex_call *call, uint32_t bitset)
{
	unsigned flags = (call->private ? FUTEX_PRIVATE_FLAG : 0) | (call->deadline.is_wall ? FUTEX_CLOCK_REALTIME : 0);
	FIBER_LOCAL(struct restart_block, block);
	*block = (struct restart_block){
		resume_wait, call->deadline.time, {call->address.va, call->value, bitset, flags}};
	return bitset ? resume_wait(t, block) : -EINVAL;
}

static long act_on_one(struct task *t, const struct futex_call *call)
{
	struct futex futex;
	int error = futex_locate(t, call->address, call->private, &futex);
	if (error)
		return error;
	switch (call->command) {
	case FUTEX_WAKE:
		return futex_wake(&futex, (int)call->value, FUTEX_BITSET_MATCH_ANY);
	case FUTEX_WAKE_BITSET:
		return futex_wake(&futex, (int)call->value, call->third_value);
	case FUTEX_UNLOCK_PI:
		return futex_unlock_pi(t, &futex);
	default:
		return futex_lock_pi(t, &futex, call->command == FUTEX_TRYLOCK_PI, call->deadline);
	}
}

static long act_on_two(struct task *t, const struct futex_call *call)
{
	struct futex first, second;
	int count = (int)call->value;
	int error = futex_locate(t, call->address, call->private, &first);
	if (!error)
		error = futex_locate(t, call->second_address, call->private, &second);
	if (!error && (call->command == FUTEX_CMP_REQUEUE || call->command == FUTEX_CMP_REQUEUE_PI))
		error = futex_expect(t, &first, call->third_value);
	if (error)
		return error;
	switch (call->command) {
	case FUTEX_WAKE_OP:
		return futex_wake_op(t, &first, count, &second, call->second_count, call->third_value);
	case FUTEX_WAIT_REQUEUE_PI:
		return futex_wait_requeue_pi(t, &first, call->value, &second, call->deadline);
	case FUTEX_CMP_REQUEUE_PI:
		return count == 1 ? futex_requeue_pi(t, &first, &second, call->second_count) : -EINVAL;
	default:
		return futex_requeue(&first, &second, count, call->second_count);
	}
}

static long perform(struct task *t, const struct futex_call *call)
{
	switch (call->command) {
	case FUTEX_WAIT:
		return wait_on(t, call, FUTEX_BITSET_MATCH_ANY);
	case FUTEX_WAIT_BITSET:
		return wait_on(t, call, call->third_value);
	case FUTEX_WAKE_BITSET:
		return call->third_value ? act_on_one(t, call) : -EINVAL;
	case FUTEX_WAKE:
	case FUTEX_LOCK_PI:
	case FUTEX_LOCK_PI2:
	case FUTEX_TRYLOCK_PI:
	case FUTEX_UNLOCK_PI:
		return act_on_one(t, call);
	case FUTEX_REQUEUE:
	case FUTEX_CMP_REQUEUE:
	case FUTEX_CMP_REQUEUE_PI:
		return (int)call->value < 0 || call->second_count < 0 ? -EINVAL : act_on_two(t, call);
	case FUTEX_WAKE_OP:
	case FUTEX_WAIT_REQUEUE_PI:
		return act_on_two(t, call);
	default:
		return -ENOSYS;
	}
}

SYSCALL(futex, gaddr_t, address, int, operation, uint32_t, value, gaddr_t, timeout, gaddr_t, second_address, uint32_t,
	third_value)
{
	struct futex_call call = {
		.command = operation & FUTEX_CMD_MASK,
		.private = operation & FUTEX_PRIVATE_FLAG,
		.address = address,
		.second_address = second_address,
		.value = value,
		.third_value = third_value,
		.second_count = (int)timeout.va,
	};
	bool realtime = operation & FUTEX_CLOCK_REALTIME;
	bool chooses_clock = call.command == FUTEX_WAIT_BITSET || call.command == FUTEX_WAIT_REQUEUE_PI ||
			     call.command == FUTEX_LOCK_PI2;
	int error = 0;
	if (call.command == FUTEX_WAIT)
		error = timeout_in(t, &call.deadline.time, timeout);
	else if (call.command == FUTEX_LOCK_PI)
		error = deadline_in(t, &call.deadline, CLOCK_REALTIME, timeout);
	else if (chooses_clock)
		error = deadline_in(t, &call.deadline, realtime ? CLOCK_REALTIME : CLOCK_MONOTONIC, timeout);
	if (error)
		return error;
	if (timeout.va) /* a wait with a timeout restarts differently, however far off that is */
		call.deadline.time = MIN(call.deadline.time, NO_DEADLINE - 1);
	return realtime && !chooses_clock ? -ENOSYS : perform(t, &call);
}

/* The newer calls name a word's size, and Linux knows only 32 bits. */
static bool is_valid_word(uint32_t flags, uint64_t value)
{
	return (flags & ~FUTEX_PRIVATE_FLAG) == FUTEX_32 && value <= UINT32_MAX;
}

static int entry_in(struct task *t, gaddr_t vector, int index, struct futex *futex, uint32_t *value)
{
	struct futex_waitv entry;
	if (copy_in(t->mm, &entry, gaddr_add(vector, index * sizeof entry), sizeof entry))
		return -EFAULT;
	if (!is_valid_word(entry.flags, entry.val) || entry.__reserved)
		return -EINVAL;
	*value = entry.val;
	return futex_locate(t, gaddr(entry.uaddr), entry.flags & FUTEX_PRIVATE_FLAG, futex);
}

SYSCALL(futex_waitv, gaddr_t, vector, unsigned, count, unsigned, flags, gaddr_t, timeout, clockid_t, clock)
{
	if (flags || !count || count > FUTEX_WAITV_MAX || !vector.va)
		return -EINVAL;
	struct deadline deadline;
	int error = deadline_in(t, &deadline, clock, timeout);
	if (error)
		return error;
	AUTO_FREE struct futex_waiter *waiters = heap_array(count, sizeof *waiters);
	if (!waiters)
		return -ENOMEM;
	uint32_t values[FUTEX_WAITV_MAX];
	for (int i = 0; i < count && !error; i++)
		error = entry_in(t, vector, i, &waiters[i].futex, &values[i]);
	return error ? error : futex_wait_any(t, waiters, values, (int)count, deadline);
}

SYSCALL(futex_wait, gaddr_t, address, uint64_t, value, uint64_t, bitset, unsigned, flags, gaddr_t, timeout, clockid_t,
	clock)
{
	if (!is_valid_word(flags, value | bitset))
		return -EINVAL;
	struct futex futex;
	struct deadline deadline;
	int error = deadline_in(t, &deadline, clock, timeout);
	if (!error)
		error = bitset ? futex_locate(t, address, flags & FUTEX_PRIVATE_FLAG, &futex) : -EINVAL;
	return error ? error : futex_wait(t, &futex, value, bitset, deadline);
}

SYSCALL(futex_wake, gaddr_t, address, uint64_t, bitset, int, count, unsigned, flags)
{
	if (!is_valid_word(flags, bitset) || !bitset)
		return -EINVAL;
	struct futex futex;
	int error = futex_locate(t, address, flags & FUTEX_PRIVATE_FLAG, &futex);
	return error || !count ? error : futex_wake(&futex, count, bitset);
}

SYSCALL(futex_requeue, gaddr_t, pair, unsigned, flags, int, max_woken, int, max_moved)
{
	if (flags || !pair.va || max_woken < 0 || max_moved < 0)
		return -EINVAL;
	struct futex from, to;
	uint32_t expected, unused;
	int error = entry_in(t, pair, 0, &from, &expected);
	if (!error)
		error = entry_in(t, pair, 1, &to, &unused);
	if (!error)
		error = futex_expect(t, &from, expected);
	return error ? error : futex_requeue(&from, &to, max_woken, max_moved);
}

SYSCALL(set_robust_list, gaddr_t, head, size_t, size)
{
	if (size != sizeof(struct robust_list_head))
		return -EINVAL;
	t->signals.robust_list = head;
	return 0;
}

SYSCALL(get_robust_list, pid_t, tid, gaddr_t, head_out, gaddr_t, size_out)
{
	struct task *target = tid ? task_find(t->pids, tid) : t;
	if (!target)
		return -ESRCH;
	if (!task_may_inspect(t, target, false))
		return -EPERM;
	const size_t size = sizeof(struct robust_list_head);
	if (copy_out(t->mm, size_out, &size, sizeof size))
		return -EFAULT;
	return copy_out(t->mm, head_out, &target->signals.robust_list, sizeof(gaddr_t));
}

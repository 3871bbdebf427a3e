/* Syscalls on the caller's own signals. */
#include "sentry/mm/mm.h"
#include "sentry/signal/frame.h"
#include "sentry/signal/pending.h"
#include "sentry/syscalls/syscall.h"
#include "sentry/time/time.h"

SYSCALL(rt_sigaction, int, signal, gaddr_t, new_action, gaddr_t, old_action, size_t, mask_size)
{
	struct abi_sigaction action;
	if (mask_size != sizeof(sigmask_t))
		return -EINVAL;
	if (new_action.va && copy_in(t->mm, &action, new_action, sizeof action))
		return -EFAULT;
	if (!signal_is_valid(signal) || (new_action.va && SIGNAL_BIT(signal) & SIGNALS_UNBLOCKABLE))
		return -EINVAL;
	struct abi_sigaction old = *signal_action(t->process, signal);
	if (new_action.va)
		signal_set_action(t->process, signal, &action);
	return old_action.va ? copy_out(t->mm, old_action, &old, sizeof old) : 0;
}

SYSCALL(rt_sigprocmask, int, how, gaddr_t, new_mask, gaddr_t, old_mask, size_t, mask_size)
{
	sigmask_t mask, old = t->signals.blocked;
	if (mask_size != sizeof mask)
		return -EINVAL;
	if (new_mask.va) {
		if (copy_in(t->mm, &mask, new_mask, sizeof mask))
			return -EFAULT;
		if (how == SIG_BLOCK)
			mask |= old;
		else if (how == SIG_UNBLOCK)
			mask = old & ~mask;
		else if (how != SIG_SETMASK)
			return -EINVAL;
		signal_set_mask(t, mask);
	}
	return old_mask.va ? copy_out(t->mm, old_mask, &old, sizeof old) : 0;
}

SYSCALL(rt_sigpending, gaddr_t, mask, size_t, mask_size)
{
	sigmask_t pending = signal_pending(t) & t->signals.blocked;
	return mask_size > sizeof pending ? -EINVAL : copy_out(t->mm, mask, &pending, mask_size);
}

SYSCALL(sigaltstack, gaddr_t, new_stack, gaddr_t, old_stack)
{
	struct abi_stack stack;
	if (new_stack.va && copy_in(t->mm, &stack, new_stack, sizeof stack))
		return -EFAULT;
	uint64_t sp = t->signals.alternate_stack.size ? context_regs(t->context)->rsp : 0;
	struct abi_stack old = signal_get_stack(t, sp);
	int error = new_stack.va ? signal_set_stack(t, &stack, sp) : 0;
	if (error)
		return error;
	return old_stack.va ? copy_out(t->mm, old_stack, &old, sizeof old) : 0;
}

SYSCALL(rt_sigreturn)
{
	if (signal_pop_frame(t) == 0)
		return (long)context_regs(t->context)->rax;
	siginfo_t fault = signal_info_from(NULL, SIGSEGV);
	signal_force(t, &fault);
	return 0;
}

SYSCALL(restart_syscall)
{
	FIBER_LOCAL(struct restart_block, block);
	*block = t->signals.restart;
	t->signals.restart.resume = NULL;
	return block->resume ? block->resume(t, block) : -EINTR;
}

static long sleep_until_interrupted(void)
{
	while (fiber_sleep(NO_DEADLINE) == 0)
		continue;
	return -ERESTARTNOHAND;
}

SYSCALL(pause)
{
	return sleep_until_interrupted();
}

SYSCALL(rt_sigsuspend, gaddr_t, mask, size_t, mask_size)
{
	if (mask_size != sizeof(sigmask_t))
		return -EINVAL;
	int error = mask.va ? signal_push_mask(t, mask, mask_size) : -EFAULT;
	return error ? error : signal_pop_mask(t, sleep_until_interrupted());
}

SYSCALL(rt_sigtimedwait, gaddr_t, mask, gaddr_t, info_out, gaddr_t, timeout, size_t, mask_size)
{
	sigmask_t wanted;
	ktime_t deadline;
	int error = signal_mask_in(t, &wanted, mask, mask_size);
	if (!error)
		error = timeout_in(t, &deadline, timeout);
	if (error)
		return error;
	siginfo_t info;
	int signal = signal_await(t, wanted & ~SIGNALS_UNBLOCKABLE, &info, deadline);
	if (signal < 0)
		return signal == -ETIMEDOUT ? -EAGAIN : -EINTR;
	return info_out.va && copy_out(t->mm, info_out, &info, sizeof info) ? -EFAULT : signal;
}

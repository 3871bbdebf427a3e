/* A thread's side: its mask, its interrupt, and taking signals from the queues. */
#include "sentry/debug/ptrace.h"
#include "sentry/mm/mm.h"
#include "sentry/signal/internal.h"

void signal_interrupt(struct task *t)
{
	t->signals.work = true;
	if (!t->fiber)
		return;
	fiber_set_interrupted(t->fiber, true);
	if (t->in_guest)
		context_interrupt(t->context);
	else if (t->signals.parked && t->killed)
		fiber_wake(t->fiber);
}

void signal_recalculate(struct task *t)
{
	bool work = t->killed || signal_must_stop(t) || signal_pending(t) & ~t->signals.blocked ||
		    (t->tracee && t->tracee->wants_event_stop);
	t->signals.work = work;
	if (t->fiber)
		fiber_set_interrupted(t->fiber, work);
}

int signal_sleep_killable(struct task *t)
{
	if (!t->killed) {
		t->signals.parked = true;
		fiber_park();
		t->signals.parked = false;
	}
	return t->killed ? -EINTR : 0;
}

void signal_set_mask(struct task *t, sigmask_t blocked)
{
	blocked &= ~SIGNALS_UNBLOCKABLE;
	if (blocked == t->signals.blocked)
		return;
	if (t->signals.work)
		signal_pass_on(t, blocked & ~t->signals.blocked);
	t->signals.blocked = blocked;
	signal_recalculate(t);
}

int signal_mask_in(struct task *t, sigmask_t *mask, gaddr_t from, size_t size)
{
	return size == sizeof *mask ? copy_in(t->mm, mask, from, size) : -EINVAL;
}

int signal_push_mask(struct task *t, gaddr_t mask, size_t size)
{
	if (!mask.va)
		return 0;
	sigmask_t blocked;
	int error = signal_mask_in(t, &blocked, mask, size);
	if (error)
		return error;
	t->signals.saved_mask = t->signals.blocked;
	t->signals.restore_mask = true;
	signal_set_mask(t, blocked);
	return 0;
}

long signal_pop_mask(struct task *t, long result)
{
	if (!t->signals.restore_mask)
		return result;
	if (result == -EINTR || signal_is_restart(result)) {
		t->signals.work = true;
	} else {
		t->signals.restore_mask = false;
		signal_set_mask(t, t->signals.saved_mask);
	}
	return result;
}

int signal_take(struct task *t, sigmask_t wanted, siginfo_t *info)
{
	int signal = signal_queue_take(&t->signals.queue, wanted, info);
	return signal ? signal : signal_queue_take(&t->process->signals.queue, wanted, info);
}

int signal_await(struct task *t, sigmask_t wanted, siginfo_t *info, ktime_t deadline)
{
	int result = 0;
	t->signals.awaited = wanted;
	while (!result && !(signal_pending(t) & wanted))
		result = fiber_sleep(deadline);
	t->signals.awaited = 0;
	int signal = signal_take(t, wanted, info);
	signal_pass_on(t, wanted & t->signals.blocked);
	/* Keep an interrupt that was for something else: the caller reports it. */
	if (signal)
		signal_recalculate(t);
	return signal ? signal : result;
}

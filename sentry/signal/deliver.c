/* Delivery: what a thread does about its signals, and its interrupted syscall, on the way back to the guest. */
#include <sys/syscall.h>

#include "platform/platform.h"
#include "sentry/debug/backtrace.h"
#include "sentry/debug/ptrace.h"
#include "sentry/signal/internal.h"

#define SYSCALL_INSTRUCTION_BYTES 2

/* The syscall that the thread is returning from, until its fate is settled. */
struct interrupted_call {
	long number, result;
};

long signal_restart_with(struct task *t, const struct restart_block *block)
{
	t->signals.restart = *block;
	return -ERESTART_RESTARTBLOCK;
}

/* handler is the one about to run, or NULL. */
static void settle_call(struct task *t, struct interrupted_call *call, const struct abi_sigaction *handler)
{
	if (call->number == NOT_IN_SYSCALL || !signal_is_restart(call->result))
		return;
	bool restart = !handler || call->result == -ERESTARTNOINTR ||
		       (call->result == -ERESTARTSYS && handler->flags & SA_RESTART);
	struct user_regs_struct *regs = context_regs(t->context);
	if (restart) {
		regs->rax = call->result == -ERESTART_RESTARTBLOCK ? SYS_restart_syscall : call->number;
		regs->rip -= SYSCALL_INSTRUCTION_BYTES;
	} else {
		regs->rax = -EINTR;
	}
	call->number = NOT_IN_SYSCALL;
}

static void run_handler(struct task *t, const siginfo_t *info, struct interrupted_call *call)
{
	int signal = info->si_signo;
	struct abi_sigaction *slot = signal_action(t->process, signal);
	struct abi_sigaction action = *slot;
	if (action.flags & SA_RESETHAND)
		slot->handler = HANDLER_DEFAULT;
	settle_call(t, call, &action);

	sigmask_t mask = t->signals.restore_mask ? t->signals.saved_mask : t->signals.blocked;
	t->starved = NOT_STARVED;
	int error = signal_push_frame(t, &action, info, mask);
	for (unsigned attempts = 1; error && t->starved && relieve_starvation(t, attempts); attempts++)
		error = signal_push_frame(t, &action, info, mask);
	if (error) {
		if (signal == SIGSEGV) /* its own handler cannot run either */
			slot->handler = HANDLER_DEFAULT;
		siginfo_t fault = signal_info_from(NULL, SIGSEGV);
		signal_force(t, &fault);
		return;
	}
	t->signals.restore_mask = false;
	signal_set_mask(t, t->signals.blocked | action.mask | (action.flags & SA_NODEFER ? 0 : SIGNAL_BIT(signal)));
}

static void act_on(struct task *t, const siginfo_t *info, struct interrupted_call *call)
{
	int signal = info->si_signo;
	switch (signal_effect(t->process, signal)) {
	case EFFECT_IGNORE:
		break;
	case EFFECT_HANDLE:
		run_handler(t, info, call);
		break;
	case EFFECT_STOP:
		/* No shell is left to continue an orphaned group, so the terminal's signals do not stop it. */
		if (signal == SIGSTOP || !group_is_orphaned(t->process->group))
			signal_begin_stop(t->process, signal);
		break;
	case EFFECT_CRASH:
		process_kill(t->process, signal);
		backtrace_note_crash(t, info);
		task_dump_core(t, info);
		break;
	case EFFECT_TERMINATE:
		process_kill(t->process, signal);
		break;
	}
}

/* A tracer reads the interrupted call from the registers, and may cancel or change it there. */
static void show_call(struct task *t, const struct interrupted_call *call)
{
	context_regs(t->context)->orig_rax = call->number;
}

static void stop(struct task *t, struct interrupted_call *call)
{
	show_call(t, call);
	signal_join_stop(t);
	ptrace_reload_call(t, &call->number, &call->result);
}

/* Returns whether the tracer left a signal to act on, in *info. */
static bool consult_tracer(struct task *t, siginfo_t *info, struct interrupted_call *call)
{
	show_call(t, call);
	int signal = ptrace_signal_stop(t, info);
	ptrace_reload_call(t, &call->number, &call->result);
	if (signal && t->signals.blocked & SIGNAL_BIT(signal)) {
		signal_send_task(t, info);
		return false;
	}
	return signal;
}

void signal_deliver(struct task *t, long number, long result)
{
	struct interrupted_call call = {number, result};
	while (!t->killed) {
		siginfo_t info;
		if (t->signals.frozen) {
			if (signal_sleep_killable(t))
				break;
		} else if (signal_must_stop(t)) {
			stop(t, &call);
		} else if (signal_take(t, ~t->signals.blocked, &info)) {
			if (!t->tracee || consult_tracer(t, &info, &call))
				act_on(t, &info, &call);
			fiber_yield_if_due();
		} else if (t->signals.restore_mask) {
			settle_call(t, &call, NULL);
			t->signals.restore_mask = false;
			signal_set_mask(t, t->signals.saved_mask);
		} else {
			settle_call(t, &call, NULL);
			break;
		}
	}
	signal_recalculate(t);
}

/* Dispositions, and how a task's signal state is born, crosses exec and ends. */
#include <linux/sched.h>

#include "runtime/charge.h"
#include "sentry/debug/backtrace.h"
#include "sentry/ipc/ipc.h"
#include "sentry/signal/internal.h"
#include "sentry/time/time.h"
#include "sentry/time/timers.h"

#define IGNORED_BY_DEFAULT (SIGNAL_BIT(SIGCHLD) | SIGNAL_BIT(SIGCONT) | SIGNAL_BIT(SIGURG) | SIGNAL_BIT(SIGWINCH))
#define CRASH_SIGNALS \
	(SIGNAL_BIT(SIGQUIT) | SIGNAL_BIT(SIGILL) | SIGNAL_BIT(SIGTRAP) | SIGNAL_BIT(SIGABRT) | SIGNAL_BIT(SIGBUS) | \
	 SIGNAL_BIT(SIGFPE) | SIGNAL_BIT(SIGSEGV) | SIGNAL_BIT(SIGXCPU) | SIGNAL_BIT(SIGXFSZ) | SIGNAL_BIT(SIGSYS))
/* Others read back as 0, which is how programs probe for new flags. */
#define KNOWN_FLAGS \
	(SA_NOCLDSTOP | SA_NOCLDWAIT | SA_SIGINFO | SA_ONSTACK | SA_RESTART | SA_NODEFER | SA_RESETHAND | \
	 SA_RESTORER | SA_EXPOSE_TAGBITS)

enum signal_effect signal_effect(const struct process *process, int signal)
{
	uint64_t handler = signal_action(process, signal)->handler;
	if (handler != HANDLER_DEFAULT)
		return handler == HANDLER_IGNORE ? EFFECT_IGNORE : EFFECT_HANDLE;
	if (SIGNAL_BIT(signal) & IGNORED_BY_DEFAULT || (process->is_protected && signal != SIGSTOP))
		return EFFECT_IGNORE;
	if (SIGNAL_BIT(signal) & STOP_SIGNALS)
		return EFFECT_STOP;
	return SIGNAL_BIT(signal) & CRASH_SIGNALS ? EFFECT_CRASH : EFFECT_TERMINATE;
}

void signal_set_action(struct process *process, int signal, const struct abi_sigaction *action)
{
	struct abi_sigaction *slot = signal_action(process, signal);
	*slot = *action;
	slot->flags &= (uint32_t)KNOWN_FLAGS;
	slot->mask &= ~SIGNALS_UNBLOCKABLE;
	if (signal_effect(process, signal) == EFFECT_IGNORE)
		signal_discard(process, SIGNAL_BIT(signal));
}

bool signal_is_blocked_or_ignored(const struct task *t, int signal)
{
	return t->signals.blocked & SIGNAL_BIT(signal) || signal_action(t->process, signal)->handler == HANDLER_IGNORE;
}

void signal_summarise(const struct task *t, struct signal_summary *summary)
{
	*summary = (struct signal_summary){
		.pending = t->signals.queue.pending,
		.shared_pending = t->process->signals.queue.pending,
		.blocked = t->signals.blocked,
		.queued = signal_quota_used(t->cred->uid),
	};
	for (int signal = 1; t->process->signals.actions && signal <= SIGNAL_COUNT; signal++) {
		uint64_t handler = signal_action(t->process, signal)->handler;
		if (handler == HANDLER_IGNORE)
			summary->ignored |= SIGNAL_BIT(signal);
		else if (handler != HANDLER_DEFAULT)
			summary->caught |= SIGNAL_BIT(signal);
	}
}

static struct signal_actions *copy_actions(const struct signal_actions *from)
{
	struct signal_actions *actions = from ? heap_alloc_raw(sizeof *actions) : heap_alloc(sizeof *actions);
	if (!actions)
		return NULL;
	if (from)
		*actions = *from;
	actions->refs = 1;
	return actions;
}

static void forget_handlers(struct signal_actions *actions)
{
	for (struct abi_sigaction *action = actions->of; action < actions->of + SIGNAL_COUNT; action++)
		*action = (struct abi_sigaction){action->handler == HANDLER_IGNORE ? HANDLER_IGNORE : HANDLER_DEFAULT};
}

int signal_init_process(struct process *process, struct process *parent, uint64_t clone_flags)
{
	struct signal_actions *actions = parent ? parent->signals.actions : NULL;
	if (actions && clone_flags & CLONE_SIGHAND)
		refcount_get(&actions->refs);
	else
		actions = copy_actions(actions);
	process->signals = (struct process_signals){.actions = actions};
	if (!actions)
		return -ENOMEM;
	if (clone_flags & CLONE_CLEAR_SIGHAND)
		forget_handlers(actions);
	if (!parent)
		return 0;
	int error = clone_flags & CLONE_SYSVSEM ? semaphores_share_undos(process, parent) : 0;
	return error ? error : time_apply_cpu_limit(process);
}

void signal_init_task(struct task *t, struct task *parent, uint64_t clone_flags)
{
	t->signals = (struct task_signals){
		.work = t->process->signals.stop_signal != 0,
		.alternate_stack.flags = SS_DISABLE,
	};
	list_init(&t->signals.futex_claimants);
	if (!parent)
		return;
	t->signals.blocked = parent->signals.blocked;
	if ((clone_flags & (CLONE_VM | CLONE_VFORK)) != CLONE_VM)
		t->signals.alternate_stack = parent->signals.alternate_stack;
}

int signal_exec(struct task *t)
{
	struct process_signals *shared = &t->process->signals;
	if (shared->actions->refs > 1) {
		struct signal_actions *own = copy_actions(shared->actions);
		if (!own)
			return -ENOMEM;
		refcount_put(&shared->actions->refs);
		shared->actions = own;
	}
	forget_handlers(shared->actions);
	posix_timers_delete_all(t->process);
	t->signals.alternate_stack.base = 0;
	t->signals.alternate_stack.size = 0;
	t->signals.restart.resume = NULL;
	/* The threads that are gone may have been chosen for some of the process's signals. */
	signal_recalculate(t);
	return 0;
}

void signal_exit_task(struct task *t)
{
	t->signals.exiting = true;
	signal_queue_discard(&t->signals.queue, ALL_SIGNALS);
	signal_pass_on(t, ~t->signals.blocked);
	signal_check_stop_complete(t->process);
}

void signal_exit_process(struct process *process)
{
	backtrace_at_exit(process);
	timers_destroy(process);
	semaphores_undo(process);
	signal_queue_discard(&process->signals.queue, ALL_SIGNALS);
}

void signal_free_process(struct process *process)
{
	struct signal_actions *actions = process->signals.actions;
	if (actions && refcount_put(&actions->refs))
		heap_free(actions);
	process->signals.actions = NULL;
}

/* Sending: whether a signal is queued at all, and which thread is disturbed for it. */
#include <linux/capability.h>
#include <poll.h>

#include "platform/platform.h"
#include "sentry/signal/internal.h"

struct waitq signal_arrivals = WAITQ_INIT(signal_arrivals);

siginfo_t signal_info_from(const struct task *sender, int signal)
{
	siginfo_t info = {.si_signo = signal, .si_code = sender ? SI_USER : SI_KERNEL};
	if (sender) {
		info.si_pid = sender->process->pid;
		info.si_uid = sender->cred->uid;
	}
	return info;
}

bool signal_is_permitted(const struct task *sender, const struct task *target, int signal)
{
	const struct cred *from = sender->cred, *to = target->cred;
	if (sender->process == target->process || cred_capable(from, CAP_KILL))
		return true;
	if (from->euid == to->suid || from->euid == to->uid || from->uid == to->suid || from->uid == to->uid)
		return true;
	const struct process_group *group = target->process->group;
	return signal == SIGCONT && group && group->session == sender->process->group->session;
}

void signal_discard(struct process *process, sigmask_t signals)
{
	signal_queue_discard(&process->signals.queue, signals);
	list_for_each (t, &process->threads, struct task, in_process)
		signal_queue_discard(&t->signals.queue, signals);
}

static bool can_receive(const struct process *process, const struct task *thread)
{
	if (process->state != LIFE_RUNNING || process->exiting || process_is_init(process))
		return false;
	return !thread || !thread->signals.exiting;
}

/* Does what a signal does as soon as it is sent. Returns whether it is still to be queued. */
static bool prepare(struct process *process, const struct task *thread, int signal)
{
	if (process->is_protected && SIGNAL_BIT(signal) & SIGNALS_UNBLOCKABLE && current_task())
		return false;  /* These reach pid 1 only from outside. */
	if (signal == SIGKILL) /* even while it exits: a tracer may be holding it there */
		process_kill(process, SIGKILL);
	if (signal == SIGKILL || !can_receive(process, thread))
		return false;
	if (SIGNAL_BIT(signal) & STOP_SIGNALS) {
		signal_discard(process, SIGNAL_BIT(SIGCONT));
	} else if (signal == SIGCONT) {
		signal_discard(process, STOP_SIGNALS);
		signal_continue(process);
	}
	/* A blocked signal may have a handler by the time it is unblocked, and a tracer sees them all. */
	const struct task *addressee = thread ? thread : process->leader;
	return addressee->signals.blocked & SIGNAL_BIT(signal) || addressee->tracee ||
	       signal_effect(process, signal) != EFFECT_IGNORE;
}

static sigmask_t acceptable_signals(const struct task *t)
{
	return t->signals.exiting || t->killed ? 0 : ~t->signals.blocked | t->signals.awaited;
}

static bool is_willing(const struct task *t, int signal)
{
	return acceptable_signals(t) & SIGNAL_BIT(signal) && !t->signals.stopped;
}

/* The leader if it is willing, as on Linux. A thread that already has work comes last: it may be long about it. */
static struct task *choose_thread(struct process *process, int signal)
{
	struct task *leader = process->leader;
	if (is_willing(leader, signal) && (!leader->signals.work || leader == current_task()))
		return leader;
	struct task *busy = NULL;
	list_for_each (t, &process->threads, struct task, in_process) {
		if (!is_willing(t, signal))
			continue;
		if (!t->signals.work)
			return t;
		busy = busy ? busy : t;
	}
	return busy;
}

static void wake_signalfds(void)
{
	/* A waiter may itself send a signal, as O_ASYNC does. */
	static bool waking;
	if (waking)
		return;
	waking = true;
	waitq_wake(&signal_arrivals, POLLIN | POLLRDNORM);
	waking = false;
}

static void announce(struct process *process, struct task *thread, int signal)
{
	wake_signalfds();
	struct task *t = thread ? thread : choose_thread(process, signal);
	if (!t || !is_willing(t, signal))
		return;
	/* Ending the process at once also reaches threads in sleeps that only a kill interrupts. */
	if (signal_effect(process, signal) == EFFECT_TERMINATE && !(t->signals.blocked & SIGNAL_BIT(signal)) &&
	    !t->tracee)
		process_kill(process, signal);
	else
		signal_interrupt(t);
}

static bool merges_with_pending(const struct signal_queue *queue, int signal)
{
	return signal < SIGNAL_FIRST_REALTIME && queue->pending & SIGNAL_BIT(signal);
}

static int send_signal(struct process *process, struct task *thread, const siginfo_t *info)
{
	int signal = info->si_signo;
	struct signal_queue *queue = thread ? &thread->signals.queue : &process->signals.queue;
	if (!prepare(process, thread, signal) || merges_with_pending(queue, signal))
		return 0;
	int error = signal_queue_add(queue, thread ? thread : process->leader, info);
	if (!error)
		announce(process, thread, signal);
	return error;
}

bool signal_send_lent(struct process *process, struct task *thread, struct task *preferred, struct queued_signal *entry)
{
	int signal = entry->info.si_signo;
	struct signal_queue *queue = thread ? &thread->signals.queue : &process->signals.queue;
	if (!prepare(process, thread, signal))
		return false;
	if (entry->info.si_code != SI_TIMER && merges_with_pending(queue, signal))
		return false;
	signal_queue_lend(queue, entry);
	if (!thread && preferred && preferred->process == process && is_willing(preferred, signal))
		thread = preferred;
	announce(process, thread, signal);
	return true;
}

void signal_pass_on(struct task *t, sigmask_t signals)
{
	signals &= t->process->signals.queue.pending;
	list_for_each (other, &t->process->threads, struct task, in_process) {
		if (!signals)
			return;
		if (other != t && signals & acceptable_signals(other)) {
			signals &= ~acceptable_signals(other);
			signal_interrupt(other);
		}
	}
}

int signal_send_task(struct task *t, const siginfo_t *info)
{
	return send_signal(t->process, t, info);
}

int signal_send_process(struct process *process, const siginfo_t *info)
{
	return send_signal(process, NULL, info);
}

void signal_send_group(struct process_group *group, const siginfo_t *info)
{
	list_for_each (process, &group->members, struct process, in_group)
		signal_send_process(process, info);
}

void signal_process(struct process *process, int signal)
{
	siginfo_t info = signal_info_from(NULL, signal);
	signal_send_process(process, &info);
}

void signal_group(struct process_group *group, int signal)
{
	siginfo_t info = signal_info_from(NULL, signal);
	signal_send_group(group, &info);
}

void signal_raise(struct task *t, int signal)
{
	siginfo_t info = signal_info_from(t, signal);
	signal_send_task(t, &info);
}

void signal_force(struct task *t, const siginfo_t *info)
{
	if (signal_is_blocked_or_ignored(t, info->si_signo)) {
		signal_action(t->process, info->si_signo)->handler = HANDLER_DEFAULT;
		t->signals.blocked &= ~SIGNAL_BIT(info->si_signo);
	}
	if (signal_action(t->process, info->si_signo)->handler == HANDLER_DEFAULT && !t->tracee)
		t->process->is_protected = false;
	signal_send_task(t, info);
	/* One that was already pending while blocked has disturbed nobody yet. */
	signal_interrupt(t);
}

void signal_force_fault(struct task *t, const struct stop *stop)
{
	t->signals.last_fault.trap = stop->fault.trap;
	t->signals.last_fault.error = stop->fault.error;
	if (stop->fault.trap == TRAP_PAGE_FAULT)
		t->signals.last_fault.address = stop->fault.address;
	siginfo_t info = {.si_signo = stop->fault.signal, .si_code = stop->fault.code};
	info.si_addr = (void *)stop->fault.address;
	signal_force(t, &info);
}

bool signal_notify_parent(struct process *parent, const siginfo_t *info)
{
	if (!can_receive(parent, NULL))
		return false;
	const struct abi_sigaction *action = signal_action(parent, SIGCHLD);
	bool ignored = action->handler == HANDLER_IGNORE;
	bool ended = info->si_code == CLD_EXITED || info->si_code == CLD_KILLED || info->si_code == CLD_DUMPED;
	bool muted = info->si_signo == SIGCHLD && (ignored || (!ended && action->flags & SA_NOCLDSTOP));
	if (signal_is_valid(info->si_signo) && !muted)
		signal_send_process(parent, info);
	return ended && info->si_signo == SIGCHLD && (ignored || action->flags & SA_NOCLDWAIT);
}

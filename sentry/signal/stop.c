/* Job control: one thread takes a stop signal, every thread stops, and then the parent is told. */
#include "sentry/debug/ptrace.h"
#include "sentry/signal/internal.h"

bool signal_must_stop(const struct task *t)
{
	return t->process->signals.stop_signal && !(t->tracee && t->tracee->has_left_group_stop);
}

void signal_begin_stop(struct process *process, int signal)
{
	process->signals.stop_signal = signal;
	list_for_each (t, &process->threads, struct task, in_process) {
		if (t->tracee)
			ptrace_job_control_changed(t);
		signal_interrupt(t);
	}
}

void signal_check_stop_complete(struct process *process)
{
	if (!process->signals.stop_signal || process->stopped || process->exiting)
		return;
	bool any_stopped = false;
	list_for_each (t, &process->threads, struct task, in_process) {
		if (t->signals.exiting)
			continue;
		if (!t->signals.stopped && signal_must_stop(t))
			return;
		any_stopped = true;
	}
	if (any_stopped)
		process_report_stop(process, process->signals.stop_signal);
}

void signal_join_stop(struct task *t)
{
	t->signals.stopped = true;
	signal_check_stop_complete(t->process);
	while (t->signals.stopped && !t->tracee && signal_sleep_killable(t) == 0)
		continue;
	if (t->signals.stopped && t->tracee)
		ptrace_group_stop(t, t->process->signals.stop_signal);
	t->signals.stopped = false;
}

void signal_continue(struct process *process)
{
	process->signals.stop_signal = 0;
	list_for_each (t, &process->threads, struct task, in_process) {
		if (t->signals.stopped) {
			t->signals.stopped = false;
			fiber_wake(t->fiber);
		}
		if (t->tracee)
			ptrace_job_control_changed(t);
	}
	if (process->stopped)
		process_report_continue(process);
}

/* Job control: one thread takes a stop signal, every thread stops, and then the parent is told. */
#include "sentry/signal/internal.h"

void signal_begin_stop(struct process *process, int signal)
{
	process->signals.stop_signal = signal;
	list_for_each (t, &process->threads, struct task, in_process)
		signal_interrupt(t);
}

void signal_check_stop_complete(struct process *process)
{
	if (!process->signals.stop_signal || process->stopped || process->exiting)
		return;
	bool any_stopped = false;
	list_for_each (t, &process->threads, struct task, in_process) {
		if (!t->signals.stopped && !t->signals.exiting)
			return;
		any_stopped |= t->signals.stopped;
	}
	if (any_stopped)
		process_report_stop(process, process->signals.stop_signal);
}

void signal_join_stop(struct task *t)
{
	t->signals.stopped = true;
	signal_check_stop_complete(t->process);
	while (t->signals.stopped && signal_sleep_killable(t) == 0)
		continue;
	t->signals.stopped = false;
}

void signal_continue(struct process *process)
{
	if (!process->signals.stop_signal)
		return;
	process->signals.stop_signal = 0;
	list_for_each (t, &process->threads, struct task, in_process) {
		if (t->signals.stopped) {
			t->signals.stopped = false;
			fiber_wake(t->fiber);
		}
	}
	if (process->stopped)
		process_report_continue(process);
}

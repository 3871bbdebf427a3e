/* A task's life on its fiber: run guest code, serve what stopped it, take signals, and again. */
#include <sys/syscall.h>

#include "fs/workspace/workspace.h"
#include "lib/log.h"
#include "sentry/debug/ptrace.h"
#include "sentry/mm/mm.h"
#include "sentry/task/cgroup.h"
#include "sentry/task/dispatch.h"
#include "sentry/task/lifecycle.h"
#include "sentry/task/seccomp.h"

/* Each stop for the tracer may bring more signals, and each signal another stop. */
static void prepare_traced_return(struct task *t, long number, long result)
{
	do {
		if (t->tracee)
			ptrace_before_signals(t, &number, &result);
		signal_deliver(t, number, result);
		number = NOT_IN_SYSCALL;
	} while (!t->killed && signal_has_work(&t->signals));
	if (t->tracee)
		ptrace_before_guest(t);
}

static void prepare_return(struct task *t, long number, long result)
{
	if (unlikely(t->killed))
		return;
	if (unlikely(t->tracee))
		prepare_traced_return(t, number, result);
	else if (unlikely(signal_has_work(&t->signals) || signal_is_restart(result)))
		signal_deliver(t, number, result);
}

/* A tracer and then the guest's own filters may change the call, or answer it. */
static bool is_let_through(struct task *t, struct stop *stop, long *number, long *result)
{
	if (t->tracee && !ptrace_syscall_entry(t, stop, number, result))
		return false;
	return !t->seccomp.mode || seccomp_allows(t, stop, number, result);
}

/* Whether a call that found no memory has failed without effect. Closing and flushing report an error only once. */
static bool can_repeat(const struct task *t, long number, long result)
{
	if (t->starved != STARVED || number == SYS_rt_sigreturn || number == SYS_close || number == SYS_fsync ||
	    number == SYS_fdatasync || number == SYS_syncfs || number == SYS_msync || number == SYS_sync_file_range)
		return false;
	return result == -ENOMEM || result == -EFAULT || result == -ENOBUFS || result == -ENOSPC || result == -EAGAIN;
}

static long repeat_starved_call(struct task *t, long number, const uint64_t args[6], long result)
{
	for (unsigned attempts = 1; can_repeat(t, number, result) && relieve_starvation(t, attempts); attempts++)
		result = syscall_dispatch(t, number, args);
	t->starved = NOT_STARVED;
	return result;
}

static void serve_syscall(struct task *t, struct stop *stop)
{
	totals.syscalls++;
	if (stop->syscall.trapped && !stop->syscall.foreign)
		mm_note_trapped_syscall(t->mm, t->context, stop->syscall.number);
	long result = -ENOSYS;
	/* Linux takes the number as an int. */
	long number = (int)stop->syscall.number;
	if (likely(!t->tracee && !t->seccomp.mode) || is_let_through(t, stop, &number, &result)) {
		t->syscall = number;
		t->starved = NOT_STARVED;
		result = unlikely(stop->syscall.foreign) ? syscall_refuse_foreign(number)
							 : syscall_dispatch(t, number, stop->syscall.args);
		if (unlikely(t->starved))
			result = repeat_starved_call(t, number, stop->syscall.args, result);
		t->syscall = NOT_IN_SYSCALL;
	}
	context_set_result(t->context, result);
	if (number == SYS_rt_sigreturn)
		number = NOT_IN_SYSCALL;
	if (unlikely(t->tracee) && !t->killed)
		ptrace_syscall_exit(t, &number, &result);
	prepare_return(t, number, number == NOT_IN_SYSCALL ? 0 : result);
}

/* Returns false if memory ran out. */
static bool serve_fault(struct task *t, struct stop *stop)
{
	int error = mm_handle_fault(t->mm, stop);
	if (error == -ENOMEM)
		return false;
	if (error)
		signal_force_fault(t, stop);
	else
		t->usage.faults++;
	return true;
}

static void run_task(void *argument)
{
	struct task *t = argument;
	unsigned starved_faults = 0;
	uint64_t last_served = 0; /* the same fault again is no progress: the platform could not map the page */
	prepare_return(t, NOT_IN_SYSCALL, 0);
	while (!t->killed) {
		if (unlikely(t->cgroup) && cgroup_holds(t)) {
			cgroup_await_release(t);
			prepare_return(t, NOT_IN_SYSCALL, 0);
			continue;
		}
		if (unlikely(t->awaits_freeze)) {
			workspaces_await_freezes();
			t->awaits_freeze = false;
			prepare_return(t, NOT_IN_SYSCALL, 0);
			continue;
		}
		if (unlikely(t->used_reserve)) {
			repay_reserve(t);
			prepare_return(t, NOT_IN_SYSCALL, 0);
			continue;
		}
		struct stop stop;
		t->in_guest = true;
		context_run(t->context, &stop);
		t->in_guest = false;
		t->stops++;
		fiber_await_release();
		if (unlikely(t->killed))
			break;
		switch (stop.kind) {
		case STOP_SYSCALL:
			starved_faults = 0;
			serve_syscall(t, &stop);
			continue;
		case STOP_FAULT:
			if (!serve_fault(t, &stop)) {
				relieve_memory_pressure(t, ++starved_faults);
			} else if (stop.fault.address != last_served) {
				last_served = stop.fault.address;
				starved_faults = 0;
			}
			break;
		case STOP_STARVED:
			relieve_memory_pressure(t, ++starved_faults);
			break;
		case STOP_INTERRUPTED:
			mm_leave_trampoline(t->mm, t->context);
			break;
		case STOP_LOST:
			log_line("killed process %d (%s): the host ended the process that ran its code",
				 t->process->pid, t->name);
			process_kill(t->process, SIGKILL);
			break;
		}
		prepare_return(t, NOT_IN_SYSCALL, 0);
	}
	task_exit(t);
	task_set_on_fiber(NULL, fiber_current());
	task_put(t);
}

int task_start(struct task *t)
{
	t->fiber = fiber_start(run_task, t);
	if (!t->fiber)
		return -ENOMEM;
	task_set_on_fiber(task_get(t), t->fiber);
	return 0;
}

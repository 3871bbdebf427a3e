/* The traced task's side of ptrace: where it stops and what it reports. Requests are in sentry/syscalls/. */
#include "sentry/debug/ptrace.h"

#include <linux/ptrace.h>
#include <linux/sched.h>
#include <string.h>

#include "runtime/charge.h"
#include "sentry/mm/mm.h"
#include "sentry/task/lifecycle.h"

#define TRAP_FLAG 0x100
#define SYSCALL_TRAP_BIT 0x80

pid_t task_tracer_pid(const struct task *t)
{
	return t->tracee ? t->tracee->tracer->tid : 0;
}

bool task_is_trace_stopped(const struct task *t)
{
	return t->tracee && t->tracee->stop;
}

int ptrace_link(struct task *t, struct task *tracer)
{
	struct tracee *tracee = heap_alloc(sizeof *tracee);
	if (!tracee)
		return -ENOMEM;
	tracee->task = t;
	tracee->tracer = tracer;
	list_append(&tracer->tracees, &tracee->in_tracer);
	t->tracee = tracee;
	/* A debugger must see, and set breakpoints in, the program's own code. */
	mm_stop_rewriting(t->mm);
	return 0;
}

void ptrace_resume(struct task *t, int signal)
{
	struct trace_stop *stop = t->tracee->stop;
	if (!stop)
		return;
	stop->is_over = true;
	stop->resume_signal = signal;
	t->tracee->stop = NULL;
	t->tracee->unreported = 0;
	fiber_wake(t->fiber);
}

void ptrace_interrupt(struct task *t)
{
	t->tracee->wants_event_stop = true;
	if (t->tracee->stop && t->tracee->stop->listening)
		ptrace_resume(t, 0);
	if (t->fiber)
		signal_interrupt(t);
}

void ptrace_job_control_changed(struct task *t)
{
	t->tracee->has_left_group_stop = false;
	if (t->tracee->is_seized && (!t->process->signals.stop_signal || t->tracee->stop))
		ptrace_interrupt(t);
}

void ptrace_cancel_exit_stop(struct task *t)
{
	t->tracee->options &= ~PTRACE_O_TRACEEXIT;
	ptrace_resume(t, 0);
}

void ptrace_unlink(struct task *t)
{
	list_remove(&t->tracee->in_tracer);
	heap_free(t->tracee);
	t->tracee = NULL;
}

void ptrace_detach(struct task *t)
{
	struct tracee *tracee = t->tracee;
	struct process *process = t->process;
	bool parent_knows = t == process->leader && tracee->tracer->process == process->parent;
	/* A signal that the tracer never heard of is still delivered. */
	if (tracee->stop)
		ptrace_resume(t, tracee->unreported ? tracee->stop->resume_signal : 0);
	ptrace_unlink(t);
	if (t->state == LIFE_RUNNING) {
		if (process->signals.stop_signal)
			signal_interrupt(t);
		return;
	}
	process_get(process);
	if (t != process->leader) {
		process->traced_zombies--;
		task_release(t);
	}
	if (!parent_knows)
		process_announce_end(process);
	process_put(process);
}

void ptrace_release_tracees(struct task *tracer)
{
	list_for_each (tracee, &tracer->tracees, struct tracee, in_tracer) {
		if (tracee->options & PTRACE_O_EXITKILL)
			process_kill(tracee->task->process, SIGKILL);
		ptrace_detach(tracee->task);
	}
}

static void begin_stop(struct task *t, struct trace_stop *stop, int code)
{
	struct tracee *tracee = t->tracee;
	tracee->stop = stop;
	tracee->unreported = code;
	tracee->wants_event_stop = false;
	process_notify(tracee->tracer->process, t, SIGCHLD, status_stopped(code));
}

static void stop_for_tracer(struct task *t, struct trace_stop *stop, int code)
{
	if (t->killed)
		return;
	begin_stop(t, stop, code);
	while (!stop->is_over)
		if (signal_sleep_killable(t) && !stop->is_over)
			ptrace_resume(t, 0);
}

static struct trace_stop trap_with_code(const struct task *t, int code)
{
	struct trace_stop stop = {.info = signal_info_from(t, code & 0x7f), .has_info = true};
	stop.info.si_code = code;
	return stop;
}

/* Returns the signal that the tracer resumed with. */
static int trap(struct task *t, int code, uint64_t message)
{
	struct trace_stop stop = trap_with_code(t, code);
	t->tracee->message = message;
	stop_for_tracer(t, &stop, code);
	return stop.resume_signal;
}

static int event_code(int event, int signal)
{
	return event << 8 | signal;
}

static bool wants_event(const struct task *t, int event)
{
	return t->tracee && (t->tracee->options & 1U << event);
}

static void report_event(struct task *t, int event, uint64_t message)
{
	if (wants_event(t, event))
		trap(t, event_code(event, SIGTRAP), message);
}

int ptrace_signal_stop(struct task *t, siginfo_t *info)
{
	struct trace_stop stop = {.info = *info, .has_info = true, .resume_signal = info->si_signo};
	stop_for_tracer(t, &stop, info->si_signo);
	if (t->killed || !stop.resume_signal)
		return 0;
	if (stop.resume_signal == stop.info.si_signo)
		*info = stop.info;
	else
		*info = signal_info_from(t->tracee ? t->tracee->tracer : NULL, stop.resume_signal);
	return stop.resume_signal;
}

static void take_event_stops(struct task *t)
{
	while (t->tracee && t->tracee->wants_event_stop && !t->killed) {
		int signal = t->process->signals.stop_signal;
		trap(t, event_code(PTRACE_EVENT_STOP, signal ? signal : SIGTRAP), 0);
	}
}

void ptrace_group_stop(struct task *t, int signal)
{
	t->tracee->has_left_group_stop = true;
	if (t->tracee->is_seized)
		trap(t, event_code(PTRACE_EVENT_STOP, signal), 0);
	else
		stop_for_tracer(t, &(struct trace_stop){0}, signal);
	take_event_stops(t);
}

static struct user_regs_struct *regs_without_trap_flag(struct task *t)
{
	struct user_regs_struct *regs = context_regs(t->context);
	if (t->tracee->set_trap_flag)
		regs->eflags &= ~TRAP_FLAG;
	t->tracee->set_trap_flag = false;
	return regs;
}

static void syscall_trap(struct task *t, uint64_t message)
{
	int signal = trap(t, SIGTRAP | (t->tracee->options & PTRACE_O_TRACESYSGOOD ? SYSCALL_TRAP_BIT : 0), message);
	if (signal) {
		siginfo_t info = signal_info_from(NULL, signal);
		signal_send_task(t, &info);
	}
}

/* Takes the call as the tracer left it. Returns false if it is to be skipped. */
static bool reload_entry(struct task *t, struct stop *stop, long *number, long *result)
{
	const struct user_regs_struct *regs = context_regs(t->context);
	const uint64_t args[6] = {regs->rdi, regs->rsi, regs->rdx, regs->r10, regs->r8, regs->r9};
	memcpy(stop->syscall.args, args, sizeof args);
	*number = (int)regs->orig_rax;
	*result = (long)regs->rax;
	return !t->killed && *number != NOT_IN_SYSCALL;
}

bool ptrace_syscall_entry(struct task *t, struct stop *stop, long *number, long *result)
{
	struct user_regs_struct *regs = regs_without_trap_flag(t);
	regs->orig_rax = *number;
	regs->rax = -ENOSYS;
	bool is_emulated = t->tracee->is_emulated = t->tracee->mode & TRACE_EMULATE;
	if (!(t->tracee->mode & (TRACE_SYSCALLS | TRACE_EMULATE)))
		return true;
	syscall_trap(t, PTRACE_EVENTMSG_SYSCALL_ENTRY);
	return reload_entry(t, stop, number, result) && !is_emulated;
}

bool ptrace_seccomp_stop(struct task *t, uint16_t message, struct stop *stop, long *number, long *result)
{
	if (!wants_event(t, PTRACE_EVENT_SECCOMP))
		return false;
	report_event(t, PTRACE_EVENT_SECCOMP, message);
	return reload_entry(t, stop, number, result);
}

void ptrace_reload_call(struct task *t, long *number, long *result)
{
	const struct user_regs_struct *regs = context_regs(t->context);
	*number = (int)regs->orig_rax < 0 ? NOT_IN_SYSCALL : (int)regs->orig_rax;
	*result = *number == NOT_IN_SYSCALL ? 0 : (long)regs->rax;
}

void ptrace_syscall_exit(struct task *t, long *number, long *result)
{
	struct user_regs_struct *regs = regs_without_trap_flag(t);
	regs->orig_rax = *number;
	if (t->tracee->is_emulated)
		return;
	if (t->tracee->mode & TRACE_STEP) {
		siginfo_t info = {.si_signo = SIGTRAP, .si_code = TRAP_BRKPT};
		info.si_addr = (void *)regs->rip; // NOLINT(performance-no-int-to-ptr): only the guest reads it.
		signal_force(t, &info);
	} else if (t->tracee->mode & TRACE_SYSCALLS) {
		syscall_trap(t, PTRACE_EVENTMSG_SYSCALL_EXIT);
		ptrace_reload_call(t, number, result);
	}
}

void ptrace_before_signals(struct task *t, long *number, long *result)
{
	regs_without_trap_flag(t)->orig_rax = *number;
	take_event_stops(t);
	ptrace_reload_call(t, number, result);
}

void ptrace_before_guest(struct task *t)
{
	if (!(t->tracee->mode & TRACE_STEP))
		return;
	struct user_regs_struct *regs = context_regs(t->context);
	t->tracee->set_trap_flag = !(regs->eflags & TRAP_FLAG);
	regs->eflags |= TRAP_FLAG;
}

static int clone_event(const struct clone_request *request)
{
	if (request->flags & CLONE_VFORK)
		return PTRACE_EVENT_VFORK;
	return request->exit_signal == SIGCHLD ? PTRACE_EVENT_FORK : PTRACE_EVENT_CLONE;
}

static bool wants_clone_event(const struct task *t, const struct clone_request *request)
{
	return !(request->flags & CLONE_UNTRACED) && wants_event(t, clone_event(request));
}

int ptrace_prepare_child(struct task *t, struct task *child, const struct clone_request *request)
{
	if (!t->tracee || !(wants_clone_event(t, request) || (request->flags & CLONE_PTRACE)))
		return 0;
	return ptrace_link(child, t->tracee->tracer);
}

void ptrace_start_child(struct task *t, struct task *child)
{
	struct tracee *tracee = child->tracee;
	tracee->options = t->tracee->options;
	tracee->tracer_is_privileged = t->tracee->tracer_is_privileged;
	tracee->is_seized = tracee->wants_event_stop = t->tracee->is_seized;
	if (!tracee->is_seized) {
		siginfo_t info = signal_info_from(NULL, SIGSTOP);
		signal_send_task(child, &info);
	}
}

void ptrace_report_clone(struct task *t, const struct clone_request *request, pid_t child)
{
	if (wants_clone_event(t, request))
		report_event(t, clone_event(request), child);
}

void ptrace_report_vfork_done(struct task *t, pid_t child)
{
	report_event(t, PTRACE_EVENT_VFORK_DONE, child);
}

void ptrace_report_exec(struct task *t, pid_t former_tid)
{
	mm_stop_rewriting(t->mm);
	struct user_regs_struct *regs = context_regs(t->context);
	regs->orig_rax = t->syscall;
	regs->rax = -ENOSYS;
	if (wants_event(t, PTRACE_EVENT_EXEC))
		report_event(t, PTRACE_EVENT_EXEC, former_tid);
	else if (!t->tracee->is_seized)
		signal_raise(t, SIGTRAP);
}

void ptrace_exit_stop(struct task *t)
{
	if (!wants_event(t, PTRACE_EVENT_EXIT))
		return;
	int code = event_code(PTRACE_EVENT_EXIT, SIGTRAP);
	struct trace_stop stop = trap_with_code(t, code);
	t->tracee->message = t->exit_status;
	begin_stop(t, &stop, code);
	while (!stop.is_over)
		fiber_park();
}

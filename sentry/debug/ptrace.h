/*
 * ptrace: one guest task debugging another. It has nothing to do with the ptrace platform.
 *
 * A traced task stops on its own fiber. While it sleeps there, its tracer reads and changes its context.
 * Ownership: a tracee record belongs to the traced task, and is freed when the tracing ends, which may be during
 *            any sleep: read t->tracee again afterwards.
 * Sleeping:  the calls that stop, as marked.
 */
#pragma once
#include "sentry/task/task.h"

struct clone_request;

/* One stop. It lives on the stopped fiber's stack. */
struct trace_stop {
	siginfo_t info;
	bool has_info;	/* all but a group stop of a task that was not seized */
	bool listening; /* PTRACE_LISTEN: asleep, but out of the tracer's reach */
	bool is_over;
	int resume_signal;
};

enum trace_mode { TRACE_RUN = 0, TRACE_SYSCALLS = 1, TRACE_STEP = 2, TRACE_EMULATE = 4 };

struct tracee {
	struct task *task, *tracer;
	struct list in_tracer;
	uint32_t options; /* PTRACE_O_* */
	unsigned mode;	  /* enum trace_mode bits */
	bool is_seized, tracer_is_privileged;
	bool wants_event_stop;	  /* PTRACE_EVENT_STOP is due */
	bool set_trap_flag;	  /* it is ours, and the guest must not see it */
	bool is_emulated;	  /* the syscall in progress is skipped */
	bool has_left_group_stop; /* its tracer lets it run although its process is stopped */
	struct trace_stop *stop;
	int unreported; /* the stop's code, until wait consumes it */
	uint64_t message;
};

/* For the task itself. Call these only while t->tracee is set. All but the last may sleep. */

/* Shows the tracer a signal. Returns the one to deliver instead, described in *info, or 0. */
int ptrace_signal_stop(struct task *t, siginfo_t *info);
/* Takes the place of sleeping in a job-control stop. The task runs again when its tracer says so. */
void ptrace_group_stop(struct task *t, int signal);
/* The tracer may change the call. Returns false if it is to be skipped, with *result as its result. */
bool ptrace_syscall_entry(struct task *t, struct stop *stop, long *number, long *result);
/* The same for SECCOMP_RET_TRACE. With no tracer to ask, which this one allows, the call is skipped. */
bool ptrace_seccomp_stop(struct task *t, uint16_t message, struct stop *stop, long *number, long *result);
void ptrace_syscall_exit(struct task *t, long *number, long *result);
/* Takes any stop that is due, and shows the tracer which call was interrupted. */
void ptrace_before_signals(struct task *t, long *number, long *result);
void ptrace_report_clone(struct task *t, const struct clone_request *request, pid_t child);
void ptrace_report_vfork_done(struct task *t, pid_t child);
void ptrace_report_exec(struct task *t, pid_t former_tid);
void ptrace_exit_stop(struct task *t);
void ptrace_before_guest(struct task *t);

/* After a stop: reads the interrupted call again, since the tracer may have changed or cancelled it. */
void ptrace_reload_call(struct task *t, long *number, long *result);

/* Starting and ending. None of these sleeps. */

/* Returns 0 or -ENOMEM. */
MUST_CHECK int ptrace_link(struct task *t, struct task *tracer);
/* Traces an unpublished child if t's tracer wants that. Returns 0 or -ENOMEM. */
MUST_CHECK int ptrace_prepare_child(struct task *t, struct task *child, const struct clone_request *request);
/* Arranges that child's first stop. */
void ptrace_start_child(struct task *t, struct task *child);
/* Ends the current stop, if there is one. */
void ptrace_resume(struct task *t, int signal);
/* Asks a seized task for a PTRACE_EVENT_STOP. */
void ptrace_interrupt(struct task *t);
/* A job-control stop of t's process has begun or ended. */
void ptrace_job_control_changed(struct task *t);
/* SIGKILL does not wait for a tracer. */
void ptrace_cancel_exit_stop(struct task *t);
/* Forgets the tracer. */
void ptrace_unlink(struct task *t);
/* The same, and lets the task go on: to run, or to be reaped. */
void ptrace_detach(struct task *t);
void ptrace_release_tracees(struct task *tracer);

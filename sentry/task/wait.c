/* Telling a parent or tracer that a child changed, and waiting to be told. */
#include <sys/wait.h>

#include "sentry/debug/ptrace.h"
#include "sentry/task/lifecycle.h"
#include "sentry/time/time.h"

enum verdict { NO_MATCH, NOTHING_YET, FOUND };

static siginfo_t describe_change(const struct task *child, int signal, int status, bool to_tracer)
{
	siginfo_t info = {.si_signo = signal};
	info.si_pid = child->tid;
	info.si_uid = child->cred->uid;
	if (status == STATUS_CONTINUED) {
		info.si_code = CLD_CONTINUED;
		info.si_status = SIGCONT;
	} else if (WIFSTOPPED(status)) {
		info.si_code = to_tracer ? CLD_TRAPPED : CLD_STOPPED;
		info.si_status = status >> 8;
	} else if (WIFEXITED(status)) {
		info.si_code = CLD_EXITED;
		info.si_status = WEXITSTATUS(status);
	} else {
		info.si_code = WCOREDUMP(status) ? CLD_DUMPED : CLD_KILLED;
		info.si_status = WTERMSIG(status);
	}
	return info;
}

static bool is_traced_by(const struct task *t, const struct process *tracer)
{
	return t->tracee && t->tracee->tracer->process == tracer;
}

bool process_notify(struct process *to, struct task *child, int signal, int status)
{
	siginfo_t info = describe_change(child, signal, status, is_traced_by(child, to));
	if (WIFSTOPPED(status))
		info.si_status &= 0x7f;
	struct usage usage;
	process_usage(child->process, &usage);
	info.si_utime = ticks_from_ktime(usage.user_time);
	info.si_stime = ticks_from_ktime(usage.system_time);
	waitq_wake(&to->child_events, WAKE_ANY);
	return signal_notify_parent(to, &info);
}

void process_report_stop(struct process *process, int signal)
{
	process->stopped = true;
	process->unreported_stop = signal;
	process->unreported_continue = false;
	if (!is_traced_by(process->leader, process->parent))
		process_notify(process->parent, process->leader, SIGCHLD, status_stopped(signal));
}

void process_report_continue(struct process *process)
{
	process->stopped = false;
	process->unreported_stop = 0;
	process->unreported_continue = true;
	process_notify(process->parent, process->leader, SIGCHLD, STATUS_CONTINUED);
}

struct search {
	struct task *waiter;
	const struct wait_request *request;
	struct wait_result *result;
};

static bool is_asked_for(const struct wait_request *request, const struct task *child)
{
	const struct process_group *group = child->process->group;
	if (request->kind == WAIT_FOR_GROUP)
		return group && group->id == request->id;
	return request->kind == WAIT_FOR_ANY || child->tid == request->id;
}

/* Fills in the result. Returns whether the news is used up. */
static bool report(const struct search *search, struct task *child, int status)
{
	struct wait_result *result = search->result;
	result->info = describe_change(child, SIGCHLD, status, is_traced_by(child, search->waiter->process));
	result->status = status;
	process_usage(child->process, &result->usage);
	usage_add(&result->usage, &child->process->reaped_children);
	return !(search->request->options & WNOWAIT);
}

static enum verdict consider_zombie(const struct search *search, struct task *child, int status)
{
	if (!(search->request->options & WEXITED))
		return NO_MATCH;
	if (!report(search, child, status))
		return FOUND;
	struct process *waiter = search->waiter->process, *process = child->process;
	if (child != process->leader || process->parent != waiter) {
		ptrace_detach(child);
		return FOUND;
	}
	usage_add(&waiter->reaped_children, &search->result->usage);
	process_reap(process);
	return FOUND;
}

static enum verdict consider_continued(const struct search *search, struct task *child)
{
	struct process *process = child->process;
	if (!(search->request->options & WCONTINUED) || !process->unreported_continue)
		return NOTHING_YET;
	if (report(search, child, STATUS_CONTINUED))
		process->unreported_continue = false;
	return FOUND;
}

static enum verdict consider_tracee(const struct search *search, struct task *child)
{
	struct process *process = child->process;
	if (!is_asked_for(search->request, child))
		return NO_MATCH;
	if ((search->request->options & __WNOTHREAD) && child->tracee->tracer != search->waiter)
		return NO_MATCH;
	if (child != process->leader && child->state == LIFE_ZOMBIE)
		return consider_zombie(search, child, process->exiting ? process->exit_status : child->exit_status);
	if (process->state == LIFE_ZOMBIE && !process->traced_zombies)
		return consider_zombie(search, child, process->exit_status);
	if (!child->tracee->unreported)
		return consider_continued(search, child);
	if (report(search, child, status_stopped(child->tracee->unreported)))
		child->tracee->unreported = 0;
	return FOUND;
}

static enum verdict consider_child(const struct search *search, struct process *child)
{
	unsigned options = search->request->options;
	struct task *leader = child->leader;
	if (is_traced_by(leader, search->waiter->process))
		return consider_tracee(search, leader);
	if (!is_asked_for(search->request, leader))
		return NO_MATCH;
	if (!(options & __WALL) && (child->exit_signal != SIGCHLD) != !!(options & __WCLONE))
		return NO_MATCH;
	if ((options & __WNOTHREAD) && child->parent_tid != search->waiter->tid)
		return NO_MATCH;
	if (child->state == LIFE_ZOMBIE && !child->traced_zombies && !leader->tracee)
		return consider_zombie(search, leader, child->exit_status);
	if (!(options & WSTOPPED) || !child->unreported_stop)
		return consider_continued(search, leader);
	if (report(search, leader, status_stopped(child->unreported_stop)))
		child->unreported_stop = 0;
	return FOUND;
}

static enum verdict search_one(const struct search *search)
{
	struct process *waiter = search->waiter->process;
	struct task *child = task_find(waiter->pids, search->request->id);
	if (!child)
		return NO_MATCH;
	if (child == child->process->leader && child->process->parent == waiter)
		return consider_child(search, child->process);
	return is_traced_by(child, waiter) ? consider_tracee(search, child) : NO_MATCH;
}

static enum verdict search_all(const struct search *search)
{
	struct process *waiter = search->waiter->process;
	enum verdict best = NO_MATCH;
	list_for_each (child, &waiter->children, struct process, in_parent) {
		enum verdict verdict = consider_child(search, child);
		if (verdict == FOUND)
			return FOUND;
		best = MAX(best, verdict);
	}
	list_for_each (thread, &waiter->threads, struct task, in_process) {
		list_for_each (tracee, &thread->tracees, struct tracee, in_tracer) {
			enum verdict verdict = consider_tracee(search, tracee->task);
			if (verdict == FOUND)
				return FOUND;
			best = MAX(best, verdict);
		}
	}
	return best;
}

int task_wait(struct task *t, const struct wait_request *request, struct wait_result *result)
{
	struct search search = {t, request, result};
	int error = 0;
	*result = (struct wait_result){0};
	/* The news and its SIGCHLD come together, so look once more after an interruption. */
	for (;;) {
		enum verdict verdict = request->kind == WAIT_FOR_PID ? search_one(&search) : search_all(&search);
		if (verdict == NO_MATCH)
			return -ECHILD;
		if (verdict == FOUND || (request->options & WNOHANG))
			return 0;
		if (error)
			return error;
		error = waitq_sleep(&t->process->child_events, WAKE_ANY, NO_DEADLINE);
	}
}

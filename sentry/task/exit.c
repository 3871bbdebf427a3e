/* How threads and processes end, and what becomes of their children. */
#include "fs/vfs/file.h"
#include "sentry/debug/ptrace.h"
#include "sentry/futex/futex.h"
#include "sentry/mm/mm.h"
#include "sentry/task/cgroup.h"
#include "sentry/task/lifecycle.h"

void task_kill(struct task *t, int status)
{
	if (t->killed || !t->fiber)
		return;
	t->killed = true;
	t->exit_status = status;
	signal_interrupt(t);
}

/* Guest code can put an interrupt off for seconds, and SIGKILL must not wait. */
static void halt_unless_memory_is_shared(struct process *process)
{
	struct mm *mm = NULL;
	uint32_t holders = 0;
	list_for_each (thread, &process->threads, struct task, in_process) {
		mm = thread->in_guest ? thread->mm : mm;
		holders += thread->mm != NULL;
	}
	if (mm && mm_holders(mm) == holders)
		space_halt(mm_space(mm));
}

void process_kill(struct process *process, int status)
{
	if (process->state != LIFE_RUNNING || process_is_init(process))
		return;
	process->got_sigkill |= status == SIGKILL;
	if (!process->exiting) {
		process->exiting = true;
		process->exit_status = status;
		process->stopped = process->unreported_continue = false;
		process->unreported_stop = 0;
	}
	list_for_each (thread, &process->threads, struct task, in_process) {
		task_kill(thread, process->exit_status);
		if (status == SIGKILL && thread->tracee)
			ptrace_cancel_exit_stop(thread);
	}
	if (status == SIGKILL)
		halt_unless_memory_is_shared(process);
}

void task_release_waiters(struct task *t)
{
	if (t->mm) {
		futex_release_task(t);
		if (t->clear_tid.va && mm_is_shared(t->mm))
			futex_clear_and_wake(t, t->clear_tid);
	}
	t->clear_tid = gaddr(0);
	if (t->vfork_parent) {
		t->vfork_parent->vfork_child = NULL;
		fiber_wake(t->vfork_parent->fiber);
		t->vfork_parent = NULL;
	}
}

void process_reap(struct process *process)
{
	struct task *leader = process->leader;
	if (leader->tracee)
		ptrace_unlink(leader);
	process->state = LIFE_REAPED;
	process->leader = NULL;
	process->parent = NULL;
	list_remove(&process->in_parent);
	process_join_group(process, NULL);
	task_release(leader);
}

void process_announce_end(struct process *process)
{
	if (process->state != LIFE_ZOMBIE || process->traced_zombies)
		return;
	struct task *leader = process->leader;
	struct process *parent = process->parent;
	if (leader->tracee && leader->tracee->tracer->process != parent) {
		process_notify(leader->tracee->tracer->process, leader, SIGCHLD, process->exit_status);
		return;
	}
	/* The parent's new program, which may be more privileged, never asked for another signal. */
	int signal = process->parent_exec_count == parent->exec_count ? process->exit_signal : SIGCHLD;
	bool unwanted = process_is_init(parent) || process_notify(parent, leader, signal, process->exit_status);
	if (unwanted && !leader->tracee)
		process_reap(process);
}

static struct process *find_reaper(const struct process *process)
{
	struct process *ancestor = process->parent;
	while (!process_is_init(ancestor) && !ancestor->is_subreaper)
		ancestor = ancestor->parent;
	struct process *first = process_is_init(ancestor) ? process_find(process->pids, 1) : NULL;
	return first && first->state == LIFE_RUNNING ? first : ancestor;
}

static void reparent_children(struct process *process)
{
	if (list_empty(&process->children))
		return;
	struct process *reaper = find_reaper(process);
	list_for_each (child, &process->children, struct process, in_parent) {
		list_remove(&child->in_parent);
		list_append(&reaper->children, &child->in_parent);
		child->parent = reaper;
		child->parent_tid = process_live_thread(reaper)->tid;
		child->exit_signal = SIGCHLD;
		group_hang_up_if_orphaned(child, process);
		process_announce_end(child);
	}
}

/* To Linux a child's parent is the thread that made it, and PR_SET_PDEATHSIG follows that. */
static void pass_children_to_sibling(struct task *t)
{
	struct task *heir = process_live_thread(t->process);
	list_for_each (child, &t->process->children, struct process, in_parent) {
		if (child->parent_tid != t->tid)
			continue;
		child->parent_tid = heir ? heir->tid : 0;
		list_for_each (thread, &child->threads, struct task, in_process) {
			if (!thread->parent_death_signal)
				continue;
			siginfo_t info = signal_info_from(t, thread->parent_death_signal);
			signal_send_process(child, &info);
		}
	}
}

static void end_process(struct process *process, int last_status)
{
	if (!process->exiting)
		process->exit_status = last_status;
	process->exiting = true;
	process->stopped = false;
	process->state = LIFE_ZOMBIE;
	signal_exit_process(process);
	struct session *session = process->group->session;
	if (process->leads_session && session->terminal)
		session->leader_exited(session);
	reparent_children(process);
	group_hang_up_if_orphaned(process, process->parent);
	if (process->on_exit)
		process->on_exit(process, process->on_exit_argument);
	process_announce_end(process);
}

static void become_zombie(struct task *t)
{
	struct process *process = t->process;
	t->usage.system_time = fiber_run_time(t->fiber);
	t->usage.switches = fiber_sleep_count(t->fiber);
	t->fiber = NULL;
	t->state = LIFE_ZOMBIE;
	usage_add(&process->ended_threads, &t->usage);
	cgroup_note_exit(t);
	list_remove(&t->in_process);
	process->thread_count--;
	pass_children_to_sibling(t);

	if (t != process->leader && t->tracee) {
		process->traced_zombies++;
		process_notify(t->tracee->tracer->process, t, SIGCHLD, t->exit_status);
	} else if (t != process->leader) {
		task_release(t);
	}
	if (process->thread_count == 0)
		end_process(process, t->exit_status);
	else if (process->thread_count == 1 && process->execing)
		fiber_wake(process->execing->fiber);
	waitq_wake(&process->events, POLL_READABLE);
}

void task_exit(struct task *t)
{
	if (t->tracee)
		ptrace_exit_stop(t);
	signal_exit_task(t);
	task_release_waiters(t);
	task_drop_resources(t);
	ptrace_release_tracees(t);
	become_zombie(t);
}

static void renumber(struct task *t, pid_t tid)
{
	tree_remove(&t->pids->tasks, &t->by_id);
	t->tid = tid;
	tree_insert(&t->pids->tasks, &t->by_id, tid);
}

static void replace_leader(struct task *t)
{
	struct process *process = t->process;
	struct task *old = process->leader;
	list_for_each (child, &process->children, struct process, in_parent)
		child->parent_tid = process->pid;
	if (old->tracee) {
		waitq_wake(&old->tracee->tracer->process->child_events, WAKE_ANY);
		ptrace_unlink(old);
	}
	renumber(old, t->tid);
	renumber(t, process->pid);
	t->start_time = old->start_time;
	process->leader = t;
	task_release(old);
}

int task_become_only_thread(struct task *t)
{
	struct process *process = t->process;
	if (t->killed)
		return -EINTR;
	process->execing = t;
	list_for_each (thread, &process->threads, struct task, in_process)
		if (thread != t)
			task_kill(thread, 0);
	int error = 0;
	while (process->thread_count > 1 && !error)
		error = signal_sleep_killable(t);
	process->execing = NULL;
	if (!error && process->leader != t)
		replace_leader(t);
	return error;
}

/* Making threads and processes from an existing task, and ceasing to share with them. */
#include <linux/capability.h>
#include <linux/sched.h>
#include <string.h>

#include "fs/vfs/fdtable.h"
#include "fs/vfs/vfs.h"
#include "kernel/caller.h"
#include "sentry/debug/ptrace.h"
#include "sentry/ipc/ipc.h"
#include "sentry/mm/mm.h"
#include "sentry/task/cgroup.h"
#include "sentry/task/descriptors.h"
#include "sentry/task/lifecycle.h"
#include "sentry/task/pidfd.h"
#include "sentry/task/seccomp.h"

static const struct {
	uint64_t flag;
	const char *name;
} missing_namespaces[] = {
	{CLONE_NEWUSER, "user"}, {CLONE_NEWNS, "mount"},      {CLONE_NEWPID, "pid"},   {CLONE_NEWNET, "network"},
	{CLONE_NEWIPC, "ipc"},	 {CLONE_NEWCGROUP, "cgroup"}, {CLONE_NEWTIME, "time"},
};

#define NAMESPACE_FLAGS \
	(CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWCGROUP | CLONE_NEWTIME | \
	 CLONE_NEWUTS)

static int check_namespaces(const struct task *t, uint64_t flags)
{
	if (!(flags & NAMESPACE_FLAGS))
		return 0;
	if (!(flags & CLONE_NEWUSER) && !cred_capable(t->cred, CAP_SYS_ADMIN))
		return -EPERM;
	for (size_t i = 0; i < ARRAY_SIZE(missing_namespaces); i++) {
		if (flags & missing_namespaces[i].flag) {
			note_unsupported("new %s namespace", missing_namespaces[i].name);
			return -EINVAL;
		}
	}
	return 0;
}

static bool lacks(uint64_t flags, uint64_t flag, uint64_t needed)
{
	return (flags & flag) && !(flags & needed);
}

static int check_flags(const struct task *t, uint64_t flags)
{
	if (lacks(flags, CLONE_THREAD, CLONE_SIGHAND) || lacks(flags, CLONE_SIGHAND, CLONE_VM))
		return -EINVAL;
	if ((flags & CLONE_FS) && (flags & (CLONE_NEWNS | CLONE_NEWUSER)))
		return -EINVAL;
	if ((flags & CLONE_PIDFD) && (flags & CLONE_DETACHED))
		return -EINVAL;
	return check_namespaces(t, flags);
}

static bool exceeds_user_limit(const struct task *t)
{
	uint64_t limit = task_rlimit(t, RLIMIT_NPROC);
	if (totals.tasks < limit || t->cred->uid == 0 || cred_capable(t->cred, CAP_SYS_RESOURCE) ||
	    cred_capable(t->cred, CAP_SYS_ADMIN))
		return false;
	uint64_t count = 0;
	for (struct task *other = task_next(t->pids, 0); other; other = task_next(t->pids, other->tid))
		count += other->cred->uid == t->cred->uid;
	return count >= limit;
}

static struct uts_namespace *copy_uts(const struct uts_namespace *uts)
{
	struct uts_namespace *copy = uts_namespace_create(uts->host_name);
	if (copy)
		memcpy(copy->domain_name, uts->domain_name, sizeof copy->domain_name);
	return copy;
}

static void inherit_scheduling(struct scheduling *child, const struct scheduling *parent)
{
	*child = *parent;
	child->default_timer_slack = parent->timer_slack;
	if (!child->reset_on_fork)
		return;
	child->reset_on_fork = false;
	child->nice = MAX(child->nice, 0);
}

static void inherit_attributes(struct task *child, struct task *t)
{
	child->cred = cred_get(t->cred);
	child->pids = t->pids;
	child->cgroup = cgroup_get(t->cgroup);
	child->mounts = mount_namespace_get(t->mounts);
	child->personality = t->personality;
	child->machine_check_policy = t->machine_check_policy;
	memcpy(child->name, t->name, sizeof child->name);
	inherit_scheduling(&child->scheduling, &t->scheduling);
	task_set_program(child, t->program);
}

static int inherit_resources(struct task *child, struct task *t, uint64_t flags)
{
	child->uts = flags & CLONE_NEWUTS ? copy_uts(t->uts) : uts_namespace_get(t->uts);
	child->fds = flags & CLONE_FILES ? fdtable_get(t->fds) : fdtable_copy(t->fds);
	child->fs = flags & CLONE_FS ? fs_context_get(t->fs) : fs_context_copy(t->fs);
	if (!child->uts || !child->fds || !child->fs)
		return -ENOMEM;
	int error = 0;
	if (flags & CLONE_THREAD)
		child->process = process_get(t->process);
	else
		error = process_allocate(child, t->process, flags);
	if (error)
		return error;
	struct mm *mm = NULL;
	if (flags & CLONE_VM)
		mm = mm_get(t->mm);
	else
		error = mm_fork(t->mm, &mm);
	if (!error)
		child->mm = mm;
	return error;
}

static int inherit_processor(struct task *child, struct task *t, const struct clone_request *request)
{
	child->context = context_create(mm_space(child->mm));
	if (!child->context)
		return -ENOMEM;
	_Alignas(64) char xstate[XSTATE_MAX_BYTES];
	context_get_xstate(t->context, xstate);
	/* A guest that scribbled on its own saved state gives its child the initial one. */
	context_set_xstate(child->context, xstate);
	struct user_regs_struct *regs = context_regs(child->context);
	*regs = *context_regs(t->context);
	regs->rax = 0;
	if (request->stack)
		regs->rsp = request->stack;
	if (request->flags & CLONE_SETTLS)
		regs->fs_base = request->tls;
	return 0;
}

static pid_t choose_tid(const struct task *t, pid_t wanted)
{
	if (cgroup_is_full(t->cgroup))
		return -EAGAIN;
	if (!wanted)
		return pid_allocate(t->pids);
	if (!cred_capable(t->cred, CAP_SYS_ADMIN) && !cred_capable(t->cred, CAP_CHECKPOINT_RESTORE))
		return -EPERM;
	return pid_is_free(t->pids, wanted) ? wanted : -EEXIST;
}

/* The last steps that can fail. The descriptor is found before the fiber starts, so that installing it cannot. */
static int start_with_pidfd(struct task *child, struct task *t, const struct clone_request *request)
{
	AUTO_FILE struct file *pidfd = pidfd_create(child, request->flags & CLONE_THREAD ? PIDFD_THREAD : 0);
	if (!pidfd)
		return -ENOMEM;
	int fd = fdtable_find_free(t->fds, 0, task_rlimit(t, RLIMIT_NOFILE));
	if (fd < 0)
		return fd;
	int error = copy_out(t->mm, request->pidfd, &fd, sizeof fd);
	if (!error)
		error = task_start(child);
	if (!error && fd_install(t, pidfd, O_CLOEXEC) != fd)
		task_kill(child, SIGKILL);
	return error;
}

/* Whether the group may have been signalled while the child was being made. A timer's signal would starve fork. */
static bool child_may_have_missed_signal(const struct task *t)
{
	const sigmask_t for_jobs = SIGNAL_BIT(SIGINT) | SIGNAL_BIT(SIGQUIT) | SIGNAL_BIT(SIGTERM) | SIGNAL_BIT(SIGHUP) |
				   SIGNAL_BIT(SIGSTOP) | SIGNAL_BIT(SIGTSTP) | SIGNAL_BIT(SIGTTIN) |
				   SIGNAL_BIT(SIGTTOU);
	const struct process_signals *shared = &t->process->signals;
	return fiber_interrupted() && (shared->stop_signal || (shared->queue.pending & ~t->signals.blocked & for_jobs));
}

static int build(struct task *child, struct task *t, const struct clone_request *request)
{
	inherit_attributes(child, t);
	int error = inherit_resources(child, t, request->flags);
	if (!error)
		error = inherit_processor(child, t, request);
	if (!error && (t->killed || child_may_have_missed_signal(t)))
		error = -ERESTARTNOINTR;
	if (!error)
		error = ptrace_prepare_child(t, child, request);
	if (error)
		return error;
	child->tid = choose_tid(t, request->chosen_tid);
	if (child->tid < 0)
		return child->tid;
	return request->flags & CLONE_PIDFD ? start_with_pidfd(child, t, request) : task_start(child);
}

static void publish(struct task *child, struct task *t, const struct clone_request *request)
{
	struct process *parent = t->process;
	if (request->flags & CLONE_THREAD) {
		parent = NULL;
	} else if (request->flags & CLONE_PARENT) {
		child->process->exit_signal = parent->exit_signal;
		child->process->parent_tid = parent->parent_tid;
		child->process->parent_exec_count = parent->parent_exec_count;
		parent = parent->parent;
	} else {
		child->process->exit_signal = request->exit_signal;
		child->process->parent_tid = t->tid;
		child->process->parent_exec_count = parent->exec_count;
	}
	/* Only now, since a sibling may have filtered every thread while this one slept. */
	seccomp_inherit(child, t);
	signal_init_task(child, t, request->flags);
	task_publish(child, parent, t->process->group);
	if (child->tracee)
		ptrace_start_child(t, child);

	/* Linux ignores a fault in either store. */
	if (request->flags & CLONE_PARENT_SETTID)
		(void)!copy_out(t->mm, request->parent_tid, &child->tid, sizeof child->tid);
	if (request->flags & CLONE_CHILD_SETTID)
		(void)!copy_out(child->mm, request->child_tid, &child->tid, sizeof child->tid);
	if (request->flags & CLONE_CHILD_CLEARTID)
		child->clear_tid = request->child_tid;
	if (request->flags & CLONE_VFORK) {
		child->vfork_parent = t;
		t->vfork_child = child;
	}
}

static void await_vfork_child(struct task *t)
{
	while (t->vfork_child && signal_sleep_killable(t) == 0)
		continue;
	if (t->vfork_child)
		t->vfork_child->vfork_parent = NULL;
	t->vfork_child = NULL;
}

long task_clone(struct task *t, const struct clone_request *request)
{
	int error = check_flags(t, request->flags);
	if (error)
		return error;
	if ((request->flags & CLONE_SETTLS) && request->tls >= USER_ADDRESS_END)
		return -EPERM;
	/* A signal sent to the group before the child joins it must be dealt with first. */
	if (fiber_interrupted())
		return -ERESTARTNOINTR;
	if (exceeds_user_limit(t))
		return -EAGAIN;
	struct task *child;
	error = task_allocate(&child);
	if (error)
		return error;
	error = build(child, t, request);
	if (error) {
		if (child->tracee)
			ptrace_unlink(child);
		task_discard(child);
		return error;
	}
	publish(child, t, request);

	pid_t tid = child->tid;
	if (t->tracee)
		ptrace_report_clone(t, request, tid);
	if (request->flags & CLONE_VFORK) {
		await_vfork_child(t);
		if (t->tracee)
			ptrace_report_vfork_done(t, tid);
	}
	return tid;
}

static int unshare_directories(struct task *t)
{
	struct fs_context *shared = t->fs, *copy = fs_context_copy(shared);
	if (!copy)
		return -ENOMEM;
	t->fs = copy;
	fs_context_put(shared);
	return 0;
}

static int unshare_uts(struct task *t)
{
	struct uts_namespace *copy = copy_uts(t->uts);
	if (!copy)
		return -ENOMEM;
	uts_namespace_put(t->uts);
	t->uts = copy;
	return 0;
}

int task_unshare(struct task *t, uint64_t flags)
{
	const uint64_t only_when_alone = CLONE_THREAD | CLONE_SIGHAND | CLONE_VM;
	if (flags & ~(NAMESPACE_FLAGS | only_when_alone | CLONE_FS | CLONE_FILES | CLONE_SYSVSEM))
		return -EINVAL;
	if ((flags & only_when_alone) && t->process->thread_count > 1)
		return -EINVAL;
	if ((flags & (CLONE_SIGHAND | CLONE_VM)) && mm_is_shared(t->mm))
		return -EINVAL;
	int error = check_namespaces(t, flags);
	if (!error && (flags & CLONE_FS))
		error = unshare_directories(t);
	if (!error && (flags & CLONE_FILES))
		error = fdtable_unshare(&t->fds);
	if (!error && (flags & CLONE_NEWUTS))
		error = unshare_uts(t);
	/* The list is the process's, and other threads may be waiting with it. */
	if (!error && (flags & CLONE_SYSVSEM) && t->process->thread_count == 1)
		semaphores_undo(t->process);
	return error;
}

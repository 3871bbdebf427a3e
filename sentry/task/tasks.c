/* The task and process objects: making, publishing and freeing them, and what they have used. */
#include <linux/capability.h>
#include <linux/prctl.h>
#include <sched.h>
#include <string.h>

#include "fs/vfs/fdtable.h"
#include "fs/vfs/vfs.h"
#include "runtime/charge.h"
#include "runtime/clock.h"
#include "sentry/mm/mm.h"
#include "sentry/task/cgroup.h"
#include "sentry/task/lifecycle.h"
#include "sentry/task/seccomp.h"

#define DEFAULT_TIMER_SLACK (50 * NS_PER_US)
#define DEFAULT_COREDUMP_FILTER 0x33

struct task_totals totals = {.task_limit = 1024, .cpus = 1};

const struct task_totals *task_totals(void)
{
	return &totals;
}

struct task *task_get(struct task *t)
{
	refcount_get(&t->refs);
	return t;
}

void task_put(struct task *t)
{
	if (!t || !refcount_put(&t->refs))
		return;
	seccomp_release(t);
	cred_put(t->cred);
	uts_namespace_put(t->uts);
	cgroup_put(t->cgroup);
	process_put(t->process);
	heap_free(t);
}

struct process *process_get(struct process *process)
{
	refcount_get(&process->refs);
	return process;
}

void process_put(struct process *process)
{
	if (!process || !refcount_put(&process->refs))
		return;
	signal_free_process(process);
	heap_free(process);
}

int task_allocate(struct task **made)
{
	if (totals.tasks >= totals.task_limit)
		return -EAGAIN;
	struct task *t = heap_alloc(sizeof *t);
	if (!t)
		return -ENOMEM;
	t->refs = 1;
	t->syscall = NOT_IN_SYSCALL;
	t->start_time = clock_monotonic();
	t->machine_check_policy = PR_MCE_KILL_DEFAULT;
	t->scheduling.timer_slack = t->scheduling.default_timer_slack = DEFAULT_TIMER_SLACK;
	for (uint32_t cpu = 0; cpu < totals.cpus; cpu++)
		t->scheduling.affinity[cpu / 64] |= 1UL << cpu % 64;
	list_init(&t->in_process);
	list_init(&t->tracees);
	totals.tasks++;
	*made = t;
	return 0;
}

static void set_default_limits(struct rlimit limits[RLIM_NLIMITS])
{
	for (int resource = 0; resource < RLIM_NLIMITS; resource++)
		limits[resource] = (struct rlimit){RLIM_INFINITY, RLIM_INFINITY};
	limits[RLIMIT_STACK].rlim_cur = 8 << 20;
	limits[RLIMIT_CORE].rlim_cur = 0;
	limits[RLIMIT_NOFILE] = (struct rlimit){1 << 14, FD_CEILING};
	limits[RLIMIT_NPROC] = (struct rlimit){totals.task_limit, totals.task_limit};
	limits[RLIMIT_SIGPENDING] = (struct rlimit){1 << 14, 1 << 14};
	limits[RLIMIT_MEMLOCK] = (struct rlimit){8 << 20, 8 << 20};
	limits[RLIMIT_MSGQUEUE] = (struct rlimit){819200, 819200};
	limits[RLIMIT_NICE] = limits[RLIMIT_RTPRIO] = (struct rlimit){0, 0};
}

int process_allocate(struct task *t, struct process *parent, uint64_t clone_flags)
{
	struct process *process = heap_alloc(sizeof *process);
	if (!process)
		return -ENOMEM;
	process->refs = 1;
	process->leader = t;
	process->pids = t->pids;
	process->start_time = t->start_time;
	process->exit_signal = SIGCHLD;
	list_init(&process->threads);
	list_init(&process->children);
	list_init(&process->in_parent);
	list_init(&process->in_group);
	waitq_init(&process->child_events);
	waitq_init(&process->events);
	if (parent) {
		memcpy(process->rlimits, parent->rlimits, sizeof process->rlimits);
		process->terminal_detached = parent->terminal_detached;
		process->oom_score_adjust = parent->oom_score_adjust;
		process->huge_pages_disabled = parent->huge_pages_disabled;
		process->barriers = parent->barriers;
		process->coredump_filter = parent->coredump_filter;
	} else {
		process->coredump_filter = DEFAULT_COREDUMP_FILTER;
		set_default_limits(process->rlimits);
	}
	t->process = process;
	return signal_init_process(process, parent, clone_flags);
}

void task_discard(struct task *t)
{
	if (t->process && t->process->leader == t)
		signal_exit_process(t->process);
	task_drop_resources(t);
	totals.tasks--;
	task_put(t);
}

void task_publish(struct task *t, struct process *parent, struct process_group *group)
{
	struct process *process = t->process;
	tree_insert(&t->pids->tasks, &t->by_id, t->tid);
	list_append(&process->threads, &t->in_process);
	process->thread_count++;
	totals.forks++;
	cgroup_admit(t);
	if (process->leader != t)
		return;
	process->pid = t->tid;
	process->parent = parent;
	if (parent)
		list_append(&parent->children, &process->in_parent);
	process_join_group(process, group);
}

void task_release(struct task *t)
{
	t->state = LIFE_REAPED;
	tree_remove(&t->pids->tasks, &t->by_id);
	cgroup_dismiss(t);
	totals.tasks--;
	waitq_wake(&t->process->events, POLL_READABLE | POLLHUP);
	task_put(t);
}

static uint64_t peak_resident_bytes(struct task *t)
{
	struct mm_usage memory = {0};
	if (t->mm)
		mm_usage(t->mm, &memory);
	return MAX(t->usage.peak_resident_bytes, memory.peak_resident_bytes);
}

void task_note_peak_memory(struct task *t)
{
	t->usage.peak_resident_bytes = peak_resident_bytes(t);
}

void task_drop_address_space(struct task *t)
{
	struct context *context = t->context;
	struct mm *mm = t->mm;
	task_note_peak_memory(t);
	cgroup_collect_surplus(t);
	t->was_undumpable = !task_is_dumpable(t);
	t->context = NULL;
	t->mm = NULL;
	if (context) {
		t->usage.user_time += context_cpu_time(context);
		context_destroy(context);
	}
	mm_put(mm);
}

void task_set_program(struct task *t, struct file *program)
{
	struct file *old = t->program;
	t->program = program && inode_deny_write(program->inode) == 0 ? file_get(program) : NULL;
	if (old)
		inode_allow_write(old->inode);
	file_put(old);
}

void task_drop_resources(struct task *t)
{
	task_drop_address_space(t);
	task_set_program(t, NULL);
	struct fdtable *fds = t->fds;
	t->fds = NULL;
	fdtable_put(fds);
	struct fs_context *fs = t->fs;
	t->fs = NULL;
	fs_context_put(fs);
	struct mount_namespace *mounts = t->mounts;
	t->mounts = NULL;
	mount_namespace_put(mounts);
}

struct task *process_live_thread(struct process *process)
{
	list_for_each (thread, &process->threads, struct task, in_process)
		if (thread->mm)
			return thread;
	return list_first(&process->threads, struct task, in_process);
}

bool task_is_dumpable(const struct task *t)
{
	if (t->mm)
		return mm_image(t->mm)->dumpable == 1;
	return !t->was_undumpable || t->state != LIFE_RUNNING;
}

bool task_may_inspect(const struct task *t, struct task *target, bool by_filesystem_ids)
{
	if (t->process == target->process || cred_capable(t->cred, CAP_SYS_PTRACE))
		return true;
	const struct cred *ours = t->cred, *theirs = target->cred;
	uint32_t uid = by_filesystem_ids ? ours->fsuid : ours->uid;
	uint32_t gid = by_filesystem_ids ? ours->fsgid : ours->gid;
	if (uid != theirs->uid || uid != theirs->euid || uid != theirs->suid)
		return false;
	if (gid != theirs->gid || gid != theirs->egid || gid != theirs->sgid)
		return false;
	if (!task_is_dumpable(target))
		return false;
	return !(theirs->cap_permitted & ~(by_filesystem_ids ? ours->cap_effective : ours->cap_permitted));
}

void task_set_cred(struct task *t, struct cred *cred)
{
	const struct cred *old = t->cred;
	if (old->euid != cred->euid || old->egid != cred->egid || old->fsuid != cred->fsuid ||
	    old->fsgid != cred->fsgid || (cred->cap_permitted & ~old->cap_permitted)) {
		if (t->mm)
			mm_image(t->mm)->dumpable = 0;
		t->parent_death_signal = 0;
	}
	cred_put(t->cred);
	t->cred = cred;
}

void usage_add(struct usage *sum, const struct usage *part)
{
	sum->user_time += part->user_time;
	sum->system_time += part->system_time;
	sum->faults += part->faults;
	sum->switches += part->switches;
	sum->peak_resident_bytes = MAX(sum->peak_resident_bytes, part->peak_resident_bytes);
}

static ktime_t user_time(struct task *t)
{
	return t->usage.user_time + (t->context ? context_cpu_time(t->context) : 0);
}

static ktime_t system_time(struct task *t)
{
	return t->usage.system_time + (t->fiber ? fiber_run_time(t->fiber) : 0);
}

void task_usage(struct task *t, struct usage *usage)
{
	*usage = t->usage;
	usage->user_time = user_time(t);
	usage->system_time = system_time(t);
	usage->switches += t->fiber ? fiber_sleep_count(t->fiber) : 0;
	usage->peak_resident_bytes = peak_resident_bytes(t);
}

void process_usage(struct process *process, struct usage *usage)
{
	*usage = process->ended_threads;
	list_for_each (thread, &process->threads, struct task, in_process) {
		struct usage part;
		task_usage(thread, &part);
		usage_add(usage, &part);
	}
}

ktime_t task_cpu_time(struct task *t)
{
	return user_time(t) + system_time(t);
}

ktime_t process_cpu_time(struct process *process)
{
	ktime_t sum = process->ended_threads.user_time + process->ended_threads.system_time;
	list_for_each (thread, &process->threads, struct task, in_process)
		sum += task_cpu_time(thread);
	return sum;
}

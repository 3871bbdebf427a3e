/* Resource limits, and what has been used. */
#include <linux/capability.h>
#include <sys/times.h>

#include "fs/vfs/fdtable.h"
#include "sentry/mm/mm.h"
#include "sentry/syscalls/structures.h"
#include "sentry/syscalls/syscall.h"
#include "sentry/time/time.h"

static bool may_set_limits_of(const struct task *t, const struct task *target)
{
	const struct cred *ours = t->cred, *theirs = target->cred;
	if (t == target || cred_capable(ours, CAP_SYS_RESOURCE))
		return true;
	return ours->uid == theirs->uid && ours->uid == theirs->euid && ours->uid == theirs->suid &&
	       ours->gid == theirs->gid && ours->gid == theirs->egid && ours->gid == theirs->sgid;
}

static int set_limit(struct task *t, struct process *process, unsigned resource, struct rlimit limit)
{
	struct rlimit old = process->rlimits[resource];
	if (limit.rlim_cur > limit.rlim_max)
		return -EINVAL;
	if (resource == RLIMIT_NOFILE && limit.rlim_max > FD_CEILING)
		return -EPERM;
	if (limit.rlim_max > old.rlim_max && !cred_capable(t->cred, CAP_SYS_RESOURCE))
		return -EPERM;
	process->rlimits[resource] = limit;
	bool has_timers = process->state == LIFE_RUNNING && !process_is_init(process);
	int error = resource == RLIMIT_CPU && has_timers ? time_apply_cpu_limit(process) : 0;
	if (error)
		process->rlimits[resource] = old;
	return error;
}

static long exchange_limit(struct task *t, pid_t pid, unsigned resource, gaddr_t from, gaddr_t to)
{
	struct rlimit limit;
	if (from.va && copy_in(t->mm, &limit, from, sizeof limit))
		return -EFAULT;
	struct task *target = task_or_self(t, pid);
	if (!target)
		return -ESRCH;
	if (!may_set_limits_of(t, target))
		return -EPERM;
	if (resource >= RLIM_NLIMITS)
		return -EINVAL;
	struct rlimit old = target->process->rlimits[resource];
	int error = from.va ? set_limit(t, target->process, resource, limit) : 0;
	return error || !to.va ? error : copy_out(t->mm, to, &old, sizeof old);
}

SYSCALL(prlimit64, pid_t, pid, unsigned, resource, gaddr_t, from, gaddr_t, to)
{
	return exchange_limit(t, pid, resource, from, to);
}

SYSCALL(getrlimit, unsigned, resource, gaddr_t, to)
{
	if (resource >= RLIM_NLIMITS)
		return -EINVAL;
	return copy_out(t->mm, to, &t->process->rlimits[resource], sizeof(struct rlimit));
}

SYSCALL(setrlimit, unsigned, resource, gaddr_t, from)
{
	return from.va ? exchange_limit(t, 0, resource, from, gaddr(0)) : -EFAULT;
}

SYSCALL(getrusage, int, who, gaddr_t, to)
{
	struct usage usage = t->process->reaped_children;
	if (who == RUSAGE_SELF)
		process_usage(t->process, &usage);
	else if (who == RUSAGE_THREAD)
		task_usage(t, &usage);
	else if (who != RUSAGE_CHILDREN)
		return -EINVAL;
	return usage_out(t, to, &usage);
}

SYSCALL(times, gaddr_t, to)
{
	if (to.va) {
		struct usage own, *children = &t->process->reaped_children;
		process_usage(t->process, &own);
		struct tms times = {ticks_from_ktime(own.user_time), ticks_from_ktime(own.system_time),
				    ticks_from_ktime(children->user_time), ticks_from_ktime(children->system_time)};
		if (copy_out(t->mm, to, &times, sizeof times))
			return -EFAULT;
	}
	return ticks_from_ktime(clock_monotonic());
}

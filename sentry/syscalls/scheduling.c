/*
 * Policies and processors. The host decides what runs, so the fair policies and affinities are hints, which are
 * checked, kept and inherited as on Linux. A real-time policy would be a promise, and is refused as in a cgroup with no
 * budget.
 */
#include <linux/capability.h>
#include <linux/sched.h>
#include <string.h>

#include "abi/scheduling.h"
#include "kernel/caller.h"
#include "sentry/mm/mm.h"
#include "sentry/syscalls/priority.h"
#include "sentry/syscalls/structures.h"
#include "sentry/syscalls/syscall.h"
#include "sentry/time/time.h"

#define MAX_REALTIME_PRIORITY 99
#define FAIR_SLICE (3 * NS_PER_MS)
#define LEAST_RUNTIME 1024
#define KEEP_POLICY (-1)

static bool is_realtime(int policy)
{
	return policy == SCHED_FIFO || policy == SCHED_RR;
}

static bool is_fair(int policy)
{
	return policy == SCHED_NORMAL || policy == SCHED_BATCH;
}

static bool is_policy(int policy)
{
	return is_realtime(policy) || is_fair(policy) || policy == SCHED_IDLE || policy == SCHED_DEADLINE;
}

static int find_target(struct task *t, pid_t tid, struct task **target)
{
	if (tid < 0)
		return -EINVAL;
	*target = task_or_self(t, tid);
	return *target ? 0 : -ESRCH;
}

static bool is_valid(const struct scheduling *wanted)
{
	if (!is_policy(wanted->policy) || (unsigned)wanted->priority > MAX_REALTIME_PRIORITY ||
	    is_realtime(wanted->policy) != (wanted->priority != 0))
		return false;
	return wanted->policy != SCHED_DEADLINE ||
	       (wanted->runtime >= LEAST_RUNTIME && wanted->runtime <= wanted->deadline &&
		wanted->deadline <= wanted->period && wanted->period <= INT64_MAX);
}

static bool needs_privilege(const struct task *target, const struct scheduling *wanted)
{
	const struct scheduling *old = &target->scheduling;
	bool leaves_idle = old->policy == SCHED_IDLE && wanted->policy != SCHED_IDLE;
	if ((wanted->nice < old->nice || leaves_idle) && !nice_is_within_limit(target, wanted->nice))
		return true;
	return old->reset_on_fork && !wanted->reset_on_fork;
}

static int change_policy(struct task *t, struct task *target, const struct scheduling *wanted)
{
	if (!is_valid(wanted))
		return -EINVAL;
	if (is_realtime(wanted->policy) || wanted->policy == SCHED_DEADLINE) {
		note_unsupported("real-time scheduling");
		return -EPERM;
	}
	if (!may_schedule(t, target) || (needs_privilege(target, wanted) && !cred_capable(t->cred, CAP_SYS_NICE)))
		return -EPERM;
	target->scheduling = *wanted;
	return 0;
}

static int set_scheduler(struct task *t, pid_t tid, int policy, gaddr_t parameters)
{
	int priority;
	if (!parameters.va || tid < 0)
		return -EINVAL;
	if (copy_in(t->mm, &priority, parameters, sizeof priority))
		return -EFAULT;
	struct task *target = task_or_self(t, tid);
	if (!target)
		return -ESRCH;
	struct scheduling wanted = target->scheduling;
	wanted.priority = priority;
	wanted.runtime = wanted.deadline = wanted.period = 0;
	if (policy != KEEP_POLICY) {
		wanted.policy = policy & ~SCHED_RESET_ON_FORK;
		wanted.reset_on_fork = policy & SCHED_RESET_ON_FORK;
	}
	return change_policy(t, target, &wanted);
}

SYSCALL(sched_setscheduler, pid_t, tid, int, policy, gaddr_t, parameters)
{
	return policy < 0 ? -EINVAL : set_scheduler(t, tid, policy, parameters);
}

SYSCALL(sched_setparam, pid_t, tid, gaddr_t, parameters)
{
	return set_scheduler(t, tid, KEEP_POLICY, parameters);
}

SYSCALL(sched_getscheduler, pid_t, tid)
{
	struct task *target;
	int error = find_target(t, tid, &target);
	return error ? error : target->scheduling.policy | (target->scheduling.reset_on_fork ? SCHED_RESET_ON_FORK : 0);
}

SYSCALL(sched_getparam, pid_t, tid, gaddr_t, parameters)
{
	struct task *target;
	int error = parameters.va ? find_target(t, tid, &target) : -EINVAL;
	return error ? error : copy_out(t->mm, parameters, &target->scheduling.priority, sizeof(int));
}

static int attributes_in(struct task *t, struct scheduling_attributes *attributes, gaddr_t from)
{
	uint32_t size;
	if (copy_in(t->mm, &size, from, sizeof size))
		return -EFAULT;
	size = size ? size : SCHEDULING_ATTRIBUTES_FIRST_SIZE;
	int error = size < SCHEDULING_ATTRIBUTES_FIRST_SIZE
			    ? -E2BIG
			    : extensible_in(t, attributes, sizeof *attributes, from, size);
	size = sizeof *attributes;
	if (error == -E2BIG && copy_out(t->mm, from, &size, sizeof size))
		return -EFAULT;
	return error;
}

SYSCALL(sched_setattr, pid_t, tid, gaddr_t, from, unsigned, flags)
{
	struct scheduling_attributes attributes;
	struct task *target;
	int error = !from.va || tid < 0 || flags ? -EINVAL : attributes_in(t, &attributes, from);
	if (!error)
		error = find_target(t, tid, &target);
	if (error)
		return error;
	if (attributes.flags & ~(uint64_t)SCHED_FLAG_ALL)
		return -EINVAL;
	if (attributes.flags & SCHED_FLAG_UTIL_CLAMP)
		return -EOPNOTSUPP;
	struct scheduling wanted = target->scheduling;
	if (!(attributes.flags & SCHED_FLAG_KEEP_POLICY)) {
		wanted.policy = (int)attributes.policy;
		wanted.reset_on_fork = attributes.flags & SCHED_FLAG_RESET_ON_FORK;
	}
	if (!(attributes.flags & SCHED_FLAG_KEEP_PARAMS)) {
		bool has_deadline = wanted.policy == SCHED_DEADLINE;
		wanted.priority = (int)attributes.priority;
		wanted.nice = is_fair(wanted.policy) ? nice_clamp(attributes.nice) : wanted.nice;
		wanted.runtime = has_deadline ? attributes.runtime : 0;
		wanted.deadline = has_deadline ? attributes.deadline : 0;
		wanted.period = has_deadline && attributes.period ? attributes.period : wanted.deadline;
	}
	return change_policy(t, target, &wanted);
}

SYSCALL(sched_getattr, pid_t, tid, gaddr_t, to, unsigned, size, unsigned, flags)
{
	if (!to.va || size < SCHEDULING_ATTRIBUTES_FIRST_SIZE || size > PAGE_BYTES || flags)
		return -EINVAL;
	struct task *target;
	int error = find_target(t, tid, &target);
	if (error)
		return error;
	const struct scheduling *now = &target->scheduling;
	struct scheduling_attributes attributes = {
		.size = MIN(size, sizeof attributes),
		.policy = now->policy,
		.flags = now->reset_on_fork ? SCHED_FLAG_RESET_ON_FORK : 0,
		.nice = now->nice,
		.priority = now->priority,
		.runtime = now->runtime,
		.deadline = now->deadline,
		.period = now->period,
	};
	return copy_out(t->mm, to, &attributes, attributes.size);
}

SYSCALL(sched_get_priority_max, int, policy)
{
	return is_policy(policy) ? is_realtime(policy) * MAX_REALTIME_PRIORITY : -EINVAL;
}

SYSCALL(sched_get_priority_min, int, policy)
{
	return is_policy(policy) ? is_realtime(policy) : -EINVAL;
}

SYSCALL(sched_rr_get_interval, pid_t, tid, gaddr_t, to)
{
	struct task *target;
	int error = find_target(t, tid, &target);
	if (error)
		return error;
	return timespec_out(t, to, FAIR_SLICE);
}

SYSCALL(sched_yield)
{
	fiber_yield();
	return 0;
}

static size_t affinity_bytes(void)
{
	return align_up(task_totals()->cpus, 64) / 8;
}

SYSCALL(sched_getaffinity, pid_t, tid, unsigned, size, gaddr_t, to)
{
	if (size < affinity_bytes() || size % sizeof(uint64_t))
		return -EINVAL;
	const struct task *target = task_or_self(t, tid);
	if (!target)
		return -ESRCH;
	return copy_out(t->mm, to, target->scheduling.affinity, affinity_bytes()) ? -EFAULT : (long)affinity_bytes();
}

SYSCALL(sched_setaffinity, pid_t, tid, unsigned, size, gaddr_t, from)
{
	uint64_t mask[MAX_CPUS / 64] = {0}, any = 0;
	if (copy_in(t->mm, mask, from, MIN(size, affinity_bytes())))
		return -EFAULT;
	struct task *target = task_or_self(t, tid);
	if (!target)
		return -ESRCH;
	if (!may_schedule(t, target))
		return -EPERM;
	uint32_t cpus = task_totals()->cpus;
	if (cpus % 64)
		mask[cpus / 64] &= (1UL << cpus % 64) - 1;
	for (size_t i = 0; i < ARRAY_SIZE(mask); i++)
		any |= mask[i];
	if (!any)
		return -EINVAL;
	memcpy(target->scheduling.affinity, mask, sizeof mask);
	return 0;
}

/* The guest's processors are not the host's: a task counts as running on the first that it may use. */
SYSCALL(getcpu, gaddr_t, cpu_address, gaddr_t, node_address)
{
	uint32_t cpu = 0, node = 0;
	while (!(t->scheduling.affinity[cpu / 64] >> cpu % 64 & 1))
		cpu++;
	if (cpu_address.va && copy_out(t->mm, cpu_address, &cpu, sizeof cpu))
		return -EFAULT;
	return node_address.va ? copy_out(t->mm, node_address, &node, sizeof node) : 0;
}

/* Nice values and I/O priorities, of a thread, a group or a user. */
#include "sentry/syscalls/priority.h"

#include <linux/capability.h>
#include <linux/ioprio.h>

#include "sentry/syscalls/structures.h"
#include "sentry/syscalls/syscall.h"

#define LEAST_NICE (-20)
#define MAX_NICE 19
#define IO_LEVELS 8

bool may_schedule(const struct task *t, const struct task *target)
{
	const struct cred *ours = t->cred, *theirs = target->cred;
	bool owns = ours->euid == theirs->uid || ours->euid == theirs->euid;
	return (owns && !(theirs->cap_permitted & ~ours->cap_permitted)) || cred_capable(ours, CAP_SYS_NICE);
}

/* The scale of RLIMIT_NICE and of getpriority's result: 1 to 40. */
static int rank_of(int nice)
{
	return MAX_NICE + 1 - nice;
}

bool nice_is_within_limit(const struct task *target, int nice)
{
	return (uint64_t)rank_of(nice) <= task_rlimit(target, RLIMIT_NICE);
}

int nice_clamp(int nice)
{
	return MIN(MAX(nice, LEAST_NICE), MAX_NICE);
}

/* The tasks that a PRIO_* kind and a number name, in turn: start from NULL. */
static struct task *next_named(struct task *t, int kind, int who, const struct task *after)
{
	if (kind == PRIO_PROCESS)
		return after ? NULL : task_or_self(t, who);
	for (struct task *next = task_next(t->pids, after ? after->tid : 0); next;
	     next = task_next(t->pids, next->tid)) {
		if (kind == PRIO_PGRP && next->process->group->id == (who ? who : t->process->group->id))
			return next;
		if (kind == PRIO_USER && next->cred->uid == (who ? (uint32_t)who : t->cred->uid))
			return next;
	}
	return NULL;
}

SYSCALL(getpriority, int, kind, int, who)
{
	if (kind < PRIO_PROCESS || kind > PRIO_USER)
		return -EINVAL;
	long best = -ESRCH;
	for (struct task *target = NULL; (target = next_named(t, kind, who, target));)
		best = MAX(best, rank_of(target->scheduling.nice));
	return best;
}

SYSCALL(setpriority, int, kind, int, who, int, nice)
{
	if (kind < PRIO_PROCESS || kind > PRIO_USER)
		return -EINVAL;
	nice = nice_clamp(nice);
	int error = -ESRCH;
	for (struct task *target = NULL; (target = next_named(t, kind, who, target));) {
		if (!may_schedule(t, target)) {
			error = -EPERM;
		} else if (nice < target->scheduling.nice && !nice_is_within_limit(target, nice) &&
			   !cred_capable(t->cred, CAP_SYS_NICE)) {
			error = -EACCES;
		} else {
			target->scheduling.nice = nice;
			error = error == -ESRCH ? 0 : error;
		}
	}
	return error;
}

static bool is_io_kind(int kind)
{
	return kind >= IOPRIO_WHO_PROCESS && kind <= IOPRIO_WHO_USER;
}

SYSCALL(ioprio_get, int, kind, int, who)
{
	if (!is_io_kind(kind))
		return -EINVAL;
	long best = -ESRCH;
	for (struct task *target = NULL; (target = next_named(t, kind - IOPRIO_WHO_PROCESS, who, target));)
		if (best < 0 || target->scheduling.io_priority < best)
			best = target->scheduling.io_priority;
	return best;
}

static int check_io_priority(const struct task *t, uint16_t priority)
{
	unsigned class = priority >> IOPRIO_CLASS_SHIFT;
	if (class == IOPRIO_CLASS_RT && !cred_capable(t->cred, CAP_SYS_ADMIN) && !cred_capable(t->cred, CAP_SYS_NICE))
		return -EPERM;
	return class > IOPRIO_CLASS_IDLE || (class == IOPRIO_CLASS_NONE && priority % IO_LEVELS) ? -EINVAL : 0;
}

SYSCALL(ioprio_set, int, kind, int, who, uint16_t, priority)
{
	int error = check_io_priority(t, priority);
	if (error || !is_io_kind(kind))
		return error ? error : -EINVAL;
	error = -ESRCH;
	for (struct task *target = NULL; (target = next_named(t, kind - IOPRIO_WHO_PROCESS, who, target));) {
		if (!may_schedule(t, target))
			return -EPERM;
		target->scheduling.io_priority = priority;
		error = 0;
	}
	return error;
}

/*
 * cgroup: the tasks of one container, with their limits and what they have used. Outside a pod, tasks have none.
 *
 * Its memory is the pool pages that its tasks allocated, for as long as those last. The kernel's own objects count
 * against the sandbox alone.
 * Ownership: counted; a task holds its cgroup. Sleeping: only cgroup_await_release.
 */
#pragma once
#include "runtime/refcount.h"
#include "runtime/timer.h"
#include "sentry/task/task.h"

/* Keeps a cgroup to a share of the processors by holding its tasks whenever they are in debt. */
struct throttle {
	ktime_t quota, period; /* a quota of 0 is no limit */
	ktime_t credit, last_tick, last_used;
	uint64_t periods;
	ktime_t held_time;
	struct timer tick;
};

struct cgroup {
	refcount_t refs;
	struct list tasks; /* of task.in_cgroup, zombies included */
	uint64_t task_count, task_limit;
	struct charge_share *memory;
	uint64_t memory_kills;
	bool dies_together; /* a kill for memory takes every process */
	struct usage ended_tasks;
	ktime_t surplus_time; /* what its address spaces used outside any task's run */
	bool paused;
	struct process *unstarted;	     /* held before its first instruction; borrowed */
	int64_t cpu_quota_us, cpu_period_us; /* as shown. The throttle has none if the host enforces them */
	struct throttle throttle;
	struct timer hold_check;
	struct waitq memory_events; /* woken at each kill */
};

/* With no limits. NULL without memory. */
MUST_CHECK struct cgroup *cgroup_create(void);
/* These accept NULL. */
struct cgroup *cgroup_get(struct cgroup *cgroup);
void cgroup_put(struct cgroup *cgroup);

/* A task's life. They do nothing for one without a cgroup. */
void cgroup_admit(struct task *t);
void cgroup_collect_surplus(struct task *t); /* before it lets go of its address space */
void cgroup_note_exit(struct task *t);
void cgroup_dismiss(struct task *t);

/* From now on the fiber serves t, which may be NULL, and t's cgroup pays for its pages. */
static inline void task_set_on_fiber(struct task *t, struct fiber *fiber)
{
	fiber_set_owner(fiber, t);
	fiber_set_payer(fiber, t && t->cgroup ? t->cgroup->memory : NULL);
}

static inline struct cgroup *caller_cgroup(void)
{
	return current_task() ? current_task()->cgroup : NULL;
}

static inline bool cgroup_is_full(const struct cgroup *cgroup)
{
	return cgroup && cgroup->task_count >= cgroup->task_limit;
}

/* Whether t, which has a cgroup, must run no guest code for now. */
static inline bool cgroup_holds(const struct task *t)
{
	const struct cgroup *cgroup = t->cgroup;
	return cgroup->paused || cgroup->unstarted == t->process || cgroup->throttle.credit < 0;
}

/* One of its processes is being killed for memory. Accepts NULL. */
void cgroup_note_memory_kill(struct cgroup *cgroup);

/* Sleeps while t is held and not killed. */
void cgroup_await_release(struct task *t);
/* Call it after changing paused or unstarted. */
void cgroup_apply_holds(struct cgroup *cgroup);
void cgroup_limit_cpu(struct cgroup *cgroup, ktime_t quota, ktime_t period);
/* Of its tasks, past and present. */
struct usage cgroup_usage(struct cgroup *cgroup);

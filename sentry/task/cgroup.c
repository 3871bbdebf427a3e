#include "sentry/task/cgroup.h"

#include "lib/log.h"
#include "runtime/charge.h"
#include "runtime/clock.h"
#include "sentry/mm/mm.h"

#define TICKS_PER_PERIOD 4
#define FIRST_HOLD_CHECK (10 * NS_PER_MS)
#define HOLD_CHECK_INTERVAL (100 * NS_PER_MS)

struct cgroup *cgroup_create(void)
{
	struct cgroup *cgroup = heap_alloc(sizeof *cgroup);
	if (!cgroup || !(cgroup->memory = charge_share_create())) {
		heap_free(cgroup);
		return NULL;
	}
	cgroup->refs = 1;
	cgroup->task_limit = UINT64_MAX;
	list_init(&cgroup->tasks);
	waitq_init(&cgroup->memory_events);
	return cgroup;
}

struct cgroup *cgroup_get(struct cgroup *cgroup)
{
	if (cgroup)
		refcount_get(&cgroup->refs);
	return cgroup;
}

void cgroup_put(struct cgroup *cgroup)
{
	if (!cgroup || !refcount_put(&cgroup->refs))
		return;
	timer_cancel(&cgroup->throttle.tick);
	timer_cancel(&cgroup->hold_check);
	charge_share_abandon(cgroup->memory);
	heap_free(cgroup);
}

void cgroup_admit(struct task *t)
{
	if (!t->cgroup)
		return;
	list_append(&t->cgroup->tasks, &t->in_cgroup);
	t->cgroup->task_count++;
}

void cgroup_collect_surplus(struct task *t)
{
	if (t->cgroup && t->mm)
		t->cgroup->surplus_time += space_take_surplus_time(mm_space(t->mm));
}

void cgroup_note_exit(struct task *t)
{
	if (t->cgroup)
		usage_add(&t->cgroup->ended_tasks, &t->usage);
}

void cgroup_dismiss(struct task *t)
{
	if (!t->cgroup)
		return;
	list_remove(&t->in_cgroup);
	t->cgroup->task_count--;
}

void cgroup_note_memory_kill(struct cgroup *cgroup)
{
	if (!cgroup)
		return;
	cgroup->memory_kills++;
	waitq_wake(&cgroup->memory_events, WAKE_ANY);
	if (cgroup->dies_together)
		list_for_each (t, &cgroup->tasks, struct task, in_cgroup)
			process_kill(t->process, SIGKILL);
}

void cgroup_await_release(struct task *t)
{
	while (cgroup_holds(t) && signal_sleep_killable(t) == 0)
		continue;
}

/* A thread can tell the sentry that it waits for a syscall, and go on computing. The host's clocks show that. */
static void check_hold(struct timer *timer)
{
	struct cgroup *cgroup = container_of(timer, struct cgroup, hold_check);
	if (!cgroup->paused && cgroup->throttle.credit >= 0)
		return;
	list_for_each (t, &cgroup->tasks, struct task, in_cgroup) {
		if (!t->mm || t != process_live_thread(t->process) || space_enforce_idle(mm_space(t->mm)))
			continue;
		log_line("killed process %d (%s): it ran while its container was paused or over its processor limit",
			 t->process->pid, t->name);
		process_kill(t->process, SIGKILL);
	}
	timer_arm(timer, deadline_after(HOLD_CHECK_INTERVAL), check_hold);
}

/* A syscall under way is left to finish, so that a pause interrupts none. */
void cgroup_apply_holds(struct cgroup *cgroup)
{
	if (!timer_is_armed(&cgroup->hold_check))
		timer_arm(&cgroup->hold_check, deadline_after(FIRST_HOLD_CHECK), check_hold);
	list_for_each (t, &cgroup->tasks, struct task, in_cgroup) {
		if (cgroup_holds(t) && t->in_guest)
			signal_interrupt(t);
		else if (!cgroup_holds(t) && t->signals.parked)
			fiber_wake(t->fiber);
	}
}

struct usage cgroup_usage(struct cgroup *cgroup)
{
	struct usage sum = cgroup->ended_tasks, part;
	list_for_each (t, &cgroup->tasks, struct task, in_cgroup) {
		if (t->state != LIFE_RUNNING)
			continue;
		task_usage(t, &part);
		usage_add(&sum, &part);
		if (t == process_live_thread(t->process))
			cgroup_collect_surplus(t);
	}
	sum.system_time += cgroup->surplus_time;
	return sum;
}

static ktime_t cpu_time(struct cgroup *cgroup)
{
	struct usage usage = cgroup_usage(cgroup);
	return usage.user_time + usage.system_time;
}

static void settle_credit(struct timer *tick)
{
	struct cgroup *cgroup = container_of(tick, struct cgroup, throttle.tick);
	struct throttle *throttle = &cgroup->throttle;
	ktime_t now = clock_monotonic(), used = cpu_time(cgroup), elapsed = now - throttle->last_tick;
	ktime_t earned = (ktime_t)((__int128)elapsed * throttle->quota / throttle->period);
	bool was_held = throttle->credit < 0;
	throttle->credit = MIN(throttle->credit + earned - MAX(used - throttle->last_used, 0), throttle->quota);
	throttle->last_tick = now;
	throttle->last_used = used;
	throttle->held_time += was_held ? elapsed : 0;
	throttle->periods += !was_held && throttle->credit < 0;
	if (was_held != (throttle->credit < 0))
		cgroup_apply_holds(cgroup);
	timer_arm(tick, now + throttle->period / TICKS_PER_PERIOD, settle_credit);
}

void cgroup_limit_cpu(struct cgroup *cgroup, ktime_t quota, ktime_t period)
{
	struct throttle *throttle = &cgroup->throttle;
	throttle->quota = throttle->credit = quota;
	throttle->period = period;
	throttle->last_tick = clock_monotonic();
	throttle->last_used = cpu_time(cgroup);
	timer_arm(&throttle->tick, quota ? deadline_after(period / TICKS_PER_PERIOD) : NO_DEADLINE, settle_credit);
	cgroup_apply_holds(cgroup);
}

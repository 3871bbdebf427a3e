/*
 * When the sandbox or a container is full, the largest process there is killed, and the others go on.
 *
 * A page fault can simply wait for that. An allocation or a copy in the middle of a syscall cannot sleep, and to fail
 * it would punish a small process for a large one's use. So the top of each limit is a reserve that faults never get.
 * A syscall takes what it needs from there, and its task makes room before it returns to guest code, or between the
 * steps of a long transfer. Meanwhile other tasks wait before they start on more. A call that needs more than the
 * reserve fails without effect, and is made again once there is room. That would be wrong for a call that has had its
 * effect and cannot store its result. So the last of the reserve is kept for results and for small objects, and a call
 * whose result finds no page even there is not repeated.
 *
 * Copies and exec always get the reserve, since a guest cannot recover from their failure. Other allocations get it
 * only if there is a larger process to kill, so the largest process itself sees ENOMEM. In the same way, in-memory
 * files that hold more than any process get ENOSPC, and leave the processes a little room to go on.
 */
#include <inttypes.h>
#include <limits.h>

#include "fs/memfs/memfs.h"
#include "fs/vfs/vfs.h"
#include "fs/workspace/workspace.h"
#include "kernel/caller.h"
#include "lib/log.h"
#include "runtime/charge.h"
#include "sentry/mm/mm.h"
#include "sentry/task/cgroup.h"
#include "sentry/task/lifecycle.h"

/* How many pauses a fault spends waiting for processes that are ending already. */
#define MAX_PAUSES 500
#define PAUSE NS_PER_MS
/* No process is killed to spare another an error unless it holds this much more. */
#define WORTH_KILLING (512 * 1024L)
/* Percent of the reserve in use, above which tasks wait for a refill that is under way. */
#define RESERVE_RUNNING_LOW 25
/* One part in this many of the reserve is for results and small objects. */
#define LAST_OF_RESERVE 8
/* What files leave to processes: this, or a sixteenth of a small limit. */
#define MAX_ROOM_LEFT_BY_FILES (16UL << 20)
#define OOM_SCORE_RANGE 1000

static unsigned refills; /* tasks that are making room now */

static uint64_t resident_bytes(struct process *process)
{
	struct task *thread = process_live_thread(process);
	struct mm_usage usage = {0};
	if (thread && thread->mm)
		mm_usage(thread->mm, &usage);
	return usage.anonymous_bytes + usage.shared_bytes + usage.table_bytes;
}

/* The container whose own limit is in t's way, or NULL if it is the sandbox's. */
static struct cgroup *cramped_cgroup(const struct task *t)
{
	return t && t->cgroup && charge_share_room(t->cgroup->memory) < charge_sandbox_room() ? t->cgroup : NULL;
}

static bool lies_within(const struct process *process, const struct cgroup *scope)
{
	return !scope || process->leader->cgroup == scope;
}

static int64_t badness(struct process *process, const struct cgroup *scope)
{
	int64_t step = (int64_t)((scope ? scope->memory->limit : charge_usage()->limit) / OOM_SCORE_RANGE);
	return (int64_t)resident_bytes(process) + process->oom_score_adjust * step;
}

static bool any_process_is_ending(const struct cgroup *scope)
{
	for (struct process *process = NULL; (process = process_next_anywhere(process));)
		if (process->exiting && process->state == LIFE_RUNNING && lies_within(process, scope))
			return true;
	return false;
}

void kill_for_memory(struct process *victim)
{
	log_line("out of memory: killed process %d (%s), which held %" PRIu64 " MiB", victim->pid, victim->leader->name,
		 resident_bytes(victim) >> 20);
	victim->killed_for_memory = true;
	totals.memory_kills++;
	cgroup_note_memory_kill(victim->leader->cgroup);
	process_kill(victim, SIGKILL);
}

static struct process *find_largest(struct process *needy, const struct cgroup *scope)
{
	struct process *victim = needy;
	int64_t worst = badness(needy, scope);
	for (struct process *process = NULL; (process = process_next_anywhere(process));) {
		if (process->exiting || !lies_within(process, scope) || badness(process, scope) <= worst)
			continue;
		victim = process;
		worst = badness(process, scope);
	}
	return victim;
}

void relieve_memory_pressure(struct task *t, unsigned attempts)
{
	const struct cgroup *scope = cramped_cgroup(t);
	/* Ask first: reclaiming sleeps, and a process that ends meanwhile has made room. */
	bool room_is_coming = any_process_is_ending(scope);
	bool may_wait = attempts % MAX_PAUSES != 0;
	if (may_wait && (platform_reclaim() || vfs_reclaim() || workspaces_reclaim()))
		return;
	if (t->killed)
		return;
	if (!may_wait || !room_is_coming)
		kill_for_memory(find_largest(t->process, scope));
	fiber_pause(PAUSE);
}

/* Whether another process's end can give t that much. */
static bool another_can_make_room(struct task *t, size_t bytes)
{
	const struct cgroup *scope = cramped_cgroup(t);
	if (any_process_is_ending(scope))
		return true;
	struct process *largest = find_largest(t->process, scope);
	return badness(largest, scope) > badness(t->process, scope) + WORTH_KILLING && resident_bytes(largest) >= bytes;
}

static bool admit_to_reserve(size_t bytes, size_t left, size_t reserve)
{
	struct task *t = current_task();
	/* The monitor's requests are served in a full sandbox too. The next task that needs memory makes up for it. */
	if (!t)
		return fiber_current() && bytes <= left - MIN(left, reserve / 2);
	bool must_not_fail = t->copying || t->is_changing_program;
	if (!must_not_fail && t->syscall == NOT_IN_SYSCALL)
		return false;
	bool is_result = t->copying == COPYING_RESULT;
	size_t usable = is_result || bytes < PAGE_BYTES ? left : left - MIN(left, reserve / LAST_OF_RESERVE);
	if (bytes > usable) {
		if (t->copying || another_can_make_room(t, bytes - usable))
			t->starved = MAX(t->starved, is_result ? STARVED_OF_RESULT : STARVED);
		t->used_reserve |= is_result;
		return false;
	}
	t->used_reserve =
		t->used_reserve || must_not_fail || another_can_make_room(t, bytes - (left - MIN(left, reserve)));
	return t->used_reserve;
}

uint64_t caller_room_for_files(void)
{
	const struct cgroup *scope = cramped_cgroup(current_task());
	size_t limit = scope ? scope->memory->limit : charge_usage()->limit;
	size_t room = charge_room(), kept = MIN(limit / 16, MAX_ROOM_LEFT_BY_FILES);
	if (likely(room >= kept + PAGE_BYTES))
		return room - kept;
	uint64_t largest = 0, files = memfs_disk_bytes();
	for (struct process *process = NULL; (process = process_next_anywhere(process));)
		if (lies_within(process, scope))
			largest = MAX(largest, resident_bytes(process));
	/* Files are counted for the whole pod, and a container's are at most what its largest process does not hold. */
	if (scope)
		files = MIN(files, scope->memory->used - MIN(scope->memory->used, largest));
	return files > largest && !any_process_is_ending(scope) ? 0 : UINT64_MAX;
}

/* Many tasks that each take a little could empty the reserve before the victim has ended. */
static bool must_await_refill(void)
{
	const struct task *t = current_task();
	return t && !t->killed && !t->used_reserve && charge_reserve_in_use() > RESERVE_RUNNING_LOW;
}

static void refill(struct task *t, unsigned max_attempts)
{
	refills++;
	fiber_hold_wakeups(must_await_refill);
	for (unsigned attempts = 1; attempts < max_attempts && !t->killed && charge_reserve_in_use(); attempts++)
		relieve_memory_pressure(t, attempts);
	if (!--refills)
		fiber_hold_wakeups(NULL);
}

void repay_reserve(struct task *t)
{
	refill(t, UINT_MAX);
	t->used_reserve = false;
}

/* The victim may be waiting for a mutex that the caller holds, so this gives up rather than kill another. */
void refill_memory_reserve(void)
{
	struct task *t = current_task();
	if (t && unlikely(t->used_reserve))
		refill(t, MAX_PAUSES);
}

bool relieve_starvation(struct task *t, unsigned attempts)
{
	t->starved = NOT_STARVED;
	/* The call may have slept since it starved, and room may have come meanwhile. */
	if (attempts == 1)
		repay_reserve(t);
	else
		relieve_memory_pressure(t, attempts);
	return !t->killed;
}

void memory_pressure_init(void)
{
	charge_keep_reserve(admit_to_reserve);
}

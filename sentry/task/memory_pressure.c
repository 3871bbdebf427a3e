/* When a page fault finds the sandbox or its container full, the largest process there is killed. */
#include <inttypes.h>

#include "fs/vfs.h"
#include "fs/workspace.h"
#include "lib/charge.h"
#include "lib/log.h"
#include "sentry/cgroup.h"
#include "sentry/mm/mm.h"
#include "sentry/task/lifecycle.h"

/* How many pauses a fault spends waiting for processes that are ending already. */
#define PATIENCE 500
#define PAUSE NS_PER_MS
#define ROOM_TO_GO_ON (64 * PAGE_BYTES)
#define OOM_SCORE_RANGE 1000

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
	return t->cgroup && charge_share_room(t->cgroup->memory) < charge_sandbox_room() ? t->cgroup : NULL;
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

static void kill_largest(struct process *needy, const struct cgroup *scope)
{
	struct process *victim = needy;
	int64_t worst = badness(needy, scope);
	for (struct process *process = NULL; (process = process_next_anywhere(process));) {
		if (process->exiting || !lies_within(process, scope) || badness(process, scope) <= worst)
			continue;
		victim = process;
		worst = badness(process, scope);
	}
	log_line("out of memory: killed process %d (%s), which held %" PRIu64 " MiB", victim->pid, victim->leader->name,
		 resident_bytes(victim) >> 20);
	victim->killed_for_memory = true;
	totals.memory_kills++;
	cgroup_note_memory_kill(victim->leader->cgroup);
	process_kill(victim, SIGKILL);
}

void relieve_memory_pressure(struct task *t, unsigned attempts)
{
	const struct cgroup *scope = cramped_cgroup(t);
	/* Ask first: reclaiming sleeps, and a process that ends meanwhile has made room. */
	bool room_is_coming = any_process_is_ending(scope);
	bool is_patient = attempts % PATIENCE != 0;
	if (is_patient && (platform_reclaim() || vfs_reclaim() || workspaces_reclaim()))
		return;
	if (t->killed)
		return;
	if (!is_patient || !room_is_coming)
		kill_largest(t->process, scope);
	fiber_pause(PAUSE);
}

void relieve_starved_copy(struct task *t)
{
	t->copy_starved = false;
	for (unsigned attempts = 1; !t->killed && charge_room() < ROOM_TO_GO_ON; attempts++)
		relieve_memory_pressure(t, attempts);
}

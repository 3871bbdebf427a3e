/* A container's life, its limits and its figures. */
#include <string.h>

#include "fs/vfs/mount.h"
#include "runtime/charge.h"
#include "runtime/clock.h"
#include "sentry/control/request.h"
#include "sentry/mm/mm.h"
#include "sentry/task/seccomp.h"

#define DEFAULT_CPU_PERIOD_US 100000
#define SHORTEST_CPU_PERIOD_US 1000
#define LONGEST_CPU_TIME_US (1UL << 40)

static struct list containers = LIST_INIT(containers); /* those of a pod */
static struct container zero;

void container_make_zero(void)
{
	zero = (struct container){
		.refs = 1, .mounts = sandbox_world.mounts, .uts = sandbox_world.uts, .pids = sandbox_world.pids};
	list_init(&zero.spawned);
}

struct container *container_find(uint32_t id)
{
	if (!id)
		return &zero;
	list_for_each (container, &containers, struct container, link)
		if (container->id == id)
			return container;
	return NULL;
}

struct container *container_with_mounts(const struct mount_namespace *mounts)
{
	list_for_each (container, &containers, struct container, link)
		if (container->mounts == mounts)
			return container;
	return NULL;
}

struct container *container_get(struct container *container)
{
	refcount_get(&container->refs);
	return container;
}

void container_put(struct container *container)
{
	while (container && refcount_put(&container->refs)) {
		struct container *pids_owner = container->pids_owner;
		if (container->pids && !pids_owner)
			container->pids->is_claimed = false;
		process_put(container->first);
		uts_namespace_put(container->uts);
		cgroup_put(container->cgroup);
		seccomp_filter_put(container->profile);
		heap_free(container);
		container = pids_owner;
	}
}

/* The sandbox may hold what its containers may, and the kernel's objects for them. */
static void fit_sandbox_limit(void)
{
	uint64_t sum = 0, most = sandbox_world.settings.memory_bytes;
	list_for_each (container, &containers, struct container, link)
		sum += container->is_placeholder ? 0 : MIN(container->limits.memory_bytes, most);
	if (sum)
		charge_set_limit(MIN(pod_memory_allowance(sum), most));
}

void container_set_limits(struct container *container, const struct pod_limits *limits)
{
	struct pod_limits *kept = &container->limits;
	kept->memory_bytes = container->cgroup->memory->limit = limits->memory_bytes ?: kept->memory_bytes;
	kept->tasks = container->cgroup->task_limit = limits->tasks ?: kept->tasks;
	kept->oom_scope = limits->oom_scope ?: kept->oom_scope;
	container->cgroup->dies_together = kept->oom_scope == POD_OOM_CONTAINER;
	kept->cpu_quota_us = limits->cpu_quota_us ?: kept->cpu_quota_us;
	kept->cpu_period_us = limits->cpu_period_us ?: kept->cpu_period_us;
	ktime_t quota = kept->cpu_quota_us < LONGEST_CPU_TIME_US ? (ktime_t)kept->cpu_quota_us : 0;
	ktime_t period = (ktime_t)MIN(MAX(kept->cpu_period_us, SHORTEST_CPU_PERIOD_US), LONGEST_CPU_TIME_US);
	container->cgroup->cpu_quota_us = quota;
	container->cgroup->cpu_period_us = period;
	cgroup_limit_cpu(container->cgroup, container->host_limits_cpu ? 0 : quota * NS_PER_US, period * NS_PER_US);
	fit_sandbox_limit();
}

static int join_namespaces(struct container *container, const struct pod_create *settings)
{
	struct container *names = settings->names_of ? container_find(settings->names_of) : NULL;
	struct container *pids = settings->pids_of ? container_find(settings->pids_of) : NULL;
	if ((settings->names_of && !names) || (settings->pids_of && !(pids && pids->first)))
		return -ESRCH;
	container->uts = names ? uts_namespace_get(names->uts) : uts_namespace_create(settings->host_name);
	if (!container->uts)
		return -ENOMEM;
	if (!names && settings->domain_name[0])
		memcpy(container->uts->domain_name, settings->domain_name, UTS_NAME_BYTES);
	if (pids)
		container->pids_owner = container_get(pids->pids_owner ?: pids);
	container->pids = pids ? pids->pids : pid_namespace_claim(sandbox_world.uts);
	return container->pids ? 0 : -ENOMEM;
}

int container_make(uint32_t id, const struct pod_create *settings, int root_fd, struct container **made)
{
	struct container *container = heap_alloc(sizeof *container);
	if (!container) {
		close(root_fd);
		return -ENOMEM;
	}
	*container = (struct container){
		.refs = 1,
		.id = id,
		.has_read_only_root = settings->read_only_root,
		.host_limits_cpu = settings->host_limits_cpu,
		.is_placeholder = settings->is_placeholder,
		.cgroup = cgroup_create(),
		.limits = {POD_NO_LIMIT, POD_NO_LIMIT, POD_NO_LIMIT, DEFAULT_CPU_PERIOD_US, POD_OOM_PROCESS},
	};
	list_init(&container->spawned);
	mutex_init(&container->asking);
	waitq_init(&container->answers);
	int error = root_create(container, root_fd)
			    ?: container->cgroup ? join_namespaces(container, settings)
						 : -ENOMEM;
	if (error) {
		mount_namespace_put(container->mounts);
		container_put(container);
		return error;
	}
	list_append(&containers, &container->link);
	container_set_limits(container, &settings->limits);
	*made = container;
	return 0;
}

/* Until now any signal could end it, as it ends a container that runc has only created. */
void container_release_first(struct container *container)
{
	container->first->is_protected = container->first->pid == 1;
	container->cgroup->unstarted = NULL;
	cgroup_apply_holds(container->cgroup);
}

/* Pid 1 of container 0 is the sentry's own, and runs no program. */
static pid_t last_pid_before(const struct container *container)
{
	return container == &zero;
}

static struct process *next_member(struct container *container, pid_t after)
{
	struct process *process = process_next(container->pids, MAX(after, last_pid_before(container)));
	while (process && process->leader->cgroup != container->cgroup)
		process = process_next(container->pids, process->pid);
	return process;
}

void container_signal(struct container *container, int signal, bool all)
{
	if (!all) {
		signal_process(container->first, signal);
		return;
	}
	for (struct process *process = next_member(container, 0); process;
	     process = next_member(container, process->pid))
		signal_process(process, signal);
}

/* Pid 1 takes its whole namespace along. Returns one of those that are still running, or NULL. */
static struct process *kill_remains(struct container *container)
{
	struct process *running = NULL;
	struct pid_namespace *pids = container->pids;
	for (struct process *process = process_next(pids, last_pid_before(container)); process;
	     process = process_next(pids, process->pid)) {
		if (process->state == LIFE_RUNNING &&
		    (!container->pids_owner || process->leader->cgroup == container->cgroup)) {
			process_kill(process, SIGKILL);
			running = process;
		}
	}
	return running;
}

/* Requests are cancelled first, so that a program that is still being loaded does not start. */
void container_kill_all(struct container *container, ktime_t deadline)
{
	requests_cancel(container, 0);
	for (struct process *dying; (dying = kill_remains(container)) && clock_monotonic() < deadline;) {
		process_get(dying);
		while (dying->state == LIFE_RUNNING && clock_monotonic() < deadline)
			(void)!waitq_sleep(&dying->events, WAKE_ANY, deadline);
		process_put(dying);
	}
	requests_cancel(container, deadline);
}

void container_end(struct container *container)
{
	if (container->has_ended)
		return;
	container->has_ended = true;
	list_remove(&container->link);
	waitq_wake(&container->answers, WAKE_ANY);
	container_kill_all(container, NO_DEADLINE);
	container->cgroup->unstarted = NULL;
	cgroup_limit_cpu(container->cgroup, 0, 0);
	waitq_wake(&container->cgroup->memory_events, WAKE_ANY);
	mount_namespace_put(container->mounts);
	container->mounts = NULL;
	root_forget_unused_trees();
	fit_sandbox_limit();
}

static uint64_t anonymous_bytes(struct container *container)
{
	uint64_t sum = 0;
	for (struct process *process = next_member(container, 0); process;
	     process = next_member(container, process->pid)) {
		struct task *thread = process_live_thread(process);
		struct mm_usage usage = {0};
		if (thread && thread->mm)
			mm_usage(thread->mm, &usage);
		sum += usage.anonymous_bytes;
	}
	return MIN(sum, container->cgroup->memory->used);
}

void container_measure(struct container *container, struct pod_stats *stats)
{
	struct cgroup *cgroup = container->cgroup;
	struct usage usage = cgroup_usage(cgroup);
	enum pod_status unpaused = cgroup->unstarted ? POD_CREATED : POD_RUNNING;
	*stats = (struct pod_stats){
		.status = cgroup->paused ? POD_PAUSED : unpaused,
		.limits = container->limits,
		.memory_bytes = cgroup->memory->used,
		.peak_memory_bytes = cgroup->memory->peak,
		.anonymous_bytes = anonymous_bytes(container),
		.memory_refusals = cgroup->memory->refusals,
		.memory_kills = cgroup->memory_kills,
		.user_ns = usage.user_time,
		.system_ns = usage.system_time,
		.faults = usage.faults,
		.throttled_periods = cgroup->throttle.periods,
		.throttled_ns = cgroup->throttle.held_time,
		.tasks = cgroup->task_count,
	};
}

static uint32_t proxy_of(struct container *container, const struct process *process)
{
	list_for_each (spawned, &container->spawned, struct spawned, link)
		if (spawned->process == process)
			return spawned->proxy;
	return 0;
}

size_t container_list(struct container *container, uint32_t after, struct pod_process *entries, size_t most)
{
	size_t count = 0;
	struct process *process = next_member(container, (pid_t)MIN(after, PID_LIMIT));
	for (; process && count < most; process = next_member(container, process->pid)) {
		if (process->state != LIFE_RUNNING)
			continue;
		struct pod_process *entry = &entries[count++];
		*entry = (struct pod_process){process->pid, process->parent->pid, process->leader->cred->euid,
					      proxy_of(container, process), process_cpu_time(process)};
		memcpy(entry->name, process->leader->name, sizeof entry->name);
	}
	return count;
}

/* Namespaces, and finding tasks by number. */
#include <stdio.h>

#include "runtime/charge.h"
#include "sentry/task/lifecycle.h"

/* Numbers start again from here, as on Linux. */
#define PID_AFTER_WRAP 300

static struct list all_namespaces = LIST_INIT(all_namespaces);

struct uts_namespace *uts_namespace_create(const char *host_name)
{
	static uint32_t made;
	struct uts_namespace *uts = heap_alloc(sizeof *uts);
	if (!uts)
		return NULL;
	*uts = (struct uts_namespace){.refs = 1, .number = made++, .domain_name = "(none)"};
	snprintf(uts->host_name, sizeof uts->host_name, "%s", host_name);
	return uts;
}

struct uts_namespace *uts_namespace_get(struct uts_namespace *uts)
{
	refcount_get(&uts->refs);
	return uts;
}

void uts_namespace_put(struct uts_namespace *uts)
{
	if (uts && refcount_put(&uts->refs))
		heap_free(uts);
}

static bool create_init(struct pid_namespace *pids, struct uts_namespace *uts, pid_t number)
{
	struct task *init;
	if (task_allocate(&init))
		return false;
	init->pids = pids;
	init->uts = uts_namespace_get(uts);
	init->tid = pids->last = number;
	init->cred = cred_create(0, 0, NULL, 0);
	snprintf(init->name, sizeof init->name, "init");
	struct process_group *group = NULL;
	if (init->cred && process_allocate(init, NULL, 0) == 0)
		group = group_create(pids, NULL, number);
	if (!group) {
		task_discard(init);
		return false;
	}
	signal_init_task(init, NULL, 0);
	task_publish(init, NULL, group);
	group_put(group);
	init->process->leads_session = true;
	pids->init = init->process;
	totals.tasks--;
	return true;
}

static struct pid_namespace *create_namespace(struct uts_namespace *uts, pid_t init_number)
{
	struct pid_namespace *pids = heap_alloc(sizeof *pids);
	if (!pids || !create_init(pids, uts, init_number)) {
		heap_free(pids);
		return NULL;
	}
	list_append(&all_namespaces, &pids->in_all);
	return pids;
}

struct pid_namespace *pid_namespace_create(struct uts_namespace *uts)
{
	return create_namespace(uts, 1);
}

static bool is_spare(const struct pid_namespace *pids)
{
	return pids->init->pid == 0 && !pids->is_claimed && !pids->tasks.root && !tree_at_or_after(&pids->groups, 1) &&
	       !tree_at_or_after(&pids->sessions, 1);
}

struct pid_namespace *pid_namespace_claim(struct uts_namespace *uts)
{
	struct pid_namespace *pids = list_first(&all_namespaces, struct pid_namespace, in_all);
	while (pids && !is_spare(pids))
		pids = list_next(&all_namespaces, pids, struct pid_namespace, in_all);
	if (!pids && (pids = create_namespace(uts, 0)))
		tree_remove(&pids->tasks, &pids->init->leader->by_id);
	if (pids) {
		pids->last = 0;
		pids->is_claimed = true;
	}
	return pids;
}

bool pid_is_free(const struct pid_namespace *pids, pid_t pid)
{
	return !tree_find(&pids->tasks, pid) && !tree_find(&pids->groups, pid) && !tree_find(&pids->sessions, pid);
}

pid_t pid_allocate(struct pid_namespace *pids)
{
	for (int tries = 0; tries < PID_LIMIT; tries++) {
		if (++pids->last >= PID_LIMIT)
			pids->last = PID_AFTER_WRAP;
		if (pid_is_free(pids, pids->last))
			return pids->last;
	}
	return -EAGAIN;
}

struct task *task_find(struct pid_namespace *pids, pid_t tid)
{
	return tree_entry(tree_find(&pids->tasks, tid), struct task, by_id);
}

struct process *process_find(struct pid_namespace *pids, pid_t pid)
{
	struct task *t = task_find(pids, pid);
	return t && t->process->leader == t ? t->process : NULL;
}

struct task *task_next(struct pid_namespace *pids, pid_t after)
{
	return tree_entry(tree_at_or_after(&pids->tasks, (uint64_t)MAX(after, 0) + 1), struct task, by_id);
}

struct process *process_next(struct pid_namespace *pids, pid_t after)
{
	struct task *t = task_next(pids, after);
	while (t && t->process->leader != t)
		t = tree_entry(tree_next(&t->by_id), struct task, by_id);
	return t ? t->process : NULL;
}

struct process *process_next_anywhere(const struct process *after)
{
	struct pid_namespace *pids = after ? after->pids : list_first(&all_namespaces, struct pid_namespace, in_all);
	pid_t pid = after ? after->pid : 0;
	for (; pids; pids = list_next(&all_namespaces, pids, struct pid_namespace, in_all), pid = 0) {
		struct process *next = process_next(pids, MAX(pid, pids->init->pid));
		if (next)
			return next;
	}
	return NULL;
}

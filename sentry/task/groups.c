/* Process groups and sessions. Each keeps its number taken for as long as anything refers to it. */
#include "runtime/charge.h"
#include "sentry/task/lifecycle.h"

struct session *session_get(struct session *session)
{
	refcount_get(&session->refs);
	return session;
}

void session_put(struct session *session)
{
	if (!session || !refcount_put(&session->refs))
		return;
	tree_remove(&session->pids->sessions, &session->by_id);
	heap_free(session);
}

static struct session *session_create(struct pid_namespace *pids, pid_t id)
{
	struct session *session = heap_alloc(sizeof *session);
	if (!session)
		return NULL;
	*session = (struct session){.refs = 1, .id = id, .pids = pids};
	list_init(&session->groups);
	tree_insert(&pids->sessions, &session->by_id, id);
	return session;
}

struct process_group *group_get(struct process_group *group)
{
	refcount_get(&group->refs);
	return group;
}

void group_put(struct process_group *group)
{
	if (!group || !refcount_put(&group->refs))
		return;
	tree_remove(&group->session->pids->groups, &group->by_id);
	list_remove(&group->in_session);
	session_put(group->session);
	heap_free(group);
}

struct process_group *group_create(struct pid_namespace *pids, struct session *session, pid_t id)
{
	session = session ? session_get(session) : session_create(pids, id);
	struct process_group *group = session ? heap_alloc(sizeof *group) : NULL;
	if (!group) {
		session_put(session);
		return NULL;
	}
	*group = (struct process_group){.refs = 1, .id = id, .session = session};
	list_init(&group->members);
	list_append(&session->groups, &group->in_session);
	tree_insert(&pids->groups, &group->by_id, id);
	return group;
}

/* A terminal may hold on to an empty group, so one number can name several; at most one has members. */
static struct process_group *find_group(struct pid_namespace *pids, pid_t id, const struct session *or_empty_in)
{
	for (struct tree_node *node = tree_find(&pids->groups, id); node && node->key == id; node = tree_next(node)) {
		struct process_group *group = container_of(node, struct process_group, by_id);
		if (!list_empty(&group->members) || group->session == or_empty_in)
			return group;
	}
	return NULL;
}

struct process_group *group_find(struct pid_namespace *pids, pid_t id)
{
	return find_group(pids, id, NULL);
}

void process_join_group(struct process *process, struct process_group *group)
{
	struct process_group *old = process->group;
	list_remove(&process->in_group);
	process->group = group ? group_get(group) : NULL;
	if (group)
		list_append(&group->members, &process->in_group);
	group_put(old);
}

static bool ties_group_to_session(const struct process *parent, const struct process_group *group)
{
	return parent && parent->group != group && parent->group->session == group->session;
}

bool group_is_orphaned(const struct process_group *group)
{
	list_for_each (member, &group->members, struct process, in_group)
		if (member->state == LIFE_RUNNING && ties_group_to_session(member->parent, group))
			return false;
	return true;
}

static bool has_stopped_member(const struct process_group *group)
{
	list_for_each (member, &group->members, struct process, in_group)
		if (member->stopped)
			return true;
	return false;
}

void group_hang_up_if_orphaned(struct process *member, const struct process *parent)
{
	struct process_group *group = member->group;
	if (!ties_group_to_session(parent, group) || !group_is_orphaned(group) || !has_stopped_member(group))
		return;
	signal_group(group, SIGHUP);
	signal_group(group, SIGCONT);
}

static int check_may_regroup(const struct process *caller, const struct process *target)
{
	if (target != caller) {
		if (target->parent != caller)
			return -ESRCH;
		if (target->group->session != caller->group->session)
			return -EPERM;
		if (target->has_execed)
			return -EACCES;
	}
	return target->leads_session ? -EPERM : 0;
}

int process_set_group(struct process *caller, pid_t pid, pid_t group_id)
{
	pid = pid ? pid : caller->pid;
	group_id = group_id ? group_id : pid;
	if (group_id < 0)
		return -EINVAL;
	struct task *leader = task_find(caller->pids, pid);
	if (!leader)
		return -ESRCH;
	struct process *target = leader->process;
	if (target->leader != leader)
		return -EINVAL;
	int error = check_may_regroup(caller, target);
	if (error)
		return error;

	struct session *session = caller->group->session;
	struct process_group *group = find_group(caller->pids, group_id, group_id == pid ? session : NULL);
	if (group ? group->session != session : group_id != pid)
		return -EPERM;
	group = group ? group_get(group) : group_create(caller->pids, session, group_id);
	if (!group)
		return -ENOMEM;
	process_join_group(target, group);
	group_put(group);
	return 0;
}

int process_start_session(struct process *process)
{
	if (process->leads_session || group_find(process->pids, process->pid))
		return -EPERM;
	struct process_group *group = group_create(process->pids, NULL, process->pid);
	if (!group)
		return -ENOMEM;
	process_join_group(process, group);
	group_put(group);
	process->leads_session = true;
	process->terminal_detached = false;
	return process->pid;
}

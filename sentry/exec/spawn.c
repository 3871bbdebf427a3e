/* Starting a process from nothing, for the control side. */
#include "sentry/exec/spawn.h"

#include <stdio.h>
#include <string.h>

#include "fs/vfs/fdtable.h"
#include "fs/vfs/vfs.h"
#include "sentry/exec/exec.h"
#include "sentry/task/cgroup.h"
#include "sentry/task/dispatch.h"
#include "sentry/task/lifecycle.h"

#define DEFAULT_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

void tasks_configure(const struct task_settings *settings)
{
	totals.task_limit = settings->task_limit;
	totals.cpus = MIN(MAX(settings->cpus, 1), MAX_CPUS);
	syscall_set_trace(settings->trace);
}

static int equip(struct task *t, const struct spawn_request *request)
{
	t->cred = cred_get(request->cred);
	t->pids = request->pids;
	t->uts = uts_namespace_get(request->uts);
	t->mounts = mount_namespace_get(request->mounts);
	t->fs = fs_context_copy(request->fs);
	t->fds = fdtable_create();
	if (!t->fs || !t->fds)
		return -ENOMEM;
	for (int fd = 0; fd < ARRAY_SIZE(request->streams); fd++)
		if (request->streams[fd] && fdtable_install_at(t->fds, request->streams[fd], fd, false) < 0)
			return -ENOMEM;
	int error = process_allocate(t, NULL, 0);
	if (!error)
		signal_init_task(t, NULL, 0);
	return error;
}

static int load(struct task *t, const char *name, const struct spawn_request *request, struct spawn_result *result)
{
	AUTO_EXEC struct exec exec = {.task = t, .name = name};
	int error = exec_open(&exec, NULL, name, LOOKUP_FOLLOW);
	if (!error)
		error = exec_strings_from_sentry(&exec, request->arguments, request->environment);
	if (!error)
		error = exec_prepare(&exec);
	if (!error)
		error = exec_load(&exec);
	snprintf(result->interpreter, sizeof result->interpreter, "%.*s", (int)sizeof result->interpreter - 1,
		 error ? exec.interpreter_name : "");
	return error;
}

static const char *search_path(const char *const *environment)
{
	for (; *environment; environment++)
		if (strncmp(*environment, "PATH=", strlen("PATH=")) == 0)
			return *environment + strlen("PATH=");
	return DEFAULT_PATH;
}

/* As execvp: a match that may not be run is passed over, and blamed only if no other is found. */
static int search_and_load(struct task *t, const struct spawn_request *request, struct spawn_result *result)
{
	const char *program = request->program ? request->program : request->arguments[0];
	if (!program || !*program)
		return -ENOENT;
	if (strchr(program, '/'))
		return load(t, program, request, result);
	int verdict = -ENOENT;
	for (const char *directory = search_path(request->environment);; directory++) {
		char name[PATH_MAX];
		int length = (int)strcspn(directory, ":");
		int error = -ENAMETOOLONG;
		if (snprintf(name, sizeof name, "%.*s%s%s", length, directory, length ? "/" : "", program) <
		    sizeof name)
			error = load(t, name, request, result);
		bool is_absent = error == -ENOENT || error == -ENOTDIR || error == -ENAMETOOLONG || error == -ELOOP;
		if (*result->interpreter || (!is_absent && error != -EACCES))
			return error;
		if (error == -EACCES)
			verdict = error;
		directory += length;
		if (!*directory)
			return verdict;
	}
}

/* Files are opened and memory is mapped as the caller, so this fiber stands in for the task meanwhile. */
static int load_as(struct task *t, const struct spawn_request *request, struct spawn_result *result)
{
	struct task *owner = current_task();
	task_set_on_fiber(t, fiber_current());
	int error = search_and_load(t, request, result);
	task_set_on_fiber(owner, fiber_current());
	return error;
}

static int start(struct task *t, const struct spawn_request *request)
{
	pid_t group_id = pid_allocate(t->pids);
	t->tid = request->leads_session ? group_id : pid_allocate(t->pids);
	if (group_id < 0 || t->tid < 0)
		return -EAGAIN;
	struct process_group *group = group_create(t->pids, NULL, group_id);
	int error = group ? task_start(t) : -ENOMEM;
	if (!error) {
		t->process->leads_session = request->leads_session;
		t->process->parent_tid = 1;
		t->process->on_exit = request->on_exit;
		t->process->on_exit_argument = request->argument;
		task_publish(t, t->pids->init, group);
	}
	group_put(group);
	return error;
}

int spawn(const struct spawn_request *request, struct spawn_result *result)
{
	*result = (struct spawn_result){0};
	struct task *t;
	int error = task_allocate(&t);
	if (error)
		return error;
	error = equip(t, request);
	if (!error && request->prepare)
		request->prepare(t, request->argument);
	if (!error)
		error = load_as(t, request, result);
	if (!error)
		error = start(t, request);
	if (error)
		task_discard(t);
	else
		result->process = process_get(t->process);
	return error;
}

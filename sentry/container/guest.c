/* The processes that front ends spawn in a container. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fs/vfs/fdtable.h"
#include "fs/vfs/vfs.h"
#include "lib/passwd.h"
#include "runtime/charge.h"
#include "runtime/clock.h"
#include "sentry/container/internal.h"
#include "sentry/control/accounts.h"
#include "sentry/control/command.h"
#include "sentry/control/streams.h"
#include "sentry/task/acting.h"
#include "sentry/task/identity.h"
#include "sentry/task/seccomp.h"
#include "sentry/task/spawn.h"
#include "sentry/time/time.h"
#include "sentry/tty/console.h"

#define FIRST_PAUSE (50 * NS_PER_US)
#define LONGEST_PAUSE (20 * NS_PER_MS)
/* How long the end of a killed process waits for a reader of its output. */
#define KILLED_FLUSH_TIME (100 * NS_PER_MS)
#define MALFORMED "the process's description is malformed"
#define NO_MEMORY "the pod has no memory left to start a process in"

/* All that a POD_SPAWN is turned into. */
struct preparation {
	struct pod_spawn body;
	struct guest *guest;
	struct container *container;
	struct command command;
	struct text home;
	struct spawn_request spawn;
};

static bool prepare_words(struct preparation *p, struct message *request, struct refusal *refusal)
{
	int error = command_read(&p->command, request, p->body.string_bytes, p->body.argument_count,
				 p->body.variable_count);
	if (error == -ENOMEM)
		return refuse(refusal, NO_MEMORY);
	if (error)
		return refuse(refusal, MALFORMED);
	p->spawn.arguments = p->command.arguments;
	p->spawn.environment = p->command.environment;
	return true;
}

static bool prepare_cred(struct preparation *p, struct message *request, struct refusal *refusal)
{
	uint32_t groups[POD_MAX_GROUPS], count = MIN(request->rest.left / sizeof *groups, POD_MAX_GROUPS);
	cursor_copy(&request->rest, groups, count * sizeof *groups);
	struct cred *cred = p->spawn.cred = cred_create(p->body.uid, p->body.gid, groups, count);
	if (!cred)
		return refuse(refusal, NO_MEMORY);
	cred->cap_bounding = p->body.bounding & ALL_CAPABILITIES;
	cred->cap_permitted = p->body.permitted & ALL_CAPABILITIES;
	cred->cap_effective = p->body.effective & cred->cap_permitted;
	cred->cap_inheritable = p->body.inheritable & ALL_CAPABILITIES;
	cred->cap_ambient = p->body.ambient & cred->cap_permitted & cred->cap_inheritable;
	return true;
}

/* As runc does. */
static void supply_home(struct preparation *p)
{
	const char **variable = p->command.environment;
	for (; *variable; variable++)
		if (strncmp(*variable, "HOME=", strlen("HOME=")) == 0)
			return;
	struct accounts accounts = {0};
	struct passwd_row user;
	accounts_load(&accounts);
	struct cursor home =
		passwd_find_id(&accounts.users, p->body.uid, &user) ? user.columns[PASSWD_HOME] : cursor_over("/", 1);
	text_printf(&p->home, "HOME=");
	text_append(&p->home, home.at, home.left);
	accounts_free(&accounts);
	*variable = p->home.failed ? NULL : p->home.bytes;
}

static bool prepare_context(struct preparation *p, struct refusal *refusal)
{
	struct container *container = p->container;
	int error = container->first ? 0 : root_seal(container, p->command.directory);
	if (error)
		return refuse(refusal, "cannot make the working folder %.400s: %s", p->command.directory,
			      strerror(-error));
	p->spawn.mounts = mount_namespace_get(container->mounts);
	p->spawn.pids = container->pids;
	p->spawn.uts = container->uts;
	p->spawn.fs = fs_context_create(container->mounts);
	if (!p->spawn.fs)
		return refuse(refusal, NO_MEMORY);
	p->spawn.fs->umask = p->body.umask & ACCESSPERMS;
	struct acting_credentials acting = {pod_world->pids->init->leader->cred, p->spawn.fs};
	AUTO_PATH struct path directory = {0};
	act_as(&acting);
	supply_home(p);
	error = vfs_lookup(NULL, p->command.directory, LOOKUP_FOLLOW | LOOKUP_DIRECTORY, &directory)
			?: fs_context_chdir(p->spawn.fs, &directory);
	act_as(NULL);
	return !error || refuse(refusal, "chdir to cwd (\"%.400s\") set in config.json failed: %s",
				p->command.directory, strerror(-error));
}

static bool prepare_streams(struct preparation *p, struct message *request, struct refusal *refusal)
{
	struct file **streams = p->spawn.streams;
	int error = 0;
	if (p->body.terminal)
		error = console_open(message_take_fd(request), 07, p->body.uid, streams, &p->guest->console);
	if (p->body.terminal && !error && !p->container->first)
		error = root_show_console(p->container, streams[0]);
	for (int number = 0; !p->body.terminal && !error && number < 3; number++) {
		if (number == 2 && p->body.merges_errors)
			streams[2] = file_get(streams[1]);
		else
			error = stream_open(message_take_fd(request), number == 0, p->spawn.cred, 0, &streams[number]);
		if (!error && number)
			p->guest->outputs[number - 1] = file_get(streams[number]);
	}
	return !error || refuse(refusal, "cannot open the standard streams: %s", strerror(-error));
}

static void prepare_task(struct task *t, void *argument)
{
	const struct preparation *p = argument;
	t->cgroup = cgroup_get(p->container->cgroup);
	t->no_new_privileges = p->body.no_new_privileges;
	if (p->container->profile)
		seccomp_impose(t, p->container->profile);
	t->process->oom_score_adjust = p->body.oom_score_adjust;
	for (int resource = 0; resource < MIN(POD_RLIMITS, RLIM_NLIMITS); resource++) {
		uint64_t hard =
			MIN(p->body.rlimits[resource].hard, resource == RLIMIT_NOFILE ? FD_CEILING : RLIM_INFINITY);
		if (p->body.rlimits_set >> resource & 1)
			t->process->rlimits[resource] =
				(struct rlimit){MIN(p->body.rlimits[resource].soft, hard), hard};
	}
}

static void mark_over(struct process *process, void *argument)
{
	struct guest *guest = argument;
	guest->is_over = true;
	waitq_wake(guest->changes, WAKE_ANY);
}

/* Docker reads these words to choose between the exit statuses 126 and 127. */
static bool refuse_program(struct refusal *refusal, const char *program, int error, const char *interpreter)
{
	char reason[128];
	snprintf(reason, sizeof reason, "%s", strerror(-error));
	reason[0] |= 'a' - 'A';
	if (interpreter[0])
		return refuse(refusal, "exec: \"%.400s\": its interpreter %s: %s", program, interpreter, reason);
	return refuse(refusal, "exec: \"%.400s\": %s", program,
		      error == -ENOENT && !strchr(program, '/') ? "executable file not found in $PATH" : reason);
}

static bool launch(struct preparation *p, struct refusal *refusal)
{
	struct container *container = p->container;
	struct guest *guest = p->guest;
	struct spawn_result result = {0};
	int error = cgroup_is_full(container->cgroup) ? -EAGAIN : spawn(&p->spawn, &result);
	if (error)
		return refuse_program(refusal, p->spawn.arguments[0], error, result.interpreter);
	struct process *process = guest->process = result.process;
	process->on_exit = mark_over;
	process->on_exit_argument = guest;
	guest->proxy = p->body.proxy;
	list_append(&container->guests, &guest->link);
	if (guest->console)
		console_adopt(guest->console, process);
	if (!container->first)
		container->cgroup->unstarted = container->first = process_get(process);
	if (time_apply_cpu_limit(process))
		return refuse(refusal, NO_MEMORY);
	/* Loading sleeps. */
	if (container->has_ended || (container->pids_owner && container->pids_owner->has_ended))
		process_kill(process, SIGKILL);
	return true;
}

bool guest_spawn(struct guest *guest, struct container *container, struct message *request, struct refusal *refusal)
{
	FIBER_LOCAL(struct preparation, p);
	*p = (struct preparation){.guest = guest, .container = container};
	p->spawn = (struct spawn_request){.leads_session = true, .prepare = prepare_task, .argument = p};
	cursor_copy(&request->rest, &p->body, sizeof p->body);
	bool ok = prepare_words(p, request, refusal) && prepare_cred(p, request, refusal) &&
		  prepare_context(p, refusal) && prepare_streams(p, request, refusal) && launch(p, refusal);
	for (int number = 0; number < 3; number++)
		file_put(p->spawn.streams[number]);
	fs_context_put(p->spawn.fs);
	mount_namespace_put(p->spawn.mounts);
	cred_put(p->spawn.cred);
	text_free(&p->home);
	command_free(&p->command);
	if (!ok)
		guest_dispose(guest);
	return ok;
}

/* What its children write from now on is not waited for. */
void guest_flush(struct guest *guest, const struct host_stream *front_end)
{
	ktime_t deadline = guest->process->exit_status == SIGKILL ? deadline_after(KILLED_FLUSH_TIME) : NO_DEADLINE;
	for (int i = 0; i < 2 && guest->outputs[i]; i++) {
		uint64_t mark = stream_mark(guest->outputs[i]);
		for (ktime_t pause = FIRST_PAUSE;
		     !stream_has_passed(guest->outputs[i], mark) && !front_end->broken && clock_monotonic() < deadline;
		     pause = MIN(2 * pause, LONGEST_PAUSE))
			fiber_pause(pause);
	}
}

void guest_dispose(struct guest *guest)
{
	if (guest->process) {
		process_kill(guest->process, SIGKILL);
		while (!guest->is_over)
			waitq_park(guest->changes);
		list_remove(&guest->link);
	}
	file_put(guest->outputs[0]);
	file_put(guest->outputs[1]);
	console_close(guest->console);
	process_put(guest->process);
	*guest = (struct guest){.changes = guest->changes};
}

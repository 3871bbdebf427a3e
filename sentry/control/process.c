/*
 * REQUEST_SPAWN: the one way in which a process is started from outside, signalled and waited for.
 *
 * The request's fiber turns the message into a struct spawn_request, loads the program, and replies with the pid. It
 * then passes on the signals that the client writes, until the process ends or the client hangs up, which kills it.
 * Last it replies with the exit status. A pod's container ends with its first process, before that reply.
 */
#include <stdio.h>
#include <unistd.h>

#include "fs/vfs/fdtable.h"
#include "kernel/caller.h"
#include "lib/passwd.h"
#include "runtime/charge.h"
#include "runtime/clock.h"
#include "sentry/control/request.h"
#include "sentry/control/streams.h"
#include "sentry/exec/spawn.h"
#include "sentry/task/acting.h"
#include "sentry/task/identity.h"
#include "sentry/task/seccomp.h"
#include "sentry/time/time.h"
#include "sentry/tty/console.h"

#define FIRST_PAUSE (50 * NS_PER_US)
#define LONGEST_PAUSE (20 * NS_PER_MS)
/* How long the end of a killed process waits for a reader of its output. */
#define KILLED_FLUSH_TIME (100 * NS_PER_MS)

struct launch {
	struct request *request;
	struct request_spawn body;
	uint64_t id; /* of its streams */

	/* Needed only until the program is loaded. */
	struct spawn_request spawn;
	char *strings;
	const char **words; /* the directory, the arguments, NULL, the variables, room for HOME, NULL */
	struct text home;

	struct spawned spawned;
	bool is_over;
	struct console *console;
	struct file *outputs[2]; /* held only to wait for what was written to them */
};

static bool is_as_runc(const struct launch *launch)
{
	return launch->body.flags & SPAWN_AS_RUNC;
}

static int refuse_for_memory(struct launch *launch)
{
	return refuse(launch->request, -ENOMEM, "%s",
		      is_as_runc(launch) ? "the pod has no memory left to start a process in"
					 : "no memory is left to start the command in; raise --memory");
}

static bool read_strings(int fd, char *strings, size_t size)
{
	ssize_t count = 1;
	for (size_t done = 0; done < size && count > 0; done += MAX(count, 0))
		count = pread(fd, strings + done, size - done, (off_t)done);
	close(fd);
	return count > 0 && strings[size - 1] == '\0';
}

static int prepare_words(struct launch *launch)
{
	struct request *request = launch->request;
	size_t size = launch->body.string_bytes, arguments = launch->body.argument_count;
	size_t count = 1 + arguments + launch->body.variable_count;
	if (request->message.fd_count < 2 || !arguments || size > SPAWN_MAX_STRING_BYTES || count > size)
		return refuse_malformed(request);
	char *strings = launch->strings = heap_alloc_raw(size);
	const char **words = launch->words = heap_array(count + 3, sizeof *words);
	if (!strings || !words)
		return is_as_runc(launch)
			       ? refuse_for_memory(launch)
			       : refuse(request, -ENOMEM, "the command does not fit in memory; raise --memory");
	if (!read_strings(message_take_fd(&request->message), strings, size))
		return refuse_malformed(request);
	for (size_t i = 0, at = 0; i < count; i++, at += strlen(strings + at) + 1) {
		if (at == size)
			return refuse_malformed(request);
		words[i > arguments ? i + 1 : i] = strings + at;
	}
	launch->spawn.arguments = words + 1;
	launch->spawn.environment = words + arguments + 2;
	return 0;
}

static struct cred *make_exact_cred(const struct request_spawn *body, struct cursor tail)
{
	uint32_t groups[SPAWN_MAX_GROUPS], count = MIN(tail.left / sizeof *groups, SPAWN_MAX_GROUPS);
	cursor_copy(&tail, groups, count * sizeof *groups);
	struct cred *cred = cred_create(body->uid, body->gid, groups, count);
	if (!cred)
		return NULL;
	cred->cap_bounding = body->bounding & ALL_CAPABILITIES;
	cred->cap_permitted = body->permitted & ALL_CAPABILITIES;
	cred->cap_effective = body->effective & cred->cap_permitted;
	cred->cap_inheritable = body->inheritable & ALL_CAPABILITIES;
	cred->cap_ambient = body->ambient & cred->cap_permitted & cred->cap_inheritable;
	return cred;
}

/* Reads the container's /etc/passwd and /etc/group only if something depends on them. */
static int prepare_user(struct launch *launch)
{
	const struct request_spawn *body = &launch->body;
	const char **variable = launch->words + body->argument_count + 2;
	while (*variable && strncmp(*variable, "HOME=", strlen("HOME=")) != 0)
		variable++;
	bool needs_home = is_as_runc(launch) && !*variable;
	struct accounts accounts = {0};
	if (needs_home || body->flags & SPAWN_JOINS_GROUPS)
		accounts_load(&accounts);
	if (needs_home) {
		struct passwd_row user;
		bool is_listed = passwd_find_id(&accounts.users, body->uid, &user) && user.columns[PASSWD_HOME].left;
		struct cursor home = is_listed ? user.columns[PASSWD_HOME] : cursor_over("/", 1);
		text_printf(&launch->home, "HOME=");
		text_append(&launch->home, home.at, home.left);
		*variable = launch->home.failed ? NULL : launch->home.bytes;
	}
	launch->spawn.cred = is_as_runc(launch) ? make_exact_cred(body, launch->request->message.rest)
						: accounts_make_cred(&accounts, body->uid, body->gid);
	accounts_free(&accounts);
	return launch->spawn.cred ? 0 : refuse_for_memory(launch);
}

static int enter_directory(struct launch *launch)
{
	const char *name = launch->words[0];
	AUTO_PATH struct path directory = {0};
	int error = vfs_lookup(NULL, name, LOOKUP_FOLLOW | LOOKUP_DIRECTORY, &directory)
			    ?: fs_context_chdir(launch->spawn.fs, &directory);
	if (error && is_as_runc(launch))
		return refuse(launch->request, error, "chdir to cwd (\"%.400s\") set in config.json failed: %s", name,
			      strerror(-error));
	return error ? refuse(launch->request, error, "--workdir %s: %s in the sandbox", name, strerror(-error)) : 0;
}

static bool awaits_first_process(const struct container *container)
{
	return container->id && !container->first;
}

static int prepare_context(struct launch *launch)
{
	struct container *container = launch->request->container;
	int error = awaits_first_process(container) ? root_seal(container, launch->words[0]) : 0;
	if (error)
		return refuse(launch->request, error, "cannot make the working folder %.400s: %s", launch->words[0],
			      strerror(-error));
	launch->spawn.mounts = container->mounts;
	launch->spawn.pids = container->pids;
	launch->spawn.uts = container->uts;
	launch->spawn.fs = fs_context_create(container->mounts);
	if (!launch->spawn.fs)
		return refuse_for_memory(launch);
	launch->spawn.fs->umask = launch->body.umask & ACCESSPERMS;
	struct acting_credentials acting = {caller_cred(), launch->spawn.fs};
	act_as(&acting);
	error = prepare_user(launch) ?: enter_directory(launch);
	act_as(NULL);
	return error;
}

static int prepare_streams(struct launch *launch)
{
	struct request *request = launch->request;
	struct file **streams = launch->spawn.streams;
	unsigned on_terminal = 0;
	int error = 0;
	for (int number = 0; !error && number < 3; number++) {
		enum stream_kind kind = launch->body.streams[number];
		if (kind == STREAM_RELAYED)
			error = stream_open(message_take_fd(&request->message), number == 0, launch->spawn.cred,
					    launch->id, &streams[number]);
		else if (kind == STREAM_MERGED && number == 2 && streams[1])
			streams[2] = file_get(streams[1]);
		else if (kind == STREAM_TERMINAL)
			on_terminal |= 1 << number;
		else if (kind != STREAM_CLOSED)
			error = -EPROTO;
		if (number && streams[number] && is_as_runc(launch))
			launch->outputs[number - 1] = file_get(streams[number]);
	}
	if (!error && on_terminal)
		error = console_open(message_take_fd(&request->message), on_terminal, launch->body.uid, streams,
				     &launch->console);
	if (!error && on_terminal & 1 && awaits_first_process(request->container))
		error = root_show_console(request->container, streams[0]);
	launch->spawn.leads_session = on_terminal || is_as_runc(launch);
	return error ? refuse(request, error, "cannot open the standard streams: %s", strerror(-error)) : 0;
}

static void prepare_task(struct task *t, void *argument)
{
	const struct launch *launch = argument;
	const struct request_spawn *body = &launch->body;
	const struct container *container = launch->request->container;
	t->cgroup = cgroup_get(container->cgroup);
	t->no_new_privileges = body->flags & SPAWN_NO_NEW_PRIVILEGES;
	if (container->profile)
		seccomp_impose(t, container->profile);
	t->process->oom_score_adjust = body->oom_score_adjust;
	for (int resource = 0; resource < MIN(SPAWN_RLIMITS, RLIM_NLIMITS); resource++) {
		uint64_t hard =
			MIN(body->rlimits[resource].hard, resource == RLIMIT_NOFILE ? FD_CEILING : RLIM_INFINITY);
		if (body->rlimits_set >> resource & 1)
			t->process->rlimits[resource] = (struct rlimit){MIN(body->rlimits[resource].soft, hard), hard};
	}
}

static void mark_over(struct process *process, void *argument)
{
	struct launch *launch = argument;
	launch->is_over = true;
	if (launch->body.flags & SPAWN_ENDS_STREAMS)
		streams_cut(launch->id);
	waitq_wake(&launch->request->stream.changes, WAKE_ANY);
}

/* Docker reads these words to choose between the exit statuses 126 and 127. */
static int refuse_as_runc(struct request *request, const char *program, int error, const char *interpreter)
{
	char reason[128];
	snprintf(reason, sizeof reason, "%s", strerror(-error));
	reason[0] |= 'a' - 'A';
	if (interpreter[0])
		return refuse(request, error, "exec: \"%.400s\": its interpreter %s: %s", program, interpreter, reason);
	return refuse(request, error, "exec: \"%.400s\": %s", program,
		      error == -ENOENT && !strchr(program, '/') ? "executable file not found in $PATH" : reason);
}

static int refuse_program(struct request *request, const char *program, int error, const char *interpreter)
{
	request->cause = error == -ENOENT ? CAUSE_NOT_FOUND : CAUSE_CANNOT_RUN;
	if (error == -ENOENT && interpreter[0])
		return refuse(request, error, "%.400s: its interpreter %s is not in the sandbox", program, interpreter);
	if (error == -ENOENT)
		return refuse(request, error,
			      "%.400s: not found in the sandbox, which sees host files only through --in or --mount",
			      program);
	if (interpreter[0])
		return refuse(request, error, "%.400s: cannot run its interpreter %s: %s", program, interpreter,
			      strerror(-error));
	return refuse(request, error, "%.400s: cannot run it: %s", program, strerror(-error));
}

/* After a failure the process may exist, and must then be killed before it first runs. */
static int start(struct launch *launch)
{
	struct request *request = launch->request;
	struct container *container = request->container;
	struct spawn_result result = {0};
	int error = cgroup_is_full(container->cgroup) ? -EAGAIN : spawn(&launch->spawn, &result);
	if (error)
		return (is_as_runc(launch) ? refuse_as_runc : refuse_program)(request, launch->spawn.arguments[0],
									      error, result.interpreter);
	struct process *process = launch->spawned.process = result.process;
	launch->spawned.proxy = launch->body.proxy;
	list_append(&container->spawned, &launch->spawned.link);
	if (launch->console)
		console_adopt(launch->console, process);
	if (awaits_first_process(container))
		container->cgroup->unstarted = container->first = process_get(process);
	if (launch->body.rlimits_set && time_apply_cpu_limit(process))
		return refuse_for_memory(launch);
	/* Loading sleeps, and the container may have ended or the sandbox stopped meanwhile. */
	if (container->pids_owner && container->pids_owner->has_ended)
		process_kill(process, SIGKILL);
	return request->stream.abandoned ? -ECANCELED : 0;
}

static int load(struct launch *launch)
{
	int error = prepare_words(launch) ?: prepare_context(launch) ?: prepare_streams(launch) ?: start(launch);
	if (error && launch->spawned.process)
		process_kill(launch->spawned.process, SIGKILL);
	else if (error)
		mark_over(NULL, launch);
	for (int number = 0; number < 3; number++)
		file_put(launch->spawn.streams[number]);
	fs_context_put(launch->spawn.fs);
	cred_put(launch->spawn.cred);
	text_free(&launch->home);
	heap_free(launch->words);
	heap_free(launch->strings);
	return error;
}

/* Returns once the process is over. */
static void pass_signals_on(struct launch *launch)
{
	struct host_stream *stream = &launch->request->stream;
	struct process *process = launch->spawned.process;
	for (bool is_cancelled = false; !launch->is_over; fiber_yield_if_due()) {
		struct request_signal body;
		ssize_t size = is_cancelled ? -1 : read(stream->watch.fd, &body, sizeof body);
		if (is_cancelled || (size < 0 && errno == EAGAIN)) {
			waitq_park(&stream->changes);
			continue;
		}
		is_cancelled = size != sizeof body;
		if (is_cancelled)
			body = (struct request_signal){SIGKILL, !is_as_runc(launch)};
		if (body.signal >= 1 && body.signal <= SIGNAL_COUNT && body.all)
			signal_group(process->group, (int)body.signal);
		else if (body.signal >= 1 && body.signal <= SIGNAL_COUNT)
			signal_process(process, (int)body.signal);
	}
}

/* Sleeps until its output has left the sentry, or the client has. What its children write from now on is not waited
 * for. */
static void flush_output(struct launch *launch)
{
	bool was_killed = launch->spawned.process->exit_status == SIGKILL;
	ktime_t deadline = was_killed ? deadline_after(KILLED_FLUSH_TIME) : NO_DEADLINE;
	for (int i = 0; i < 2 && launch->outputs[i]; i++) {
		uint64_t mark = stream_mark(launch->outputs[i]);
		for (ktime_t pause = FIRST_PAUSE; !stream_has_passed(launch->outputs[i], mark) &&
						  !launch->request->stream.broken && clock_monotonic() < deadline;
		     pause = MIN(2 * pause, LONGEST_PAUSE))
			fiber_pause(pause);
	}
}

/* Follows a process that exists to its end. error is that of its start. */
static int follow(struct launch *launch, int error)
{
	struct request *request = launch->request;
	struct process *process = launch->spawned.process;
	uint64_t earlier_memory_kills = task_totals()->memory_kills;
	request_outlast(request);
	if (!error)
		(void)!request_reply(request, &(uint32_t){process->pid}, sizeof(uint32_t));
	pass_signals_on(launch);
	if (process == request->container->first)
		container_end(request->container);
	flush_output(launch);
	struct reply_exit end = {process->exit_status, process->killed_for_memory,
				 task_totals()->memory_kills - earlier_memory_kills};
	list_remove(&launch->spawned.link);
	return error ?: request_reply(request, &end, sizeof end);
}

int serve_spawn(struct request *request)
{
	static uint64_t launches;
	FIBER_LOCAL(struct launch, launch);
	*launch = (struct launch){request, .id = ++launches};
	launch->spawn = (struct spawn_request){.prepare = prepare_task, .on_exit = mark_over, .argument = launch};
	if (request->container->cgroup && request->container->cgroup->paused) {
		request->cause = CAUSE_WRONG_STATE;
		return refuse(request, -EINVAL, "cannot exec in a paused container");
	}
	int error = request_take_body(request, &launch->body, sizeof launch->body) ?: load(launch);
	if (launch->spawned.process)
		error = follow(launch, error);
	file_put(launch->outputs[0]);
	file_put(launch->outputs[1]);
	console_close(launch->console);
	process_put(launch->spawned.process);
	return error;
}

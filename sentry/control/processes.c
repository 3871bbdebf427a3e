/* Starts, signals and stops guest processes for the monitor. */
#include <unistd.h>

#include "fs/vfs/vfs.h"
#include "fs/workspace/workspace.h"
#include "runtime/charge.h"
#include "runtime/clock.h"
#include "sentry/control/accounts.h"
#include "sentry/control/command.h"
#include "sentry/control/control.h"
#include "sentry/control/streams.h"
#include "sentry/debug/backtrace.h"
#include "sentry/task/spawn.h"
#include "sentry/tty/console.h"

#define EXIT_CANNOT_RUN 126
#define EXIT_NOT_FOUND 127
/* How long killed processes are waited for. Both are well within the monitor's wait for a STOP. */
#define EXIT_TIME (5 * NS_PER_SEC)
#define OVERDUE_EXIT_TIME NS_PER_SEC

/* A process that the monitor started. Its fiber reports its end, and frees this. */
struct started {
	uint32_t id;
	struct process *process; /* NULL until it runs */
	struct console *console;
	bool ends_streams, over;
	uint64_t earlier_memory_kills;
	struct waitq changes;
	struct list link;
};

/* All that a START is turned into. */
struct preparation {
	struct control_start body;
	struct command command;
	struct spawn_request spawn;
};

static struct list all_started = LIST_INIT(all_started);

static bool prepare_words(struct preparation *p, struct message *request, struct refusal *refusal)
{
	int error = command_read(&p->command, request, p->body.string_bytes, p->body.argument_count,
				 p->body.variable_count);
	if (error == -ENOMEM)
		return refuse(refusal, "the command does not fit in memory; raise --memory");
	if (error)
		return refuse(refusal, "the monitor sent a malformed command");
	p->spawn.arguments = p->command.arguments;
	p->spawn.environment = p->command.environment;
	return true;
}

static struct cred *make_cred(const struct control_start *body)
{
	struct accounts accounts = {0};
	if (body->flags & START_JOINS_GROUPS)
		accounts_load(&accounts);
	struct cred *cred = accounts_make_cred(&accounts, body->uid, body->gid);
	accounts_free(&accounts);
	return cred;
}

static bool prepare_context(struct preparation *p, const struct world *world, struct refusal *refusal)
{
	p->spawn.mounts = world->mounts;
	p->spawn.pids = world->pids;
	p->spawn.uts = world->uts;
	p->spawn.cred = make_cred(&p->body);
	p->spawn.fs = fs_context_create(world->mounts);
	if (!p->spawn.cred || !p->spawn.fs)
		return refuse(refusal, "no memory is left to start the command in; raise --memory");
	AUTO_PATH struct path directory = {0};
	int error = vfs_lookup(NULL, p->command.directory, LOOKUP_FOLLOW | LOOKUP_DIRECTORY, &directory)
			    ?: fs_context_chdir(p->spawn.fs, &directory);
	if (!error)
		return true;
	refuse(refusal, "--workdir %s: %s in the sandbox", p->command.directory, strerror(-error));
	refusal->error = -error;
	return false;
}

static bool prepare_streams(struct preparation *p, struct message *request, struct started *started,
			    struct refusal *refusal)
{
	struct file **streams = p->spawn.streams;
	unsigned on_terminal = 0;
	int error = 0;
	for (int number = 0; !error && number < 3; number++) {
		enum stream_kind kind = p->body.streams[number];
		if (kind == STREAM_RELAYED)
			error = stream_open(message_take_fd(request), number == 0, p->spawn.cred, started->id,
					    &streams[number]);
		else if (kind == STREAM_MERGED && number == 2 && streams[1])
			streams[2] = file_get(streams[1]);
		else if (kind == STREAM_TERMINAL)
			on_terminal |= 1 << number;
		else if (kind != STREAM_CLOSED)
			error = -EPROTO;
	}
	if (!error && on_terminal)
		error = console_open(message_take_fd(request), on_terminal, p->body.uid, streams, &started->console);
	p->spawn.leads_session = on_terminal;
	return !error || refuse(refusal, "cannot open the standard streams: %s", strerror(-error));
}

static void discard(struct preparation *p)
{
	for (int number = 0; number < 3; number++)
		file_put(p->spawn.streams[number]);
	fs_context_put(p->spawn.fs);
	cred_put(p->spawn.cred);
	command_free(&p->command);
}

static bool refuse_command(struct refusal *refusal, const char *command, int error, const char *interpreter)
{
	if (error == -ENOENT && interpreter[0])
		refuse(refusal, "%.400s: its interpreter %s is not in the sandbox", command, interpreter);
	else if (error == -ENOENT)
		refuse(refusal, "%.400s: not found in the sandbox, which sees host files only through --in or --mount",
		       command);
	else if (interpreter[0])
		refuse(refusal, "%.400s: cannot run its interpreter %s: %s", command, interpreter, strerror(-error));
	else
		refuse(refusal, "%.400s: cannot run it: %s", command, strerror(-error));
	refusal->exit_code = error == -ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
	refusal->error = -error;
	return false;
}

static void mark_over(struct process *process, void *argument)
{
	struct started *started = argument;
	started->over = true;
	if (started->ends_streams)
		streams_cut(started->id);
	waitq_wake(&started->changes, WAKE_ANY);
}

static void report_end(void *argument)
{
	struct started *started = argument;
	while (!started->over)
		waitq_park(&started->changes);
	list_remove(&started->link);
	if (started->process) {
		struct control_exited end = {
			.wait_status = started->process->exit_status,
			.killed_for_memory = started->process->killed_for_memory,
			.memory_kills = task_totals()->memory_kills - started->earlier_memory_kills,
		};
		control_send(&(struct outgoing){CONTROL_EXITED, started->id, .body = &end, .body_size = sizeof end});
	}
	console_close(started->console);
	process_put(started->process);
	heap_free(started);
	control_release();
}

static bool start(struct preparation *p, struct started *started, struct refusal *refusal)
{
	struct spawn_result result = {0};
	p->spawn.on_exit = mark_over;
	p->spawn.argument = started;
	int error = spawn(&p->spawn, &result);
	if (error)
		return refuse_command(refusal, p->spawn.arguments[0], error, result.interpreter);
	started->process = result.process;
	if (started->console)
		console_adopt(started->console, result.process);
	uint32_t pid = result.process->pid;
	control_send(&(struct outgoing){CONTROL_RESULT, started->id, .body = &pid, .body_size = sizeof pid});
	return true;
}

bool serve_start(const struct world *world, struct message *request, struct refusal *refusal)
{
	struct started *started = heap_alloc(sizeof *started);
	if (!started || !fiber_start(report_end, started)) {
		heap_free(started);
		return refuse(refusal, "no memory is left to start the command in; raise --memory");
	}
	started->id = request->header.id;
	started->earlier_memory_kills = task_totals()->memory_kills;
	waitq_init(&started->changes);
	list_append(&all_started, &started->link);
	control_hold();

	FIBER_LOCAL(struct preparation, p);
	cursor_copy(&request->rest, &p->body, sizeof p->body);
	started->ends_streams = p->body.flags & START_ENDS_STREAMS;
	bool ok = prepare_words(p, request, refusal) && prepare_context(p, world, refusal) &&
		  prepare_streams(p, request, started, refusal) && start(p, started, refusal);
	discard(p);
	if (!ok)
		mark_over(NULL, started);
	return ok;
}

/* A process that has just ended is no error. */
bool serve_signal(const struct world *world, struct message *request, struct refusal *refusal)
{
	struct control_signal body;
	cursor_copy(&request->rest, &body, sizeof body);
	if (body.signal < 1 || body.signal > SIGNAL_COUNT)
		return refuse(refusal, "there is no signal %u", body.signal);
	list_for_each (started, &all_started, struct started, link) {
		if (started->id != body.process || started->over)
			continue;
		if (body.whole_group)
			signal_group(started->process->group, (int)body.signal);
		else
			signal_process(started->process, (int)body.signal);
	}
	return true;
}

/* Returns one of those that are still running, or NULL. */
static struct process *kill_all(struct pid_namespace *pids)
{
	struct process *running = NULL;
	for (struct process *process = process_next(pids, 1); process; process = process_next(pids, process->pid)) {
		if (process->state == LIFE_RUNNING) {
			process_kill(process, SIGKILL);
			running = process;
		}
	}
	return running;
}

bool serve_stop(const struct world *world, struct message *request, struct refusal *refusal)
{
	struct control_stop body;
	cursor_copy(&request->rest, &body, sizeof body);
	if (body.explain)
		backtrace_log_timeout(world->pids);
	/* One that is stuck in a host call runs no guest code again, and must not cost the others' work. */
	ktime_t deadline = deadline_after(body.explain ? OVERDUE_EXIT_TIME : EXIT_TIME);
	for (struct process *dying; (dying = kill_all(world->pids)) && clock_monotonic() < deadline;) {
		process_get(dying);
		while (dying->state == LIFE_RUNNING && clock_monotonic() < deadline)
			(void)!waitq_sleep(&dying->events, WAKE_ANY, deadline);
		process_put(dying);
	}
	errands_stop();
	workspaces_settle();
	streams_finish();
	return true;
}

/*
 * The main thread reads messages, and answers all but the tools' calls. A worker runs those in the order of their
 * coming, so a model may write a file and run it without waiting in between.
 */
#include "host/cmd/mcp/server.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "host/base/json.h"
#include "host/base/sibling.h"
#include "host/client/client.h"
#include "host/cmd/mcp/rpc.h"
#include "host/sandbox/options.h"
#include "lib/log.h"
#include "lib/text.h"

#define MAX_JOBS 64

struct job {
	json_t *id, *arguments;
	const struct tool *tool;
	bool is_cancelled;
};

struct server {
	struct rpc rpc;
	struct glovebox *sandbox;
	struct interpreter *interpreter;
	int signals; /* never read, so it stays readable */
	int finished;
	pthread_mutex_t output_lock;

	pthread_mutex_t lock; /* for the members below */
	pthread_cond_t changed;
	struct job jobs[MAX_JOBS]; /* the first is the worker's */
	size_t job_count;
	int cancelled; /* readable if the first job is */
	bool is_closing;
};

/* In pieces that cannot block, so that a signal ends the wait for a client that does not read. */
static void write_output(const struct server *server, const char *bytes, size_t size)
{
	while (size) {
		struct pollfd fds[] = {{STDOUT_FILENO, POLLOUT}, {server->signals, POLLIN}};
		if (poll(fds, ARRAY_SIZE(fds), -1) > 0 && fds[1].revents)
			return;
		ssize_t count = write(STDOUT_FILENO, bytes, MIN(size, PIPE_BUF));
		if (count < 0 && errno != EAGAIN && errno != EINTR)
			return;
		bytes += MAX(count, 0);
		size -= MAX(count, 0);
	}
}

static void send_message(struct rpc *rpc, const json_t *message)
{
	struct server *server = container_of(rpc, struct server, rpc);
	char *line = json_dumps(message, JSON_COMPACT);
	if (!line)
		return;
	size_t size = strlen(line);
	line[size] = '\n';
	pthread_mutex_lock(&server->output_lock);
	write_output(server, line, size + 1);
	pthread_mutex_unlock(&server->output_lock);
	free(line);
}

static void add_job(struct rpc *rpc, json_t *id, const struct tool *tool, json_t *arguments)
{
	struct server *server = container_of(rpc, struct server, rpc);
	pthread_mutex_lock(&server->lock);
	bool has_room = server->job_count < MAX_JOBS;
	if (has_room)
		server->jobs[server->job_count++] = (struct job){json_incref(id), json_incref(arguments), tool};
	pthread_cond_signal(&server->changed);
	pthread_mutex_unlock(&server->lock);
	if (!has_room)
		rpc_refuse(rpc, id, RPC_BUSY, "too many calls are waiting; try again when some have been answered");
}

/* NULL cancels them all. */
static void cancel_job(struct rpc *rpc, const json_t *id)
{
	struct server *server = container_of(rpc, struct server, rpc);
	pthread_mutex_lock(&server->lock);
	for (size_t i = 0; i < server->job_count; i++)
		server->jobs[i].is_cancelled |= !id || json_equal(id, server->jobs[i].id);
	if (server->job_count && server->jobs[0].is_cancelled)
		eventfd_write(server->cancelled, 1);
	pthread_mutex_unlock(&server->lock);
}

static bool await_job(struct server *server, struct job *job)
{
	pthread_mutex_lock(&server->lock);
	while (!server->job_count && !server->is_closing)
		pthread_cond_wait(&server->changed, &server->lock);
	bool has_job = server->job_count;
	*job = server->jobs[0];
	pthread_mutex_unlock(&server->lock);
	return has_job;
}

/* Returns whether its answer is still wanted. */
static bool remove_job(struct server *server)
{
	eventfd_t count;
	pthread_mutex_lock(&server->lock);
	bool is_wanted = !server->jobs[0].is_cancelled;
	memmove(server->jobs, server->jobs + 1, --server->job_count * sizeof *server->jobs);
	eventfd_read(server->cancelled, &count);
	pthread_mutex_unlock(&server->lock);
	return is_wanted;
}

static void *work(void *argument)
{
	struct server *server = argument;
	for (struct job job; await_job(server, &job);) {
		struct call call = {server->sandbox, server->interpreter, job.arguments, server->cancelled};
		json_auto_t *result = job.is_cancelled ? NULL : tool_call(job.tool, &call);
		if (remove_job(server))
			rpc_answer(&server->rpc, job.id, json_incref(result));
		json_decref(job.id);
		json_decref(job.arguments);
	}
	eventfd_write(server->finished, 1);
	return NULL;
}

/* Returns false on a signal, or if nobody reads our output any more. */
static bool await_readable(const struct server *server, int fd)
{
	struct pollfd fds[] = {{fd, POLLIN}, {STDOUT_FILENO}, {server->signals, POLLIN}};
	while (poll(fds, ARRAY_SIZE(fds), -1) < 0 && errno == EINTR)
		continue;
	return fds[0].revents && !fds[1].revents && !fds[2].revents;
}

static void read_messages(struct server *server)
{
	char bytes[64 << 10];
	while (await_readable(server, STDIN_FILENO)) {
		ssize_t count = read(STDIN_FILENO, bytes, sizeof bytes);
		if (count > 0)
			rpc_feed(&server->rpc, bytes, count);
		else if (count == 0 || (errno != EAGAIN && errno != EINTR))
			break;
	}
	rpc_finish(&server->rpc);
}

static int serve(struct server *server, pthread_t worker)
{
	read_messages(server);
	pthread_mutex_lock(&server->lock);
	server->is_closing = true;
	pthread_cond_signal(&server->changed);
	pthread_mutex_unlock(&server->lock);
	/* A client that has only closed our input still gets its answers. */
	if (!await_readable(server, server->finished))
		cancel_job(&server->rpc, NULL);
	struct glovebox_error error;
	int result = glovebox_destroy(server->sandbox, NULL, &error);
	pthread_join(worker, NULL);
	if (result < 0)
		tell_user("%s", error.message);
	return result < 0 ? error.exit_code : EXIT_SUCCESS;
}

static int catch_signals(void)
{
	sigset_t signals;
	sigemptyset(&signals);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGTERM);
	sigaddset(&signals, SIGHUP);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	return signalfd(-1, &signals, SFD_CLOEXEC);
}

/* The guest's folders whose contents outlast the sandbox. */
struct kept_folders {
	const char *all[MAX_WORKSPACES + 1 + MAX_MOUNTS];
	size_t count;
};

/* A model cannot see the options, so it starts in its first writable workspace, unless /work is kept too. */
static void find_kept_folders(struct run_options *options, struct kept_folders *kept)
{
	const struct sandbox_config *sandbox = &options->sandbox;
	for (size_t i = 0; i < sandbox->workspace_count; i++)
		if (sandbox->workspaces[i].writable)
			kept->all[kept->count++] = sandbox->workspaces[i].guest;
	bool moves = kept->count && !options->has_workdir;
	if (options->out)
		kept->all[kept->count++] = "/out";
	for (size_t i = 0; i < sandbox->mount_count; i++)
		if (sandbox->mounts[i].writable)
			kept->all[kept->count++] = sandbox->mounts[i].guest;
	for (size_t i = 0; i < kept->count; i++)
		moves &= strcmp(kept->all[i], WORK_FOLDER) != 0;
	options->workdir = moves ? kept->all[0] : options->workdir;
	options->has_workdir |= moves;
}

static json_t *describe_files(const struct glovebox *sandbox, const struct kept_folders *kept)
{
	AUTO_TEXT struct text text = {0};
	text_printf(&text, " The working folder is %s. What the user copied in is in /work.", sandbox->workdir);
	text_printf(&text, " When the connection ends, all files are lost");
	for (size_t i = 0; i < kept->count; i++)
		text_printf(&text, "%s %s", i ? " and" : " but those in", kept->all[i]);
	text_printf(&text, ".");
	return text.failed ? NULL : utf8_to_json(text.bytes, text.size);
}

int command_mcp(char **words, unsigned closed_streams)
{
	char self[PATH_MAX];
	struct glovebox_error error;
	struct problem problem = {0};
	struct kept_folders kept = {0};
	__attribute__((cleanup(options_free))) struct run_options options = {0};
	__attribute__((cleanup(words_free))) struct words spelled = {0};
	bool is_parsed = own_path(self, &problem) && options_parse_to_pass_on(&options, words, &problem);
	find_kept_folders(&options, &kept);
	if (!is_parsed || !options_to_words(&options, &spelled, &problem)) {
		tell_user("%s", problem.line);
		return problem.exit_code;
	}
	struct server server = {
		.rpc = {send_message, add_job, cancel_job},
		.sandbox = library_create(self, (const char *const *)spelled.all, GLOVEBOX_LOG, &error),
		.output_lock = PTHREAD_MUTEX_INITIALIZER,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.changed = PTHREAD_COND_INITIALIZER,
	};
	if (!server.sandbox) {
		tell_user("%s", error.message);
		return error.exit_code;
	}
	json_auto_t *about_files = describe_files(server.sandbox, &kept);
	server.rpc.about_files = json_string_value(about_files);
	if (isatty(STDIN_FILENO))
		tell_user("waiting for an MCP client on standard input; name this command in the client's settings");
	server.interpreter = interpreter_create(server.sandbox, NULL);
	server.signals = catch_signals();
	server.finished = eventfd(0, EFD_CLOEXEC);
	server.cancelled = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	pthread_t worker;
	int exit_code = EXIT_GLOVEBOX_FAILED;
	if (!server.interpreter || server.signals < 0 || server.finished < 0 || server.cancelled < 0 ||
	    (errno = pthread_create(&worker, NULL, work, &server)))
		tell_user("cannot start the MCP server: %m");
	else
		exit_code = serve(&server, worker);
	interpreter_free(server.interpreter);
	glovebox_close(server.sandbox);
	return exit_code;
}

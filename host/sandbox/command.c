/* A process that a client started, from its request to the word of its end. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "host/base/descriptor.h"
#include "host/monitor/output.h"
#include "host/sandbox/environment.h"
#include "host/sandbox/keeper_internal.h"

#define EXIT_KILLED (EXIT_SIGNAL_BASE + SIGKILL)
#define KNOWN_FLAGS (GLOVEBOX_DETACHED | GLOVEBOX_TERMINAL | GLOVEBOX_FOLLOW_CHILDREN)
#define DEFAULT_TERMINAL "xterm"

/* The first of a request's strings. */
enum { WORKDIR, HOME, FIRST_ARGUMENT };

struct command {
	struct keeper *keeper;
	struct list link;
	struct keeper_spawn request;
	struct event_watch client; /* its fd is -1 once the client has gone */
	int streams[3];
	struct guest_process *process;
	struct process_listener listener;
	struct event_alarm deadline;
	bool timed_out, was_killed, told_start, told_end;
	bool died_with_sandbox;
};

static void drop_client(struct command *command)
{
	events_unwatch(command->keeper->events, &command->client);
	close_fd(&command->client.fd);
}

static void free_command(struct command *command)
{
	if (command->process)
		monitor_forget(command->process);
	for (int number = 0; number < 3; number++)
		close_fd(&command->streams[number]);
	events_cancel_alarm(&command->deadline);
	drop_client(command);
	list_remove(&command->link);
	free(command);
}

static void kill_group(struct command *command)
{
	if (!command->was_killed)
		monitor_signal(command->keeper->config.monitor, command->process, SIGKILL, true);
	command->was_killed = true;
}

/* The command's limits are judged as a run's are. */
static struct keeper_ended judge(const struct command *command)
{
	struct sandbox_config limits = *command->keeper->config.sandbox;
	struct outcome outcome = {0};
	int status = (int)command->process->end.wait_status, error = command->listener.output_error;
	limits.max_output_bytes = command->listener.max_output_bytes;
	if (error == OUTPUT_OVER_BUDGET) {
		outcome.ending = ENDING_OUTPUT;
	} else if (error) {
		outcome.ending = ENDING_FAILURE;
		problem_set(&outcome.problem, "cannot write the guest's output: %s", strerror(error));
	}
	struct verdict verdict = verdict_reach(&limits, &outcome, command->process, 0);
	if (command->timed_out && !error && WIFSIGNALED(status)) {
		verdict = (struct verdict){EXIT_TIMED_OUT, "timeout"};
		problem_set(&verdict.why, "the command timed out after %gs",
			    (double)command->request.timeout_ms / 1000);
	}
	struct keeper_ended ended = describe_end(&verdict, &outcome.problem);
	ended.end.signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
	return ended;
}

static void tell_end(struct command *command, const struct keeper_ended *ended)
{
	keeper_reply(command->client.fd, (struct reply){.size = sizeof *ended}, ended);
	shutdown(command->client.fd, SHUT_WR);
	command->told_end = true;
}

/* Whoever has killed a process may wait for it without reading its pipes. */
static bool owes_output(const struct command *command)
{
	bool was_signaled = WIFSIGNALED(command->process->end.wait_status);
	for (int number = 1; number < 3; number++)
		if (command->streams[number] >= 0 &&
		    !(was_signaled && command->request.streams[number] == KEEPER_STREAM_PIPE))
			return !(command->request.flags & GLOVEBOX_FOLLOW_CHILDREN);
	return false;
}

/* Returns whether any is left. */
static bool close_idle_streams(struct command *command)
{
	bool in_use = false;
	for (int number = 0; number < 3; number++) {
		if (monitor_uses_stream(command->process, number))
			in_use = true;
		else
			close_fd(&command->streams[number]);
	}
	return in_use;
}

/* Does whatever the command's state now calls for, which may be to free it. */
static void advance(struct command *command)
{
	if (command->listener.refusal.exit_code) {
		keeper_refuse(command->client.fd, &command->listener.refusal);
		free_command(command);
		return;
	}
	bool has_streams = close_idle_streams(command);
	bool is_abandoned = command->client.fd < 0 && !(command->request.flags & GLOVEBOX_DETACHED);
	if (is_abandoned || command->listener.output_error)
		kill_group(command);
	if (!command->listener.started)
		return;
	if (!command->told_start)
		keeper_reply(command->client.fd, (struct reply){.size = sizeof(uint32_t)}, &command->process->pid);
	command->told_start = true;
	if (!command->process->exited || command->died_with_sandbox)
		return;
	if (!command->told_end && !owes_output(command)) {
		struct keeper_ended ended = judge(command);
		tell_end(command, &ended);
	}
	if (!has_streams || is_abandoned)
		free_command(command);
}

static void process_changed(struct process_listener *listener)
{
	struct command *command = container_of(listener, struct command, listener);
	const struct guest_process *process = command->process;
	if (process->exited && !command->told_end && process->end.wait_status == SIGKILL)
		command->died_with_sandbox = monitor_outcome(command->keeper->config.monitor)->ending != ENDING_NONE;
	advance(command);
}

static void deadline_passed(struct event_alarm *alarm)
{
	struct command *command = container_of(alarm, struct command, deadline);
	command->timed_out = !command->process->exited;
	kill_group(command);
}

static void client_ready(struct event_watch *watch, uint32_t epoll_events)
{
	struct command *command = container_of(watch, struct command, client);
	struct request_signal body;
	ssize_t size = recv(watch->fd, &body, sizeof body, 0);
	if (size < 0 && errno == EAGAIN)
		return;
	if (size == sizeof body) {
		if (body.signal >= 1 && body.signal < NSIG)
			monitor_signal(command->keeper->config.monitor, command->process, (int)body.signal, body.all);
		return;
	}
	drop_client(command);
	advance(command);
}

static bool take_streams(struct command *command, struct message *request, struct process_config *config)
{
	for (int number = 0; number < 3; number++) {
		enum keeper_stream kind = command->request.streams[number];
		if (kind == KEEPER_STREAM_NOTHING)
			command->streams[number] = open("/dev/null", O_RDWR | O_CLOEXEC);
		else if (kind == KEEPER_STREAM_PIPE || kind == KEEPER_STREAM_FD)
			command->streams[number] = message_take_fd(request);
		config->streams[number] = command->streams[number];
		if (kind == KEEPER_STREAM_TERMINAL)
			config->terminal_streams |= 1 << number;
		else if (command->streams[number] < 0)
			return false;
	}
	/* The request keeps the channel, and closes it once it is sent on. */
	config->terminal_channel = request->fds_taken < request->fd_count ? request->fds[request->fds_taken] : -1;
	return !config->terminal_streams || adopt_socket(config->terminal_channel, SOCK_SEQPACKET);
}

static bool make_environment(const struct command *command, char *const *settings, const struct process_config *config,
			     struct words *environment, struct problem *problem)
{
	const struct words *shared = command->keeper->config.environment;
	for (size_t i = 0; shared && i < shared->count; i++)
		if (!words_add(environment, problem, "%s", shared->all[i]))
			return false;
	for (; *settings; settings++) {
		if (!strchr(*settings, '=')) /* It would copy one of the keeper's own. */
			return problem_set(problem, "a variable of the command has no value; write NAME=VALUE");
		if (!environment_set(environment, *settings, problem))
			return false;
	}
	return environment_complete(environment, config->user.home, config->terminal_streams ? DEFAULT_TERMINAL : NULL,
				    problem);
}

static bool launch(struct command *command, struct words *strings, struct process_config *config)
{
	const struct keeper_spawn *request = &command->request;
	const struct keeper_config *keeper = &command->keeper->config;
	config->workdir = strings->all[WORKDIR];
	config->user = keeper->sandbox->user;
	if (request->names_user)
		config->user = (struct guest_user){request->uid, request->gid, strings->all[HOME]};
	config->flags = SPAWN_JOINS_GROUPS | (request->flags & GLOVEBOX_FOLLOW_CHILDREN ? 0 : SPAWN_ENDS_STREAMS);
	command->listener.changed = process_changed;
	command->listener.max_output_bytes = request->max_output ?: keeper->sandbox->max_output_bytes;

	struct words environment = {0};
	char **settings = strings->all + FIRST_ARGUMENT + request->argument_count;
	if (make_environment(command, settings, config, &environment, &command->listener.refusal)) {
		char *first_setting = *settings;
		*settings = NULL;
		config->arguments = (const char *const *)strings->all + FIRST_ARGUMENT;
		config->environment = (const char *const *)environment.all;
		command->process = monitor_launch(keeper->monitor, config, &command->listener);
		*settings = first_setting;
	}
	words_free(&environment);
	return command->process;
}

/* On failure the listener's refusal has a line. */
static bool take_request(struct command *command, struct message *request, struct words *strings)
{
	struct problem *refusal = &command->listener.refusal;
	struct keeper_spawn *body = &command->request;
	struct process_config config = {0};
	cursor_copy(&request->rest, body, sizeof *body);
	AUTO_CLOSE int file = message_take_fd(request);
	if (!keeper_read_strings(file, strings) && errno == EFBIG)
		return problem_set_error(refusal, E2BIG,
					 "the arguments and environment are too large; pass a file instead");
	if (request->rest.bad || body->flags & ~KNOWN_FLAGS || !body->argument_count ||
	    strings->count < FIRST_ARGUMENT + (size_t)body->argument_count || !take_streams(command, request, &config))
		return problem_set(refusal, MALFORMED);
	if (events_watch(command->keeper->events, &command->client, EPOLLIN) < 0)
		return problem_set(refusal, "cannot start the command: %m");
	return launch(command, strings, &config);
}

void command_start(struct keeper *keeper, struct message *request, int connection)
{
	struct command *command = malloc(sizeof *command);
	if (!command) {
		keeper_reply(connection, (struct reply){ENOMEM}, NULL);
		close_fd(&connection);
		return;
	}
	*command = (struct command){keeper, .client = {connection, client_ready}, .streams = {-1, -1, -1}};
	list_append(&keeper->commands, &command->link);
	struct words strings = {0};
	bool launched = take_request(command, request, &strings);
	words_free(&strings);
	if (launched && command->request.timeout_ms) {
		ktime_t timeout = (ktime_t)MIN(command->request.timeout_ms, INT64_MAX / NS_PER_MS) * NS_PER_MS;
		command->deadline.ring = deadline_passed;
		events_set_alarm(keeper->events, &command->deadline, ktime_add(events_now(), timeout));
	}
	advance(command);
}

uint32_t commands_running(const struct keeper *keeper)
{
	uint32_t count = 0;
	list_for_each (command, &keeper->commands, struct command, link)
		count += !command->process->exited;
	return count;
}

void commands_finish(struct keeper *keeper, const struct keeper_ended *sandbox_end)
{
	struct keeper_ended ended = *sandbox_end;
	ended.end.signal = SIGKILL;
	if (!ended.end.message[0]) {
		ended.end.exit_code = EXIT_KILLED;
		snprintf(ended.end.message, sizeof ended.end.message, "killed: the sandbox was removed");
	}
	list_for_each (command, &keeper->commands, struct command, link) {
		if (command->told_start && !command->told_end)
			tell_end(command, &ended);
		free_command(command);
	}
}

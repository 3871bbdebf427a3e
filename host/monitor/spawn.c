/* Starts a guest process, connects its standard streams, and follows it on the connection of its request. */
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "host/base/descriptor.h"
#include "host/monitor/internal.h"

struct start_request {
	struct request_spawn body;
	int fds[CONTROL_MAX_FDS];
	unsigned fd_count;
	struct problem *refusal;
};

static uint32_t append_strings(struct text *all, const char *const *strings)
{
	uint32_t count = 0;
	for (; strings[count]; count++)
		text_append(all, strings[count], strlen(strings[count]) + 1);
	return count;
}

static bool add_strings(const struct process_config *config, struct start_request *request)
{
	AUTO_TEXT struct text all = {0};
	text_append(&all, config->workdir, strlen(config->workdir) + 1);
	request->body.argument_count = append_strings(&all, config->arguments);
	request->body.variable_count = append_strings(&all, config->environment);
	if (all.failed || all.size > SPAWN_MAX_STRING_BYTES)
		return problem_set_error(request->refusal, E2BIG,
					 "the arguments and environment are too large; pass big values with --in");
	request->body.string_bytes = all.size;
	int fd = request->fds[request->fd_count++] = memfd_create("strings", MFD_CLOEXEC);
	return (fd >= 0 && write_all(fd, all.bytes, all.size)) ||
	       problem_set_error(request->refusal, errno, "cannot pass the command on: %m");
}

static bool same_file(int a, int b)
{
	struct stat first, second;
	return fstat(a, &first) == 0 && fstat(b, &second) == 0 && first.st_dev == second.st_dev &&
	       first.st_ino == second.st_ino;
}

/* Output and errors that go to one place share one pipe, which is what keeps them in order. */
static enum stream_kind kind_of_stream(const struct process_config *config, int number)
{
	if (config->terminal_streams >> number & 1)
		return STREAM_TERMINAL;
	if (config->streams[number] < 0)
		return STREAM_CLOSED;
	return number == 2 && same_file(config->streams[1], config->streams[2]) ? STREAM_MERGED : STREAM_RELAYED;
}

static bool add_streams(struct monitor *monitor, const struct process_config *config, struct spawned *spawned,
			struct start_request *request)
{
	struct output_budget *budget = spawned->listener ? &spawned->budget : &monitor->budget;
	for (int number = 0; number < 3; number++) {
		request->body.streams[number] = kind_of_stream(config, number);
		if (request->body.streams[number] != STREAM_RELAYED)
			continue;
		int sentry_end = -1;
		if (number == 0)
			spawned->input = input_create(monitor->events, config->streams[0], &sentry_end);
		else
			spawned->outputs[number - 1] = output_create(monitor->events, config->streams[number],
								     OUTPUT_GUEST, budget, &sentry_end);
		if (sentry_end < 0)
			return problem_set_error(request->refusal, errno, "cannot relay stream %d: %m", number);
		request->fds[request->fd_count++] = sentry_end;
	}
	return true;
}

static void hang_up(struct spawned *spawned)
{
	events_unwatch(spawned->monitor->events, &spawned->connection);
	close_fd(&spawned->connection.fd);
}

/* Returns whether it was well formed. */
static bool take_reply(struct spawned *spawned, struct received_reply *reply)
{
	struct process_listener *listener = spawned->listener;
	struct guest_process *process = &spawned->process;
	if (reply->head.error) {
		struct problem refusal = control_refusal(reply);
		if (listener && !spawned->has_started)
			listener->refusal = refusal;
		else if (!spawned->monitor->winding_down) /* Otherwise we cancelled it ourselves. */
			control_refused(spawned->monitor, &refusal);
		return !spawned->has_started;
	}
	if (!spawned->has_started) {
		process->pid = cursor_le32(&reply->rest);
		spawned->has_started = true;
		if (listener)
			listener->started = true;
		return reply->head.size == sizeof process->pid;
	}
	struct reply_exit end;
	cursor_copy(&reply->rest, &end, sizeof end);
	if (reply->head.size != sizeof end || end.wait_status > 0xffff ||
	    !(WIFEXITED(end.wait_status) || WIFSIGNALED(end.wait_status)))
		return false;
	process->end = end;
	process->exited = true;
	if (spawned->ends_streams) {
		input_settle(spawned->input);
		input_destroy(spawned->input);
		spawned->input = NULL;
	}
	return true;
}

/* A sentry that hangs up is ending, and its last words or its exit status tell why. */
static void sentry_replied(struct event_watch *watch, uint32_t epoll_events)
{
	struct spawned *spawned = container_of(watch, struct spawned, connection);
	struct received_reply reply;
	int error = reply_receive(watch->fd, &reply);
	if (error == -EAGAIN)
		return;
	if (!error && !take_reply(spawned, &reply))
		error = -EPROTO;
	if (error || reply.head.error || spawned->process.exited)
		hang_up(spawned);
	if (error && error != -EPIPE)
		control_broken(spawned->monitor);
	if (!error && spawned->listener)
		spawned->listener->changed(spawned->listener);
}

/* Returns 0 or a negative errno. */
static int send_start(struct spawned *spawned, const struct outgoing *message)
{
	struct connected_request connected;
	int connection = request_connect(message, SOCK_SEQPACKET | SOCK_NONBLOCK, &connected);
	if (connection < 0)
		return connection;
	spawned->connection.fd = connection;
	int error = events_watch(spawned->monitor->events, &spawned->connection, EPOLLIN)
			    ?: monitor_pass_on(spawned->monitor, &connected.message);
	close_fd(&connected.fds[0]);
	return error;
}

static bool ask_start(struct monitor *monitor, const struct process_config *config, struct spawned *spawned,
		      struct problem *refusal)
{
	struct start_request request = {
		.body = {.uid = config->user.uid,
			 .gid = config->user.gid,
			 .umask = S_IWGRP | S_IWOTH,
			 .flags = config->flags},
		.refusal = refusal,
	};
	bool ok = add_strings(config, &request) && add_streams(monitor, config, spawned, &request);
	struct outgoing message = {.type = REQUEST_SPAWN,
				   .body = &request.body,
				   .body_size = sizeof request.body,
				   .fds = request.fds,
				   .fd_count = request.fd_count};
	if (config->terminal_streams)
		request.fds[message.fd_count++] = config->terminal_channel;
	int error = ok ? send_start(spawned, &message) : 0;
	for (unsigned i = 0; i < request.fd_count; i++)
		close_fd(&request.fds[i]);
	errno = -error;
	return error ? problem_set_error(refusal, errno, "cannot start the command: %m") : ok;
}

static struct spawned *add_spawned(struct monitor *monitor, struct problem *refusal)
{
	struct spawned *spawned = calloc(1, sizeof *spawned);
	if (!spawned) {
		problem_set_error(refusal, errno, "out of memory");
		return NULL;
	}
	spawned->monitor = monitor;
	spawned->connection = (struct event_watch){-1, sentry_replied};
	list_append(&monitor->processes, &spawned->link);
	return spawned;
}

struct guest_process *monitor_spawn(struct monitor *monitor, const struct process_config *config)
{
	struct problem refusal = {0};
	struct spawned *spawned = add_spawned(monitor, &refusal);
	if (spawned && ask_start(monitor, config, spawned, &refusal)) {
		while (!spawned->has_started && monitor_turn(monitor))
			continue;
		return spawned->has_started ? &spawned->process : NULL;
	}
	if (refusal.error != ESHUTDOWN) /* Then the outcome has the cause. */
		monitor_fail(monitor, "%s", refusal.line);
	return NULL;
}

/* A flood of signals may fill the connection. The process can still be killed then, by cancelling its request. */
void monitor_signal(struct monitor *monitor, const struct guest_process *process, int signal, bool whole_group)
{
	int connection = container_of(process, struct spawned, process)->connection.fd;
	struct request_signal body = {signal, whole_group};
	if (connection >= 0 && !monitor->winding_down && send(connection, &body, sizeof body, MSG_NOSIGNAL) < 0 &&
	    signal == SIGKILL)
		shutdown(connection, SHUT_WR);
}

static void own_output_ended(struct output_budget *budget, int error)
{
	struct process_listener *listener = container_of(budget, struct spawned, budget)->listener;
	if (!listener->output_error && error != EPIPE && error != ECONNRESET)
		listener->output_error = error;
	listener->changed(listener);
}

struct guest_process *monitor_launch(struct monitor *monitor, const struct process_config *config,
				     struct process_listener *listener)
{
	struct spawned *spawned = add_spawned(monitor, &listener->refusal);
	if (!spawned)
		return NULL;
	spawned->listener = listener;
	spawned->budget.limit = listener->max_output_bytes ?: UINT64_MAX;
	spawned->budget.ended = own_output_ended;
	spawned->ends_streams = config->flags & SPAWN_ENDS_STREAMS;
	if (ask_start(monitor, config, spawned, &listener->refusal))
		return &spawned->process;
	monitor_forget(&spawned->process);
	return NULL;
}

bool monitor_uses_stream(const struct guest_process *process, int number)
{
	const struct spawned *spawned = container_of(process, struct spawned, process);
	return number ? output_is_open(spawned->outputs[number - 1]) : input_is_open(spawned->input);
}

void monitor_forget(struct guest_process *process)
{
	struct spawned *spawned = container_of(process, struct spawned, process);
	list_remove(&spawned->link);
	hang_up(spawned);
	input_destroy(spawned->input);
	output_destroy(spawned->outputs[0]);
	output_destroy(spawned->outputs[1]);
	free(spawned);
}

bool monitor_wait(struct monitor *monitor, const struct guest_process *process)
{
	while (!process->exited && monitor_turn(monitor))
		continue;
	return process->exited;
}

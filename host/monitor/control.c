/*
 * The monitor's side of the control socket. Messages go out at once or wait in a queue, so a stopped sentry never
 * blocks the monitor. Replies come on each request's own connection; here the sentry only says why it could not start.
 */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "host/base/descriptor.h"
#include "host/monitor/internal.h"
#include "lib/log.h"

#define MAX_QUEUED 1024

/* A message that waits for room in the socket. */
struct queued_message {
	struct list link;
	struct outgoing message;
	int fds[CONTROL_MAX_FDS];
	char bytes[];
};

static void free_queued(struct monitor *monitor, struct queued_message *queued)
{
	monitor->queued_count--;
	list_remove(&queued->link);
	for (unsigned i = 0; i < queued->message.fd_count; i++)
		close_fd(&queued->fds[i]);
	free(queued);
}

static int keep_for_later(struct monitor *monitor, const struct outgoing *message)
{
	size_t size = message->body_size + message->tail_size;
	if (size > CONTROL_MAX_BYTES || message->fd_count > CONTROL_MAX_FDS)
		return -EMSGSIZE;
	struct queued_message *queued = malloc(sizeof *queued + size);
	if (!queued)
		return -ENOMEM;
	queued->message =
		(struct outgoing){message->type, message->id, queued->bytes, .body_size = size, .fds = queued->fds};
	if (message->body_size)
		memcpy(queued->bytes, message->body, message->body_size);
	if (message->tail_size)
		memcpy(queued->bytes + message->body_size, message->tail, message->tail_size);
	list_append(&monitor->queue, &queued->link);
	monitor->queued_count++;
	int error = events_watch(monitor->events, &monitor->control, EPOLLIN | EPOLLOUT);
	for (unsigned i = 0; !error && i < message->fd_count; i++) {
		queued->fds[queued->message.fd_count++] = fcntl(message->fds[i], F_DUPFD_CLOEXEC, 0);
		error = queued->fds[i] < 0 ? -errno : 0;
	}
	if (error)
		free_queued(monitor, queued);
	return error;
}

/* A sentry that has hung up is not an error here: its last words or its exit status tell why. */
static int send_now(struct monitor *monitor, const struct outgoing *message)
{
	int error = message_send(monitor->control.fd, message);
	return error == -EPIPE || error == -ECONNRESET ? 0 : error;
}

static int post(struct monitor *monitor, const struct outgoing *message)
{
	int error = list_empty(&monitor->queue) ? send_now(monitor, message) : -EAGAIN;
	return error == -EAGAIN ? keep_for_later(monitor, message) : error;
}

static void send_queue(struct monitor *monitor)
{
	int error = 0;
	list_for_each (queued, &monitor->queue, struct queued_message, link) {
		if ((error = send_now(monitor, &queued->message)))
			break;
		free_queued(monitor, queued);
	}
	error = error ?: events_watch(monitor->events, &monitor->control, EPOLLIN);
	if (error && error != -EAGAIN)
		monitor_abort(monitor, "cannot reach the sentry: %s", strerror(-error));
}

void control_discard(struct monitor *monitor)
{
	list_for_each (queued, &monitor->queue, struct queued_message, link)
		free_queued(monitor, queued);
}

bool control_tell(struct monitor *monitor, const struct outgoing *message)
{
	if (!monitor->control.active)
		return false;
	int error = post(monitor, message);
	if (error)
		monitor_abort(monitor, "cannot reach the sentry: %s", strerror(-error));
	return !error;
}

int monitor_pass_on(struct monitor *monitor, const struct outgoing *request)
{
	if (!monitor->control.active || monitor->winding_down || monitor->outcome.ending != ENDING_NONE)
		return -ESHUTDOWN;
	return monitor->queued_count < MAX_QUEUED ? post(monitor, request) : -EBUSY;
}

int control_ask(struct monitor *monitor, const struct outgoing *request)
{
	struct connected_request connected;
	int connection = request_connect(request, SOCK_SEQPACKET | SOCK_NONBLOCK, &connected);
	if (connection < 0) {
		monitor_fail(monitor, "cannot make a socket pair: %s", strerror(-connection));
		return -1;
	}
	if (!control_tell(monitor, &connected.message))
		close_fd(&connection);
	close_fd(&connected.fds[0]);
	return connection;
}

void control_broken(struct monitor *monitor)
{
	monitor_abort(monitor, "the sentry broke the control protocol; are both programs from one build?");
}

struct problem control_refusal(const struct received_reply *reply)
{
	struct problem refusal = {.error = reply->head.error};
	if (reply->head.size)
		problem_set(&refusal, "%s", reply->bytes);
	else if (refusal.error == ENOMEM)
		problem_set(&refusal, "no memory is left to start the command in; raise --memory");
	else if (refusal.error == EMFILE)
		problem_set(&refusal,
			    "too many commands and files are open in the sandbox; end some, or raise ulimit -Hn");
	else
		problem_set(&refusal, "the sentry refused a request: %s", strerror(refusal.error));
	refusal.exit_code = reply_exit_code(&reply->head);
	return refusal;
}

void control_refused(struct monitor *monitor, const struct problem *refusal)
{
	if (monitor->outcome.problem.exit_code)
		return;
	monitor->outcome.problem = *refusal;
	monitor_end(monitor, ENDING_FAILURE);
}

bool control_await(struct monitor *monitor, int connection, struct received_reply *reply)
{
	int error = -EAGAIN;
	while (error == -EAGAIN && connection >= 0 && monitor_await_fd(monitor, connection, EPOLLIN))
		error = reply_receive(connection, reply);
	if (error == -EPIPE) { /* The sentry's last words or its exit status tell why. */
		while (monitor_turn(monitor))
			continue;
	} else if (error && error != -EAGAIN) {
		control_broken(monitor);
	} else if (!error && reply->head.error) {
		struct problem refusal = control_refusal(reply);
		control_refused(monitor, &refusal);
	}
	return !error && !reply->head.error;
}

bool monitor_call(struct monitor *monitor, const struct outgoing *request, void *result, size_t size)
{
	struct received_reply reply;
	AUTO_CLOSE int connection = control_ask(monitor, request);
	if (!control_await(monitor, connection, &reply))
		return false;
	if (reply.head.size != size)
		control_broken(monitor);
	else if (size)
		memcpy(result, reply.bytes, size);
	return reply.head.size == size;
}

bool monitor_begin_transfer(struct monitor *monitor, enum request_type type, const char *guest_folder,
			    struct monitor_transfer *transfer)
{
	int ends[2];
	*transfer = (struct monitor_transfer){monitor, -1, -1, events_now()};
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) < 0)
		return monitor_fail(monitor, "cannot make a socket pair: %m");
	struct outgoing request = {
		.type = type, .tail = guest_folder, .tail_size = strlen(guest_folder), .fds = &ends[1], .fd_count = 1};
	transfer->connection = control_ask(monitor, &request);
	transfer->stream = ends[0];
	close_fd(&ends[1]);
	return transfer->connection >= 0;
}

void monitor_resume_transfer(struct monitor_transfer *transfer)
{
	ktime_t now = events_now();
	monitor_allow(transfer->monitor, now - transfer->left_at);
	transfer->left_at = now;
}

size_t monitor_read_transfer(struct monitor_transfer *transfer, void *bytes, size_t size, ktime_t time_per_byte)
{
	monitor_resume_transfer(transfer);
	ssize_t count;
	while ((count = read(transfer->stream, bytes, size)) < 0 && errno == EAGAIN &&
	       monitor_await_fd(transfer->monitor, transfer->stream, EPOLLIN))
		continue;
	transfer->left_at = events_now();
	monitor_allow(transfer->monitor, MAX(count, 0) * time_per_byte);
	return MAX(count, 0);
}

bool monitor_end_transfer(struct monitor_transfer *transfer)
{
	struct received_reply reply;
	close_fd(&transfer->stream);
	bool is_done = control_await(transfer->monitor, transfer->connection, &reply);
	close_fd(&transfer->connection);
	return is_done;
}

int monitor_open_channel(struct monitor *monitor, enum channel_kind kind, const void *settings, size_t size)
{
	int ends[2];
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends) < 0)
		return -errno;
	struct control_channel body = {.kind = kind};
	struct outgoing message = {.type = CONTROL_CHANNEL,
				   .body = &body,
				   .body_size = sizeof body,
				   .tail = settings,
				   .tail_size = size,
				   .fds = &ends[1],
				   .fd_count = 1};
	if (!control_tell(monitor, &message))
		close_fd(&ends[0]);
	close_fd(&ends[1]);
	return ends[0] >= 0 ? ends[0] : -EPIPE;
}

/* One message a turn, so that a flood cannot hold up the deadline. */
void control_ready(struct event_watch *watch, uint32_t epoll_events)
{
	struct monitor *monitor = container_of(watch, struct monitor, control);
	if (epoll_events & EPOLLOUT)
		send_queue(monitor);
	if (!watch->active)
		return;
	struct message message;
	int error = message_receive(watch->fd, &message, 0);
	char line[CONTROL_MAX_BYTES];
	if (error == -EPIPE)
		events_unwatch(monitor->events, watch);
	else if (!error && message.header.type == CONTROL_FAILED && message_take_text(&message, line, sizeof line))
		monitor_fail(monitor, "%s", line);
	else if (error != -EAGAIN)
		control_broken(monitor);
}

/* The connections of a keeper's clients, and the requests that come in on them. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "host/base/descriptor.h"
#include "host/sandbox/keeper_internal.h"

struct connection {
	struct keeper *keeper;
	struct event_watch watch;
	struct list link;
};

/* A connection has room for the few replies that a request gets. */
void keeper_reply(int connection, struct reply head, const void *bytes)
{
	struct iovec parts[] = {{&head, sizeof head}, {(void *)bytes, head.size}};
	sendmsg(connection, &(struct msghdr){.msg_iov = parts, .msg_iovlen = ARRAY_SIZE(parts)}, MSG_NOSIGNAL);
}

void keeper_refuse(int connection, const struct problem *refusal)
{
	struct reply head = {refusal->error ?: EINVAL, .size = strlen(refusal->line)};
	if (refusal->exit_code == EXIT_NOT_FOUND || refusal->exit_code == EXIT_CANNOT_RUN)
		head.cause = refusal->exit_code == EXIT_NOT_FOUND ? CAUSE_NOT_FOUND : CAUSE_CANNOT_RUN;
	keeper_reply(connection, head, refusal->line);
}

void keeper_turn_away(int connection, const struct problem *refusal)
{
	struct glovebox_error body = {EINVAL, refusal->exit_code};
	snprintf(body.message, sizeof body.message, "%s", refusal->line);
	(void)!message_send(connection, &(struct outgoing){KEEPER_REFUSAL, .body = &body, .body_size = sizeof body});
}

bool keeper_read_strings(int fd, struct words *strings)
{
	struct stat status;
	AUTO_TEXT struct text all = {0};
	errno = EINVAL;
	if (fstat(fd, &status) < 0 || !S_ISREG(status.st_mode) || lseek(fd, 0, SEEK_SET) < 0 ||
	    !read_all(fd, &all, SPAWN_MAX_STRING_BYTES))
		return false;
	errno = EINVAL;
	if (all.size && all.bytes[all.size - 1])
		return false;
	for (size_t at = 0; at < all.size; at += strlen(all.bytes + at) + 1)
		if (!words_add(strings, &(struct problem){0}, "%s", all.bytes + at))
			return false;
	return true;
}

bool adopt_socket(int fd, int type)
{
	int actual = 0;
	return getsockopt(fd, SOL_SOCKET, SO_TYPE, &actual, &(socklen_t){sizeof actual}) == 0 && actual == type &&
	       fcntl(fd, F_SETFL, O_NONBLOCK) == 0;
}

void keeper_wind_down(struct keeper *keeper)
{
	if (monitor_outcome(keeper->config.monitor)->ending == ENDING_NONE)
		monitor_interrupt(keeper->config.monitor);
}

/* The commands of a sandbox have deadlines and output budgets, so its clients start them by KEEPER_SPAWN instead. */
static void pass_on(struct keeper *keeper, struct message *request)
{
	struct control_header header = request->header;
	if (!adopt_socket(request->fds[0], SOCK_STREAM) && !adopt_socket(request->fds[0], SOCK_SEQPACKET))
		return;
	struct outgoing same = {header.type,	     header.id,
				request->bytes,	     .body_size = request->rest.left,
				.fds = request->fds, .fd_count = request->fd_count};
	bool is_allowed = header.type >= (keeper->config.sandbox->is_pod ? FIRST_POD_REQUEST : FIRST_CLIENT_REQUEST);
	int error = is_allowed ? monitor_pass_on(keeper->config.monitor, &same) : -EPERM;
	if (error)
		keeper_reply(request->fds[0], (struct reply){-error}, NULL);
}

static void close_connection(struct connection *connection)
{
	events_unwatch(connection->keeper->events, &connection->watch);
	close_fd(&connection->watch.fd);
	list_remove(&connection->link);
	free(connection);
}

/* One request a turn, so that no client crowds the others out. */
static void connection_ready(struct event_watch *watch, uint32_t epoll_events)
{
	struct connection *connection = container_of(watch, struct connection, watch);
	struct message request;
	int error = message_receive(watch->fd, &request, CONTROL_MAX_FDS);
	if (error) {
		if (error != -EAGAIN && error != -EPROTO)
			close_connection(connection);
		return;
	}
	struct keeper *keeper = connection->keeper;
	if (request.header.type == KEEPER_DESTROY)
		keeper_wind_down(keeper);
	else if (request.fd_count && request.header.type >= FIRST_REQUEST)
		pass_on(keeper, &request);
	else if (request.fd_count && keeper->serve_own && adopt_socket(request.fds[0], SOCK_STREAM))
		keeper->serve_own(keeper, &request);
	message_release(&request);
}

static bool welcome(struct keeper *keeper, int connection)
{
	struct keeper_welcome body;
	memset(&body, 0, sizeof body);
	body.version = KEEPER_VERSION;
	body.memory_bytes = keeper->config.sandbox->memory_bytes;
	snprintf(body.id, sizeof body.id, "%s", keeper->config.id);
	const char *workdir = keeper->config.workdir;
	return message_send(connection, &(struct outgoing){KEEPER_WELCOME, 0, &body, workdir, sizeof body,
							   strlen(workdir), &keeper->pidfd, 1}) == 0;
}

bool keeper_admit(struct keeper *keeper, int fd)
{
	struct connection *connection = malloc(sizeof *connection);
	if (!connection) {
		close_fd(&fd);
		return false;
	}
	*connection = (struct connection){keeper, {fd, connection_ready}};
	list_append(&keeper->connections, &connection->link);
	if (adopt_socket(fd, SOCK_SEQPACKET) && events_watch(keeper->events, &connection->watch, EPOLLIN) == 0 &&
	    welcome(keeper, fd))
		return true;
	close_connection(connection);
	return false;
}

struct keeper *keeper_create(const struct keeper_config *config)
{
	struct keeper *keeper = malloc(sizeof *keeper);
	if (!keeper)
		return NULL;
	*keeper = (struct keeper){
		.config = *config,
		.events = monitor_events(config->monitor),
		.start_time = events_now(),
		.created_ms = realtime_ms(),
		.pidfd = (int)syscall(SYS_pidfd_open, (long)getpid(), 0L),
		.listener = {.socket.fd = -1, .removals.fd = -1, .folder = -1},
	};
	list_init(&keeper->connections);
	list_init(&keeper->commands);
	if (keeper->pidfd >= 0)
		return keeper;
	free(keeper);
	return NULL;
}

void keeper_pass_on(struct keeper *keeper)
{
	bool is_pod = keeper->config.sandbox->is_pod;
	while (!(is_pod && list_empty(&keeper->connections)) && monitor_turn(keeper->config.monitor))
		continue;
	listener_close(keeper);
}

void keeper_destroy(struct keeper *keeper, const struct outgoing *last)
{
	listener_close(keeper);
	list_for_each (connection, &keeper->connections, struct connection, link) {
		if (last)
			(void)!message_send(connection->watch.fd, last);
		close_connection(connection);
	}
	close_fd(&keeper->pidfd);
	free(keeper);
}

/* Doors, and the requests that come in by them. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "control/errand.h"
#include "host/base/descriptor.h"
#include "host/net/service.h"
#include "host/sandbox/keeper_internal.h"
#include "host/workspace/service.h"

#define MAX_TIMEOUT_MS (100ULL * 365 * 24 * 3600 * 1000)

struct door {
	struct keeper *keeper;
	struct event_watch watch;
	struct list link;
};

static void send_last(int socket, enum keeper_type type, const void *body, size_t size)
{
	(void)!message_send(socket, &(struct outgoing){type, .body = body, .body_size = size});
	close_fd(&socket);
}

void keeper_answer(int reply, const void *body, size_t size)
{
	send_last(reply, KEEPER_ANSWER, body, size);
}

void keeper_deny(int reply, const struct denial *denial)
{
	struct glovebox_error body = {denial->error, denial->problem.exit_code};
	snprintf(body.message, sizeof body.message, "%s",
		 denial->error == ESHUTDOWN ? HAS_ENDED : denial->problem.line);
	send_last(reply, KEEPER_REFUSAL, &body, sizeof body);
}

void keeper_refuse(int reply, int error, const char *format, ...)
{
	struct denial denial = {error};
	va_list arguments;
	va_start(arguments, format);
	problem_set_list(&denial.problem, format, arguments);
	va_end(arguments);
	keeper_deny(reply, &denial);
}

bool keeper_read_strings(int fd, struct words *strings)
{
	struct stat status;
	AUTO_TEXT struct text all = {0};
	errno = EINVAL;
	if (fstat(fd, &status) < 0 || !S_ISREG(status.st_mode) || lseek(fd, 0, SEEK_SET) < 0 ||
	    !read_all(fd, &all, START_MAX_STRING_BYTES))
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

static int64_t milliseconds_since_1970(void)
{
	struct timespec now;
	clock_gettime(CLOCK_REALTIME, &now);
	return now.tv_sec * 1000 + now.tv_nsec / NS_PER_MS;
}

static void serve_info(struct keeper *keeper, int reply)
{
	const struct sandbox_config *sandbox = keeper->config.sandbox;
	ktime_t deadline = monitor_deadline(keeper->config.monitor);
	struct glovebox_info info = {
		.size = sizeof info,
		.created_ms = keeper->created_ms,
		.deadline_ms = deadline ? milliseconds_since_1970() + (deadline - events_now()) / NS_PER_MS : 0,
		.memory_limit = sandbox->memory_bytes,
		.disk_limit = sandbox->disk_bytes,
		.commands = commands_running(keeper),
		.keeper = getpid(),
	};
	snprintf(info.platform, sizeof info.platform, "%s", sandbox->platform);
	keeper_answer(reply, &info, sizeof info);
}

static void serve_set_timeout(struct keeper *keeper, struct message *request, int reply)
{
	uint64_t milliseconds = cursor_le64(&request->rest);
	if (request->rest.bad) {
		keeper_refuse(reply, EPROTO, MALFORMED);
		return;
	}
	ktime_t timeout = (ktime_t)MIN(milliseconds, MAX_TIMEOUT_MS) * NS_PER_MS;
	monitor_set_timeout(keeper->config.monitor, timeout);
	keeper->config.sandbox->timeout =
		timeout ? timeout + (events_now() - keeper->start_time) / NS_PER_MS * NS_PER_MS : 0;
	keeper_answer(reply, NULL, 0);
}

static void serve_set_room(struct keeper *keeper, struct message *request, int reply)
{
	uint64_t bytes = cursor_le64(&request->rest);
	if (request->rest.bad) {
		keeper_refuse(reply, EPROTO, MALFORMED);
		return;
	}
	workspace_service_set_room(keeper->config.workspaces, bytes);
	keeper_answer(reply, NULL, 0);
}

static void serve_narrow(struct keeper *keeper, struct message *request, int reply)
{
	AUTO_CLOSE int fd = message_take_fd(request);
	struct words rules = {0};
	struct denial denial = {EINVAL};
	static const char *const none[] = {NULL};
	if (!keeper->config.network)
		keeper_refuse(reply, ENOTSUP, "no rules apply to this sandbox's network");
	else if (fd >= 0 && !keeper_read_strings(fd, &rules))
		keeper_refuse(reply, errno, "cannot read the rules: %m");
	else if (!network_service_narrow(keeper->config.network,
					 fd < 0 ? NULL : (const char *const *)rules.all ?: none, &denial.problem))
		keeper_deny(reply, &denial);
	else
		keeper_answer(reply, NULL, 0);
	words_free(&rules);
}

static void serve_errand(struct keeper *keeper, struct message *request)
{
	AUTO_CLOSE int stream = message_take_fd(request);
	if (!adopt_socket(stream, SOCK_STREAM))
		return;
	struct outgoing errand = {CONTROL_ERRAND, .fds = &stream, .fd_count = 1};
	struct errand_reply reply = {-monitor_ask(keeper->config.monitor, &errand, NULL)};
	if (reply.error)
		send(stream, &reply, sizeof reply, MSG_NOSIGNAL);
}

static void serve_request(struct keeper *keeper, struct message *request)
{
	unsigned type = request->header.type;
	int reply = message_take_fd(request);
	if (!adopt_socket(reply, SOCK_SEQPACKET))
		close_fd(&reply);
	else if (monitor_outcome(keeper->config.monitor)->ending != ENDING_NONE)
		keeper_refuse(reply, ESHUTDOWN, HAS_ENDED);
	else if (type == KEEPER_INFO)
		serve_info(keeper, reply);
	else if (type == KEEPER_SET_TIMEOUT)
		serve_set_timeout(keeper, request, reply);
	else if (type == KEEPER_SET_ROOM && keeper->config.workspaces)
		serve_set_room(keeper, request, reply);
	else if (type == KEEPER_NARROW)
		serve_narrow(keeper, request, reply);
	else if (type == KEEPER_SPAWN)
		command_start(keeper, request, reply);
	else if (type >= KEEPER_FIRST_EXTRA && keeper->config.serve_extra)
		keeper->config.serve_extra(keeper->config.argument, request, reply);
	else
		keeper_refuse(reply, ENOSYS, "this sandbox's keeper knows no request %u", type);
}

static void close_door(struct door *door)
{
	events_unwatch(door->keeper->events, &door->watch);
	close_fd(&door->watch.fd);
	list_remove(&door->link);
	free(door);
}

/* One request a turn, so that no client crowds the others out. */
static void door_ready(struct event_watch *watch, uint32_t epoll_events)
{
	struct door *door = container_of(watch, struct door, watch);
	struct message request;
	int error = message_receive(watch->fd, &request, CONTROL_MAX_FDS);
	if (error) {
		if (error != -EAGAIN && error != -EPROTO)
			close_door(door);
		return;
	}
	if (request.header.type == KEEPER_DESTROY)
		keeper_wind_down(door->keeper);
	else if (request.header.type == KEEPER_ERRAND)
		serve_errand(door->keeper, &request);
	else
		serve_request(door->keeper, &request);
	message_release(&request);
}

static bool welcome(struct keeper *keeper, int door)
{
	struct keeper_welcome body;
	memset(&body, 0, sizeof body);
	body.version = KEEPER_VERSION;
	body.memory_bytes = keeper->config.sandbox->memory_bytes;
	snprintf(body.id, sizeof body.id, "%s", keeper->config.id);
	const char *workdir = keeper->config.workdir;
	return message_send(door, &(struct outgoing){KEEPER_WELCOME, 0, &body, workdir, sizeof body, strlen(workdir),
						     &keeper->pidfd, 1}) == 0;
}

bool keeper_admit(struct keeper *keeper, int fd)
{
	struct door *door = malloc(sizeof *door);
	if (!door) {
		close_fd(&fd);
		return false;
	}
	*door = (struct door){keeper, {fd, door_ready}};
	list_append(&keeper->doors, &door->link);
	if (adopt_socket(fd, SOCK_SEQPACKET) && events_watch(keeper->events, &door->watch, EPOLLIN) == 0 &&
	    welcome(keeper, fd))
		return true;
	close_door(door);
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
		.created_ms = milliseconds_since_1970(),
		.pidfd = (int)syscall(SYS_pidfd_open, (long)getpid(), 0L),
		.listener = {.socket.fd = -1, .removals.fd = -1, .folder = -1},
	};
	list_init(&keeper->doors);
	list_init(&keeper->commands);
	if (keeper->pidfd >= 0)
		return keeper;
	free(keeper);
	return NULL;
}

void keeper_serve(struct keeper *keeper)
{
	while (monitor_turn(keeper->config.monitor))
		continue;
	listener_close(keeper);
}

struct keeper_ended describe_end(const struct verdict *verdict, const struct problem *problem)
{
	struct keeper_ended ended = {{sizeof ended.end, verdict->exit_code}, problem->exit_code != 0};
	snprintf(ended.end.reason, sizeof ended.end.reason, "%s", verdict->reason);
	snprintf(ended.end.message, sizeof ended.end.message, "%s",
		 problem->exit_code ? problem->line : verdict->why.line);
	return ended;
}

static int store_report(json_t *report)
{
	char *text = report ? json_dumps(report, JSON_INDENT(2)) : NULL;
	int fd = text ? memfd_create("report", MFD_CLOEXEC) : -1;
	if (fd >= 0 && !write_all(fd, text, strlen(text)))
		close_fd(&fd);
	free(text);
	return fd;
}

void keeper_finish(struct keeper *keeper, const struct verdict *verdict, const struct problem *problem, json_t *report)
{
	struct keeper_ended ended = describe_end(verdict, problem);
	AUTO_CLOSE int stored = store_report(report);
	listener_close(keeper);
	commands_finish(keeper, &ended);
	struct outgoing last = {KEEPER_ENDED, .body = &ended, .body_size = sizeof ended, .fds = &stored,
				.fd_count = stored >= 0};
	list_for_each (door, &keeper->doors, struct door, link) {
		(void)!message_send(door->watch.fd, &last);
		close_door(door);
	}
	close_fd(&keeper->pidfd);
	free(keeper);
}

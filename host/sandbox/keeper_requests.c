/* The requests that the keeper of a sandbox serves itself, and its last word. A pod's keeper has none of this. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "host/base/descriptor.h"
#include "host/net/service.h"
#include "host/sandbox/keeper_internal.h"
#include "host/workspace/service.h"

#define MAX_TIMEOUT_MS (100ULL * 365 * 24 * 3600 * 1000)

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

static void serve_own(struct keeper *keeper, struct message *request, int reply)
{
	unsigned type = request->header.type;
	if (monitor_outcome(keeper->config.monitor)->ending != ENDING_NONE)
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
	else
		keeper_refuse(reply, ENOSYS, "this sandbox's keeper knows no request %u", type);
}

void keeper_serve(struct keeper *keeper)
{
	keeper->serve_own = serve_own;
	keeper_pass_on(keeper);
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
	keeper_destroy(keeper, &(struct outgoing){KEEPER_ENDED, .body = &ended, .body_size = sizeof ended,
						  .fds = &stored, .fd_count = stored >= 0});
}

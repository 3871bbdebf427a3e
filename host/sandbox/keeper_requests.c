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

static void serve_info(struct keeper *keeper, int connection)
{
	const struct sandbox_config *sandbox = keeper->config.sandbox;
	ktime_t deadline = monitor_deadline(keeper->config.monitor);
	struct glovebox_info info = {
		.size = sizeof info,
		.created_ms = keeper->created_ms,
		.deadline_ms = deadline ? realtime_ms() + (deadline - events_now()) / NS_PER_MS : 0,
		.memory_limit = sandbox->memory_bytes,
		.disk_limit = sandbox->disk_bytes,
		.commands = commands_running(keeper),
		.keeper = getpid(),
	};
	snprintf(info.platform, sizeof info.platform, "%s", sandbox->platform);
	keeper_reply(connection, (struct reply){.size = sizeof info}, &info);
}

static void set_timeout(struct keeper *keeper, uint64_t milliseconds)
{
	ktime_t timeout = (ktime_t)MIN(milliseconds, MAX_TIMEOUT_MS) * NS_PER_MS;
	monitor_set_timeout(keeper->config.monitor, timeout);
	keeper->config.sandbox->timeout =
		timeout ? timeout + (events_now() - keeper->start_time) / NS_PER_MS * NS_PER_MS : 0;
}

static void narrow(struct keeper *keeper, struct message *request, struct problem *refusal)
{
	AUTO_CLOSE int fd = message_take_fd(request);
	struct words rules = {0};
	static const char *const none[] = {NULL};
	if (!keeper->config.network)
		problem_set_error(refusal, ENOTSUP, "no rules apply to this sandbox's network");
	else if (fd >= 0 && !keeper_read_strings(fd, &rules))
		problem_set_error(refusal, errno, "cannot read the rules: %m");
	else
		(void)!network_service_narrow(keeper->config.network,
					      fd < 0 ? NULL : (const char *const *)rules.all ?: none, refusal);
	words_free(&rules);
}

static void serve_own(struct keeper *keeper, struct message *request)
{
	unsigned type = request->header.type;
	int connection = message_take_fd(request);
	struct problem refusal = {0};
	if (monitor_outcome(keeper->config.monitor)->ending != ENDING_NONE) {
		problem_set_error(&refusal, ESHUTDOWN, "the sandbox has ended");
	} else if (type == KEEPER_SPAWN) {
		command_start(keeper, request, connection);
		return;
	} else if (type == KEEPER_INFO) {
		serve_info(keeper, connection);
	} else if (type == KEEPER_NARROW) {
		narrow(keeper, request, &refusal);
	} else if (type != KEEPER_SET_TIMEOUT && (type != KEEPER_SET_ROOM || !keeper->config.workspaces)) {
		problem_set_error(&refusal, ENOSYS, "this sandbox's keeper knows no request %u", type);
	} else if (request->rest.left < sizeof(uint64_t)) {
		problem_set_error(&refusal, EPROTO, MALFORMED);
	} else if (type == KEEPER_SET_TIMEOUT) {
		set_timeout(keeper, cursor_le64(&request->rest));
	} else {
		workspace_service_set_room(keeper->config.workspaces, cursor_le64(&request->rest));
	}
	if (refusal.exit_code)
		keeper_refuse(connection, &refusal);
	else if (type != KEEPER_INFO)
		keeper_reply(connection, (struct reply){0}, NULL);
	close_fd(&connection);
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

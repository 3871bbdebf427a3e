/* Requests about the sandbox as a whole. */
#include "fs/memfs/memfs.h"
#include "fs/workspace/workspace.h"
#include "platform/platform.h"
#include "runtime/charge.h"
#include "runtime/clock.h"
#include "sentry/control/request.h"
#include "sentry/control/streams.h"
#include "sentry/debug/backtrace.h"
#include "sentry/exec/spawn.h"

/* How long killed processes and cancelled requests are waited for. Both are well within the monitor's wait. */
#define EXIT_TIME (5 * NS_PER_SEC)
#define OVERDUE_EXIT_TIME NS_PER_SEC

int serve_ping(struct request *request)
{
	return 0;
}

/* What is stuck in a host call runs no guest code again, and must not cost the others' work. */
int serve_stop(struct request *request)
{
	struct request_stop body;
	cursor_copy(&request->message.rest, &body, sizeof body);
	if (body.explain)
		backtrace_log_timeout(sandbox_world.pids);
	ktime_t deadline = deadline_after(body.explain ? OVERDUE_EXIT_TIME : EXIT_TIME);
	container_kill_all(request->container, deadline);
	workspaces_settle();
	streams_finish();
	return 0;
}

int serve_usage(struct request *request)
{
	struct reply_usage usage = {
		.cpu_ns = platform_total_cpu_time(),
		.syscalls = task_totals()->syscalls,
		.memory_bytes = charge_usage()->used,
		.peak_memory_bytes = charge_usage()->peak,
		.disk_bytes = memfs_disk_bytes(),
		.cpus = task_totals()->cpus,
	};
	struct pid_namespace *pids = sandbox_world.pids;
	for (struct process *process = process_next(pids, 1); process; process = process_next(pids, process->pid))
		usage.processes += process->state == LIFE_RUNNING;
	return request_reply(request, &usage, sizeof usage);
}

int serve_report(struct request *request)
{
	int error = serve_usage(request);
	const char *feature;
	for (size_t i = 0; !error && (feature = unsupported_feature(i)); i++)
		error = request_reply(request, feature, strlen(feature));
	return error ?: request_reply(request, NULL, 0);
}

int serve_find_user(struct request *request)
{
	struct reply_user body = {request->user.uid, request->user.gid};
	const char *strings[] = {request->user.name, request->user.home};
	return request_reply_with_strings(request, &body, sizeof body, strings, ARRAY_SIZE(strings));
}

/* Requests that make, steer and measure the containers of a pod. */
#include <unistd.h>

#include "net/config/settings.h"
#include "runtime/charge.h"
#include "sentry/control/request.h"
#include "sentry/task/seccomp.h"

static int refuse_state(struct request *request, const char *line)
{
	request->cause = CAUSE_WRONG_STATE;
	return refuse(request, -EINVAL, "%s", line);
}

/* The container lasts until the client hangs up. Each byte that the client writes answers set_id_bits.c. */
int serve_create(struct request *request)
{
	struct pod_create settings;
	uint32_t id = request->message.header.id;
	if (request_take_body(request, &settings, sizeof settings) || container_find(id) ||
	    !(sandbox_world.settings.flags & CONFIGURE_POD) || request->message.fd_count != 2)
		return refuse_malformed(request);
	settings.host_name[POD_NAME_BYTES - 1] = settings.domain_name[POD_NAME_BYTES - 1] = '\0';
	int error = container_make(id, &settings, message_take_fd(&request->message), &request->container);
	if (error)
		return refuse(request, error, "cannot make the container: %s",
			      error == -ESRCH ? "the one whose namespaces it shares is not running" : strerror(-error));
	struct container *container = request->container;
	container->owner = request;
	request_outlast(request);
	char answer;
	for (error = request_reply(request, NULL, 0); !error && !request_read(request, &answer, 1);) {
		container->awaits_answer = false;
		waitq_wake(&container->answers, WAKE_ANY);
		fiber_yield_if_due();
	}
	host_stream_abandon(&request->stream); /* A task may still be asleep in a write to this connection. */
	container_end(container);
	mutex_lock(&container->asking);
	mutex_unlock(&container->asking);
	return 0;
}

int serve_mount(struct request *request)
{
	struct pod_mount settings;
	char path[PATH_MAX];
	int error = request_take_body(request, &settings, sizeof settings);
	if (error || !message_take_text(&request->message, path, sizeof path))
		return error ?: -ENAMETOOLONG;
	return root_mount(request->container, &settings, path, message_take_fd(&request->message));
}

int serve_sysctl(struct request *request)
{
	char assignment[PATH_MAX];
	if (!message_take_text(&request->message, assignment, sizeof assignment))
		return -EINVAL;
	int error = pod_set_sysctl(assignment);
	if (error == -ENOENT || error == -EACCES)
		return refuse(request, error, "glovebox's kernel cannot change this setting");
	return error;
}

int serve_seccomp(struct request *request)
{
	struct container *container = request->container;
	const size_t room = (BPF_MAXINSNS + 1) * sizeof(struct sock_filter);
	AUTO_FREE struct sock_filter *program = heap_alloc_raw(room);
	if (container->first || container->profile || request->message.fd_count != 2)
		return refuse_malformed(request);
	if (!program)
		return -ENOMEM;
	ssize_t size = pread(request->message.fds[1], program, room, 0);
	int error = seccomp_filter_create(program, MAX(size, 0) / sizeof *program, &container->profile);
	return error == -EINVAL ? refuse(request, error, "the profile is too long") : error;
}

int serve_link(struct request *request)
{
	struct message *message = &request->message;
	int error = net_add_link(message->rest.at, message->rest.left, message_take_fd(message));
	return error ? refuse(request, error, "cannot take the network interface over: %s", strerror(-error)) : 0;
}

int serve_start(struct request *request)
{
	if (!request->container->cgroup->unstarted)
		return refuse_state(request, "cannot start an already running container");
	container_release_first(request->container);
	return 0;
}

int serve_kill(struct request *request)
{
	struct request_signal body;
	int error = request_take_body(request, &body, sizeof body);
	if (error || body.signal > SIGNAL_COUNT)
		return error ?: refuse(request, -EINVAL, "there is no signal %u", body.signal);
	if (body.signal)
		container_signal(request->container, (int)body.signal, body.all);
	return 0;
}

int serve_pause_or_resume(struct request *request)
{
	struct cgroup *cgroup = request->container->cgroup;
	bool pauses = request->message.header.type == REQUEST_PAUSE;
	if (cgroup->paused == pauses)
		return refuse_state(request,
				    pauses ? "container not running or created: paused" : "container not paused");
	cgroup->paused = pauses;
	cgroup_apply_holds(cgroup);
	return 0;
}

int serve_update(struct request *request)
{
	struct pod_limits limits;
	size_t used = request->container->cgroup->memory->used;
	int error = request_take_body(request, &limits, sizeof limits);
	if (error)
		return error;
	if (limits.memory_bytes && limits.memory_bytes < used)
		return refuse(request, -EBUSY, "unable to set memory limit to %lu (current usage: %zu)",
			      limits.memory_bytes, used);
	container_set_limits(request->container, &limits);
	return 0;
}

int serve_stats(struct request *request)
{
	struct pod_stats stats;
	container_measure(request->container, &stats);
	return request_reply(request, &stats, sizeof stats);
}

int serve_processes(struct request *request)
{
	struct pod_process entries[CONTROL_MAX_BYTES / sizeof(struct pod_process)];
	size_t count =
		container_list(request->container, cursor_le32(&request->message.rest), entries, ARRAY_SIZE(entries));
	return request_reply(request, entries, count * sizeof *entries);
}

int serve_memory_kills(struct request *request)
{
	struct cgroup *cgroup = request->container->cgroup;
	uint64_t told = cgroup->memory_kills;
	request_outlast(request);
	int error = request_reply(request, NULL, 0);
	while (!error && request_goes_on(request)) {
		if (told < cgroup->memory_kills) {
			told = cgroup->memory_kills;
			error = request_reply(request, NULL, 0);
		} else if (request->container->has_ended) {
			break;
		} else {
			request_await(request, &cgroup->memory_events);
		}
	}
	return 0;
}

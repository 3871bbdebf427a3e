/* The connections of a pod's front ends, and their requests. */
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "fs/vfs/vfs.h"
#include "net/config/settings.h"
#include "runtime/charge.h"
#include "sentry/container/internal.h"
#include "sentry/task/seccomp.h"

struct connection {
	struct host_stream front_end;
	struct container *container; /* the one that it made, spawned in or watches */
	bool is_owner, is_watching;
	struct guest guest;
	struct waiter on_memory;
	uint64_t kills_reported;
};

/* A request and its answer. */
struct exchange {
	struct connection *connection;
	struct container *container;
	struct message request;
	enum pod_failure failure;
	struct refusal refusal;
	union {
		struct pod_stats stats;
		struct pod_process processes[CONTROL_MAX_BYTES / sizeof(struct pod_process)];
	} result;
	size_t result_size;
};

const struct world *pod_world;
static struct host_stream keeper;
static unsigned connection_count;

void connection_say(struct connection *connection, enum pod_type type, const void *body, size_t size, const char *line)
{
	struct {
		struct control_header header;
		char rest[CONTROL_MAX_BYTES];
	} packet;
	packet.header = (struct control_header){CONTROL_VERSION, type};
	memcpy(mempcpy(packet.rest, body, size), line, strlen(line));
	(void)!host_stream_write(&connection->front_end, &packet, sizeof packet.header + size + strlen(line));
}

static bool refuse_state(struct exchange *x, const char *line)
{
	x->failure = POD_WRONG_STATE;
	return refuse(&x->refusal, "%s", line);
}

static bool take_body(struct exchange *x, void *body, size_t size)
{
	cursor_copy(&x->request.rest, body, size);
	return !x->request.rest.bad || refuse(&x->refusal, "the request is malformed");
}

static bool serve_create(struct exchange *x)
{
	struct pod_create settings;
	if (!take_body(x, &settings, sizeof settings))
		return false;
	if (x->container || x->connection->container || !x->request.header.id || !x->request.fd_count)
		return refuse(&x->refusal, "the request is malformed");
	settings.host_name[POD_NAME_BYTES - 1] = settings.domain_name[POD_NAME_BYTES - 1] = '\0';
	x->connection->container =
		container_make(x->request.header.id, &settings, message_take_fd(&x->request), &x->refusal);
	if (x->connection->container)
		x->connection->container->owner = x->connection;
	return x->connection->is_owner = x->connection->container;
}

static bool serve_mount(struct exchange *x)
{
	struct pod_mount settings;
	char path[PATH_MAX];
	if (!take_body(x, &settings, sizeof settings))
		return false;
	int error = message_take_text(&x->request, path, sizeof path)
			    ? root_mount(x->container, &settings, path, message_take_fd(&x->request))
			    : -ENAMETOOLONG;
	return !error || refuse(&x->refusal, "%s", strerror(-error));
}

static bool serve_sysctl(struct exchange *x)
{
	char assignment[PATH_MAX];
	int error =
		message_take_text(&x->request, assignment, sizeof assignment) ? pod_set_sysctl(assignment) : -EINVAL;
	if (error == -ENOENT || error == -EACCES)
		return refuse(&x->refusal, "glovebox's kernel cannot change this setting");
	return !error || refuse(&x->refusal, "%s", strerror(-error));
}

static bool serve_seccomp(struct exchange *x)
{
	const size_t room = (BPF_MAXINSNS + 1) * sizeof(struct sock_filter);
	AUTO_FREE struct sock_filter *program = heap_alloc_raw(room);
	if (x->container->first || x->container->profile || !x->request.fd_count)
		return refuse(&x->refusal, "the request is malformed");
	ssize_t size = program ? pread(x->request.fds[0], program, room, 0) : 0;
	int error = program ? seccomp_filter_create(program, MAX(size, 0) / sizeof *program, &x->container->profile)
			    : -ENOMEM;
	return !error || refuse(&x->refusal, "%s", error == -EINVAL ? "the profile is too long" : strerror(-error));
}

static bool serve_spawn(struct exchange *x)
{
	struct connection *connection = x->connection;
	if (connection->guest.process || (connection->container && connection->container != x->container))
		return refuse(&x->refusal, "the request is malformed");
	if (x->container->cgroup->paused)
		return refuse_state(x, "cannot exec in a paused container");
	if (!connection->container)
		connection->container = container_get(x->container);
	return guest_spawn(&connection->guest, x->container, &x->request, &x->refusal);
}

static bool serve_link(struct exchange *x)
{
	int error = net_add_link(x->request.rest.at, x->request.rest.left, message_take_fd(&x->request));
	return !error || refuse(&x->refusal, "cannot take the network interface over: %s", strerror(-error));
}

static bool serve_release(struct exchange *x)
{
	if (!x->container->cgroup->unstarted)
		return refuse_state(x, "cannot start an already running container");
	container_release_first(x->container);
	return true;
}

static bool serve_kill(struct exchange *x)
{
	struct pod_signal body;
	if (!take_body(x, &body, sizeof body))
		return false;
	if (body.signal > SIGNAL_COUNT)
		return refuse(&x->refusal, "there is no signal %u", body.signal);
	if (body.signal)
		container_signal(x->container, (int)body.signal, body.all);
	return true;
}

static bool serve_pause_or_resume(struct exchange *x)
{
	struct cgroup *cgroup = x->container->cgroup;
	bool pauses = x->request.header.type == POD_PAUSE;
	if (cgroup->paused == pauses)
		return refuse_state(x, pauses ? "container not running or created: paused" : "container not paused");
	cgroup->paused = pauses;
	cgroup_apply_holds(cgroup);
	return true;
}

static bool serve_update(struct exchange *x)
{
	struct pod_limits limits;
	if (!take_body(x, &limits, sizeof limits))
		return false;
	size_t used = x->container->cgroup->memory->used;
	if (limits.memory_bytes && limits.memory_bytes < used)
		return refuse(&x->refusal, "unable to set memory limit to %lu (current usage: %zu)",
			      limits.memory_bytes, used);
	container_set_limits(x->container, &limits);
	return true;
}

static bool serve_stats(struct exchange *x)
{
	container_measure(x->container, &x->result.stats);
	x->result_size = sizeof x->result.stats;
	return true;
}

static bool serve_processes(struct exchange *x)
{
	uint32_t after;
	if (!take_body(x, &after, sizeof after))
		return false;
	size_t count = container_list(x->container, after, x->result.processes, ARRAY_SIZE(x->result.processes));
	x->result_size = count * sizeof *x->result.processes;
	return true;
}

static void memory_changed(struct waiter *waiter, uint32_t events)
{
	waitq_wake(&container_of(waiter, struct connection, on_memory)->front_end.changes, WAKE_ANY);
}

static bool serve_watch(struct exchange *x)
{
	struct connection *connection = x->connection;
	if (connection->container)
		return refuse(&x->refusal, "the request is malformed");
	connection->container = container_get(x->container);
	connection->is_watching = true;
	connection->kills_reported = x->container->cgroup->memory_kills;
	connection->on_memory = (struct waiter){.events = WAKE_ANY, .notify = memory_changed};
	waitq_add(&x->container->cgroup->memory_events, &connection->on_memory);
	return true;
}

static bool (*const servers[])(struct exchange *x) = {
	[POD_CREATE] = serve_create,
	[POD_MOUNT] = serve_mount,
	[POD_SYSCTL] = serve_sysctl,
	[POD_SPAWN] = serve_spawn,
	[POD_LINK] = serve_link,
	[POD_START] = serve_release,
	[POD_KILL] = serve_kill,
	[POD_PAUSE] = serve_pause_or_resume,
	[POD_RESUME] = serve_pause_or_resume,
	[POD_UPDATE] = serve_update,
	[POD_STATS] = serve_stats,
	[POD_PROCESSES] = serve_processes,
	[POD_WATCH] = serve_watch,
	[POD_SECCOMP] = serve_seccomp,
};

/* Until it has its first process, a container is its owner's alone, and is only built. */
static bool dispatch(struct exchange *x)
{
	unsigned type = x->request.header.type;
	if (type >= ARRAY_SIZE(servers) || !servers[type])
		return refuse(&x->refusal, "the sentry knows no request %u; are all programs from one build?", type);
	struct container *container = x->container = container_find(x->request.header.id);
	bool may_build = container && container == x->connection->container && x->connection->is_owner;
	bool is_building = type == POD_MOUNT || type == POD_SYSCTL || type == POD_SECCOMP || type == POD_SPAWN;
	if (type == POD_CREATE || (container && (container->first || (may_build && is_building))))
		return servers[type](x);
	x->failure = POD_NOT_RUNNING;
	return refuse(&x->refusal, "container not running");
}

static void pass_signal_on(struct connection *connection, struct message *request)
{
	struct pod_signal body;
	cursor_copy(&request->rest, &body, sizeof body);
	if (connection->guest.process && body.signal >= 1 && body.signal <= SIGNAL_COUNT)
		signal_process(connection->guest.process, (int)body.signal);
}

static void note_answer(struct container *container)
{
	container->awaits_answer = false;
	waitq_wake(&container->answers, WAKE_ANY);
}

/* Returns false once the front end has hung up. */
static bool serve_next(struct connection *connection)
{
	struct exchange x = {.connection = connection};
	int error = message_receive(connection->front_end.watch.fd, &x.request, CONTROL_MAX_FDS);
	if (error == -EAGAIN)
		waitq_park(&connection->front_end.changes);
	if (error)
		return error == -EAGAIN;
	if (x.request.header.type == POD_SIGNAL)
		pass_signal_on(connection, &x.request);
	else if (x.request.header.type == POD_ID_BITS_SET && connection->is_owner)
		note_answer(connection->container);
	else if (dispatch(&x))
		connection_say(connection, POD_DONE, &x.result, x.result_size, "");
	else
		connection_say(connection, POD_FAILED, &(uint32_t){x.failure}, sizeof(uint32_t), x.refusal.line);
	message_release(&x.request);
	fiber_yield_if_due();
	return true;
}

/* Returns false once there is nothing more to watch. */
static bool report_kills(struct connection *connection)
{
	struct container *container = connection->container;
	while (connection->kills_reported < container->cgroup->memory_kills) {
		connection->kills_reported = container->cgroup->memory_kills;
		connection_say(connection, POD_OUT_OF_MEMORY, "", 0, "");
	}
	return !container->has_ended;
}

static void serve_connection(void *argument)
{
	struct connection *connection = argument;
	struct guest *guest = &connection->guest;
	while (!guest->is_over && (!connection->is_watching || report_kills(connection)) && serve_next(connection))
		continue;
	if (connection->is_owner)
		container_end(connection->container);
	if (guest->is_over) {
		guest_flush(guest, &connection->front_end);
		connection_say(connection, POD_EXITED, &(uint32_t){guest->process->exit_status}, sizeof(uint32_t), "");
	}
	guest_dispose(guest);
	if (connection->is_watching)
		waitq_remove(&connection->on_memory);
	if (connection->is_owner) { /* A task may still be asleep in a write to this connection. */
		host_stream_abandon(&connection->front_end);
		mutex_lock(&connection->container->asking);
		mutex_unlock(&connection->container->asking);
	}
	container_put(connection->container);
	host_stream_close(&connection->front_end);
	heap_free(connection);
	connection_count--;
	waitq_wake(&keeper.changes, WAKE_ANY);
}

static void admit(int fd)
{
	struct connection *connection = heap_alloc(sizeof *connection);
	if (!connection) {
		close(fd);
		return;
	}
	if (host_stream_open(&connection->front_end, fd) == 0) {
		connection->guest.changes = &connection->front_end.changes;
		if (fiber_start(serve_connection, connection)) {
			connection_count++;
			return;
		}
		host_stream_close(&connection->front_end);
	}
	heap_free(connection);
}

static void serve_keeper(void *unused)
{
	bool had_any = false;
	for (struct message message;;) {
		int error = message_receive(keeper.watch.fd, &message, 1);
		if (!error && message.fd_count)
			admit(message_take_fd(&message));
		had_any |= !error;
		if (error == -EPIPE || (error == -EAGAIN && had_any && !connection_count))
			break;
		if (error)
			waitq_park(&keeper.changes);
	}
	host_stream_close(&keeper);
}

int pod_attach(int channel, const struct world *world)
{
	pod_world = world;
	return host_stream_open(&keeper, channel) ?: fiber_start(serve_keeper, NULL) ? 0 : -ENOMEM;
}

/*
 * The table of requests, and the life of one.
 *
 * The control fiber receives each request and starts a fiber for it, which finds its container, calls its handler,
 * sends the last reply and closes the connection. A request is cancelled in two ways. Its client may close the
 * connection, or requests_cancel abandons the connection when the container ends or the sandbox stops. Either way the
 * next read or write of the connection fails, and request_goes_on says no.
 */
#include "sentry/control/request.h"

#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "kernel/caller.h"
#include "runtime/charge.h"
#include "runtime/clock.h"
#include "sentry/task/acting.h"
#include "sentry/task/task.h"

enum request_traits {
	/*
	 * The control fiber serves it itself, so it works when the guest has filled the memory. It holds up every other
	 * request meanwhile, so this is for those that never wait and those with which the monitor ends a sandbox.
	 */
	UNCHARGED = 1,
	/* It has a request_file, and its handler acts as that user, below the container's root. */
	AS_USER = 2,
	/* It needs a cgroup, which container 0 does not have. */
	NEEDS_CGROUP = 4,
	/* It is served before a container has its first process, too. */
	BUILDS = 8,
};

static const struct request_kind {
	request_handler *handler;
	unsigned traits;
} kinds[] = {
	[REQUEST_PING] = {serve_ping, UNCHARGED},
	[REQUEST_STOP] = {serve_stop, UNCHARGED},
	[REQUEST_REPORT] = {serve_report, UNCHARGED},
	[REQUEST_COPY_IN] = {serve_copy_in},
	[REQUEST_COPY_OUT] = {serve_copy_out, UNCHARGED},
	[REQUEST_SAVE] = {serve_save, UNCHARGED},
	[REQUEST_SPAWN] = {serve_spawn, BUILDS},
	[REQUEST_CREATE] = {serve_create},
	[REQUEST_MOUNT] = {serve_mount, NEEDS_CGROUP | BUILDS},
	[REQUEST_SYSCTL] = {serve_sysctl, NEEDS_CGROUP | BUILDS},
	[REQUEST_SECCOMP] = {serve_seccomp, NEEDS_CGROUP | BUILDS},
	[REQUEST_LINK] = {serve_link, NEEDS_CGROUP},
	[REQUEST_START] = {serve_start, NEEDS_CGROUP},
	[REQUEST_KILL] = {serve_kill, NEEDS_CGROUP},
	[REQUEST_PAUSE] = {serve_pause_or_resume, NEEDS_CGROUP},
	[REQUEST_RESUME] = {serve_pause_or_resume, NEEDS_CGROUP},
	[REQUEST_UPDATE] = {serve_update, NEEDS_CGROUP},
	[REQUEST_STATS] = {serve_stats, NEEDS_CGROUP},
	[REQUEST_PROCESSES] = {serve_processes},
	[REQUEST_MEMORY_KILLS] = {serve_memory_kills, NEEDS_CGROUP},
	[REQUEST_USAGE] = {serve_usage},
	[REQUEST_FIND_USER] = {serve_find_user, AS_USER},
	[REQUEST_STAT] = {serve_stat, AS_USER},
	[REQUEST_LIST] = {serve_list, AS_USER},
	[REQUEST_MAKE_DIRECTORY] = {serve_make_directory, AS_USER},
	[REQUEST_RENAME] = {serve_rename, AS_USER},
	[REQUEST_REMOVE] = {serve_remove, AS_USER},
	[REQUEST_READ] = {serve_read, AS_USER},
	[REQUEST_WRITE] = {serve_write, AS_USER},
	[REQUEST_WATCH] = {serve_watch, AS_USER},
	[REQUEST_PUT] = {serve_put, AS_USER},
	[REQUEST_GET] = {serve_get, AS_USER},
	[REQUEST_CONNECT] = {serve_connect, AS_USER},
};

static struct list cancellable = LIST_INIT(cancellable);
static struct waitq one_ended = WAITQ_INIT(one_ended);

int refuse(struct request *request, int error, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(request->line, sizeof request->line, format, arguments);
	va_end(arguments);
	return error;
}

int refuse_malformed(struct request *request)
{
	return refuse(request, -EPROTO, "the request is malformed; are all programs from one build?");
}

int request_take_body(struct request *request, void *body, size_t size)
{
	cursor_copy(&request->message.rest, body, size);
	return request->message.rest.bad ? refuse_malformed(request) : 0;
}

int request_read(struct request *request, void *bytes, size_t size)
{
	for (size_t done = 0; done < size;) {
		ssize_t count = host_stream_read(&request->stream, (char *)bytes + done, size - done);
		if (count <= 0)
			return count ? (int)count : -EPIPE;
		done += count;
	}
	return 0;
}

static int send_reply(struct request *request, struct reply head, const void *bytes)
{
	struct {
		struct reply head;
		char bytes[CONTROL_MAX_BYTES];
	} packet;
	size_t size = MIN(head.size, sizeof packet.bytes);
	packet.head = head;
	if (size)
		memcpy(packet.bytes, bytes, size);
	request->has_replied = true;
	int error = host_stream_write(&request->stream, &packet, sizeof head + size);
	if (error || size == head.size)
		return error;
	return host_stream_write(&request->stream, (const char *)bytes + size, head.size - size);
}

int request_reply(struct request *request, const void *bytes, size_t size)
{
	return send_reply(request, (struct reply){.size = size}, bytes);
}

int request_reply_with_strings(struct request *request, const void *body, size_t size, const char *const *strings,
			       size_t count)
{
	AUTO_TEXT struct text all = {0};
	text_append(&all, body, size);
	for (size_t i = 0; i < count; i++)
		text_append(&all, strings[i], strlen(strings[i]) + 1);
	return all.failed ? -ENOMEM : request_reply(request, all.bytes, all.size);
}

bool request_goes_on(struct request *request)
{
	fiber_yield_if_due();
	return !request->stream.broken && !request->stream.abandoned;
}

struct queue_waiter {
	struct waiter waiter;
	struct request *request;
};

static void wake_request(struct waiter *waiter, uint32_t events)
{
	waitq_wake(&container_of(waiter, struct queue_waiter, waiter)->request->stream.changes, WAKE_ANY);
}

void request_await(struct request *request, struct waitq *queue)
{
	FIBER_LOCAL(struct queue_waiter, on_queue);
	*on_queue = (struct queue_waiter){{.events = WAKE_ANY, .notify = wake_request}, request};
	waitq_add(queue, &on_queue->waiter);
	waitq_park(&request->stream.changes);
	waitq_remove(&on_queue->waiter);
}

/* Returns the string where it lies in the message. If it has no end or is too long, the cursor turns bad. */
static char *take_string(struct cursor *rest, size_t capacity)
{
	size_t length = rest->left ? strnlen((const char *)rest->at, rest->left) : 0;
	return (char *)cursor_take(rest, length < capacity ? length + 1 : SIZE_MAX).at;
}

static int find_user(struct request *request)
{
	struct cursor *rest = &request->message.rest;
	char own[32];
	snprintf(own, sizeof own, "%u:%u", sandbox_world.settings.uid, sandbox_world.settings.gid);
	request->number = cursor_le32(rest);
	const char *user = take_string(rest, REQUEST_MAX_USER_BYTES);
	request->path = take_string(rest, PATH_MAX);
	request->second_path = take_string(rest, PATH_MAX);
	if (rest->bad)
		return refuse_malformed(request);
	accounts_load(&request->accounts);
	if (accounts_find(&request->accounts, *user ? user : own, &request->user))
		return 0;
	return refuse(request, -ESRCH, "the sandbox has no user '%s'; give a number, or add it there", user);
}

static int serve_as_user(struct request *request, request_handler *handler)
{
	struct acting_credentials acting = {caller_cred(), fs_context_create(request->container->mounts)};
	struct cred *user = NULL;
	act_as(&acting);
	int error = acting.fs ? find_user(request) : -ENOMEM;
	if (!error) {
		acting.cred = user = accounts_make_cred(&request->accounts, request->user.uid, request->user.gid);
		error = user ? handler(request) : -ENOMEM;
	}
	act_as(NULL);
	fs_context_put(acting.fs);
	cred_put(user);
	accounts_free(&request->accounts);
	return error;
}

/* The first row is empty. */
static const struct request_kind *kind_of(const struct message *message)
{
	return &kinds[message->header.type < ARRAY_SIZE(kinds) ? message->header.type : 0];
}

static int dispatch(struct request *request)
{
	struct control_header header = request->message.header;
	const struct request_kind *kind = kind_of(&request->message);
	if (!kind->handler)
		return refuse(request, -ENOSYS, "the sentry knows no request %u; are all programs from one build?",
			      header.type);
	if (request->stream.abandoned)
		return -ECANCELED;
	if (header.type == REQUEST_CREATE)
		return kind->handler(request);
	struct container *container = container_find(header.id);
	if (!container || (header.id && !container->first && !(kind->traits & BUILDS))) {
		request->cause = CAUSE_NOT_RUNNING;
		return refuse(request, -ESRCH, "container not running");
	}
	if (kind->traits & NEEDS_CGROUP && !container->cgroup)
		return refuse(request, -EOPNOTSUPP, "only the containers of a pod can do this");
	request->container = container_get(container);
	return kind->traits & AS_USER ? serve_as_user(request, kind->handler) : kind->handler(request);
}

/* Descriptors are closed before the last reply, so whoever hears it finds them gone. */
static void serve(struct request *request)
{
	int error = dispatch(request);
	message_release(&request->message);
	if (error || !request->has_replied)
		(void)send_reply(request, (struct reply){-error, request->cause, strlen(request->line)}, request->line);
	host_stream_close(&request->stream);
	container_put(request->container);
}

static void serve_on_fiber(void *argument)
{
	struct request *request = argument;
	serve(request);
	list_remove(&request->link);
	heap_free(request);
	waitq_wake(&one_ended, WAKE_ANY);
	control_release();
}

static void turn_down(int connection, int error)
{
	(void)!write(connection, &(struct reply){error}, sizeof(struct reply));
}

void request_accept(struct message *message)
{
	static struct request uncharged;
	bool is_uncharged = kind_of(message)->traits & UNCHARGED;
	int connection = message_take_fd(message);
	bool is_full = control_is_full();
	struct request *request = is_uncharged ? &uncharged : is_full ? NULL : heap_alloc_raw(sizeof *request);
	if (request) {
		*request = (struct request){*message};
		request->message.rest = cursor_over(request->message.bytes, message->rest.left);
		list_init(&request->link);
	}
	if (!request) {
		turn_down(connection, is_full ? EMFILE : ENOMEM);
		close(connection);
	} else if (host_stream_open(&request->stream, connection) == 0) {
		if (is_uncharged) {
			serve(request);
			return;
		}
		if (fiber_start(serve_on_fiber, request)) {
			list_append(&cancellable, &request->link);
			control_hold();
			return;
		}
		turn_down(connection, ENOMEM);
		host_stream_close(&request->stream);
	}
	message_release(message);
	heap_free(is_uncharged ? NULL : request);
}

/* Returns whether there was any. */
static bool abandon_all(const struct container *container)
{
	bool found = false;
	list_for_each (request, &cancellable, struct request, link) {
		if (container->id && request->container != container)
			continue;
		host_stream_abandon(&request->stream);
		found = true;
	}
	return found;
}

void requests_cancel(const struct container *container, ktime_t deadline)
{
	while (abandon_all(container) && clock_monotonic() < deadline)
		(void)!waitq_sleep(&one_ended, WAKE_ANY, deadline);
}

void request_outlast(struct request *request)
{
	list_remove(&request->link);
	waitq_wake(&one_ended, WAKE_ANY);
}

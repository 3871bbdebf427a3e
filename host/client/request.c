/* The library's side of control/request.h, and the requests that are not about files. */
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "host/base/descriptor.h"
#include "host/base/request.h"
#include "host/client/internal.h"

int request_garbled(struct glovebox_error *error)
{
	return library_fail(error, EPROTO, "the sentry broke the control protocol");
}

void request_close(struct request *request)
{
	close_fd(&request->stream);
}

ssize_t request_receive(struct request *request, void *bytes, size_t size, struct glovebox_error *error)
{
	int result = request->wait ? request->wait(request->stream, POLLIN, error) : 0;
	if (result < 0)
		return result;
	ssize_t count = TEMP_FAILURE_RETRY(recv(request->stream, bytes, size, 0));
	return count > 0 ? count : library_ended(error);
}

static int read_exactly(struct request *request, void *bytes, size_t size, struct glovebox_error *error)
{
	for (size_t done = 0; done < size;) {
		ssize_t count = request_receive(request, (char *)bytes + done, size - done, error);
		if (count < 0)
			return (int)count;
		done += count;
	}
	return 0;
}

static int take_failure(struct request *request, const struct reply *reply, struct glovebox_error *error)
{
	char line[1024];
	int code = (int)reply->error;
	if (reply->error > REPLY_MAX_ERRNO || reply->size >= sizeof line)
		return request_garbled(error);
	if (code == ESHUTDOWN || read_exactly(request, line, reply->size, error) < 0)
		return library_ended(error);
	if (reply->size) {
		library_fail(error, code, "%.*s", (int)reply->size, line);
		if (error)
			error->exit_code = reply_exit_code(reply);
		return -code;
	}
	const char *advice = code == ENOMEM || code == ENOSPC ? "; raise --memory or --disk" : "";
	return library_fail(error, code, "cannot %s %s in the sandbox: %s%s", request->verb, request->path,
			    strerror(code), advice);
}

ssize_t request_next(struct request *request, struct glovebox_error *error)
{
	struct reply reply;
	int result = read_exactly(request, &reply, sizeof reply, error);
	if (result < 0 || reply.error)
		return result ?: take_failure(request, &reply, error);
	return reply.size <= REPLY_MAX_BYTES ? (ssize_t)reply.size : request_garbled(error);
}

ssize_t request_take(struct request *request, void *bytes, size_t capacity, struct glovebox_error *error)
{
	ssize_t size = request_next(request, error);
	if (size < 0)
		return size;
	return size > capacity ? request_garbled(error) : read_exactly(request, bytes, size, error) ?: size;
}

int request_expect(struct request *request, void *bytes, size_t size, struct glovebox_error *error)
{
	ssize_t taken = request_take(request, bytes, size, error);
	if (taken < 0)
		return (int)taken;
	return taken == size ? 0 : request_garbled(error);
}

int request_write(struct request *request, const void *bytes, size_t size, struct glovebox_error *error)
{
	for (size_t done = 0; done < size;) {
		int flags = MSG_NOSIGNAL | (request->wait ? MSG_DONTWAIT : 0);
		ssize_t count =
			TEMP_FAILURE_RETRY(send(request->stream, (const char *)bytes + done, size - done, flags));
		if (count < 0 && errno == EAGAIN && request->wait) {
			int result = request->wait(request->stream, POLLOUT, error);
			if (result < 0)
				return result;
			continue;
		}
		if (count < 0 && errno != EPIPE && errno != ECONNRESET)
			return library_fail_errno(error, "cannot reach the sandbox: %m");
		if (count < 0)
			return request_expect(request, NULL, 0, error) ?: request_garbled(error);
		done += count;
	}
	return 0;
}

int request_send(struct request *request, struct glovebox *sandbox, const struct outgoing *message,
		 struct glovebox_error *error)
{
	request->wait = sandbox->wait;
	int result = sandbox->wait ? sandbox->wait(sandbox->connection.socket, POLLOUT, error) : 0;
	if (result < 0)
		return result;
	struct connected_request connected;
	result = request_connect(message, SOCK_STREAM, &connected);
	if (result >= 0) {
		request->stream = result;
		result = message_send(sandbox->connection.socket, &connected.message);
		close_fd(&connected.fds[0]);
	}
	if (result == -EPIPE || result == -ECONNRESET)
		return library_ended(error);
	return result ? library_fail(error, -result, "cannot reach the sandbox: %s", strerror(-result)) : 0;
}

int library_call(struct glovebox *sandbox, const struct outgoing *message, void *answer, size_t size,
		 struct glovebox_error *error)
{
	AUTO_REQUEST struct request request = {-1, "serve", "a request"};
	return request_send(&request, sandbox, message, error) ?: request_expect(&request, answer, size, error);
}

int request_begin(struct request *request, struct glovebox *sandbox, const struct request_order *order,
		  struct glovebox_error *error)
{
	char second_path[PATH_MAX] = "";
	const char *user = order->user ?: "";
	request->stream = -1;
	request->verb = order->verb;
	snprintf(request->path, sizeof request->path, "%s", order->subject ?: "");
	if (strlen(user) >= REQUEST_MAX_USER_BYTES)
		return library_fail(error, ESRCH, "the sandbox has no user '%s'", user);
	int result = order->subject ? 0 : resolve_path(sandbox, order->path, request->path, error);
	if (!result && order->kind == REQUEST_RENAME)
		result = resolve_path(sandbox, order->second_path, second_path, error);
	if (result < 0)
		return result;
	char strings[REQUEST_MAX_USER_BYTES + 2 * PATH_MAX];
	char *end = stpcpy(stpcpy(stpcpy(strings, user) + 1, request->path) + 1, second_path) + 1;
	struct request_file body = {order->number};
	struct outgoing message = {order->kind, 0, &body, strings, sizeof body, end - strings};
	return request_send(request, sandbox, &message, error);
}

void take_string(struct cursor *reply, char *text, size_t capacity)
{
	size_t length = reply->left ? strnlen((const char *)reply->at, reply->left) : 0;
	struct cursor string = cursor_take(reply, length < capacity ? length + 1 : SIZE_MAX);
	text[0] = '\0';
	if (!string.bad)
		memcpy(text, string.at, string.left);
}

int glovebox_usage(struct glovebox *sandbox, struct glovebox_usage *usage, struct glovebox_error *error)
{
	AUTO_REQUEST struct request request = {-1, "read", "the usage"};
	struct reply_usage body = {0};
	int result = request_send(&request, sandbox, &(struct outgoing){REQUEST_USAGE}, error)
			     ?: request_expect(&request, &body, sizeof body, error);
	struct glovebox_usage ours = {
		sizeof ours,	 body.cpu_ns,	 body.syscalls, body.memory_bytes, body.peak_memory_bytes,
		body.disk_bytes, body.processes, body.cpus};
	return result ?: give_struct(usage, &ours, sizeof ours, error);
}

int glovebox_find_user(struct glovebox *sandbox, const char *user, struct glovebox_user *found,
		       struct glovebox_error *error)
{
	AUTO_REQUEST struct request request = {.stream = -1};
	struct glovebox_user ours = {sizeof ours};
	char bytes[sizeof ours];
	struct request_order order = {REQUEST_FIND_USER, "find", user, .subject = "the user"};
	ssize_t size =
		request_begin(&request, sandbox, &order, error) ?: request_take(&request, bytes, sizeof bytes, error);
	if (size < 0)
		return (int)size;
	struct cursor reply = cursor_over(bytes, size);
	struct reply_user body;
	cursor_copy(&reply, &body, sizeof body);
	take_string(&reply, ours.name, sizeof ours.name);
	take_string(&reply, ours.home, sizeof ours.home);
	ours.uid = body.uid;
	ours.gid = body.gid;
	return reply.bad ? request_garbled(error) : give_struct(found, &ours, sizeof ours, error);
}

int glovebox_connect(struct glovebox *sandbox, uint16_t port, struct glovebox_error *error)
{
	char subject[16];
	snprintf(subject, sizeof subject, "port %u", port);
	struct request request;
	struct request_order order = {REQUEST_CONNECT, "connect to", .number = port, .subject = subject};
	int result = request_begin(&request, sandbox, &order, error) ?: request_expect(&request, NULL, 0, error);
	if (result < 0)
		request_close(&request);
	return result ?: request.stream;
}

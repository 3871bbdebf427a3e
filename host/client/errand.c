/* The asker's side of control/errand.h, and the errands that are not about files. */
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "host/base/descriptor.h"
#include "host/client/internal.h"

#define MAX_ERRNO 4095

int errand_garbled(struct glovebox_error *error)
{
	return library_fail(error, EPROTO, "the sentry broke the control protocol");
}

void errand_close(struct errand *errand)
{
	close_fd(&errand->stream);
}

ssize_t errand_read(struct errand *errand, void *bytes, size_t size, struct glovebox_error *error)
{
	int result = errand->wait ? errand->wait(errand->stream, POLLIN, error) : 0;
	if (result < 0)
		return result;
	ssize_t count = TEMP_FAILURE_RETRY(recv(errand->stream, bytes, size, 0));
	return count > 0 ? count : library_ended(error);
}

static int read_exactly(struct errand *errand, void *bytes, size_t size, struct glovebox_error *error)
{
	for (size_t done = 0; done < size;) {
		ssize_t count = errand_read(errand, (char *)bytes + done, size - done, error);
		if (count < 0)
			return (int)count;
		done += count;
	}
	return 0;
}

static int take_failure(struct errand *errand, const struct errand_reply *reply, struct glovebox_error *error)
{
	char line[1024];
	int code = (int)reply->error;
	if (reply->error > MAX_ERRNO || reply->size >= sizeof line)
		return errand_garbled(error);
	if (code == ESHUTDOWN || code == ECANCELED || read_exactly(errand, line, reply->size, error) < 0)
		return library_ended(error);
	if (reply->size)
		return library_fail(error, code, "%.*s", (int)reply->size, line);
	const char *advice = code == ENOMEM || code == ENOSPC ? "; raise --memory or --disk" : "";
	return library_fail(error, code, "cannot %s %s in the sandbox: %s%s", errand->verb, errand->path,
			    strerror(code), advice);
}

ssize_t errand_next(struct errand *errand, struct glovebox_error *error)
{
	struct errand_reply reply;
	int result = read_exactly(errand, &reply, sizeof reply, error);
	if (result < 0 || reply.error)
		return result ?: take_failure(errand, &reply, error);
	return reply.size <= ERRAND_MAX_REPLY_BYTES ? (ssize_t)reply.size : errand_garbled(error);
}

ssize_t errand_take(struct errand *errand, void *bytes, size_t capacity, struct glovebox_error *error)
{
	ssize_t size = errand_next(errand, error);
	if (size < 0)
		return size;
	return size > capacity ? errand_garbled(error) : read_exactly(errand, bytes, size, error) ?: size;
}

int errand_expect(struct errand *errand, void *bytes, size_t size, struct glovebox_error *error)
{
	ssize_t taken = errand_take(errand, bytes, size, error);
	if (taken < 0)
		return (int)taken;
	return taken == size ? 0 : errand_garbled(error);
}

int errand_write(struct errand *errand, const void *bytes, size_t size, struct glovebox_error *error)
{
	for (size_t done = 0; done < size;) {
		int flags = MSG_NOSIGNAL | (errand->wait ? MSG_DONTWAIT : 0);
		ssize_t count =
			TEMP_FAILURE_RETRY(send(errand->stream, (const char *)bytes + done, size - done, flags));
		if (count < 0 && errno == EAGAIN && errand->wait) {
			int result = errand->wait(errand->stream, POLLOUT, error);
			if (result < 0)
				return result;
			continue;
		}
		if (count < 0 && errno != EPIPE && errno != ECONNRESET)
			return library_fail_errno(error, "cannot reach the sandbox: %m");
		if (count < 0)
			return errand_expect(errand, NULL, 0, error) ?: errand_garbled(error);
		done += count;
	}
	return 0;
}

static int send_order(struct errand *errand, const struct errand_order *order, const char *const texts[3],
		      struct glovebox_error *error)
{
	struct {
		struct errand_request head;
		char texts[ERRAND_MAX_USER_BYTES + 2 * PATH_MAX];
	} request;
	request.head = (struct errand_request){order->kind, order->number};
	char *end = request.texts;
	for (size_t i = 0; i < 3; i++) {
		request.head.lengths[i] = strlen(texts[i]);
		end = mempcpy(end, texts[i], request.head.lengths[i]);
	}
	return errand_write(errand, &request, end - (char *)&request, error);
}

int errand_begin(struct errand *errand, struct glovebox *sandbox, const struct errand_order *order,
		 struct glovebox_error *error)
{
	char second_path[PATH_MAX] = "";
	const char *user = order->user ?: "";
	errand->stream = -1;
	errand->wait = sandbox->wait;
	errand->verb = order->verb;
	errand->path[0] = '\0';
	if (strlen(user) >= ERRAND_MAX_USER_BYTES)
		return library_fail(error, ESRCH, "the sandbox has no user '%s'", user);
	bool is_about_files =
		order->kind != ERRAND_USAGE && order->kind != ERRAND_FIND_USER && order->kind != ERRAND_CONNECT;
	int result = is_about_files ? resolve_path(sandbox, order->path, errand->path, error) : 0;
	if (!result && order->kind == ERRAND_RENAME)
		result = resolve_path(sandbox, order->second_path, second_path, error);
	if (result < 0)
		return result;
	if (!is_about_files)
		snprintf(errand->path, sizeof errand->path, "%s", order->path);
	errand->stream = library_send(sandbox, &(struct outgoing){KEEPER_ERRAND}, SOCK_STREAM, error);
	if (errand->stream < 0)
		return errand->stream;
	return send_order(errand, order, (const char *[]){user, errand->path, second_path}, error);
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
	AUTO_ERRAND struct errand errand = {.stream = -1};
	struct errand_usage body = {0};
	int result =
		errand_begin(&errand, sandbox, &(struct errand_order){ERRAND_USAGE, "read", NULL, "the usage"}, error)
			?: errand_expect(&errand, &body, sizeof body, error);
	struct glovebox_usage ours = {
		sizeof ours,	 body.cpu_ns,	 body.syscalls, body.memory_bytes, body.peak_memory_bytes,
		body.disk_bytes, body.processes, body.cpus};
	return result ?: give_struct(usage, &ours, sizeof ours, error);
}

int glovebox_find_user(struct glovebox *sandbox, const char *user, struct glovebox_user *found,
		       struct glovebox_error *error)
{
	AUTO_ERRAND struct errand errand = {.stream = -1};
	struct glovebox_user ours = {sizeof ours};
	char bytes[sizeof ours];
	ssize_t size = errand_begin(&errand, sandbox,
				    &(struct errand_order){ERRAND_FIND_USER, "find", user, "the user"}, error)
			       ?: errand_take(&errand, bytes, sizeof bytes, error);
	if (size < 0)
		return (int)size;
	struct cursor reply = cursor_over(bytes, size);
	struct errand_user body;
	cursor_copy(&reply, &body, sizeof body);
	take_string(&reply, ours.name, sizeof ours.name);
	take_string(&reply, ours.home, sizeof ours.home);
	ours.uid = body.uid;
	ours.gid = body.gid;
	return reply.bad ? errand_garbled(error) : give_struct(found, &ours, sizeof ours, error);
}

int glovebox_connect(struct glovebox *sandbox, uint16_t port, struct glovebox_error *error)
{
	char subject[16];
	snprintf(subject, sizeof subject, "port %u", port);
	struct errand errand;
	struct errand_order order = {ERRAND_CONNECT, "connect to", .path = subject, .number = port};
	int result = errand_begin(&errand, sandbox, &order, error) ?: errand_expect(&errand, NULL, 0, error);
	if (result < 0)
		errand_close(&errand);
	return result ?: errand.stream;
}

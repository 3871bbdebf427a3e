#include "host/cmd/serve/api/reply.h"

#include <endian.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "host/cmd/serve/http/wire.h"
#include "host/cmd/serve/state/settings.h"
#include "lib/util.h"

#define JSON_TYPE "application/json"
#define STREAM_TYPE "application/connect+json"
#define DEFAULT_KEEPALIVE_SECONDS 90

_Static_assert(RESOURCE_COUNT <= MAX_HELD_KINDS, "a request can hold each resource");

bool reply_share_used(struct request *request, enum resource resource)
{
	static const char *const names[RESOURCE_COUNT] = {
		[SHARE_SANDBOXES] = "sandboxes; kill one first",
		[SHARE_REQUESTS] = "connections; wait for a request to end",
		[SHARE_VISITS] = "connections to public ports; try again later",
		[SHARE_COMMANDS] = "commands, watchers and contexts; end one first",
		[SHARE_BUFFERS] = "memory for requests and answers; wait for a large one to end",
		[SHARE_MEMORY] = "memory; kill a sandbox first",
		[SHARE_PROCESSES] = "processes; kill a sandbox first",
		[SHARE_STORAGE] = "disk; remove files or volumes first",
	};
	return reply_error(request, resource == SHARE_STORAGE ? 507 : 429,
			   "you have used your share of the service's %s", names[resource]);
}

bool request_try_hold(struct request *request, enum resource resource, uint64_t amount)
{
	bool has_room = share_take(request->payer, resource, amount);
	request->held[resource] += has_room ? amount : 0;
	return has_room;
}

bool request_hold(struct request *request, enum resource resource, uint64_t amount)
{
	return request_try_hold(request, resource, amount) || reply_share_used(request, resource);
}

void request_release(struct request *request, enum resource resource)
{
	if (request->held[resource])
		share_adjust(request->payer, resource, -(int64_t)request->held[resource]);
	request->held[resource] = 0;
}

static json_t *parse_object(struct request *request, const char *bytes, size_t size)
{
	if (!is_modest_json(bytes, size)) {
		reply_error(request, 400, "the request's JSON has more than 65536 values, or 32 levels");
		return NULL;
	}
	json_error_t error;
	json_t *value = size ? json_loadb(bytes, size, 0, &error) : json_object();
	if (json_is_object(value))
		return value;
	reply_error(request, 400, "the request is not a JSON object: %s",
		    value || !size ? "it is an array" : error.text);
	json_decref(value);
	return NULL;
}

static ssize_t read_request(void *context, void *bytes, size_t size)
{
	struct request *request = context;
	ssize_t count = http_read(request, bytes, size);
	request->json_bytes += MAX(count, 0);
	return count <= 0 || request->json_bytes <= SMALL_JSON_BYTES || request_hold(request, SHARE_BUFFERS, count)
		       ? count
		       : -ENOBUFS;
}

json_t *receive_json(struct request *request)
{
	char *bytes;
	ssize_t size = read_up_to(&(struct source){read_request, request}, SIZE_MAX, &bytes);
	json_t *body = size < 0 ? NULL : parse_object(request, bytes, size);
	if (size < 0)
		reply_unread(request, size);
	free(bytes);
	return body;
}

json_t *receive_frame(struct request *request)
{
	char *bytes;
	/* The message before has been dealt with. */
	request->json_bytes = 0;
	request_release(request, SHARE_BUFFERS);
	ssize_t size = read_frame(&(struct source){read_request, request}, serve_settings.max_body, &bytes);
	json_t *message = size < 0 ? NULL : parse_object(request, bytes, size);
	if (size < 0 && size != -ENODATA)
		reply_unread(request, size);
	free(bytes);
	return message;
}

json_t *receive_only_frame(struct request *request)
{
	char extra;
	json_t *message = receive_frame(request);
	if (message && http_read(request, &extra, 1) == 0)
		return message;
	json_decref(message);
	reply_error(request, 400, "this call takes exactly one message");
	return NULL;
}

static void answer_json(struct request *request, unsigned status, const char *type, json_t *body, bool is_framed)
{
	size_t size = body ? json_dumpb(body, NULL, 0, JSON_COMPACT) : 0, head = is_framed ? FRAME_HEAD_BYTES : 0;
	if (size > SMALL_JSON_BYTES && !request_hold(request, SHARE_BUFFERS, size)) {
		json_decref(body);
		return;
	}
	char *bytes = size ? malloc(head + size) : NULL;
	if (bytes)
		json_dumpb(body, bytes + head, size, JSON_COMPACT);
	if (bytes && is_framed)
		write_frame_head(bytes, FRAME_IS_LAST, size);
	json_decref(body);
	if (is_framed && request->status && bytes) {
		http_write(request, bytes, head + size);
		free(bytes);
	} else {
		http_answer(request, bytes ? status : 500, type, bytes, head + size);
	}
}

void reply_json(struct request *request, unsigned status, json_t *body)
{
	answer_json(request, status, JSON_TYPE, body, false);
}

void reply_empty(struct request *request, unsigned status)
{
	http_answer(request, status, NULL, NULL, 0);
}

static const char *rpc_code(unsigned status)
{
	static const struct {
		unsigned status;
		const char *code;
	} codes[] = {
		{400, "invalid_argument"},    {401, "unauthenticated"},	   {403, "permission_denied"},
		{404, "not_found"},	      {405, "unimplemented"},	   {409, "already_exists"},
		{412, "failed_precondition"}, {413, "resource_exhausted"}, {415, "invalid_argument"},
		{429, "resource_exhausted"},  {501, "unimplemented"},	   {502, "unavailable"},
		{503, "unavailable"},	      {504, "deadline_exceeded"},  {507, "resource_exhausted"},
	};
	for (size_t i = 0; i < ARRAY_SIZE(codes); i++)
		if (codes[i].status == status)
			return codes[i].code;
	return "internal";
}

bool reply_error(struct request *request, unsigned status, const char *format, ...)
{
	struct problem problem = {0};
	va_list arguments;
	va_start(arguments, format);
	problem_set_list(&problem, format, arguments);
	va_end(arguments);
	if (status == 429)
		http_add_header(request, "Should-Retry", "false");
	json_t *code = request->dialect == DIALECT_REST ? json_integer(status) : json_string(rpc_code(status));
	json_t *error = json_pack("{so so}", "code", code, "message", json_lossy(problem.line));
	if (request->dialect == DIALECT_RPC_STREAM)
		answer_json(request, 200, STREAM_TYPE, json_pack("{so}", "error", error), true);
	else
		reply_json(request, status, error);
	return false;
}

bool reply_host_failure(struct request *request, unsigned status, const char *answer, const char *cause)
{
	char reference[9];
	random_token(reference, sizeof reference);
	tell_user("failure %s, for %s: %s", reference, request->payer ? request->payer->name : "-", cause);
	return reply_error(request, status, "%s; the service's log has the cause, under %s", answer, reference);
}

static unsigned status_of(int code)
{
	switch (code) {
	case ENOENT:
		return 404;
	case ESRCH:
		return 401;
	case EACCES:
	case EPERM:
	case EROFS:
		return 403;
	case EEXIST:
	case EBUSY:
	case ENOTEMPTY:
		return 409;
	case EINVAL:
	case EISDIR:
	case ENOTDIR:
	case ENAMETOOLONG:
	case ELOOP:
	case EXDEV:
	case E2BIG:
	case ENOEXEC:
	case ENOTTY:
	case EBADF:
		return 400;
	case EPIPE:
		return 412;
	case EAGAIN:
	case EMFILE:
	case ENFILE:
		return 429;
	case ENOSPC:
	case ENOMEM:
	case EDQUOT:
		return 507;
	case ECANCELED:
		return STATUS_ABANDONED;
	case ETIMEDOUT:
		return STATUS_DEADLINE;
	default:
		return 500;
	}
}

bool reply_errno(struct request *request, int code, const char *message)
{
	if (code == ESHUTDOWN)
		return reply_sandbox_gone(request);
	if (status_of(code) == 500)
		return reply_host_failure(request, 500, strerror(code), message);
	return reply_error(request, status_of(code), "%s", message);
}

bool reply_failure(struct request *request, const struct glovebox_error *error)
{
	return reply_errno(request, error->code, error->message);
}

bool reply_unread(struct request *request, ssize_t result)
{
	if (result == -ENOBUFS) /* It has been answered. */
		return false;
	if (result == -EFBIG)
		return reply_error(request, 413, "the request is larger than the service's --max-body or --max-upload");
	if (result == -ENOMEM)
		return reply_error(request, 503, "the service is out of memory");
	return reply_error(request, 400, "the request's body is malformed or cut short");
}

/* The SDKs look for these words. */
bool reply_sandbox_gone(struct request *request)
{
	return reply_error(request, STATUS_SANDBOX_GONE, "the sandbox was not found: it has ended, or never was");
}

bool reply_frame_text(struct request *request, const char *json, size_t size)
{
	char *frame = malloc(FRAME_HEAD_BYTES + size);
	if (!frame)
		return false;
	write_frame_head(frame, 0, size);
	memcpy(frame + FRAME_HEAD_BYTES, json, size);
	http_begin_stream(request, STREAM_TYPE);
	bool is_sent = http_write(request, frame, FRAME_HEAD_BYTES + size);
	free(frame);
	return is_sent;
}

bool reply_frame(struct request *request, json_t *message)
{
	char *json = message ? json_dumps(message, JSON_COMPACT) : NULL;
	json_decref(message);
	bool is_sent = json && reply_frame_text(request, json, strlen(json));
	free(json);
	return is_sent;
}

void reply_last_frame(struct request *request)
{
	answer_json(request, 200, STREAM_TYPE, json_object(), true);
}

int rpc_keepalive_ms(struct request *request)
{
	uint64_t seconds = 0;
	if (!parse_digits(http_header(request, "Keepalive-Ping-Interval"), INT_MAX / 1000, &seconds) || !seconds)
		seconds = DEFAULT_KEEPALIVE_SECONDS;
	return (int)seconds * 1000;
}

uint64_t rpc_timeout_ms(struct request *request)
{
	uint64_t milliseconds;
	return parse_digits(http_header(request, "Connect-Timeout-Ms"), 1ULL << 40, &milliseconds) ? milliseconds : 0;
}

json_t *json_time(int64_t milliseconds)
{
	static const int64_t end_of_9999 = 253402300799999;
	char text[32];
	struct tm parts;
	milliseconds = MIN(MAX(milliseconds, 0), end_of_9999);
	strftime(text, sizeof text, "%FT%T", gmtime_r(&(time_t){milliseconds / 1000}, &parts));
	return json_sprintf("%s.%03dZ", text, (int)(milliseconds % 1000));
}

bool json_count_at(const json_t *object, const char *key, uint64_t most, uint64_t *value)
{
	const json_t *member = json_object_get(object, key);
	if (!member || json_is_null(member))
		return true;
	if (!json_is_integer(member))
		return parse_digits(json_string_value(member), most, value);
	*value = json_integer_value(member);
	return json_integer_value(member) >= 0 && *value <= most;
}

bool query_count(struct request *request, const char *name, uint64_t most, uint64_t *value)
{
	const char *text = http_query(request, name);
	return !text || parse_digits(text, most, value);
}

static bool is_text_map(const json_t *map, bool of_variables)
{
	const char *name;
	json_t *value;
	json_object_foreach((json_t *)map, name, value)
	{
		if (!json_is_string(value) || (of_variables && (!*name || strchr(name, '='))))
			return false;
	}
	return !map || json_is_null(map) || json_is_object(map);
}

bool json_is_text_map(const json_t *map)
{
	return is_text_map(map, false);
}

bool json_is_variables(const json_t *map)
{
	return is_text_map(map, true);
}

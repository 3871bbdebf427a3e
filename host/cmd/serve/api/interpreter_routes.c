/* The code interpreter's routes. */
#include <stdlib.h>
#include <string.h>

#include "host/cmd/serve/api/routes.h"
#include "host/cmd/serve/state/hosted.h"
#include "host/interpreter/interpreter.h"
#include "lib/util.h"

/* Until the answer begins, an error can still have a status; but the SDKs' timeout for a cell starts only then. */
#define BEGIN_WITHIN_MS 250
#define KEEPALIVE_MS 20000

struct client {
	struct audience audience;
	struct request *request;
	bool is_streaming, is_gone;
	int64_t keepalive_at_ms;
	size_t result_bytes; /* the most that a result has been charged for */
};

static void free_interpreter(void *interpreter)
{
	interpreter_free(interpreter);
}

/* Answers with an error if it returns NULL. */
static struct interpreter *interpreter_of(struct request *request)
{
	struct hosted *sandbox = request->sandbox;
	pthread_mutex_lock(&sandbox->lock);
	if (!sandbox->interpreter) {
		sandbox->interpreter = interpreter_create(sandbox->handle, sandbox->user.home);
		sandbox->free_interpreter = free_interpreter;
	}
	struct interpreter *interpreter = sandbox->interpreter;
	pthread_mutex_unlock(&sandbox->lock);
	if (!interpreter)
		reply_error(request, 500, "out of memory");
	return interpreter;
}

static void refuse(struct request *request, const struct glovebox_error *error)
{
	if (error->code == EAGAIN)
		reply_error(request, 429, "%s", error->message);
	else
		reply_failure(request, error);
}

/* An absent or null member gives NULL. Anything else but text is answered with an error. */
static bool take_text(struct request *request, const json_t *body, const char *key, const char **text)
{
	const json_t *member = json_object_get(body, key);
	*text = json_string_value(member);
	if (*text ? strlen(*text) == json_string_length(member) : !member || json_is_null(member))
		return true;
	return reply_error(request, 400, "%s must be a string with no NUL in it", key);
}

static bool send_line(struct client *client, const json_t *event)
{
	if (client->is_gone)
		return false;
	if (!client->is_streaming)
		http_begin_stream(client->request, "application/x-ndjson");
	client->is_streaming = true;
	client->keepalive_at_ms = monotonic_ms() + KEEPALIVE_MS;
	char *line = json_dumps(event, JSON_COMPACT);
	if (line) {
		size_t size = strlen(line);
		line[size] = '\n';
		client->is_gone = !http_write(client->request, line, size + 1);
	}
	free(line);
	return !client->is_gone;
}

static bool hear(struct audience *audience, json_t *event)
{
	if (strncmp(json_text_at(event, "type"), "std", strlen("std")) == 0)
		json_object_set_new(event, "timestamp", json_integer(realtime_ms() * NS_PER_MS));
	return send_line(container_of(audience, struct client, audience), event);
}

static int wait_with_client(struct audience *audience, struct pollfd *fds, size_t count, int wait_ms)
{
	struct client *client = container_of(audience, struct client, audience);
	int64_t quiet_ms = client->keepalive_at_ms - monotonic_ms();
	if (quiet_ms <= 0) {
		json_auto_t *keepalive = json_pack("{ss}", "type", "keepalive");
		return send_line(client, keepalive) ? 0 : -1;
	}
	int ready = http_wait(client->request, fds, count, wait_ms < 0 ? quiet_ms : MIN(wait_ms, quiet_ms));
	client->is_gone |= ready < 0;
	return ready;
}

static bool may_hold(struct audience *audience, size_t size)
{
	struct client *client = container_of(audience, struct client, audience);
	if (size <= MAX(client->result_bytes, SMALL_JSON_BYTES))
		return true;
	if (!request_try_hold(client->request, SHARE_BUFFERS, size - client->result_bytes))
		return false;
	client->result_bytes = size;
	return true;
}

static bool take_cell(struct request *request, const json_t *body, struct cell *cell)
{
	if (!take_text(request, body, "code", &cell->code) || !take_text(request, body, "context_id", &cell->context) ||
	    !take_text(request, body, "language", &cell->language))
		return false;
	if (!cell->code)
		return reply_error(request, 400, "code is missing");
	if (cell->context && cell->language)
		return reply_error(request, 400, "give context_id or language, not both");
	cell->variables = json_object_get(body, "env_vars");
	return json_is_variables(cell->variables) ||
	       reply_error(request, 400, "env_vars must be an object of strings, with no '=' in a name");
}

static void execute(struct request *request)
{
	json_auto_t *body = receive_json(request);
	struct cell cell;
	struct interpreter *interpreter = body && take_cell(request, body, &cell) ? interpreter_of(request) : NULL;
	if (!interpreter)
		return;
	struct client client = {
		{hear, wait_with_client, may_hold}, request, .keepalive_at_ms = monotonic_ms() + BEGIN_WITHIN_MS};
	struct glovebox_error error;
	int result = interpreter_run(interpreter, &cell, &client.audience, &error);
	if (result < 0 && !client.is_streaming) {
		refuse(request, &error);
	} else if (glovebox_wait(request->sandbox->handle, 0, &(struct glovebox_end){sizeof(struct glovebox_end)},
				 NULL) == 0) {
		/* The SDKs then ask what became of the sandbox. */
		http_break_stream(request);
	} else {
		json_auto_t *last = result < 0 ? json_pack("{ss ss ss ss}", "type", "error", "name", "ContextEnded",
							   "value", error.message, "traceback", "")
					       : json_pack("{ss}", "type", "end_of_execution");
		send_line(&client, last);
	}
}

static void charge_contexts(struct hosted *sandbox)
{
	json_auto_t *contexts = interpreter_list_contexts(sandbox->interpreter);
	unsigned count = json_array_size(contexts);
	share_adjust(sandbox->tenant, SHARE_COMMANDS, (int64_t)count - atomic_exchange(&sandbox->context_count, count));
}

static void create_context(struct request *request)
{
	json_auto_t *body = receive_json(request);
	const char *language, *workdir;
	if (!body || !take_text(request, body, "language", &language) || !take_text(request, body, "cwd", &workdir))
		return;
	struct interpreter *interpreter = interpreter_of(request);
	if (!interpreter || !request_hold(request, SHARE_COMMANDS, 1))
		return;
	/* As every other path of this API, a relative one starts at home. */
	json_auto_t *below_home =
		workdir && workdir[0] != '/' ? json_sprintf("%s/%s", request->sandbox->user.home, workdir) : NULL;
	struct glovebox_error error;
	json_t *context =
		interpreter_add_context(interpreter, language, json_string_value(below_home) ?: workdir, &error);
	charge_contexts(request->sandbox);
	if (context)
		reply_json(request, 200, context);
	else
		refuse(request, &error);
}

static void list_contexts(struct request *request)
{
	struct interpreter *interpreter = interpreter_of(request);
	if (interpreter)
		reply_json(request, 200, interpreter_list_contexts(interpreter));
}

static void change_context(struct request *request, typeof(interpreter_remove_context) *change)
{
	struct interpreter *interpreter = interpreter_of(request);
	struct glovebox_error error;
	if (!interpreter)
		return;
	int result = change(interpreter, request->captured, &error);
	charge_contexts(request->sandbox);
	if (result < 0)
		refuse(request, &error);
	else
		reply_json(request, 200, json_object());
}

static void restart_context(struct request *request)
{
	change_context(request, interpreter_restart_context);
}

static void remove_context(struct request *request)
{
	change_context(request, interpreter_remove_context);
}

const struct route interpreter_routes[] = {
	{"POST", "/execute", execute},
	{"POST", "/contexts", create_context},
	{"GET", "/contexts", list_contexts},
	{"POST", "/contexts/*/restart", restart_context},
	{"DELETE", "/contexts/*", remove_context},
	{NULL},
};

#include "host/cmd/mcp/rpc.h"

#include <stdlib.h>
#include <string.h>

#include "lib/util.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define INSTRUCTIONS \
	"These tools share one Linux sandbox, which lasts as long as this connection. It has only the files and the " \
	"network that the user gave it, which by default is none of either, so packages may not be installable."

/* The newest comes first. */
static const char *const versions[] = {"2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"};

void rpc_refuse(struct rpc *rpc, json_t *id, enum rpc_code code, const char *message)
{
	json_auto_t *answer =
		json_pack("{ss sO? s{si ss}}", "jsonrpc", "2.0", "id", id, "error", "code", code, "message", message);
	if (answer)
		rpc->send(rpc, answer);
}

void rpc_answer(struct rpc *rpc, json_t *id, json_t *result)
{
	json_auto_t *answer = json_pack("{ss sO so}", "jsonrpc", "2.0", "id", id, "result", result);
	if (answer)
		rpc->send(rpc, answer);
	else
		rpc_refuse(rpc, id, RPC_INTERNAL, "out of memory");
}

/* NULL for all but a string with no NUL. */
static const char *name_at(const json_t *object, const char *key)
{
	const json_t *member = json_object_get(object, key);
	const char *text = json_string_value(member);
	return text && strlen(text) == json_string_length(member) ? text : NULL;
}

static void initialize(struct rpc *rpc, json_t *id, const json_t *parameters)
{
	const char *wanted = name_at(parameters, "protocolVersion"), *version = versions[0];
	if (!wanted) {
		rpc_refuse(rpc, id, RPC_INVALID_PARAMETERS, "protocolVersion must be a string");
		return;
	}
	for (size_t i = 0; i < ARRAY_SIZE(versions); i++)
		if (strcmp(wanted, versions[i]) == 0)
			version = wanted;
	rpc_answer(rpc, id,
		   json_pack("{ss s{s{}} s{ss ss} ss+}", "protocolVersion", version, "capabilities", "tools",
			     "serverInfo", "name", "glovebox", "version", GLOVEBOX_VERSION, "instructions",
			     INSTRUCTIONS, rpc->about_files ?: ""));
}

static void call_tool(struct rpc *rpc, json_t *id, const json_t *parameters)
{
	const struct tool *tool = tool_find(name_at(parameters, "name") ?: "");
	json_t *arguments = json_object_get(parameters, "arguments");
	if (!tool)
		rpc_refuse(rpc, id, RPC_INVALID_PARAMETERS, "there is no such tool; tools/list names them");
	else if (arguments && !json_is_null(arguments) && !json_is_object(arguments))
		rpc_refuse(rpc, id, RPC_INVALID_PARAMETERS, "arguments must be an object");
	else
		rpc->call(rpc, id, tool, json_is_object(arguments) ? arguments : NULL);
}

static void take_request(struct rpc *rpc, json_t *id, const char *method, const json_t *parameters)
{
	if (parameters && !json_is_null(parameters) && !json_is_object(parameters))
		rpc_refuse(rpc, id, RPC_INVALID_PARAMETERS, "params must be an object");
	else if (strcmp(method, "initialize") == 0)
		initialize(rpc, id, parameters);
	else if (strcmp(method, "ping") == 0)
		rpc_answer(rpc, id, json_object());
	else if (strcmp(method, "tools/list") == 0)
		rpc_answer(rpc, id, tools_describe());
	else if (strcmp(method, "tools/call") == 0)
		call_tool(rpc, id, parameters);
	else
		rpc_refuse(rpc, id, RPC_UNKNOWN_METHOD, "there is no such method; this server has only tools");
}

static void take_message(struct rpc *rpc, const json_t *message)
{
	json_t *id = json_object_get(message, "id"), *parameters = json_object_get(message, "params");
	const char *method = name_at(message, "method");
	bool has_good_id = json_is_string(id) || json_is_number(id);
	/* We ask nothing, and an answer to an answer could go on for ever. */
	if (!method && (json_object_get(message, "result") || json_object_get(message, "error")))
		return;
	if (json_is_array(message))
		rpc_refuse(rpc, NULL, RPC_INVALID_REQUEST, "batches are not offered; send one message on each line");
	else if (!method || strcmp(name_at(message, "jsonrpc") ?: "", "2.0") != 0 || (id && !has_good_id))
		rpc_refuse(rpc, has_good_id ? id : NULL, RPC_INVALID_REQUEST,
			   "a request has jsonrpc \"2.0\", a method, and a string or number as its id");
	else if (id)
		take_request(rpc, id, method, parameters);
	else if (strcmp(method, "notifications/cancelled") == 0 && json_object_get(parameters, "requestId"))
		rpc->cancel(rpc, json_object_get(parameters, "requestId"));
}

/* JavaScript writes half of a surrogate pair as an escape, which jansson refuses. Each becomes U+FFFD. */
static void mend_surrogates(char *text)
{
	for (char *at = text; (at = strchr(at, '\\')) && at[1]; at += 2) {
		if (at[1] != 'u' || (at[2] | ' ') != 'd' || strspn(at + 3, "89abcdefABCDEF") == 0 || strnlen(at, 6) < 6)
			continue;
		bool is_first = (at[3] | ' ') < 'c';
		if (is_first && strncasecmp(at + 6, "\\ud", 3) == 0 && at[9] && strchr("cdefCDEF", at[9]))
			at += 6;
		else
			memcpy(at + 2, "fffd", 4);
	}
}

static void take_line(struct rpc *rpc, char *line, size_t size)
{
	size_t start = strncmp(line, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0 ? strlen(BYTE_ORDER_MARK) : 0;
	start += strspn(line + start, " \t\r");
	if (start == size)
		return;
	mend_surrogates(line);
	json_auto_t *message = json_loadb(line + start, size - start, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
	if (message)
		take_message(rpc, message);
	else
		rpc_refuse(rpc, NULL, RPC_NOT_JSON, "the line is not JSON in UTF-8");
}

static void end_line(struct rpc *rpc)
{
	if (rpc->is_too_long)
		rpc_refuse(rpc, NULL, RPC_INVALID_REQUEST, "a message may have at most 32 MiB");
	else if (rpc->line)
		take_line(rpc, rpc->line, rpc->size);
	free(rpc->line);
	rpc->line = NULL;
	rpc->size = rpc->capacity = 0;
	rpc->is_too_long = false;
}

static void add_to_line(struct rpc *rpc, const char *bytes, size_t size)
{
	rpc->is_too_long |= size > MAX_MESSAGE_BYTES - rpc->size;
	if (!rpc->is_too_long && rpc->size + size >= rpc->capacity) {
		rpc->capacity = 2 * (rpc->size + size) + 1;
		char *line = realloc(rpc->line, rpc->capacity);
		rpc->is_too_long = !line;
		rpc->line = line ?: rpc->line;
	}
	if (rpc->is_too_long)
		return;
	*(char *)mempcpy(rpc->line + rpc->size, bytes, size) = '\0';
	rpc->size += size;
}

void rpc_feed(struct rpc *rpc, const char *bytes, size_t size)
{
	for (const char *end; (end = memchr(bytes, '\n', size)); bytes = end + 1) {
		add_to_line(rpc, bytes, end - bytes);
		end_line(rpc);
		size -= end + 1 - bytes;
	}
	add_to_line(rpc, bytes, size);
}

void rpc_finish(struct rpc *rpc)
{
	end_line(rpc);
}

#include "host/cmd/mcp/tool.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "host/base/json.h"
#include "host/client/client.h"

#define MAX_TIMEOUT_S 86400
#define MAX_WAITED 5

static const struct tool *const tools[] = {&run_code_tool, &run_command_tool, &read_file_tool, &write_file_tool,
					   &list_files_tool};

static const struct {
	const char *type, *expectation;
} kinds[] = {
	[PARAMETER_TEXT] = {"string", "a string with no NUL in it"},
	[PARAMETER_CONTENT] = {"string", "a string"},
	[PARAMETER_SECONDS] = {"number", "a number of seconds, above 0 and at most 86400"},
	[PARAMETER_COUNT] = {"integer", "a whole number, 0 or more"},
};

const struct tool *tool_find(const char *name)
{
	for (size_t i = 0; i < ARRAY_SIZE(tools); i++)
		if (strcmp(tools[i]->name, name) == 0)
			return tools[i];
	return NULL;
}

static json_t *describe_parameter(const struct parameter *parameter)
{
	json_t *choices = parameter->choices[0] ? json_array() : NULL;
	for (const char *const *choice = parameter->choices; *choice; choice++)
		json_array_append_new(choices, json_string(*choice));
	return json_pack("{ss ss so*}", "type", kinds[parameter->kind].type, "description", parameter->description,
			 "enum", choices);
}

static json_t *describe_tool(const struct tool *tool)
{
	json_t *properties = json_object(), *required = json_array();
	for (const struct parameter *parameter = tool->parameters; parameter->name; parameter++) {
		json_object_set_new(properties, parameter->name, describe_parameter(parameter));
		if (parameter->is_required)
			json_array_append_new(required, json_string(parameter->name));
	}
	return json_pack("{ss ss s{ss so so sb} s{sb}}", "name", tool->name, "description", tool->description,
			 "inputSchema", "type", "object", "properties", properties, "required", required,
			 "additionalProperties", false, "annotations", "readOnlyHint", tool->only_reads);
}

json_t *tools_describe(void)
{
	json_t *list = json_array();
	for (size_t i = 0; i < ARRAY_SIZE(tools); i++)
		json_array_append_new(list, describe_tool(tools[i]));
	return json_pack("{so}", "tools", list);
}

static bool fits(const struct parameter *parameter, const json_t *value)
{
	if (!value || json_is_null(value))
		return !parameter->is_required;
	if (parameter->kind == PARAMETER_SECONDS)
		return json_number_value(value) > 0 && json_number_value(value) <= MAX_TIMEOUT_S;
	if (parameter->kind == PARAMETER_COUNT)
		return json_is_integer(value) && json_integer_value(value) >= 0;
	return json_is_string(value) &&
	       (parameter->kind == PARAMETER_CONTENT || strlen(json_string_value(value)) == json_string_length(value));
}

static bool has_parameter(const struct tool *tool, const char *name)
{
	const struct parameter *parameter = tool->parameters;
	while (parameter->name && strcmp(parameter->name, name) != 0)
		parameter++;
	return parameter->name;
}

static void check_arguments(const struct tool *tool, struct call *call)
{
	for (const struct parameter *parameter = tool->parameters; parameter->name; parameter++)
		if (!fits(parameter, json_object_get(call->arguments, parameter->name)))
			call_fail(call, "The argument '%s' must be %s.", parameter->name,
				  kinds[parameter->kind].expectation);
	const char *name;
	json_t *value;
	json_object_foreach((json_t *)call->arguments, name, value)
	{
		if (!has_parameter(tool, name)) {
			call_fail(call, "%s has no argument '%.100s'.", tool->name, name);
			break;
		}
	}
}

static bool report_sandbox_end(struct call *call)
{
	struct glovebox_end end = {.size = sizeof end};
	if (glovebox_wait(call->sandbox, 0, &end, NULL) < 0)
		return false;
	call_fail(call,
		  "The sandbox has ended (%s). No tool works until the user restarts this MCP server, and only files "
		  "in workspaces, shared folders and --out remain.",
		  end.message[0] ? end.message : end.reason);
	return true;
}

json_t *tool_call(const struct tool *tool, struct call *call)
{
	call->content = json_array();
	check_arguments(tool, call);
	if (!call->has_failed && !report_sandbox_end(call)) {
		call->deadline = deadline_after_ms((int)(call_timeout(call) * 1000));
		tool->run(call);
		if (call->has_failed) {
			await_sandbox_if_ending(call->sandbox);
			report_sandbox_end(call);
		}
	}
	if (!json_array_size(call->content))
		call_say(call, "(no output)");
	return json_pack("{so sb}", "content", call->content, "isError", call->has_failed);
}

const char *call_text_argument(const struct call *call, const char *name)
{
	return json_text_at(call->arguments, name);
}

double call_timeout(const struct call *call)
{
	const json_t *seconds = json_object_get(call->arguments, "timeout");
	return json_is_number(seconds) ? json_number_value(seconds) : DEFAULT_TIMEOUT_S;
}

int call_wait(struct call *call, struct pollfd *fds, size_t count, int wait_ms)
{
	struct pollfd all[1 + MAX_WAITED] = {{call->cancelled, POLLIN}};
	ktime_t left = call->deadline - deadline_after_ms(0);
	if (left <= 0) {
		call->has_timed_out = true;
		return -1;
	}
	int left_ms = (int)(left / NS_PER_MS) + 1;
	for (size_t i = 0; i < count; i++)
		all[1 + i] = fds[i];
	int ready = poll(all, 1 + count, wait_ms < 0 ? left_ms : MIN(wait_ms, left_ms));
	for (size_t i = 0; i < count; i++)
		fds[i].revents = all[1 + i].revents;
	return all[0].revents ? -1 : MAX(ready, 0);
}

void call_add_text(struct call *call, json_t *text)
{
	json_array_append_new(call->content, json_pack("{ss so}", "type", "text", "text", text));
}

void call_add_image(struct call *call, const char *media_type, const char *base64)
{
	json_array_append_new(call->content,
			      json_pack("{ss ss ss}", "type", "image", "mimeType", media_type, "data", base64));
}

void call_say(struct call *call, const char *format, ...)
{
	char *text;
	va_list arguments;
	va_start(arguments, format);
	int size = vasprintf(&text, format, arguments);
	va_end(arguments);
	if (size < 0)
		return;
	call_add_text(call, utf8_to_json(text, size));
	free(text);
}

const char *image_type(const char *bytes, size_t size)
{
	static const struct {
		size_t at;
		const char *signature, *media_type;
	} types[] = {
		{0, "\x89PNG\r\n\x1a\n", "image/png"},
		{0, "\xff\xd8\xff", "image/jpeg"},
		{0, "GIF87a", "image/gif"},
		{0, "GIF89a", "image/gif"},
		{8, "WEBPVP8", "image/webp"},
	};
	for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
		size_t length = strlen(types[i].signature);
		if (size >= types[i].at + length && memcmp(bytes + types[i].at, types[i].signature, length) == 0)
			return types[i].media_type;
	}
	return NULL;
}

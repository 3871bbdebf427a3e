/* The agent's process service: commands and terminals. */
#include <signal.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "host/base/descriptor.h"
#include "host/base/words.h"
#include "host/cmd/serve/api/caller.h"
#include "host/cmd/serve/api/routes.h"
#include "host/cmd/serve/http/wire.h"
#include "host/cmd/serve/state/commands.h"
#include "host/cmd/serve/state/settings.h"

#define INPUT_CHECK_MS 250

static bool reply_ended(struct request *request)
{
	return reply_error(request, 404, "there is no such process; it may have ended");
}

static struct hosted_command *select_command(struct request *request, const json_t *body)
{
	uint64_t pid = 0;
	const json_t *selector = json_object_get(body, "process");
	const char *tag = json_text_at(selector, "tag");
	if (!json_count_at(selector, "pid", UINT32_MAX, &pid) || (!pid && !tag)) {
		if (body)
			reply_error(request, 400, "the request needs a process with a pid or a tag");
		return NULL;
	}
	struct hosted_command *command = hosted_command_find(request->sandbox, pid, tag);
	if (!command)
		reply_ended(request);
	return command;
}

static bool send_output(struct request *request, const unsigned char *news, size_t size)
{
	static const char *const names[] = {
		[NEWS_STDOUT] = "stdout", [NEWS_STDERR] = "stderr", [NEWS_TERMINAL] = "pty"};
	char json[sodium_base64_ENCODED_LEN(MAX_OUTPUT_PIECE, sodium_base64_VARIANT_ORIGINAL) + 64];
	size_t used = snprintf(json, sizeof json, "{\"event\":{\"data\":{\"%s\":\"", names[news[0]]);
	used += encode_base64(json + used, news + 1, size - 1);
	used += snprintf(json + used, sizeof json - used, "\"}}}");
	return reply_frame_text(request, json, used);
}

static bool reply_too_late(struct request *request)
{
	return reply_error(request, STATUS_DEADLINE, "the command's timeout ran out");
}

static void send_end(struct request *request, const struct glovebox_end *end)
{
	char status[64];
	if (strcmp(end->reason, "destroyed") == 0 || strcmp(end->reason, "failed") == 0 ||
	    glovebox_wait(request->sandbox->handle, 0, &(struct glovebox_end){sizeof *end}, NULL) != -EAGAIN) {
		reply_sandbox_gone(request);
		return;
	}
	if (strcmp(end->reason, "timeout") == 0) {
		reply_too_late(request);
		return;
	}
	bool has_exited = strcmp(end->reason, "exited") == 0;
	if (has_exited)
		snprintf(status, sizeof status, "exit status %d", end->exit_code);
	else
		snprintf(status, sizeof status, "signal: %s", strsignal(end->signal ?: SIGKILL));
	json_t *error = has_exited && !end->exit_code ? NULL : json_lossy(*end->message ? end->message : status);
	if (reply_frame(request,
			json_pack("{s{s{si sb ss so*}}}", "event", "end", "exitCode", has_exited ? end->exit_code : -1,
				  "exited", has_exited, "status", status, "error", error)))
		reply_last_frame(request);
}

/* Returns whether there is more to come. */
static bool send_news(struct request *request, int listener)
{
	unsigned char news[1 + MAX_OUTPUT_PIECE];
	struct glovebox_end end;
	ssize_t size = recv(listener, news, sizeof news, 0);
	if (size <= 0)
		return reply_sandbox_gone(request);
	if (news[0] != NEWS_END)
		return send_output(request, news, size);
	memcpy(&end, news + 1, sizeof end);
	send_end(request, &end);
	return false;
}

static void send_events(struct request *request, pid_t pid, int listener)
{
	uint64_t timeout = rpc_timeout_ms(request);
	int64_t deadline = timeout ? monotonic_ms() + (int64_t)timeout : INT64_MAX;
	int keepalive = rpc_keepalive_ms(request);
	bool goes_on = reply_frame(request, json_pack("{s{s{si}}}", "event", "start", "pid", pid));
	while (goes_on) {
		int64_t left = deadline - monotonic_ms();
		int ready =
			left > 0 ? http_wait(request, &(struct pollfd){listener, POLLIN}, 1, (int)MIN(left, keepalive))
				 : 0;
		if (ready)
			goes_on = ready > 0 && send_news(request, listener);
		else if (left <= keepalive)
			goes_on = reply_too_late(request);
		else
			goes_on = reply_frame(request, json_pack("{s{s{}}}", "event", "keepalive"));
	}
}

static bool take_size(struct request *request, const json_t *body, uint64_t *rows, uint64_t *columns)
{
	const json_t *size = json_object_get(json_object_get(body, "pty"), "size");
	return (json_count_at(size, "rows", UINT16_MAX, rows) && json_count_at(size, "cols", UINT16_MAX, columns)) ||
	       reply_error(request, 400, "a terminal has at most 65535 rows and columns");
}

static bool take_arguments(struct request *request, const json_t *config, struct words *arguments)
{
	struct problem problem = {0};
	const json_t *list = json_object_get(config, "args");
	const char *program = json_text_at(config, "cmd");
	bool ok = program && (!list || json_is_array(list)) && words_add(arguments, &problem, "%s", program);
	for (size_t i = 0; ok && i < json_array_size(list); i++)
		ok = json_is_string(json_array_get(list, i)) &&
		     words_add(arguments, &problem, "%s", json_string_value(json_array_get(list, i)));
	return ok || reply_error(request, 400, "the process needs a cmd, and its args must be strings");
}

static bool take_environment(struct request *request, const json_t *config, const struct caller *caller,
			     struct words *environment)
{
	static const char *const user_variables[] = {"USER", "LOGNAME"};
	struct problem problem = {0};
	json_t *variables = json_object_get(config, "envs"), *value;
	const json_t *of_sandbox = json_object_get(request->sandbox->order, "envVars");
	const char *name;
	bool ok = json_is_variables(variables);
	for (size_t i = 0; i < ARRAY_SIZE(user_variables); i++)
		if (!json_object_get(of_sandbox, user_variables[i]) && !json_object_get(variables, user_variables[i]))
			ok = ok && words_add(environment, &problem, "%s=%s", user_variables[i], caller->account.name);
	json_object_foreach(variables, name, value) ok =
		ok && words_add(environment, &problem, "%s=%s", name, json_string_value(value));
	return ok || reply_error(request, 400, "envs must map names without '=' to strings");
}

static void run(struct request *request, const json_t *body, struct glovebox_command *order)
{
	struct glovebox_error error;
	json_t *config = json_object_get(body, "process");
	bool names_folder = *(json_text_at(config, "cwd") ?: "");
	if (!names_folder && serve_settings.options.has_workdir)
		order->workdir = NULL;
	AUTO_CLOSE int listener = -1;
	struct hosted_command *command =
		hosted_command_start(request->sandbox, order, config, json_text_at(body, "tag"), &listener, &error);
	if (!command && !names_folder && error.code == ENOENT) { /* An account such as nobody has no home. */
		close_fd(&listener);
		order->workdir = "/";
		command = hosted_command_start(request->sandbox, order, config, json_text_at(body, "tag"), &listener,
					       &error);
	}
	if (!command) {
		if (error.code == ENOENT || error.code == EACCES)
			error.code = EINVAL;
		reply_failure(request, &error);
		return;
	}
	pid_t pid = glovebox_process_pid(command->process);
	hosted_command_release(&command);
	send_events(request, pid, listener);
}

static void start_process(struct request *request)
{
	struct caller caller;
	struct words arguments = {0}, environment = {0};
	char workdir[PATH_MAX];
	uint64_t rows = 0, columns = 0;
	json_auto_t *body = receive_only_frame(request);
	const json_t *config = json_object_get(body, "process");
	if (body && find_caller(request, &caller) && take_arguments(request, config, &arguments) &&
	    take_environment(request, config, &caller, &environment) && take_size(request, body, &rows, &columns) &&
	    resolve_caller_path(request, &caller, json_text_at(config, "cwd"), workdir)) {
		struct glovebox_command order = {sizeof order,
						 (const char **)arguments.all,
						 (const char **)environment.all,
						 workdir,
						 caller.user,
						 .flags = GLOVEBOX_TERMINAL,
						 .timeout_ms = rpc_timeout_ms(request),
						 .rows = rows,
						 .columns = columns};
		if (!json_is_object(json_object_get(body, "pty"))) {
			order.flags = GLOVEBOX_FOLLOW_CHILDREN;
			order.streams[0].kind =
				json_is_false(json_object_get(body, "stdin")) ? GLOVEBOX_NOTHING : GLOVEBOX_PIPE;
			order.streams[1].kind = order.streams[2].kind = GLOVEBOX_PIPE;
		}
		run(request, body, &order);
	}
	words_free(&arguments);
	words_free(&environment);
}

static void connect_process(struct request *request)
{
	json_auto_t *body = receive_only_frame(request);
	struct hosted_command *command = select_command(request, body);
	if (!command)
		return;
	pid_t pid = glovebox_process_pid(command->process);
	AUTO_CLOSE int listener = hosted_command_listen(command);
	hosted_command_release(&command);
	if (listener >= 0)
		send_events(request, pid, listener);
	else if (listener == -ENOENT)
		reply_ended(request);
	else
		reply_error(request, 429, "the process has as many connections as it may");
}

static void list_processes(struct request *request)
{
	json_auto_t *body = receive_json(request);
	if (body)
		reply_json(request, 200, json_pack("{so}", "processes", hosted_command_list(request->sandbox)));
}

static bool write_input(struct request *request, struct hosted_command *command, const json_t *input)
{
	struct glovebox_error error;
	size_t size = 0;
	char *bytes = decode_base64(json_text_at(input, command->has_terminal ? "pty" : "stdin"), &size);
	if (!bytes)
		return reply_error(request, 400, "this process takes base64 in input.%s",
				   command->has_terminal ? "pty" : "stdin");
	ssize_t count = 0;
	for (size_t done = 0; done < size; done += MAX(count, 0)) {
		count = glovebox_process_write(command->process, bytes + done, size - done, INPUT_CHECK_MS, &error);
		if (count < 0 && (count != -EAGAIN || http_wait(request, NULL, 0, 0) < 0))
			break;
	}
	free(bytes);
	if (count == -EBADF)
		return reply_error(request, 412, "the process was started without stdin");
	return count >= 0 || reply_failure(request, &error);
}

static void reply_done(struct request *request, int result, const struct glovebox_error *error)
{
	if (result < 0)
		reply_failure(request, error);
	else
		reply_json(request, 200, json_object());
}

static void send_input(struct request *request)
{
	json_auto_t *body = receive_json(request);
	AUTO_COMMAND struct hosted_command *command = select_command(request, body);
	if (command && write_input(request, command, json_object_get(body, "input")))
		reply_json(request, 200, json_object());
}

static void stream_input(struct request *request)
{
	request->is_conversation = true;
	request->body_limit = UINT64_MAX;
	http_close_after(request, glovebox_end_fd(request->sandbox->handle));
	json_auto_t *first = receive_frame(request);
	AUTO_COMMAND struct hosted_command *command = select_command(request, json_object_get(first, "start"));
	if (!command && !request->status)
		reply_error(request, 400, "the first message must be a start");
	while (!request->status) {
		json_auto_t *message = receive_frame(request);
		const json_t *data = json_object_get(message, "data");
		if (data)
			write_input(request, command, json_object_get(data, "input"));
		if (!message && !request->status && reply_frame(request, json_object()))
			reply_last_frame(request);
		if (!message)
			break;
	}
	http_close_after(request, -1);
}

static void close_input(struct request *request)
{
	struct glovebox_error error;
	json_auto_t *body = receive_json(request);
	AUTO_COMMAND struct hosted_command *command = select_command(request, body);
	if (command)
		reply_done(request, glovebox_process_close_input(command->process, &error), &error);
}

static void send_signal(struct request *request)
{
	struct glovebox_error error;
	json_auto_t *body = receive_json(request);
	AUTO_COMMAND struct hosted_command *command = select_command(request, body);
	const char *name = json_text_at(body, "signal") ?: "";
	json_int_t signal = strcmp(name, "SIGNAL_SIGKILL") == 0	  ? SIGKILL
			    : strcmp(name, "SIGNAL_SIGTERM") == 0 ? SIGTERM
								  : json_integer_value(json_object_get(body, "signal"));
	if (command && signal != SIGKILL && signal != SIGTERM)
		reply_error(request, 400, "the signal must be SIGNAL_SIGKILL or SIGNAL_SIGTERM");
	else if (command)
		reply_done(request, hosted_command_signal(command, (int)signal, &error), &error);
}

static void resize_terminal(struct request *request)
{
	struct glovebox_error error;
	uint64_t rows = 0, columns = 0;
	json_auto_t *body = receive_json(request);
	AUTO_COMMAND struct hosted_command *command = select_command(request, body);
	if (command && take_size(request, body, &rows, &columns))
		reply_done(request,
			   json_object_get(body, "pty")
				   ? glovebox_process_resize(command->process, rows, columns, &error)
				   : 0,
			   &error);
}

const struct route process_routes[] = {
	{"POST", "/process.Process/Start", start_process, DIALECT_RPC_STREAM},
	{"POST", "/process.Process/Connect", connect_process, DIALECT_RPC_STREAM},
	{"POST", "/process.Process/StreamInput", stream_input, DIALECT_RPC_STREAM},
	{"POST", "/process.Process/List", list_processes, DIALECT_RPC},
	{"POST", "/process.Process/SendInput", send_input, DIALECT_RPC},
	{"POST", "/process.Process/CloseStdin", close_input, DIALECT_RPC},
	{"POST", "/process.Process/SendSignal", send_signal, DIALECT_RPC},
	{"POST", "/process.Process/Update", resize_terminal, DIALECT_RPC},
	{NULL},
};

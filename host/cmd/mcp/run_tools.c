/* The tools that run something. */
#include <errno.h>
#include <signal.h>
#include <sodium.h>
#include <string.h>

#include "host/base/json.h"
#include "host/cmd/mcp/excerpt.h"
#include "host/cmd/mcp/tool.h"
#include "lib/util.h"

#define MAX_IMAGES 8
#define ERRORS_HEADING "[stderr]\n"
#define TIMEOUT_PARAMETER \
	{ \
		"timeout", PARAMETER_SECONDS, false, "Seconds after which it is stopped. Default: 50." \
	}

struct transcript {
	struct audience audience;
	struct call *call;
	struct excerpt output, errors, failure;
	json_t *images;
	size_t images_left_out;
	bool has_lost_state;
};

static void add_excerpt(struct call *call, const struct excerpt *excerpt, const char *heading)
{
	if (excerpt->size)
		call_add_text(call, excerpt_text(excerpt, heading));
}

static void add_member(struct excerpt *excerpt, const json_t *event, const char *key, const char *after)
{
	const json_t *text = json_object_get(event, key);
	excerpt_add(excerpt, json_string_value(text), json_string_length(text));
	if (json_string_length(text))
		excerpt_add(excerpt, after, strlen(after));
}

/* A model's service refuses the whole conversation over one image that is not what it claims to be. */
static const char *type_of_encoded(const json_t *image)
{
	char start[18];
	size_t size;
	if (sodium_base642bin((uint8_t *)start, sizeof start, json_string_value(image),
			      MIN(json_string_length(image), sizeof start / 3 * 4), NULL, &size, NULL,
			      sodium_base64_VARIANT_ORIGINAL) < 0)
		return NULL;
	return image_type(start, size);
}

static void take_result(struct transcript *transcript, const json_t *event)
{
	json_t *image = json_object_get(event, "png") ?: json_object_get(event, "jpeg");
	if (!image)
		add_member(&transcript->output, event, json_object_get(event, "markdown") ? "markdown" : "text", "\n");
	else if (json_array_size(transcript->images) < MAX_IMAGES && json_string_length(image) <= MAX_IMAGE_SIZE &&
		 type_of_encoded(image))
		json_array_append(transcript->images, image);
	else
		transcript->images_left_out++;
}

static void take_error(struct transcript *transcript, const json_t *event)
{
	transcript->call->has_failed = true;
	transcript->has_lost_state = strcmp(json_text_at(event, "name"), "ContextEnded") == 0;
	if (json_string_length(json_object_get(event, "traceback"))) {
		add_member(&transcript->failure, event, "traceback", "");
	} else {
		add_member(&transcript->failure, event, "name", ": ");
		add_member(&transcript->failure, event, "value", "");
	}
}

static bool hear(struct audience *audience, json_t *event)
{
	struct transcript *transcript = container_of(audience, struct transcript, audience);
	const char *type = json_text_at(event, "type");
	if (strcmp(type, "result") == 0)
		take_result(transcript, event);
	else if (strcmp(type, "error") == 0)
		take_error(transcript, event);
	else
		add_member(strcmp(type, "stderr") == 0 ? &transcript->errors : &transcript->output, event, "text", "");
	return transcript->call->has_timed_out || call_wait(transcript->call, NULL, 0, 0) >= 0;
}

static int wait_with_call(struct audience *audience, struct pollfd *fds, size_t count, int wait_ms)
{
	return call_wait(container_of(audience, struct transcript, audience)->call, fds, count, wait_ms);
}

static void run_code(struct call *call)
{
	json_auto_t *images = json_array();
	struct transcript transcript = {{hear, wait_with_call}, call, .images = images};
	struct cell cell = {call_text_argument(call, "code"), .language = call_text_argument(call, "language")};
	struct glovebox_error error;
	if (interpreter_run(call->interpreter, &cell, &transcript.audience, &error) < 0)
		call_fail(call, "%s", error.message);
	add_excerpt(call, &transcript.output, "");
	add_excerpt(call, &transcript.errors, ERRORS_HEADING);
	for (size_t i = 0; i < json_array_size(images); i++)
		call_add_image(call, type_of_encoded(json_array_get(images, i)),
			       json_string_value(json_array_get(images, i)));
	if (transcript.images_left_out)
		call_say(call, "[%zu images left out: a call returns up to %d sound ones, of up to 3.75 MiB each]",
			 transcript.images_left_out, MAX_IMAGES);
	add_excerpt(call, &transcript.failure, "");
	if (call->has_timed_out)
		call_fail(call, "Interrupted after %g seconds%s. Give a larger timeout if it needs longer.",
			  call_timeout(call), transcript.has_lost_state ? "" : "; variables are kept");
}

const struct tool run_code_tool = {
	"run_code",
	"Runs code in a Linux sandbox, like a cell of a notebook. Variables, imports and the working folder are kept "
	"between calls, for each language. Returns what the code prints, the value of its last expression, and any "
	"error with its traceback. matplotlib figures come back as images. Python and JavaScript may use await at the "
	"top level, and in Python a line that starts with ! is a shell command. Standard input is empty. Long output "
	"loses its middle, so write large results to a file.",
	{
		{"code", PARAMETER_TEXT, true, "The code to run."},
		{"language", PARAMETER_TEXT, false, "Default: python.", {"python", "javascript", "bash"}},
		TIMEOUT_PARAMETER,
	},
	.run = run_code,
};

static struct glovebox_process *start_shell(struct call *call, struct glovebox_error *error)
{
	const char *arguments[] = {"bash", "-c", call_text_argument(call, "command"), NULL};
	struct glovebox_command command = {
		.size = sizeof command,
		.arguments = arguments,
		.workdir = call_text_argument(call, "cwd"),
		.streams = {{GLOVEBOX_NOTHING}, {GLOVEBOX_PIPE}, {GLOVEBOX_PIPE}},
		.flags = GLOVEBOX_DETACHED, /* so that what it leaves in the background goes on */
	};
	struct glovebox_process *process = glovebox_spawn(call->sandbox, &command, error);
	if (process || error->code != ENOENT)
		return process;
	arguments[0] = "sh";
	return glovebox_spawn(call->sandbox, &command, error);
}

/* Returns false if the call was given up before the process ended. */
static bool collect(struct call *call, struct glovebox_process *process, struct excerpt streams[2])
{
	struct pollfd fds[] = {{glovebox_process_stream_fd(process, 1), POLLIN},
			       {glovebox_process_stream_fd(process, 2), POLLIN},
			       {glovebox_process_end_fd(process), POLLIN}};
	char bytes[32 << 10];
	while (fds[0].fd >= 0 || fds[1].fd >= 0 || fds[2].fd >= 0) {
		if (call_wait(call, fds, ARRAY_SIZE(fds), -1) < 0)
			return false;
		for (int i = 0; i < 2; i++) {
			ssize_t count = fds[i].revents
						? glovebox_process_read(process, 1 + i, bytes, sizeof bytes, 0, NULL)
						: -EAGAIN;
			if (count > 0)
				excerpt_add(&streams[i], bytes, count);
			else if (count != -EAGAIN)
				fds[i].fd = -1;
		}
		if (fds[2].revents)
			fds[2].fd = -1;
	}
	return true;
}

static void run_command(struct call *call)
{
	struct glovebox_error error;
	struct glovebox_process *process = start_shell(call, &error);
	if (!process) {
		call_fail(call, "%s", error.message);
		return;
	}
	struct excerpt streams[2] = {0};
	struct glovebox_end end = {.size = sizeof end};
	bool has_ended = collect(call, process, streams);
	add_excerpt(call, &streams[0], "");
	add_excerpt(call, &streams[1], ERRORS_HEADING);
	if (!has_ended) {
		glovebox_process_signal(process, SIGKILL, true, NULL);
		call_fail(call, "Killed after %g seconds. Give a larger timeout, or start it in the background.",
			  call_timeout(call));
	} else if (glovebox_process_wait(process, -1, &end, &error) < 0) {
		call_fail(call, "%s", error.message);
	} else if (end.exit_code || strcmp(end.reason, "exited") != 0) {
		call_fail(call, "Exit status %d%s%s", end.exit_code, end.message[0] ? "; " : "", end.message);
	}
	glovebox_process_close(process);
}

const struct tool run_command_tool = {
	"run_command",
	"Runs a shell command in the sandbox, and returns its output and any exit status other than 0. Each call has a "
	"new shell: files last, but cd and variables do not. Standard input is empty. Long output loses its middle. To "
	"leave a program running, write: program >log 2>&1 &",
	{
		{"command", PARAMETER_TEXT, true, "A command line for bash, or for sh if the sandbox has no bash."},
		{"cwd", PARAMETER_TEXT, false, "The folder to run it in. Default: the working folder."},
		TIMEOUT_PARAMETER,
	},
	.run = run_command,
};

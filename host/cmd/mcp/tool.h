/*
 * tool: what a model may do with the sandbox, and the result that it gets.
 *
 * Trust:   arguments are checked against a tool's parameters before it runs. What the guest gives is bounded.
 * Threads: one call at a time.
 */
#pragma once
#include "host/interpreter/interpreter.h"

#define DEFAULT_TIMEOUT_S 50 /* most clients give up after 60 */

struct call {
	struct glovebox *sandbox;
	struct interpreter *interpreter;
	const json_t *arguments;
	int cancelled; /* a descriptor that becomes readable */

	ktime_t deadline;
	bool has_timed_out;
	json_t *content;
	bool has_failed;
};

struct parameter {
	const char *name;
	enum { PARAMETER_TEXT, PARAMETER_CONTENT /* may hold NUL */, PARAMETER_SECONDS, PARAMETER_COUNT } kind;
	bool is_required;
	const char *description;
	const char *choices[4]; /* that the schema offers; the tool itself checks them */
};

struct tool {
	const char *name, *description;
	struct parameter parameters[4];
	bool only_reads;
	void (*run)(struct call *call);
};

extern const struct tool run_code_tool, run_command_tool, read_file_tool, write_file_tool, list_files_tool;

const struct tool *tool_find(const char *name);
/* The result of tools/list. */
json_t *tools_describe(void);
/* The result of tools/call. Fill in the call's first four members, and zero the rest. */
json_t *tool_call(const struct tool *tool, struct call *call);

/* For tools. */

/* NULL if it is absent. */
const char *call_text_argument(const struct call *call, const char *name);
double call_timeout(const struct call *call);
/* As poll, for up to 5 descriptors, but gives -1 once the call is cancelled or has timed out. */
int call_wait(struct call *call, struct pollfd *fds, size_t count, int wait_ms);

/* These add to the result. The first takes over the string. */
void call_add_text(struct call *call, json_t *text);
void call_add_image(struct call *call, const char *media_type, const char *base64);
__attribute__((format(printf, 2, 3))) void call_say(struct call *call, const char *format, ...);
#define call_fail(call, ...) ((call)->has_failed = true, call_say(call, __VA_ARGS__))

/* The most that models take, in base64. */
#define MAX_IMAGE_SIZE (5 << 20)
/* The media type of an image with these first bytes, or NULL. */
const char *image_type(const char *bytes, size_t size);

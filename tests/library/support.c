#include "tests/library/support.h"

#include <stdio.h>
#include <stdlib.h>

_Thread_local struct glovebox_error error;

static void require(bool done)
{
	if (done)
		return;
	test_fail(__FILE__, __LINE__, "%s", error.message);
	test_abandon();
}

struct glovebox *new_sandbox(const char *const *options)
{
	const char *words[16] = {"--platform", getenv("GLOVEBOX_PLATFORM") ?: "trap"};
	for (size_t i = 0; options[i]; i++)
		words[i + 2] = options[i];
	struct glovebox *sandbox =
		glovebox_create(&(struct glovebox_config){sizeof(struct glovebox_config), words}, &error);
	require(sandbox);
	return sandbox;
}

struct glovebox_process *start(struct glovebox *sandbox, const struct glovebox_command *command)
{
	struct glovebox_process *process = glovebox_spawn(sandbox, command, &error);
	require(process);
	return process;
}

const char *shell(struct glovebox *sandbox, const char *code)
{
	static _Thread_local char output[4096];
	struct glovebox_result *result = glovebox_run(sandbox, SHELL(code), NULL, 0, &error);
	require(result);
	snprintf(output, sizeof output, "%s%s", result->output, result->errors);
	glovebox_result_free(result);
	return output;
}

void await_text(struct glovebox_process *process, const char *text)
{
	char seen[16384] = "";
	for (size_t size = 0; !strstr(seen, text);) {
		ssize_t count =
			glovebox_process_read(process, 1, seen + size, sizeof seen - size - 1, TIMEOUT_MS, &error);
		if (count <= 0) {
			test_fail(__FILE__, __LINE__, "no '%s' in '%s'", text, seen);
			test_abandon();
		}
		size += count;
	}
}

struct glovebox_end end_of(struct glovebox_process *process)
{
	struct glovebox_end end = {sizeof end};
	require(glovebox_process_wait(process, TIMEOUT_MS, &end, &error) == 0);
	return end;
}

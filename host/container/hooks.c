/* Runs a configuration's hooks. Each reads the container's state, and what it prints goes into the error. */
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "host/base/descriptor.h"
#include "host/base/json.h"
#include "host/container/internal.h"
#include "lib/util.h"

#define SHOWN_OUTPUT_BYTES 600

static json_t *arguments_of(json_t *hook)
{
	json_t *arguments = json_object_get(hook, "args");
	return json_array_size(arguments) ? json_copy(arguments) : json_pack("[O]", json_object_get(hook, "path"));
}

static bool start_on_host(json_t *hook, const struct container_io *io, struct container_process *process,
			  struct problem *problem)
{
	const char *path = json_text_or_empty(hook, "path");
	json_t *words = arguments_of(hook);
	const char **arguments = json_string_vector(words),
		   **environment = json_string_vector(json_object_get(hook, "env"));
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attributes;
	sigset_t all;
	sigfillset(&all);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setsigdefault(&attributes, &all);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
	int error = arguments && environment ? 0 : ENOMEM;
	posix_spawn_file_actions_init(&actions);
	for (int fd = 0; fd < 3; fd++)
		error = error ?: posix_spawn_file_actions_adddup2(&actions, io->streams[fd], fd);
	error = error
			?: posix_spawn(&process->pid, path, &actions, &attributes, (char **)arguments,
				       *environment ? (char **)environment : environ);
	process->pidfd = error ? -1 : (int)syscall(SYS_pidfd_open, (long)process->pid, 0L);
	posix_spawn_file_actions_destroy(&actions);
	posix_spawnattr_destroy(&attributes);
	free(arguments);
	free(environment);
	json_decref(words);
	return !error || problem_set(problem, "%s: %s", path, strerror(error));
}

static bool start_in_container(const struct container_runtime *runtime, const struct record *record, json_t *hook,
			       const struct container_io *io, struct container_process *process,
			       struct problem *problem)
{
	json_t *description = json_copy(json_object_get(record->json, "process")), *arguments = arguments_of(hook);
	json_array_set(arguments, 0, json_object_get(hook, "path"));
	json_object_update_new(description, json_pack("{so sO? sb}", "args", arguments, "env",
						      json_object_get(hook, "env"), "terminal", false));
	bool started = container_exec(runtime, record->id, description, io, process, problem);
	json_decref(description);
	return started;
}

static bool await_hook(json_t *hook, struct container_process *process, int output, struct problem *problem)
{
	int seconds = (int)json_number_value(json_object_get(hook, "timeout")), status = 0;
	bool is_late = seconds > 0 && !becomes_readable(process->pidfd, seconds * 1000);
	if (is_late)
		kill(process->pid, SIGKILL);
	TEMP_FAILURE_RETRY(waitpid(process->pid, &status, 0));
	close_fd(&process->pidfd);
	if (is_late)
		return problem_set(problem, "hook ran past specified timeout of %ds", seconds);
	char text[SHOWN_OUTPUT_BYTES];
	ssize_t size = pread(output, text, sizeof text, 0);
	size -= size > 0 && text[size - 1] == '\n';
	return status == 0 ||
	       problem_set(problem, "%s %d, output: %.*s", WIFEXITED(status) ? "exit status" : "signal",
			   WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status), (int)MAX(size, 0), text);
}

static bool run_hook(const struct container_runtime *runtime, const struct record *record, json_t *hook, bool is_inside,
		     const char *status, struct problem *problem)
{
	AUTO_CLOSE int input = memfd_create("state", MFD_CLOEXEC), output = memfd_create("output", MFD_CLOEXEC);
	json_t *state = record_state(record, status);
	bool is_ready = input >= 0 && output >= 0 && json_dumpfd(state, input, JSON_COMPACT) == 0 &&
			lseek(input, 0, SEEK_SET) == 0;
	json_decref(state);
	if (!is_ready)
		return problem_set(problem, "cannot pass the state on: %m");
	struct container_io io = {{input, output, output}};
	struct container_process process;
	return (is_inside ? start_in_container(runtime, record, hook, &io, &process, problem)
			  : start_on_host(hook, &io, &process, problem)) &&
	       await_hook(hook, &process, output, problem);
}

/* Every poststop hook runs, whatever became of the one before. */
bool hooks_run(const struct container_runtime *runtime, const struct record *record, const char *name,
	       const char *status, struct problem *problem)
{
	json_t *hooks = json_object_get(json_object_get(record->json, "hooks"), name);
	bool ok = true, runs_all = strcmp(name, "poststop") == 0;
	for (size_t i = 0; (ok || runs_all) && i < json_array_size(hooks); i++) {
		struct problem cause = {0};
		if (!run_hook(runtime, record, json_array_get(hooks, i), strcmp(name, "startContainer") == 0, status,
			      &cause))
			ok = problem_set(problem, "error running %s hook #%zu: %s", name, i, cause.line);
	}
	return ok;
}

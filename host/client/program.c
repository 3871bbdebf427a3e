/* Finds the glovebox program, and starts it as a keeper. */
#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "host/base/sibling.h"
#include "host/client/internal.h"

#define PROGRAM "glovebox"

/* `name` starts at the folder of `file`. The sentry beside it tells our program from a namesake. */
static bool is_near(const char *file, const char *name, char path[PATH_MAX])
{
	char sentry[PATH_MAX];
	return path_beside(file, name, path) && path_beside(path, PROGRAM "-sentry", sentry) &&
	       access(sentry, X_OK) == 0 && access(path, X_OK) == 0;
}

int find_program(char path[PATH_MAX], struct glovebox_error *error)
{
	const char *chosen = secure_getenv("GLOVEBOX_PROGRAM");
	if (chosen && chosen[0])
		return snprintf(path, PATH_MAX, "%s", chosen) < PATH_MAX
			       ? 0
			       : library_fail(error, ENAMETOOLONG, "GLOVEBOX_PROGRAM is too long");
	char file[PATH_MAX];
	Dl_info library;
	bool is_shared = dladdr((void *)find_program, &library) && library.dli_fname &&
			 strncmp(basename(library.dli_fname), "libglovebox.so", strlen("libglovebox.so")) == 0 &&
			 realpath(library.dli_fname, file);
	/* In the build tree, installed, and installed in a folder such as lib/x86_64-linux-gnu. */
	static const char *const places[] = {"../bin/" PROGRAM, "../libexec/glovebox/" PROGRAM,
					     "../../libexec/glovebox/" PROGRAM};
	for (size_t i = 0; is_shared && i < sizeof places / sizeof *places; i++)
		if (is_near(file, places[i], path))
			return 0;
	if (!own_path(file, &(struct problem){0}) || !is_near(file, PROGRAM, path))
		memcpy(path, PROGRAM, sizeof PROGRAM);
	return 0;
}

/* Returns 0 or a positive errno. */
static int spawn_plainly(pid_t *child, const char *program, char **arguments, const posix_spawn_file_actions_t *actions)
{
	posix_spawnattr_t attributes;
	sigset_t none, all;
	sigemptyset(&none);
	sigfillset(&all);
	int error = posix_spawnattr_init(&attributes);
	if (error)
		return error;
	posix_spawnattr_setsigmask(&attributes, &none);
	posix_spawnattr_setsigdefault(&attributes, &all);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
	error = posix_spawnp(child, program, actions, &attributes, arguments, environ);
	posix_spawnattr_destroy(&attributes);
	return error;
}

int start_keeper(const char *program, int connection, bool keeps_stderr, struct glovebox_error *error)
{
	char number[16], *arguments[] = {PROGRAM, KEEPER_COMMAND, number, NULL};
	snprintf(number, sizeof number, "%d", connection);
	posix_spawn_file_actions_t actions;
	pid_t child = 0;
	int failure = posix_spawn_file_actions_init(&actions);
	if (failure)
		return library_fail(error, failure, "out of memory");
	failure = posix_spawn_file_actions_adddup2(&actions, connection, connection);
	if (!failure && !keeps_stderr)
		failure = posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
	failure = failure ?: spawn_plainly(&child, program, arguments, &actions);
	posix_spawn_file_actions_destroy(&actions);
	if (failure)
		return library_fail(error, failure, "cannot run %s: %s; install it, or name it in GLOVEBOX_PROGRAM",
				    program, strerror(failure));
	/* It leaves a child of its own and exits at once. The caller may reap it first, or ignore SIGCHLD. */
	TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
	return 0;
}

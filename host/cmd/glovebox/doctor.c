#include "host/cmd/glovebox/doctor.h"

#include <fcntl.h>
#include <jansson.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "host/base/descriptor.h"
#include "host/confine/launch.h"
#include "lib/log.h"
#include "lib/util.h"

#define MAX_MESSAGE_BYTES 65536

static const struct {
	const char *name, *description;
} platforms[] = {
	{"trap", "the default"},
	{"ptrace", "slower; the reference for the others"},
	{"kvm", "guest code runs in a virtual machine"},
};

static const struct {
	const char *name, *description, *remedy;
} layers[] = {
	{"namespaces", "user, mount, pid, network, ipc and uts",
	 "Landlock and the monitor stand in. To get them, " HOW_TO_GET_NAMESPACES},
	{"empty-root", "the sentry has no path to the host's files", "needs namespaces"},
	{"landlock", "the sentry can open only what it was granted", "to get it, " HOW_TO_GET_LANDLOCK},
	{"public-root", "the host lets the sentry read only what everyone may in /usr and /etc",
	 "the sentry hides private files from the guest itself; only root can have the host enforce that"},
	{"seccomp", "an allow-list of host syscalls", ""},
	{"capabilities", "none, but for root's access to what --mount shares", ""},
	{"no-new-privs", "nothing can raise the sentry's rights", ""},
	{"rlimits", "descriptors, locked memory and core files", ""},
};

static void print_finding(const char *name, bool offered, const char *remark)
{
	printf("  %-13s %-4s %s\n", name, offered ? "yes" : "no", remark);
}

/* Returns whether `true` ran. The report goes to one file, and glovebox's messages to the other. */
static bool run_true(const char *platform, int report, int messages)
{
	const char *words[] = {"glovebox", "run",  "--platform", platform, "--report=/proc/self/fd/1",
			       "--",	   "true", NULL};
	posix_spawn_file_actions_t streams;
	if ((errno = posix_spawn_file_actions_init(&streams)))
		return false;
	pid_t child = -1;
	int error = posix_spawn_file_actions_adddup2(&streams, report, STDOUT_FILENO);
	error = error ?: posix_spawn_file_actions_adddup2(&streams, messages, STDERR_FILENO);
	error = error ?: posix_spawn_file_actions_addopen(&streams, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
	error = error ?: posix_spawn(&child, "/proc/self/exe", &streams, NULL, (char **)words, environ);
	posix_spawn_file_actions_destroy(&streams);
	int status;
	errno = error;
	return !error && waitpid(child, &status, 0) == child && status == 0;
}

/* Returns the report of a sandbox that worked, or NULL after setting the problem. */
static json_t *try_platform(const char *platform, struct problem *problem)
{
	AUTO_CLOSE int report = memfd_create("report", MFD_CLOEXEC), messages = memfd_create("messages", MFD_CLOEXEC);
	if (report >= 0 && messages >= 0 && run_true(platform, report, messages) && lseek(report, 0, SEEK_SET) == 0) {
		json_t *parsed = json_loadfd(report, 0, NULL);
		if (parsed)
			return parsed;
	}
	int error = errno;
	AUTO_TEXT struct text said = {0};
	size_t prefix = strlen(MESSAGE_PREFIX);
	if (lseek(messages, 0, SEEK_SET) == 0 && read_all(messages, &said, MAX_MESSAGE_BYTES) && said.size > prefix)
		problem_set(problem, "%.*s", (int)strcspn(said.bytes + prefix, "\n"), said.bytes + prefix);
	else
		problem_set(problem, "cannot try it: %s", error ? strerror(error) : "glovebox ended without a word");
	return NULL;
}

static bool has_layer(const json_t *report, const char *name)
{
	const json_t *in_force = json_object_get(report, "confinement");
	for (size_t i = 0; i < json_array_size(in_force); i++)
		if (strcmp(json_string_value(json_array_get(in_force, i)) ?: "", name) == 0)
			return true;
	return false;
}

static void print_layers(const json_t *report)
{
	printf("Confinement\n");
	for (size_t i = 0; i < ARRAY_SIZE(layers); i++) {
		bool offered = has_layer(report, layers[i].name);
		print_finding(layers[i].name, offered, offered ? layers[i].description : layers[i].remedy);
	}
	print_finding("cgroup", false,
		      "glovebox makes none and needs none; a sandbox stays in the one you start it in");
}

int command_doctor(char **words)
{
	if (words[0]) {
		tell_user("'glovebox doctor' takes no arguments; it says which platforms and layers this host offers");
		return EXIT_GLOVEBOX_FAILED;
	}
	signal(SIGCHLD, SIG_DFL);
	json_t *first_report = NULL;
	struct problem problems[ARRAY_SIZE(platforms)] = {0};
	printf("Platforms\n");
	for (size_t i = 0; i < ARRAY_SIZE(platforms); i++) {
		json_t *report = try_platform(platforms[i].name, &problems[i]);
		bool repeats = i && strcmp(problems[i].line, problems[0].line) == 0;
		const char *obstacle = repeats ? "for the same reason" : problems[i].line;
		print_finding(platforms[i].name, report, report ? platforms[i].description : obstacle);
		if (first_report)
			json_decref(report);
		else
			first_report = report;
	}
	if (first_report)
		print_layers(first_report);
	json_decref(first_report);
	if (fflush(stdout) != 0) {
		tell_user("cannot write to standard output: %m");
		return EXIT_GLOVEBOX_FAILED;
	}
	return problems[0].exit_code ? EXIT_FAILURE : EXIT_SUCCESS;
}

#include "host/cmd/shim/logger.h"

#include <ctype.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "host/base/descriptor.h"
#include "lib/util.h"

enum { READY_MS = 10000, FINISH_MS = 500, TERMINATE_MS = 3000, MAX_WORDS = 256 };
enum { OUTPUT_PIPE, ERROR_PIPE, READY_PIPE, PIPES };
#define FIRST_FD 3

static char *unescape(char *text, bool is_query)
{
	char *to = text;
	for (const char *at = text; *at; at++) {
		if (*at == '%' && isxdigit((unsigned char)at[1]) && isxdigit((unsigned char)at[2])) {
			*to++ = (char)strtol((char[]){at[1], at[2], 0}, NULL, 16);
			at += 2;
		} else {
			*to++ = (char)(is_query && *at == '+' ? ' ' : *at);
		}
	}
	*to = '\0';
	return text;
}

/* The path, then the query's names and values, then NULL. They lie in storage. */
static bool split_uri(const char *uri, struct text *storage, char *words[MAX_WORDS], struct problem *problem)
{
	text_printf(storage, "%s", strstr(uri, "://") + strlen("://"));
	char *rest = storage->bytes;
	if (!rest || *rest != '/') {
		problem_set(problem, "the log URI %s needs an absolute path", uri);
		return false;
	}
	size_t count = 0;
	words[count++] = unescape(strsep(&rest, "?"), false);
	for (char *pair; (pair = strsep(&rest, "&")) && *pair;) {
		if (count + 2 >= MAX_WORDS)
			return problem_set(problem, "the log URI %.200s has too many arguments", uri);
		words[count++] = unescape(strsep(&pair, "="), true);
		words[count++] = pair ? unescape(pair, true) : "";
	}
	words[count] = NULL;
	return true;
}

int log_file_open(const char *uri, struct problem *problem)
{
	AUTO_TEXT struct text storage = {0};
	char *words[MAX_WORDS];
	if (!split_uri(uri, &storage, words, problem))
		return -1;
	for (char *slash = words[0]; (slash = strchr(slash + 1, '/')); *slash = '/') {
		*slash = '\0';
		mkdir(words[0], 0755);
	}
	int fd = open(words[0], O_WRONLY | O_CREAT | O_APPEND | O_NONBLOCK | O_NOCTTY | O_CLOEXEC, 0644);
	if (fd < 0)
		problem_set(problem, "cannot open the log %s: %m", words[0]);
	return fd;
}

/* Returns 0 or an errno. The pipes lie above FIRST_FD + PIPES, as the shim holds more descriptors than that. */
static int spawn(pid_t *pid, char **words, char **environment, int pipes[PIPES][2])
{
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attributes;
	sigset_t none;
	sigemptyset(&none);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setsigmask(&attributes, &none);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
	posix_spawn_file_actions_init(&actions);
	int error = 0;
	for (int i = 0; i < PIPES && !error; i++)
		error = posix_spawn_file_actions_adddup2(&actions, pipes[i][i == READY_PIPE], FIRST_FD + i);
	error = error ?: posix_spawn(pid, words[0], &actions, &attributes, words, environment);
	posix_spawn_file_actions_destroy(&actions);
	posix_spawnattr_destroy(&attributes);
	return error;
}

static int run(char **words, char **environment, int pipes[PIPES][2], struct problem *problem)
{
	pid_t pid = 0;
	int error = 0;
	for (int i = 0; i < PIPES && !error; i++)
		error = pipe2(pipes[i], O_CLOEXEC) < 0 ? errno : 0;
	if (error || (error = spawn(&pid, words, environment, pipes))) {
		problem_set(problem, "cannot run the logging program %s: %s", words[0], strerror(error));
		return -1;
	}
	close_fd(&pipes[READY_PIPE][1]);
	int pidfd = (int)syscall(SYS_pidfd_open, (long)pid, 0L);
	if (pidfd < 0 || !becomes_readable(pipes[READY_PIPE][0], READY_MS)) {
		problem_set(problem, "the logging program %s did not close descriptor 5 to say that it is ready",
			    words[0]);
		kill(pid, SIGKILL);
		close_fd(&pidfd);
	}
	return pidfd;
}

int logger_start(const char *uri, const char *namespace, const char *id, int outputs[2], struct problem *problem)
{
	AUTO_TEXT struct text storage = {0}, id_variable = {0}, namespace_variable = {0};
	char *words[MAX_WORDS];
	if (!split_uri(uri, &storage, words, problem))
		return -1;
	text_printf(&id_variable, "CONTAINER_ID=%s", id);
	text_printf(&namespace_variable, "CONTAINER_NAMESPACE=%s", namespace);
	int pipes[PIPES][2] = {{-1, -1}, {-1, -1}, {-1, -1}};
	int pidfd = run(words, (char *[]){id_variable.bytes, namespace_variable.bytes, NULL}, pipes, problem);
	for (int i = 0; i < PIPES; i++) {
		close_fd(&pipes[i][0]);
		if (pidfd >= 0 && i != READY_PIPE)
			outputs[i] = pipes[i][1];
		else
			close_fd(&pipes[i][1]);
	}
	return pidfd;
}

void logger_end(int *pidfd)
{
	if (*pidfd >= 0 && !becomes_readable(*pidfd, FINISH_MS)) {
		syscall(SYS_pidfd_send_signal, (long)*pidfd, (long)SIGTERM, NULL, 0L);
		if (!becomes_readable(*pidfd, TERMINATE_MS))
			syscall(SYS_pidfd_send_signal, (long)*pidfd, (long)SIGKILL, NULL, 0L);
	}
	close_fd(pidfd);
}

#include "host/cmd/glovebox/stored.h"

#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <termios.h>
#include <unistd.h>

#include "host/base/command_line.h"
#include "host/base/descriptor.h"
#include "host/base/text_file.h"
#include "host/workspace/copy.h"
#include "host/workspace/secrets.h"
#include "lib/log.h"

static bool create(char **operands, struct problem *problem)
{
	return workspace_create(operands[0], problem);
}

static bool put(char **operands, struct problem *problem)
{
	struct workspace *workspace = workspace_open(operands[0], true, problem);
	bool ok = workspace && workspace_put(workspace, operands + 1, problem);
	workspace_close(workspace);
	return ok;
}

static bool get(char **operands, struct problem *problem)
{
	struct workspace *workspace = workspace_open(operands[0], false, problem);
	bool ok = workspace && workspace_get(workspace, operands[1], problem);
	workspace_close(workspace);
	return ok;
}

static void print_workspace(void *context, const char *name, uint64_t bytes)
{
	static const char units[] = "KMGT";
	double size = (double)bytes / 1024;
	const char *unit = units;
	for (; size >= 1024 && unit[1]; unit++)
		size /= 1024;
	struct save_failure failure;
	char remark[sizeof failure.line] = "";
	if (workspace_failure(name, &failure))
		printable(remark, sizeof remark, failure.line, strlen(failure.line));
	printf("%s\t%.*f%c%s%s\n", name, unit != units, size, *unit, *remark ? "\t" : "", remark);
}

static bool list_workspaces(char **operands, struct problem *problem)
{
	return workspaces_list(WORKSPACES_FOLDER, print_workspace, NULL, problem);
}

/* As rm does, it goes on past a name that fails. */
static bool remove_each(char **names, bool (*remove_one)(const char *, struct problem *), struct problem *problem)
{
	bool removed_all = true;
	for (; *names; names++)
		removed_all &= remove_one(*names, problem);
	return removed_all;
}

static bool remove_workspaces(char **operands, struct problem *problem)
{
	return remove_each(operands, workspace_delete, problem);
}

static struct termios echoing;

static void restore_echo_and_die(int number)
{
	tcsetattr(STDIN_FILENO, TCSAFLUSH, &echoing);
	signal(number, SIG_DFL);
	raise(number);
}

/* Reads one line without showing it. The rest of a longer paste is dropped, so that no shell gets it. */
static bool ask_for_value(const char *name, struct text *value)
{
	struct termios quiet = echoing;
	quiet.c_lflag = (quiet.c_lflag & ~ECHO) | ECHONL;
	signal(SIGINT, restore_echo_and_die);
	signal(SIGQUIT, restore_echo_and_die);
	signal(SIGTERM, restore_echo_and_die);
	if (tcsetattr(STDIN_FILENO, TCSANOW, &quiet) < 0)
		return false;
	fprintf(stderr, "Value of %s: ", name);
	char line[PIPE_BUF];
	ssize_t size = TEMP_FAILURE_RETRY(read(STDIN_FILENO, line, sizeof line));
	text_append(value, line, MAX(size, 0));
	return tcsetattr(STDIN_FILENO, TCSAFLUSH, &echoing) == 0 && size >= 0;
}

static bool set_secret(char **operands, struct problem *problem)
{
	const char *name = operands[0];
	if (!secret_check_name(name, problem))
		return false;
	AUTO_TEXT struct text value = {0};
	bool is_typed = tcgetattr(STDIN_FILENO, &echoing) == 0;
	bool was_read = is_typed ? ask_for_value(name, &value) : read_all(STDIN_FILENO, &value, 4UL * MAX_SECRET_BYTES);
	if (!was_read && errno != EFBIG)
		return problem_set(problem, "cannot read the value from standard input: %m");
	if (was_read && value.size)
		text_file_clean(&value);
	if (value.failed)
		return problem_set(problem, "cannot read the value: %s", strerror(ENOMEM));
	value.size -= value.size && value.bytes[value.size - 1] == '\n';
	return secret_set(name, value.bytes, was_read ? value.size : SIZE_MAX, problem);
}

static void print_secret(void *context, const char *name)
{
	puts(name);
}

static bool list_secrets(char **operands, struct problem *problem)
{
	return secrets_list(print_secret, NULL, problem);
}

static bool remove_secrets(char **operands, struct problem *problem)
{
	return remove_each(operands, secret_delete, problem);
}

static const struct action workspace_actions[] = {
	{"create", " NAME", 1, 1, create, "make an empty workspace"},
	{"put", " NAME PATH...", 2, SIZE_MAX, put, "copy files or folders in; DIR/. copies a folder's contents"},
	{"get", " NAME DIR", 2, 2, get, "copy everything out"},
	{"ls", "", 0, 0, list_workspaces, "list the workspaces and their sizes"},
	{"rm", " NAME...", 1, SIZE_MAX, remove_workspaces, "remove workspaces for good"},
	{0},
};

static const struct action secret_actions[] = {
	{"set", " NAME < VALUE", 1, 1, set_secret, "store the value that comes on standard input"},
	{"ls", "", 0, 0, list_secrets, "list the names"},
	{"rm", " NAME...", 1, SIZE_MAX, remove_secrets, "remove secrets for good"},
	{0},
};

static int run(const char *command, const struct action *actions, char **words)
{
	struct problem problem = {0};
	signal(SIGXFSZ, SIG_IGN);
	const struct action *action =
		action_choose(&(struct action_table){command, actions, "Usage:", 20}, words, &problem);
	if ((action ? action->run(words + 1, &problem) : !problem.exit_code) &&
	    (fflush(stdout) == 0 || problem_set(&problem, "cannot write to standard output: %m")))
		return EXIT_SUCCESS;
	tell_user("%s", problem.line);
	return EXIT_GLOVEBOX_FAILED;
}

int command_workspace(char **words)
{
	return run("workspace", workspace_actions, words);
}

int command_secret(char **words)
{
	return run("secret", secret_actions, words);
}

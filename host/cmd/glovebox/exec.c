/* `glovebox exec`. */
#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "host/base/command_line.h"
#include "host/base/descriptor.h"
#include "host/client/client.h"
#include "host/cmd/glovebox/commands.h"
#include "host/cmd/glovebox/forward.h"
#include "host/sandbox/environment.h"
#include "host/terminal/terminal.h"
#include "lib/log.h"

#define USAGE "write: glovebox exec ID [-e NAME=VALUE] [-w DIR] [-u USER] -- COMMAND..."

struct exec {
	const char *id;
	struct glovebox_command command;
	struct words environment;
	struct terminal terminal;
};

static bool take_env(const struct option_use *use)
{
	return environment_set(use->field, use->value, use->problem);
}

static bool take_env_file(const struct option_use *use)
{
	return environment_load(use->field, use->value, use->problem);
}

static bool refuse(const struct option_use *use)
{
	return problem_set(use->problem, use->spec ? "%.*s needs a value" : "exec has no option %.*s; " USAGE,
			   use->length, use->word);
}

static const struct option_spec specs[] = {
	{"env", 'e', "NAME[=VALUE]", .take = take_env, offsetof(struct exec, environment)},
	{"env-file", 0, "FILE", .take = take_env_file, offsetof(struct exec, environment)},
	{"workdir", 'w', "DIR", .take = take_text, offsetof(struct exec, command.workdir)},
	{"user", 'u', "USER", .take = take_text, offsetof(struct exec, command.user)},
	{0},
};
static const struct option_table table = {specs, SYNTAX_GNU, refuse};

static bool parse(struct exec *exec, char **words, struct problem *problem)
{
	while (*words && strcmp(*words, "--") != 0 && (**words == '-' || !exec->id)) {
		if (**words != '-')
			exec->id = *words++;
		else if (!option_take(&table, &words, &(struct option_use){exec, problem}))
			return false;
	}
	words += *words && strcmp(*words, "--") == 0;
	exec->command.arguments = (const char *const *)words;
	return (exec->id && *words) || problem_set(problem, USAGE);
}

static bool connect_streams(struct exec *exec, unsigned closed_streams, struct problem *problem)
{
	for (int fd = 0; fd < 3; fd++)
		if (!(closed_streams >> fd & 1))
			exec->command.streams[fd] = (struct glovebox_stream){GLOVEBOX_FD, fd};
	int error = terminal_start(&exec->terminal);
	if (error)
		return problem_set(problem, "cannot connect the terminal: %s", strerror(-error));
	return !exec->terminal.streams ||
	       environment_default(&exec->environment, "TERM", environment_terminal_type(), problem);
}

static void pass_signal_on(int signals, struct glovebox_process *process)
{
	struct signalfd_siginfo info;
	if (read(signals, &info, sizeof info) != sizeof info)
		return;
	int number = (int)info.ssi_signo;
	if (number != SIGTSTP) {
		glovebox_process_signal(process, number, forward_is_for_group(number), NULL);
		return;
	}
	glovebox_process_signal(process, SIGSTOP, true, NULL);
	forward_stop_ourselves();
	glovebox_process_signal(process, SIGCONT, true, NULL);
}

/* If signals cannot be caught they end us, and that ends the command too. */
static int supervise(struct glovebox_process *process, struct glovebox_end *end, struct glovebox_error *error)
{
	AUTO_CLOSE int signals = forward_catch_signals();
	struct pollfd watched[] = {{glovebox_process_end_fd(process), POLLIN}, {signals, POLLIN}};
	while (TEMP_FAILURE_RETRY(poll(watched, 2, -1)) > 0 && !watched[0].revents)
		pass_signal_on(signals, process);
	return glovebox_process_wait(process, -1, end, error);
}

/* Returns 0 or a negative errno. */
static int run_in(struct glovebox *sandbox, struct exec *exec, struct glovebox_end *end, struct glovebox_error *error)
{
	exec->command.environment = (const char *const *)exec->environment.all;
	struct glovebox_process *process =
		library_spawn(sandbox, &exec->command, exec->terminal.streams, exec->terminal.channel, error);
	close_fd(&exec->terminal.channel);
	int result = process ? supervise(process, end, error) : -error->code;
	glovebox_process_close(process);
	return result;
}

static int execute(struct exec *exec, unsigned closed_streams)
{
	struct glovebox_error error;
	struct glovebox_end end = {.size = sizeof end};
	struct problem problem = {0};
	struct glovebox *sandbox = glovebox_open(exec->id, &error);
	if (!sandbox)
		return report_error(&error);
	int result = connect_streams(exec, closed_streams, &problem) ? run_in(sandbox, exec, &end, &error)
								     : library_fail(&error, EIO, "%s", problem.line);
	glovebox_close(sandbox);
	close_fd(&exec->terminal.channel);
	terminal_finish(&exec->terminal);
	if (result < 0)
		return report_error(&error);
	if (end.message[0])
		tell_user("%s", end.message);
	return end.exit_code;
}

int command_exec(char **words, unsigned closed_streams)
{
	struct exec exec = {.command.size = sizeof exec.command, .terminal.channel = -1};
	struct problem problem = {0};
	int exit_code = EXIT_GLOVEBOX_FAILED;
	if (parse(&exec, words, &problem))
		exit_code = execute(&exec, closed_streams);
	else
		tell_user("%s", problem.line);
	words_free(&exec.environment);
	return exit_code;
}

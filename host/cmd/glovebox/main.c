/* glovebox: the command line. */
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "control/keeper.h"
#include "host/base/command_line.h"
#include "host/base/sibling.h"
#include "host/cmd/glovebox/commands.h"
#include "host/cmd/glovebox/doctor.h"
#include "host/cmd/glovebox/run.h"
#include "host/cmd/glovebox/stored.h"
#include "host/cmd/mcp/server.h"
#include "lib/log.h"

static const struct {
	const char *name;
	sandbox_command *run;
} sandbox_commands[] = {
	{"create", command_create},
	{"exec", command_exec},
	{"cp", command_cp},
	{"ls", command_ls},
	{"rm", command_rm},
	{"mcp", command_mcp},
	{KEEPER_COMMAND, command_keep},
};

static int finish_printing(void)
{
	if (fflush(stdout) == 0)
		return EXIT_SUCCESS;
	tell_user("cannot write to standard output: %m");
	return EXIT_GLOVEBOX_FAILED;
}

static int print_help(void)
{
	printf("Runs a program that you do not trust in a sandbox with its own Linux kernel.\n\n"
	       "Usage:\n"
	       "  glovebox run [OPTIONS] SCRIPT [ARG...]       a host file; the sandbox gets a copy in /work\n"
	       "  glovebox run [OPTIONS] -- COMMAND [ARG...]   a program inside the sandbox\n"
	       "  glovebox run [OPTIONS] --lang python -       code on standard input (python, node, bash)\n"
	       "  glovebox create [OPTIONS]                    a sandbox that stays up until rm; prints its id\n"
	       "  glovebox exec ID [-e|-w|-u ..] -- COMMAND... a program inside that sandbox\n"
	       "  glovebox cp SRC DST                          copy files in or out; one side is ID:PATH\n"
	       "  glovebox ls [--json] | rm ID...              list or end sandboxes that stay up\n"
	       "  glovebox mcp [OPTIONS]                       a sandbox for a model: MCP on standard streams\n"
	       "  glovebox image import | pull | ls | rm       root filesystems; see 'glovebox image --help'\n"
	       "  glovebox serve [OPTIONS]                     the E2B API over HTTP; see 'glovebox serve --help'\n"
	       "  glovebox doctor                              the platforms and confinement that this host offers\n"
	       "  glovebox workspace create|put|get|ls|rm      encrypted folders that last\n"
	       "  glovebox secret set|ls|rm                    encrypted values for --secret\n"
	       "  glovebox --version\n\n"
	       "Options, with their defaults:\n");
	options_print_help(stdout);
	printf("\nSizes read 512M, 1.5G or bytes; times read 30, 500ms, 5m or 1h.\n"
	       "The exit status is the guest's own, or 128 plus its signal; 124 for --timeout; 125 if glovebox failed "
	       "or\n"
	       "the options are wrong; 126 or 127 if the command cannot be run or found; 137 if a limit killed it.\n");
	return finish_printing();
}

/* Returns a bit for each standard stream that is closed, and fills its place so that no file of ours lands there. */
static unsigned fill_closed_streams(void)
{
	unsigned closed = 0;
	for (int fd = 0; fd <= STDERR_FILENO; fd++)
		if (fcntl(fd, F_GETFD) < 0 && open("/", O_PATH) == fd)
			closed |= 1 << fd;
	return closed;
}

/* Returns the closed streams. */
static unsigned settle_process(void)
{
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	signal(SIGCHLD, SIG_DFL);
	return fill_closed_streams();
}

static int command_run(char **words)
{
	unsigned closed_streams = settle_process();
	struct run_options options;
	struct problem problem = {0};
	int exit_code = EXIT_GLOVEBOX_FAILED;
	if (!options_parse(&options, words, &problem))
		tell_user("%s", problem.line);
	else
		exit_code = options.help ? print_help() : run_sandbox(&options, closed_streams);
	options_free(&options);
	return exit_code;
}

static int refuse_command(const char *command)
{
	if (command[0] == '-')
		tell_user("unknown option %s; options go after 'glovebox run'", command);
	else
		tell_user("unknown command '%s'; to run a script, write: glovebox run %s", command, command);
	return EXIT_GLOVEBOX_FAILED;
}

int main(int argc, char **argv)
{
	if (argc < 2) {
		tell_user("nothing to do; try 'glovebox run script.py', or see 'glovebox --help'");
		return EXIT_GLOVEBOX_FAILED;
	}
	const char *command = argv[1];
	if (strcmp(command, "run") == 0)
		return command_run(argv + 2);
	for (size_t i = 0; i < ARRAY_SIZE(sandbox_commands); i++)
		if (strcmp(command, sandbox_commands[i].name) == 0)
			return asks_for_help(argv[2]) ? print_help()
						      : sandbox_commands[i].run(argv + 2, settle_process());
	if (strcmp(command, "image") == 0 || strcmp(command, "serve") == 0)
		return sibling_execute(argv + 1);
	if (strcmp(command, "workspace") == 0)
		return command_workspace(argv + 2);
	if (strcmp(command, "secret") == 0)
		return command_secret(argv + 2);
	if (strcmp(command, "doctor") == 0)
		return command_doctor(argv + 2);
	if (asks_for_help(command) || strcmp(command, "help") == 0)
		return print_help();
	if (strcmp(command, "--version") == 0 || strcmp(command, "version") == 0) {
		printf("glovebox " GLOVEBOX_VERSION "\n");
		return finish_printing();
	}
	return refuse_command(command);
}

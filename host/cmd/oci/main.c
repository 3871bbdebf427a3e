/* glovebox-oci: runc's command line, over the container library. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "glovebox/glovebox.h"
#include "host/base/descriptor.h"
#include "host/cmd/oci/command.h"
#include "lib/util.h"

#define DEFAULT_ROOT "/run/glovebox-oci"

static const struct command *const commands[] = {
	&create_command, &start_command,  &run_command,	   &state_command, &kill_command,
	&delete_command, &exec_command,	  &ps_command,	   &list_command,  &pause_command,
	&resume_command, &update_command, &events_command, &spec_command,  &features_command,
};

static const struct option_spec global_flags[] = {
	{"root", 0, "DIR", "where containers' state is kept (" DEFAULT_ROOT ")"},
	{"platform", 0, "NAME", "trap, ptrace or kvm, for new pods ($GLOVEBOX_PLATFORM, else trap)"},
	{"log", 0, "FILE", "also append errors to this file"},
	{"log-format", 0, "FORMAT", "text or json"},
	{"debug", 0, NULL, "also log each call"},
	{"systemd-cgroup"},
	{"rootless", 0, "MODE"},
	{"criu", 0, "PATH"},
	{"help", 'h', NULL, "show this, or after a command its flags"},
	{"version", 'v', NULL, "show the version"},
	{0},
};

static void write_log(const struct parsed_flags *globals, const char *level, const char *line)
{
	const char *path = flag_value(globals, "log");
	AUTO_CLOSE int file = path ? open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644) : -1;
	if (file < 0)
		return;
	char when[32], safe[sizeof(struct problem)];
	strftime(when, sizeof when, "%FT%TZ", gmtime_r(&(time_t){time(NULL)}, &(struct tm){0}));
	printable(safe, sizeof safe, line, strlen(line));
	bool is_json = strcmp(flag_value(globals, "log-format") ?: "", "json") == 0;
	json_t *entry = is_json ? json_pack("{ssssss}", "level", level, "msg", safe, "time", when) : json_string(safe);
	char *encoded = json_dumps(entry, JSON_COMPACT | JSON_ENCODE_ANY);
	AUTO_TEXT struct text text = {0};
	if (encoded && !is_json)
		text_printf(&text, "time=\"%s\" level=%s msg=", when, level);
	text_printf(&text, "%s\n", encoded ?: "");
	(void)!write_all(file, text.bytes, text.size);
	free(encoded);
	json_decref(entry);
}

static int print_help(const struct command *command)
{
	if (command) {
		printf("Usage: glovebox-oci [GLOBAL FLAGS] %s [FLAGS] %s\n%s.\n\n", command->name, command->operands,
		       command->summary);
		option_print_help(stdout, command->flags, 4, 30);
		return EXIT_SUCCESS;
	}
	printf("Usage: glovebox-oci [GLOBAL FLAGS] COMMAND [FLAGS] [ID]\nRuns OCI bundles in sandboxes, with runc's "
	       "command line.\n\n");
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
		printf("  %-10s %s\n", commands[i]->name, commands[i]->summary);
	printf("\n");
	option_print_help(stdout, global_flags, 4, 30);
	return EXIT_SUCCESS;
}

static const struct command *find_command(const char *name, struct problem *problem)
{
	for (size_t i = 0; i < ARRAY_SIZE(commands); i++)
		if (strcmp(commands[i]->name, name) == 0)
			return commands[i];
	if (strcmp(name, "checkpoint") == 0 || strcmp(name, "restore") == 0)
		problem_set(problem, "%s is not supported", name);
	else
		problem_set(problem, "there is no command '%s'; see glovebox-oci --help", name);
	return NULL;
}

/* Flags may follow the id too, unless what follows it is another program's command line. */
static int run(const struct command *command, char **words, struct call *call)
{
	if (asks_for_help(*words))
		return print_help(command);
	call->flags.table = command->flags;
	if (!flags_parse(&call->flags, &words, &call->problem))
		return EXIT_FAILURE;
	call->id = *words ? *words++ : NULL;
	if (command->max_operands <= 2 && !flags_parse(&call->flags, &words, &call->problem))
		return EXIT_FAILURE;
	call->rest = words;
	int count = call->id != NULL;
	while (*words++)
		count++;
	if (count < command->least_operands || count > command->max_operands)
		return !problem_set(&call->problem, "usage: glovebox-oci %s [FLAGS] %s", command->name,
				    command->operands);
	return command->run(call);
}

static int dispatch(struct parsed_flags *globals, char **words, struct call *call)
{
	if (!flags_parse(globals, &words, &call->problem))
		return EXIT_FAILURE;
	const char *format = flag_value(globals, "log-format") ?: "text";
	if (strcmp(format, "text") != 0 && strcmp(format, "json") != 0)
		return !problem_set(&call->problem, "invalid log-format: %s; use text or json", format);
	if (flag_is_on(globals, "version"))
		return printf("glovebox-oci version " GLOVEBOX_VERSION "\nspec: " OCI_VERSION "\n") < 0;
	if (!*words || flag_is_on(globals, "help") || strcmp(*words, "help") == 0)
		return print_help(*words && words[1] ? find_command(words[1], &call->problem) : NULL);
	call->runtime.root = flag_value(globals, "root") ?: DEFAULT_ROOT;
	call->runtime.platform = flag_value(globals, "platform") ?: getenv("GLOVEBOX_PLATFORM");
	const struct command *command = find_command(*words, &call->problem);
	if (command && flag_is_on(globals, "debug"))
		write_log(globals, "debug", command->name);
	return command ? run(command, words + 1, call) : EXIT_FAILURE;
}

int main(int argc, char **argv)
{
	/* A closed stream must not be mistaken for the next file that is opened. */
	for (int fd = 0; fd < 3; fd++)
		if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) < 0)
			return EXIT_FAILURE;
	signal(SIGCHLD, SIG_DFL);
	static struct parsed_flags globals = {global_flags};
	static struct call call;
	int status = dispatch(&globals, argv + (argc > 0), &call);
	if (fflush(stdout) != 0)
		problem_set(&call.problem, "cannot write the output: %m");
	if (!call.problem.exit_code)
		return status;
	write_log(&globals, "error", call.problem.line);
	tell_user("%s", call.problem.line);
	return MAX(status, EXIT_FAILURE);
}

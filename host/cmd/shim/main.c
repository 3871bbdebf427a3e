/* containerd-shim-glovebox-v2: the commands that containerd runs. */
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "glovebox/glovebox.h"
#include "host/base/command_line.h"
#include "host/base/descriptor.h"
#include "host/cmd/shim/address.h"
#include "host/cmd/shim/bundle.h"
#include "host/cmd/shim/daemon.h"
#include "host/cmd/shim/publisher.h"
#include "host/cmd/shim/wire.h"

#define PROGRAM "containerd-shim-glovebox-v2"
#define RUNTIME "io.containerd.glovebox.v2"
#define STATE_FOLDER "/run/containerd/glovebox"
#define ADDRESS_FILE "address"

static const char usage[] = "Usage: " PROGRAM " -namespace NAME -address SOCKET -id ID [-bundle DIR] start|delete\n"
			    "       " PROGRAM " -v | -info\n\n"
			    "containerd runs this program for the runtime " RUNTIME ", as in:\n"
			    "  ctr run --rm --runtime " RUNTIME " IMAGE ID\n";

struct invocation {
	const char *namespace, *daemon, *id, *bundle;
	bool wants_version, wants_info, wants_help;
	char root[PATH_MAX];
};

static bool print_message(const ProtobufCMessage *message, struct problem *problem)
{
	AUTO_TEXT struct text storage = {0};
	wire_pack(message, &storage);
	return (!storage.failed && write_all(STDOUT_FILENO, storage.bytes, storage.size)) ||
	       problem_set(problem, "cannot write the answer: %m");
}

static bool print_info(struct problem *problem)
{
	AUTO_TEXT struct text given = {0};
	if (!isatty(STDIN_FILENO) && !read_all(STDIN_FILENO, &given, WIRE_MAX_PAYLOAD))
		return problem_set(problem, "cannot read the options: %m");
	AUTO_MESSAGE Pb__Any *options =
		wire_unpack(&pb__any__descriptor, (ProtobufCBinaryData){given.size, (uint8_t *)given.bytes});
	Pb__Version version = PB__VERSION__INIT;
	version.version = GLOVEBOX_VERSION;
	Pb__RuntimeInfo info = PB__RUNTIME_INFO__INIT;
	info.name = RUNTIME;
	info.version = &version;
	info.options = given.size ? options : NULL;
	return print_message(&info.base, problem);
}

/* The containers of a pod share a shim. What is wrong with a configuration is for Create to say. */
static struct sockaddr_un find_address(const struct invocation *call)
{
	AUTO_CLOSE int fd = open("config.json", O_RDONLY | O_CLOEXEC);
	json_t *config = container_read_json(fd, "config.json", &(struct problem){0});
	json_t *pod = json_object_get(json_object_get(config, "annotations"), "io.kubernetes.cri.sandbox-id");
	struct sockaddr_un address = shim_address(call->daemon, call->namespace, json_string_value(pod) ?: call->id);
	json_decref(config);
	return address;
}

static bool start(const struct invocation *call, struct problem *problem)
{
	struct sockaddr_un address = find_address(call);
	struct shim_setting setting = {call->namespace, getenv("TTRPC_ADDRESS"), address.sun_path,
				       .runtime = {call->root, getenv("GLOVEBOX_PLATFORM")}};
	if (!setting.events_path)
		return problem_set(problem, "TTRPC_ADDRESS is not set; containerd 1.4 or later sets it");
	/* containerd reads this after a restart. */
	AUTO_CLOSE int file = open(ADDRESS_FILE, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
	if (file < 0 || dprintf(file, SHIM_ADDRESS_PREFIX "%s", address.sun_path) < 0)
		return problem_set(problem, "cannot write the bundle's " ADDRESS_FILE " file: %m");
	close_fd(&file);
	if (!shim_listen(&address, &setting.listener, problem))
		return false;
	pid_t pid = setting.listener < 0 ? 1 : fork();
	if (pid == 0)
		_exit(shim_run_daemon(&setting));
	if (pid < 0) {
		problem_set(problem, "cannot start the shim: %m");
		unlink(address.sun_path);
		return false;
	}
	printf(SHIM_ADDRESS_PREFIX "%s", address.sun_path);
	return true;
}

/* It runs after every task, but finds work only if the shim was killed. */
static bool clean_up(const struct invocation *call, struct problem *problem)
{
	pid_t pid = bundle_noted_task(".");
	bool cleared = pid < 0 || bundle_clear(".", &(struct container_runtime){call->root}, call->id, problem);
	shim_remove_if_dead(find_address(call).sun_path);
	Pb__Time now = shim_time_now();
	Pb__Deleted answer = PB__DELETED__INIT;
	answer.pid = MAX(pid, 0);
	answer.exit_status = EXIT_SIGNAL_BASE + SIGKILL;
	answer.exited_at = &now;
	return cleared && print_message(&answer.base, problem);
}

static bool run_command(const char *command, struct invocation *call, struct problem *problem)
{
	bool starts = strcmp(command, "start") == 0;
	if (!starts && strcmp(command, "delete") != 0)
		return problem_set(problem, "no command is called '%s'; see " PROGRAM " -help", command);
	if (!*call->namespace || !*call->id || !*call->daemon)
		return problem_set(problem, "%s needs -namespace, -address and -id", command);
	if (strchr(call->namespace, '/') || *call->namespace == '.' ||
	    snprintf(call->root, sizeof call->root, STATE_FOLDER "/%s", call->namespace) >= sizeof call->root)
		return problem_set(problem, "'%.200s' is not the name of a namespace", call->namespace);
	if (*call->bundle && chdir(call->bundle) < 0)
		return problem_set(problem, "cannot open the bundle %s: %m", call->bundle);
	return starts ? start(call, problem) : clean_up(call, problem);
}

static bool refuse(const struct option_use *use)
{
	return problem_set(use->problem, "%s is not a flag, or lacks its value; see " PROGRAM " -help", use->word);
}

static const struct option_spec flags[] = {
	{"namespace", 'n', "NAME", .take = take_text, offsetof(struct invocation, namespace)},
	{"address", 'a', "SOCKET", .take = take_text, offsetof(struct invocation, daemon)},
	{"id", 0, "ID", .take = take_text, offsetof(struct invocation, id)},
	{"bundle", 'b', "DIR", .take = take_text, offsetof(struct invocation, bundle)},
	{"publish-binary", 'p', "PATH"},
	{"debug", 'd'},
	{"version", 'v', .take = take_switch, offsetof(struct invocation, wants_version)},
	{"info", .take = take_switch, offsetof(struct invocation, wants_info)},
	{"help", 'h', .take = take_switch, offsetof(struct invocation, wants_help)},
	{0},
};

/* Flags may follow the command too. */
static bool run(char **words, struct problem *problem)
{
	static const struct option_table table = {flags, SYNTAX_GO, refuse};
	struct invocation call = {"", "", "", ""};
	const char *command = NULL;
	size_t command_count = 0;
	while (*words) {
		if (!is_option(*words)) {
			if (strcmp(*words, "--") != 0 && !command_count++)
				command = *words;
			words++;
		} else if (!option_take(&table, &words, &(struct option_use){&call, problem})) {
			return false;
		}
		if (call.wants_version)
			return puts(PROGRAM " " GLOVEBOX_VERSION) >= 0;
		if (call.wants_info)
			return print_info(problem);
		if (call.wants_help)
			return fputs(usage, stdout) >= 0;
	}
	if (command_count != 1)
		return problem_set(problem, "containerd runs this program; see " PROGRAM " -help");
	return run_command(command, &call, problem);
}

int main(int count, char **words)
{
	struct problem problem = {0};
	if (run(words + (count > 0), &problem))
		return EXIT_SUCCESS;
	tell_user("%s", problem.line);
	return EXIT_FAILURE;
}

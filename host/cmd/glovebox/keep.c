/* `glovebox keep`: the process that libglovebox starts to look after one sandbox. */
#include <dirent.h>
#include <fcntl.h>
#include <malloc.h>
#include <stdlib.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <unistd.h>

#include "host/base/descriptor.h"
#include "host/base/state.h"
#include "host/cmd/glovebox/commands.h"
#include "host/cmd/glovebox/forward.h"
#include "host/sandbox/keeper.h"
#include "host/sandbox/lifecycle.h"
#include "host/workspace/service.h"
#include "lib/log.h"
#include "lib/units.h"

#define ID_BYTES 6

/* Something of the creator's whose end is the sandbox's. */
struct tie {
	struct event_watch watch;
	struct monitor *monitor;
};

struct keep {
	int connection; /* the first; -1 once the keeper has it */
	uint64_t flags;
	char id[2 * ID_BYTES + 1];
	struct words words;
	struct run_options options;
	struct service *network, *workspaces;
	struct lifecycle lifecycle;
	struct forwarder forwarder;
	struct tie process, handle;
	struct keeper *keeper;
};

static bool make_id(char id[2 * ID_BYTES + 1])
{
	uint8_t bytes[ID_BYTES];
	if (getrandom(bytes, sizeof bytes, 0) != sizeof bytes)
		return false;
	for (size_t i = 0; i < sizeof bytes; i++)
		snprintf(id + 2 * i, 3, "%02x", bytes[i]);
	return true;
}

static bool take_beginning(struct keep *keep, struct problem *problem)
{
	struct message message;
	struct keeper_begin body;
	if (message_receive(keep->connection, &message, 2) < 0)
		return problem_set(problem, "'" KEEPER_COMMAND "' is for libglovebox; use 'glovebox create'");
	cursor_copy(&message.rest, &body, sizeof body);
	AUTO_CLOSE int strings = message_take_fd(&message);
	keep->process.watch.fd = message_take_fd(&message);
	keep->flags = body.flags;
	if (message.header.type != KEEPER_BEGIN || body.version != KEEPER_VERSION || keep->process.watch.fd < 0)
		return problem_set(problem, "libglovebox and the glovebox program are not of one version");
	return (keeper_read_strings(strings, &keep->words) && make_id(keep->id)) ||
	       problem_set(problem, "cannot read the sandbox's options: %m");
}

static void untie(struct tie *tie)
{
	if (tie->monitor)
		events_unwatch(monitor_events(tie->monitor), &tie->watch);
	close_fd(&tie->watch.fd);
}

static void tie_broke(struct event_watch *watch, uint32_t epoll_events)
{
	struct tie *tie = container_of(watch, struct tie, watch);
	untie(tie);
	if (monitor_outcome(tie->monitor)->ending == ENDING_NONE)
		monitor_interrupt(tie->monitor);
}

static bool fasten(struct tie *tie, struct monitor *monitor, uint32_t epoll_events)
{
	tie->monitor = monitor;
	tie->watch.ready = tie_broke;
	return events_watch(monitor_events(monitor), &tie->watch, epoll_events) == 0;
}

/* A child that the creator forked holds the connection open too, so its process is watched as well. */
static bool prepare(struct keep *keep, struct problem *problem)
{
	static char *no_words[] = {NULL};
	if (!take_beginning(keep, problem) || !state_anchor(problem) ||
	    !options_parse_staying_up(&keep->options, keep->words.all ?: no_words, problem))
		return false;
	if (keep->options.help)
		return problem_set(problem, "--help makes no sandbox; see 'glovebox --help'");
	keep->network = keep->options.network;
	keep->workspaces = keep->options.workspaces;
	workspace_service_name_sandbox(keep->workspaces, keep->id);
	if (!lifecycle_prepare(&keep->lifecycle, &keep->options, problem))
		return false;
	struct monitor *monitor = keep->lifecycle.monitor;
	keep->handle.watch.fd = fcntl(keep->connection, F_DUPFD_CLOEXEC, 0);
	return (forwarder_start(&keep->forwarder, monitor) && fasten(&keep->process, monitor, EPOLLIN) &&
		fasten(&keep->handle, monitor, 0)) ||
	       problem_set(problem, "cannot start the keeper: %m");
}

/* All of our own are close-on-exec. */
static void close_inherited_descriptors(void)
{
	DIR *folder = opendir("/proc/self/fd");
	for (const struct dirent *entry; folder && (entry = readdir(folder));) {
		int fd = (int)strtol(entry->d_name, NULL, 10);
		if (fd > STDERR_FILENO && fcntl(fd, F_GETFD) == 0)
			close(fd);
	}
	if (folder)
		closedir(folder);
}

/* A pipe that we held would keep its reader waiting, and a working folder its file system busy. */
static bool let_go_of_creator(const struct keep *keep, struct problem *problem)
{
	close_inherited_descriptors();
	AUTO_CLOSE int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
	bool logs = keep->flags & GLOVEBOX_LOG || keep->options.sandbox.trace;
	for (int fd = 0; fd <= (logs ? STDOUT_FILENO : STDERR_FILENO); fd++)
		if (dup2(nothing, fd) < 0)
			return problem_set(problem, "cannot open /dev/null: %m");
	return chdir("/") == 0 || problem_set(problem, "cannot leave the working folder: %m");
}

static bool publish(struct keep *keep, struct problem *problem)
{
	AUTO_CLOSE int folder = state_open(STATE_RUNTIME, KEEPER_FOLDER, problem);
	return folder >= 0 && keeper_listen(keep->keeper, folder, keep->id, problem);
}

static bool open_up(struct keep *keep, struct problem *problem)
{
	keep->keeper = keeper_create(&(struct keeper_config){
		.monitor = keep->lifecycle.monitor,
		.sandbox = &keep->options.sandbox,
		.id = keep->id,
		.workdir = keep->options.workdir,
		.environment = &keep->options.environment,
		.network = keep->network,
		.workspaces = keep->workspaces,
	});
	if (!keep->keeper)
		return problem_set(problem, "cannot start the keeper: %m");
	if ((keep->flags & GLOVEBOX_NAMED && !publish(keep, problem)) || !let_go_of_creator(keep, problem))
		return false;
	int connection = keep->connection;
	keep->connection = -1;
	if (!keeper_admit(keep->keeper, connection))
		return problem_set(problem, "the sandbox's creator has gone");
	if (keep->flags & GLOVEBOX_NAMED) {
		untie(&keep->process);
		untie(&keep->handle);
	}
	return true;
}

/* Leaves the problem set if the creator is still to be told why there is no sandbox. */
static void supervise(struct keep *keep, struct problem *problem)
{
	struct lifecycle *lifecycle = &keep->lifecycle;
	struct lifecycle_use use = {.interrupted_by = &keep->forwarder.interrupted_by};
	use.has_run = lifecycle_start(lifecycle) && monitor_await_ready(lifecycle->monitor) && open_up(keep, problem);
	if (use.has_run) {
		malloc_trim(0);
		keeper_serve(keep->keeper);
	} else if (problem->exit_code) {
		monitor_abort(lifecycle->monitor, "%s", problem->line);
	}
	lifecycle_end(lifecycle, &use);
	lifecycle_conclude(lifecycle, &use);
	if (keep->keeper)
		keeper_finish(keep->keeper, &lifecycle->verdict, &lifecycle->problem, lifecycle->report);
	const struct problem *cause = lifecycle->problem.exit_code ? &lifecycle->problem : &lifecycle->verdict.why;
	problem_set(problem, "%s", cause->exit_code ? cause->line : "the sandbox was ended while it started");
}

/* The library waits for the process that it started, so that no caller is left with a child to reap. */
static bool leave_parent(struct problem *problem)
{
	pid_t child = fork();
	if (child > 0)
		_exit(EXIT_SUCCESS);
	struct rlimit limit;
	if (getrlimit(RLIMIT_NOFILE, &limit) == 0)
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
	return (child == 0 && setsid() >= 0) || problem_set(problem, "cannot start the keeper: %m");
}

int command_keep(char **words, unsigned closed_streams)
{
	uint64_t connection;
	if (!words[0] || !parse_count(words[0], &connection) || connection > INT_MAX ||
	    fcntl((int)connection, F_SETFD, FD_CLOEXEC) < 0) {
		tell_user("'" KEEPER_COMMAND "' is for libglovebox; use 'glovebox create'");
		return EXIT_GLOVEBOX_FAILED;
	}
	struct keep keep = {(int)connection, .process.watch.fd = -1, .handle.watch.fd = -1};
	struct problem refusal = {0};
	if (leave_parent(&refusal) && prepare(&keep, &refusal))
		supervise(&keep, &refusal);
	untie(&keep.process);
	untie(&keep.handle);
	if (keep.forwarder.monitor)
		forwarder_stop(&keep.forwarder);
	if (keep.lifecycle.options)
		lifecycle_free(&keep.lifecycle);
	options_free(&keep.options);
	words_free(&keep.words);
	if (keep.connection < 0)
		return EXIT_SUCCESS;
	keeper_turn_away(keep.connection, &refusal);
	return EXIT_GLOVEBOX_FAILED;
}

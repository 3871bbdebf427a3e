#include "host/cmd/glovebox/run.h"

#include <string.h>

#include "control/protocol.h"
#include "host/base/descriptor.h"
#include "host/cmd/glovebox/forward.h"
#include "host/sandbox/environment.h"
#include "host/sandbox/lifecycle.h"
#include "host/terminal/terminal.h"

struct run {
	struct lifecycle lifecycle;
	unsigned closed_streams;
	struct terminal terminal;
	struct forwarder forwarder;
	struct lifecycle_use use;
};

static bool prepare(struct run *run, struct run_options *options, struct problem *problem)
{
	if (!lifecycle_prepare(&run->lifecycle, options, problem))
		return false;
	int error = terminal_start(&run->terminal);
	if (error)
		return problem_set(problem, "cannot connect the terminal: %s", strerror(-error));
	const char *terminal_type = run->terminal.streams ? environment_terminal_type() : NULL;
	if (!environment_complete(&options->environment, options->sandbox.user.home, terminal_type, problem))
		return false;
	return forwarder_start(&run->forwarder, run->lifecycle.monitor) ||
	       problem_set(problem, "cannot start the monitor: %m");
}

static const struct guest_process *start_guest(struct run *run)
{
	if (!lifecycle_start(&run->lifecycle))
		return NULL;
	const struct run_options *options = run->lifecycle.options;
	struct process_config config = {
		.arguments = (const char *const *)run->lifecycle.job.command.all,
		.environment = (const char *const *)options->environment.all,
		.workdir = options->workdir,
		.user = options->sandbox.user,
		.flags = options->image ? SPAWN_JOINS_GROUPS : 0,
		.terminal_streams = run->terminal.streams,
		.terminal_channel = run->terminal.channel,
	};
	for (int fd = 0; fd < 3; fd++)
		config.streams[fd] = run->closed_streams >> fd & 1 ? -1 : fd;
	return monitor_spawn(run->lifecycle.monitor, &config);
}

static void supervise(struct run *run)
{
	const struct guest_process *process = run->forwarder.process = start_guest(run);
	if (run->terminal.streams)
		close_fd(&run->terminal.channel);
	if (process)
		monitor_wait(run->lifecycle.monitor, process);
	run->use = (struct lifecycle_use){process != NULL, process, &run->forwarder.interrupted_by};
	lifecycle_end(&run->lifecycle, &run->use);
}

static int conclude(struct run *run)
{
	struct lifecycle *lifecycle = &run->lifecycle;
	lifecycle_conclude(lifecycle, &run->use);
	if (lifecycle->verdict.why.exit_code)
		tell_user("%s", lifecycle->verdict.why.line);
	if (lifecycle->problem.exit_code)
		tell_user("%s", lifecycle->problem.line);
	return lifecycle->verdict.exit_code;
}

int run_sandbox(struct run_options *options, unsigned closed_streams)
{
	struct run run = {.closed_streams = closed_streams};
	struct problem problem = {0};
	bool prepared = prepare(&run, options, &problem);
	if (prepared)
		supervise(&run);
	if (run.terminal.streams) {
		close_fd(&run.terminal.channel);
		terminal_finish(&run.terminal);
	}
	if (!prepared)
		tell_user("%s", problem.line);
	int exit_code = prepared ? conclude(&run) : problem.exit_code;
	if (run.forwarder.monitor)
		forwarder_stop(&run.forwarder);
	lifecycle_free(&run.lifecycle);
	return exit_code;
}

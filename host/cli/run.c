#include "host/cli/run.h"

#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "host/cli/environment.h"
#include "host/cli/forward.h"
#include "host/cli/job.h"
#include "host/cli/verdict.h"
#include "host/descriptor.h"
#include "host/terminal.h"
#include "lib/log.h"

#define SENTRY_NAME "glovebox-sentry"
#define DEFAULT_PATH "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

struct run {
	struct run_options *options;
	unsigned closed_streams;
	struct job job;
	/* Both are opened before the guest runs, so that it cannot redirect them through a writable mount. */
	int out, report;
	struct terminal terminal;
	struct monitor *monitor;
	struct forwarder forwarder;
};

static bool find_sentry(struct run_options *options, struct problem *problem)
{
	char self[PATH_MAX];
	ssize_t size = readlink("/proc/self/exe", self, sizeof self);
	const char *slash = size > 0 ? memrchr(self, '/', size) : NULL;
	if (!slash)
		return problem_set(problem, "cannot find glovebox's own folder; is /proc mounted?");
	if (!words_add(&options->kept, problem, "%.*s/" SENTRY_NAME, (int)(slash - self), self))
		return false;
	options->sandbox.sentry_path = words_last(&options->kept);
	return true;
}

static int open_new_folder(const char *path)
{
	char parent[PATH_MAX];
	for (const char *end = path; *end && end - path < sizeof parent;) {
		end = strchrnul(end + 1, '/');
		snprintf(parent, sizeof parent, "%.*s", (int)(end - path), path);
		if (mkdir(parent, 0777) < 0 && errno != EEXIST)
			return -1;
	}
	int fd = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (fd >= 0 && eaccess(path, W_OK | X_OK) < 0)
		close_fd(&fd);
	return fd;
}

/* A report sent to one of our own streams, as by /dev/stdout, follows what is written there. */
static int open_report(const char *path)
{
	struct stat file, stream;
	for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO && stat(path, &file) == 0; fd++)
		if (fstat(fd, &stream) == 0 && stream.st_dev == file.st_dev && stream.st_ino == file.st_ino)
			return fcntl(fd, F_DUPFD_CLOEXEC, 0);
	return open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOCTTY, 0666);
}

static bool open_destinations(struct run *run, struct problem *problem)
{
	const struct run_options *options = run->options;
	if (options->out && (run->out = open_new_folder(options->out)) < 0)
		return problem_set(problem, "--out %s: %m", options->out);
	if (options->report && (run->report = open_report(options->report)) < 0)
		return problem_set(problem, "--report %s: %m", options->report);
	return true;
}

static bool complete_environment(struct run *run, struct problem *problem)
{
	struct words *environment = &run->options->environment;
	const char *terminal_type = getenv("TERM");
	return environment_default(environment, "PATH", DEFAULT_PATH, problem) &&
	       environment_default(environment, "HOME", run->options->sandbox.user.home, problem) &&
	       environment_default(environment, "LANG", "C.UTF-8", problem) &&
	       (!run->terminal.streams ||
		environment_default(environment, "TERM", terminal_type ? terminal_type : "xterm", problem));
}

static bool prepare(struct run *run, struct problem *problem)
{
	if (!job_plan(&run->job, run->options, problem) || !find_sentry(run->options, problem) ||
	    !open_destinations(run, problem))
		return false;
	int error = terminal_start(&run->terminal);
	if (error)
		return problem_set(problem, "cannot connect the terminal: %s", strerror(-error));
	if (!complete_environment(run, problem))
		return false;
	run->monitor = monitor_create(&run->options->sandbox);
	if (run->monitor)
		run->options->network = NULL;
	return (run->monitor && forwarder_start(&run->forwarder, run->monitor)) ||
	       problem_set(problem, "cannot start the monitor: %m");
}

static const struct guest_process *start_guest(struct run *run)
{
	const struct job *job = &run->job;
	if (!monitor_start(run->monitor) ||
	    (job->item_count && !monitor_put(run->monitor, job->folder, job->items, job->item_count)))
		return NULL;
	struct process_config config = {
		.arguments = (const char *const *)job->command.all,
		.environment = (const char *const *)run->options->environment.all,
		.workdir = run->options->workdir,
		.user = run->options->sandbox.user,
		.terminal_streams = run->terminal.streams,
		.terminal_channel = run->terminal.channel,
	};
	for (int fd = 0; fd < 3; fd++)
		config.streams[fd] = run->closed_streams >> fd & 1 ? -1 : fd;
	return monitor_spawn(run->monitor, &config);
}

static const struct outcome *supervise(struct run *run)
{
	run->forwarder.process = start_guest(run);
	if (run->terminal.streams)
		close_fd(&run->terminal.channel);
	if (run->forwarder.process)
		monitor_wait(run->monitor, run->forwarder.process);
	if (monitor_stop(run->monitor) && run->forwarder.process && run->out >= 0)
		monitor_get(run->monitor, "/out", run->out, run->options->out);
	return monitor_finish(run->monitor);
}

static bool write_report(struct run *run, const struct verdict *verdict, const struct problem *problem)
{
	json_t *report = json_pack("{s:i,s:s}", "exit_code", verdict->exit_code, "reason", verdict->reason);
	if (problem->exit_code)
		json_object_set_new(report, "error", json_string(problem->line));
	monitor_report(run->monitor, report);
	char *text = json_dumps(report, JSON_INDENT(2));
	bool written = text && write_all(run->report, text, strlen(text)) && write_all(run->report, "\n", 1);
	if (!written)
		tell_user("--report %s: %m", run->options->report);
	free(text);
	json_decref(report);
	return written;
}

static int conclude(struct run *run, const struct outcome *outcome)
{
	struct verdict verdict =
		verdict_reach(&run->options->sandbox, outcome, run->forwarder.process, run->forwarder.interrupted_by);
	if (verdict.why.exit_code)
		tell_user("%s", verdict.why.line);
	if (outcome->problem.exit_code)
		tell_user("%s", outcome->problem.line);
	return run->report < 0 || write_report(run, &verdict, &outcome->problem) ? verdict.exit_code
										 : EXIT_GLOVEBOX_FAILED;
}

int run_sandbox(struct run_options *options, unsigned closed_streams)
{
	struct run run = {.options = options, .closed_streams = closed_streams, .out = -1, .report = -1};
	struct problem problem = {0};
	const struct outcome *outcome = prepare(&run, &problem) ? supervise(&run) : NULL;
	if (run.terminal.streams) {
		close_fd(&run.terminal.channel);
		terminal_finish(&run.terminal);
	}
	if (!outcome)
		tell_user("%s", problem.line);
	int exit_code = outcome ? conclude(&run, outcome) : problem.exit_code;
	if (run.monitor) {
		forwarder_stop(&run.forwarder);
		monitor_destroy(run.monitor);
	}
	close_fd(&run.out);
	close_fd(&run.report);
	job_free(&run.job);
	return exit_code;
}

#include "host/sandbox/lifecycle.h"

#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "host/archive/destination.h"
#include "host/base/descriptor.h"
#include "host/base/sibling.h"
#include "lib/log.h"

#define SENTRY_NAME "glovebox-sentry"

static bool find_sentry(struct run_options *options, struct problem *problem)
{
	char path[PATH_MAX];
	if (!sibling_path(SENTRY_NAME, path, problem) || !words_add(&options->kept, problem, "%s", path))
		return false;
	options->sandbox.sentry_path = words_last(&options->kept);
	return true;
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

static bool open_destinations(struct lifecycle *lifecycle, struct problem *problem)
{
	const struct run_options *options = lifecycle->options;
	if (options->out && (lifecycle->out = open_new_folder(options->out)) < 0)
		return problem_set(problem, "--out %s: %m", options->out);
	if (options->report && (lifecycle->report_file = open_report(options->report)) < 0)
		return problem_set(problem, "--report %s: %m", options->report);
	return true;
}

bool lifecycle_prepare(struct lifecycle *lifecycle, struct run_options *options, struct problem *problem)
{
	*lifecycle = (struct lifecycle){.options = options, .out = -1, .report_file = -1};
	if (!root_prepare(&lifecycle->image, options, problem) || !job_plan(&lifecycle->job, options, problem) ||
	    !find_sentry(options, problem) || !open_destinations(lifecycle, problem))
		return false;
	lifecycle->monitor = monitor_create(&options->sandbox);
	if (!lifecycle->monitor)
		return problem_set(problem, "cannot start the monitor: %m");
	options->network = options->workspaces = NULL;
	return true;
}

bool lifecycle_start(struct lifecycle *lifecycle)
{
	const struct job *job = &lifecycle->job;
	return monitor_start(lifecycle->monitor) &&
	       (!job->item_count || monitor_put(lifecycle->monitor, job->folder, job->items, job->item_count));
}

static bool has_succeeded(const struct lifecycle *lifecycle, const struct lifecycle_use *use)
{
	const struct outcome *outcome = monitor_outcome(lifecycle->monitor);
	return verdict_reach(&lifecycle->options->sandbox, outcome, use->process, *use->interrupted_by).exit_code == 0;
}

void lifecycle_end(struct lifecycle *lifecycle, const struct lifecycle_use *use)
{
	bool has_files = monitor_stop(lifecycle->monitor) && use->has_run;
	if (has_files && lifecycle->out >= 0)
		monitor_get(lifecycle->monitor, "/out", lifecycle->out, lifecycle->options->out);
	if (has_files && lifecycle->options->save_image && has_succeeded(lifecycle, use))
		root_save(&lifecycle->image, lifecycle->options, &lifecycle->job, lifecycle->monitor);
	monitor_finish(lifecycle->monitor);
}

static bool write_report(const struct lifecycle *lifecycle)
{
	int fd = lifecycle->report_file;
	char *text = json_dumps(lifecycle->report, JSON_INDENT(2));
	bool written = text && write_all(fd, text, strlen(text)) && write_all(fd, "\n", 1);
	free(text);
	return written;
}

void lifecycle_conclude(struct lifecycle *lifecycle, const struct lifecycle_use *use)
{
	const struct outcome *outcome = monitor_outcome(lifecycle->monitor);
	struct verdict *verdict = &lifecycle->verdict;
	*verdict = verdict_reach(&lifecycle->options->sandbox, outcome, use->process, *use->interrupted_by);
	lifecycle->problem = outcome->problem;
	lifecycle->report = json_pack("{s:i,s:s}", "exit_code", verdict->exit_code, "reason", verdict->reason);
	if (lifecycle->problem.exit_code)
		json_object_set_new(lifecycle->report, "error", json_string(lifecycle->problem.line));
	monitor_report(lifecycle->monitor, lifecycle->report);
	if (lifecycle->report_file >= 0 && !write_report(lifecycle)) {
		problem_set(&lifecycle->problem, "--report %s: %m", lifecycle->options->report);
		verdict->exit_code = EXIT_GLOVEBOX_FAILED;
	}
}

void lifecycle_free(struct lifecycle *lifecycle)
{
	if (lifecycle->monitor)
		monitor_destroy(lifecycle->monitor);
	close_fd(&lifecycle->out);
	close_fd(&lifecycle->report_file);
	json_decref(lifecycle->report);
	job_free(&lifecycle->job);
	image_release(&lifecycle->image);
}

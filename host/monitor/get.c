/* Fetches a guest folder. The sentry earns time by sending, up to a bounded total, so a trickle cannot last. */
#include <unistd.h>

#include "host/archive/unpack.h"
#include "host/base/descriptor.h"
#include "host/monitor/internal.h"

#define TIME_PER_BYTE 100 /* nanoseconds: 10 MB a second */
/* Names cost the monitor memory that no limit of the sandbox covers. */
#define MAX_LISTED_BYTES (16 << 20)

struct download {
	struct copy_log log;
	struct monitor_transfer transfer;
	size_t written_bytes, left_out_bytes; /* of the report's two lists */
	struct archive_decoder decoder;
};

static ssize_t receive(struct archive_decoder *decoder, void *bytes, size_t size)
{
	struct download *download = container_of(decoder, struct download, decoder);
	return (ssize_t)monitor_read_transfer(&download->transfer, bytes, size, TIME_PER_BYTE);
}

/* Lists the path, or with a line an object that has both. */
static void list(json_t *entries, size_t *used, const char *path, const char *line)
{
	char shown[65536];
	*used += printable(shown, sizeof shown, path, strlen(path)) + UNPACK_RECORD_COST + (line ? strlen(line) : 0);
	if (*used <= MAX_LISTED_BYTES)
		json_array_append_new(entries, line ? json_pack("{s:s,s:s}", "path", shown, "message", line)
						    : json_string(shown));
}

static void note_written(struct copy_log *log, const char *path)
{
	struct download *download = container_of(log, struct download, log);
	list(download->transfer.monitor->outcome.files_out, &download->written_bytes, path, NULL);
}

static void note_left_out(struct copy_log *log, const char *path, int error, const char *line)
{
	struct download *download = container_of(log, struct download, log);
	list(download->transfer.monitor->outcome.files_left_out, &download->left_out_bytes, path, line);
	copy_log_tell(log, path, error, line);
}

bool monitor_get(struct monitor *monitor, const char *guest_folder, int host_folder, const char *label)
{
	const struct sandbox_config *config = monitor->config;
	struct download download = {.log.note = note_left_out, .decoder.read = receive};
	struct unpack_options options = {
		host_folder,
		label,
		&download.log,
		.source = guest_folder,
		.max_bytes = config->memory_bytes,
		/* Without these, all that the guest can have made is in its memory. */
		.may_use_free_space = config->mount_count || config->workspace_count || config->root,
		.written = note_written,
	};
	bool complete = monitor_begin_transfer(monitor, REQUEST_COPY_OUT, guest_folder, &download.transfer) &&
			unpack_stream(&options, &download.decoder);
	close_fd(&download.transfer.stream);
	/* Links are made after the last read, in time that is not the sentry's either. */
	if (complete)
		monitor_resume_transfer(&download.transfer);
	if (MAX(download.written_bytes, download.left_out_bytes) > MAX_LISTED_BYTES)
		tell_user("a report lists only the first files of %s", label);
	bool is_whole = copy_log_finish(&download.log);
	if (!is_whole && monitor->outcome.problem.exit_code)
		tell_user("%s", download.log.problem.line);
	else if (!is_whole)
		monitor->outcome.problem = download.log.problem;
	if (!monitor_end_transfer(&download.transfer) || !complete || !is_whole)
		return monitor_fail(monitor, "the copy to %s is incomplete", label);
	return true;
}

/* Fetches a guest folder. The sentry earns time by sending, up to a bounded total, so a trickle cannot go on for ever.
 */
#include <unistd.h>

#include "host/descriptor.h"
#include "host/monitor/internal.h"
#include "host/monitor/unpack.h"

#define TIME_PER_BYTE 100 /* nanoseconds: 10 MB a second */
#define MAX_NOTES 5
/* Names cost the monitor memory that no limit of the sandbox covers. */
#define MAX_LISTED_BYTES (16 << 20)

struct download {
	struct unpack unpack;
	struct monitor *monitor;
	int socket;
	ktime_t left_at; /* when we last went off to write */
	unsigned notes;
	size_t listed_bytes;
};

static size_t receive(struct unpack *unpack, void *bytes, size_t size)
{
	struct download *download = container_of(unpack, struct download, unpack);
	/* A slow disk on our side is not the sentry's fault. */
	monitor_allow(download->monitor, events_now() - download->left_at);
	for (;;) {
		ssize_t count = read(download->socket, bytes, size);
		if (count >= 0) {
			monitor_allow(download->monitor, count * TIME_PER_BYTE);
			download->left_at = events_now();
			return count;
		}
		if (errno != EAGAIN || !monitor_await_fd(download->monitor, download->socket, EPOLLIN))
			return 0;
	}
}

static void note_entry(struct unpack *unpack, const char *path, bool was_written)
{
	struct download *download = container_of(unpack, struct download, unpack);
	if (!was_written) {
		if (download->notes++ < MAX_NOTES)
			tell_user("left %s/%s out: only plain files and folders are copied", unpack->label, path);
		return;
	}
	char shown[65536];
	download->listed_bytes += printable(shown, sizeof shown, path, strlen(path)) + UNPACK_ENTRY_COST;
	if (download->listed_bytes <= MAX_LISTED_BYTES)
		json_array_append_new(download->monitor->outcome.files_out, json_string(shown));
}

bool monitor_get(struct monitor *monitor, const char *guest_folder, int host_folder, const char *label)
{
	struct outcome *outcome = &monitor->outcome;
	struct download download = {
		.unpack = {receive, host_folder, label, monitor->config->memory_bytes, &outcome->problem, note_entry},
		.monitor = monitor,
		.socket = control_ask_transfer(monitor, CONTROL_GET, guest_folder),
		.left_at = events_now(),
	};
	bool complete = download.socket >= 0 && unpack_archive(&download.unpack);
	close_fd(&download.socket);
	if (download.notes > MAX_NOTES)
		tell_user("left %u more out", download.notes - MAX_NOTES);
	if (download.listed_bytes > MAX_LISTED_BYTES)
		tell_user("a report lists only the first %zu files in %s", json_array_size(outcome->files_out), label);
	if (!control_await(monitor) || !complete)
		return monitor_fail(monitor, "the copy to %s is incomplete", label);
	if (outcome->problem.exit_code)
		monitor_end(monitor, ENDING_FAILURE);
	return !outcome->problem.exit_code;
}

#include "host/image/save.h"

#include <unistd.h>

#include "host/base/descriptor.h"
#include "host/base/progress.h"
#include "host/image/save_stream.h"
#include "host/monitor/internal.h"

/* The sentry earns time by sending, and the stream is bounded, so a trickle cannot go on for ever. */
#define TIME_PER_BYTE 100			/* nanoseconds: 10 MB a second */
#define TIME_PER_HOST_BYTE (10 * TIME_PER_BYTE) /* many small files, from a cold disk */

struct download {
	struct monitor *monitor;
	int socket;
	ktime_t time_per_byte, left_at;
	uint64_t received;
	bool has_ended;
	struct progress progress;
};

/* A slow disk on our side is not the sentry's fault. */
static void resume(struct download *download)
{
	ktime_t now = events_now();
	monitor_allow(download->monitor, now - download->left_at);
	download->left_at = now;
}

static size_t receive(void *context, void *bytes, size_t size)
{
	struct download *download = context;
	resume(download);
	ssize_t count;
	while ((count = read(download->socket, bytes, size)) < 0 && errno == EAGAIN &&
	       monitor_await_fd(download->monitor, download->socket, EPOLLIN))
		continue;
	download->left_at = events_now();
	download->has_ended = count <= 0;
	if (download->has_ended)
		return 0;
	monitor_allow(download->monitor, count * download->time_per_byte);
	progress_show(&download->progress, download->received += count);
	return count;
}

/* Over an image, the sentry has little more to send than its memory holds. Over host folders, it sends those too. */
static bool download_changes(struct download *download, struct draft *draft, bool has_base)
{
	struct monitor *monitor = download->monitor;
	struct save_source source = {receive, download,
				     has_base ? 2 * monitor->config->memory_bytes : IMAGE_MAX_CONTENT_BYTES};
	resume(download);
	download->time_per_byte = has_base ? TIME_PER_BYTE : TIME_PER_HOST_BYTE;
	download->socket = control_ask_transfer(monitor, CONTROL_SAVE, "/");
	if (download->socket < 0)
		return false;
	bool applied = save_stream_apply(draft, &source);
	progress_clear(&download->progress);
	close_fd(&download->socket);
	if (!applied && !download->has_ended)
		monitor_fail(monitor, "%s", draft->problem->line);
	resume(download);
	return control_await(monitor) && applied;
}

static void leave_out(struct draft *draft, const char *path)
{
	const char *name = strrchr(path, '/') + 1;
	AUTO_TEXT struct text folder_path = {0};
	text_append(&folder_path, path, name - path);
	struct draft_node *folder =
		folder_path.size ? draft_resolve(draft, draft->root, folder_path.bytes, false) : NULL;
	struct draft_entry *entry = folder ? draft_find(folder, name) : NULL;
	if (entry)
		entry->node = NULL;
}

static bool fill(struct download *download, const struct image_save *request, struct draft *draft)
{
	struct image *base = request->base;
	if ((base->has_index && !draft_load_base(draft, &base->index, base->version.folder)) ||
	    !download_changes(download, draft, base->has_index))
		return false;
	for (const char *const *path = request->left_out; *path; path++)
		leave_out(draft, *path);
	return draft_write(draft);
}

static void store(struct download *download, const struct image_save *request, struct problem *problem)
{
	struct image_version version;
	if (!store_begin(&version, problem))
		return;
	struct draft draft;
	if (!draft_init(&draft, version.folder, "--save-image", problem) || !fill(download, request, &draft) ||
	    !store_commit(&version, request->name, problem))
		problem_set(problem, "--save-image: the sandbox's files did not all arrive");
	draft_free(&draft);
	store_release(&version);
}

void image_save(struct monitor *monitor, const struct image_save *request)
{
	struct problem problem = {0};
	struct download download = {.monitor = monitor, .left_at = events_now(), .progress.label = "saving the image"};
	store(&download, request, &problem);
	store_sweep();
	resume(&download);
	if (problem.exit_code)
		monitor_fail(monitor, "%s", problem.line);
}

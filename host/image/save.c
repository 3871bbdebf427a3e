#include "host/image/save.h"

#include "host/base/descriptor.h"
#include "host/base/progress.h"
#include "host/image/save_stream.h"
#include "host/monitor/monitor.h"

/* The sentry earns time by sending, and the stream is bounded, so a trickle cannot go on for ever. */
#define TIME_PER_BYTE 100			/* nanoseconds: 10 MB a second */
#define TIME_PER_HOST_BYTE (10 * TIME_PER_BYTE) /* many small files, from a cold disk */

struct download {
	struct monitor_transfer transfer;
	ktime_t time_per_byte;
	uint64_t received;
	bool has_ended;
	struct progress progress;
};

static size_t receive(void *context, void *bytes, size_t size)
{
	struct download *download = context;
	size_t count = monitor_read_transfer(&download->transfer, bytes, size, download->time_per_byte);
	download->has_ended = !count;
	if (count)
		progress_show(&download->progress, download->received += count);
	return count;
}

/* Over an image, the sentry has little more to send than its memory holds. Over host folders, it sends those too. */
static bool download_changes(struct download *download, struct draft *draft, bool has_base)
{
	struct monitor *monitor = download->transfer.monitor;
	struct save_source source = {receive, download,
				     has_base ? 2 * monitor_config(monitor)->memory_bytes : IMAGE_MAX_CONTENT_BYTES};
	monitor_resume_transfer(&download->transfer);
	download->time_per_byte = has_base ? TIME_PER_BYTE : TIME_PER_HOST_BYTE;
	if (!monitor_begin_transfer(monitor, REQUEST_SAVE, "/", &download->transfer))
		return monitor_end_transfer(&download->transfer);
	bool applied = save_stream_apply(draft, &source);
	progress_clear(&download->progress);
	close_fd(&download->transfer.stream);
	if (!applied && !download->has_ended)
		monitor_fail(monitor, "%s", draft->problem->line);
	monitor_resume_transfer(&download->transfer);
	return monitor_end_transfer(&download->transfer) && applied;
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
	struct download download = {{monitor, .left_at = events_now()}, .progress.label = "saving the image"};
	store(&download, request, &problem);
	store_sweep();
	monitor_resume_transfer(&download.transfer);
	if (problem.exit_code)
		monitor_fail(monitor, "%s", problem.line);
}

/* Changes in a guest's folder, streamed or kept for a client that polls. */
#include <stdlib.h>
#include <string.h>

#include "host/cmd/serve/api/caller.h"
#include "host/cmd/serve/api/routes.h"
#include "host/cmd/serve/state/hosted.h"
#include "host/cmd/serve/state/tenants.h"

#define MAX_WATCHERS 32
#define MAX_EVENTS_PER_POLL 1024

static struct glovebox_watch *open_watch(struct request *request, const json_t *body)
{
	struct caller caller;
	struct glovebox_error error;
	char path[PATH_MAX];
	if (!body || !find_caller(request, &caller) ||
	    !resolve_caller_path(request, &caller, json_text_at(body, "path"), path))
		return NULL;
	struct glovebox_watch *watch = glovebox_watch_open(caller.sandbox, caller.user, path,
							   json_is_true(json_object_get(body, "recursive")), &error);
	if (!watch)
		reply_failure(request, &error);
	return watch;
}

/* Returns NULL with EAGAIN if there is none yet. */
static json_t *next_event(struct glovebox_watch *watch, struct glovebox_error *error)
{
	static const char *const types[] = {
		[GLOVEBOX_CREATED] = "EVENT_TYPE_CREATE", [GLOVEBOX_WRITTEN] = "EVENT_TYPE_WRITE",
		[GLOVEBOX_REMOVED] = "EVENT_TYPE_REMOVE", [GLOVEBOX_RENAMED] = "EVENT_TYPE_RENAME",
		[GLOVEBOX_CHANGED] = "EVENT_TYPE_CHMOD",
	};
	struct glovebox_event event = {.size = sizeof event};
	if (glovebox_watch_next(watch, 0, &event, error) < 0)
		return NULL;
	*error = (struct glovebox_error){ENOSPC,
					 .message = "changes came faster than they were read, and some are lost"};
	if (event.change < GLOVEBOX_CREATED || event.change > GLOVEBOX_CHANGED)
		return NULL;
	return json_pack("{so ss}", "name", json_lossy(event.path), "type", types[event.change]);
}

static bool send_event(struct request *request, struct glovebox_watch *watch)
{
	struct glovebox_error error;
	json_t *event = next_event(watch, &error);
	if (event)
		return reply_frame(request, json_pack("{so}", "filesystem", event));
	return error.code == EAGAIN || reply_failure(request, &error);
}

static void watch_folder(struct request *request)
{
	json_auto_t *body = receive_only_frame(request);
	struct glovebox_watch *watch = open_watch(request, body);
	uint64_t timeout = rpc_timeout_ms(request);
	int64_t deadline = timeout ? monotonic_ms() + (int64_t)timeout : INT64_MAX;
	int keepalive = rpc_keepalive_ms(request);
	for (bool goes_on = watch && reply_frame(request, json_pack("{s{}}", "start")); goes_on;) {
		struct pollfd events = {glovebox_watch_fd(watch), POLLIN};
		int64_t left = deadline - monotonic_ms();
		int ready = left > 0 ? http_wait(request, &events, 1, (int)MIN(left, keepalive)) : 0;
		if (ready)
			goes_on = ready > 0 && send_event(request, watch);
		else if (left <= keepalive)
			goes_on = reply_error(request, STATUS_DEADLINE, "the watch's timeout ran out");
		else
			goes_on = reply_frame(request, json_pack("{s{}}", "keepalive"));
	}
	glovebox_watch_close(watch);
}

static void shelve(struct hosted *sandbox, struct watcher *watcher)
{
	pthread_mutex_lock(&sandbox->lock);
	list_append(&sandbox->watchers, &watcher->link);
	pthread_mutex_unlock(&sandbox->lock);
}

static void create_watcher(struct request *request)
{
	struct hosted *sandbox = request->sandbox;
	json_auto_t *body = receive_json(request);
	if (!share_take(sandbox->tenant, SHARE_COMMANDS, 1)) {
		reply_share_used(request, SHARE_COMMANDS);
		return;
	}
	pthread_mutex_lock(&sandbox->lock);
	struct watcher *watcher = sandbox->watcher_count < MAX_WATCHERS ? calloc(1, sizeof *watcher) : NULL;
	sandbox->watcher_count += watcher != NULL;
	pthread_mutex_unlock(&sandbox->lock);
	if (!watcher) {
		share_adjust(sandbox->tenant, SHARE_COMMANDS, -1);
		reply_error(request, 429, "the sandbox has %d watchers; remove one first", MAX_WATCHERS);
		return;
	}
	watcher->watch = open_watch(request, body);
	if (!watcher->watch) {
		hosted_close_watcher(sandbox, watcher);
		return;
	}
	random_token(watcher->id, sizeof watcher->id);
	reply_json(request, 200, json_pack("{ss}", "watcherId", watcher->id));
	shelve(sandbox, watcher);
}

static struct watcher *take_watcher(struct request *request)
{
	struct watcher *found = NULL;
	json_auto_t *body = receive_json(request);
	pthread_mutex_lock(&request->sandbox->lock);
	list_for_each (watcher, &request->sandbox->watchers, struct watcher, link)
		if (token_matches(json_text_at(body, "watcherId"), watcher->id))
			found = watcher;
	if (found)
		list_remove(&found->link);
	pthread_mutex_unlock(&request->sandbox->lock);
	if (!found)
		reply_error(request, 404, "there is no such watcher, or another request is using it");
	return found;
}

static void get_watcher_events(struct request *request)
{
	struct glovebox_error error = {0};
	struct watcher *watcher = take_watcher(request);
	if (!watcher)
		return;
	json_auto_t *events = json_array();
	json_t *event = NULL;
	while (json_array_size(events) < MAX_EVENTS_PER_POLL && (event = next_event(watcher->watch, &error)))
		json_array_append_new(events, event);
	shelve(request->sandbox, watcher);
	/* A folder that is gone is told again at the next poll; a loss is told only once. */
	if (event || error.code == EAGAIN || (error.code == ENOENT && json_array_size(events)))
		reply_json(request, 200, json_pack("{sO}", "events", events));
	else
		reply_failure(request, &error);
}

static void remove_watcher(struct request *request)
{
	struct watcher *watcher = take_watcher(request);
	if (!watcher)
		return;
	hosted_close_watcher(request->sandbox, watcher);
	reply_json(request, 200, json_object());
}

const struct route watch_routes[] = {
	{"POST", "/filesystem.Filesystem/WatchDir", watch_folder, DIALECT_RPC_STREAM},
	{"POST", "/filesystem.Filesystem/CreateWatcher", create_watcher, DIALECT_RPC},
	{"POST", "/filesystem.Filesystem/GetWatcherEvents", get_watcher_events, DIALECT_RPC},
	{"POST", "/filesystem.Filesystem/RemoveWatcher", remove_watcher, DIALECT_RPC},
	{NULL},
};

#include "host/cmd/serve/state/hosted.h"

#include <stdlib.h>
#include <string.h>

#include "host/client/client.h"
#include "host/cmd/serve/state/settings.h"
#include "host/cmd/serve/state/storage.h"

#define SAMPLE_EVERY_MS 5000
/* What a guest's process takes of the host's limit: two threads, and more while several of its own run. */
#define HOST_TASKS_PER_PROCESS 3ULL
#define THREAD_STACK_BYTES (256 * 1024UL)

/* For these, and for the last members of every struct hosted. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t one_was_freed = PTHREAD_COND_INITIALIZER;
static struct list all = LIST_INIT(all); /* by serial */
static struct hosted_totals *totals;	 /* by tenant; only created and failed are kept */
static uint64_t last_serial, unsaved_count;
static bool is_shutting_down;

bool start_thread(void *(*run)(void *argument), void *argument)
{
	pthread_t thread;
	pthread_attr_t attributes;
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, THREAD_STACK_BYTES);
	pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
	int error = pthread_create(&thread, &attributes, run, argument);
	pthread_attr_destroy(&attributes);
	return !error;
}

bool hosted_start(struct problem *problem)
{
	totals = calloc(tenant_count(), sizeof *totals);
	return totals || problem_set(problem, "out of memory");
}

struct hosted *hosted_create(const struct tenant *tenant)
{
	struct hosted *sandbox = calloc(1, sizeof *sandbox);
	if (!sandbox) {
		share_adjust(tenant, SHARE_SANDBOXES, -1);
		return NULL;
	}
	sandbox->tenant = tenant;
	sandbox->references = 1;
	sandbox->is_counted = true;
	pthread_mutex_init(&sandbox->lock, NULL);
	pthread_mutex_init(&sandbox->change_lock, NULL);
	list_init(&sandbox->commands);
	list_init(&sandbox->watchers);
	random_token(sandbox->id, sizeof sandbox->id);
	random_token(sandbox->token, sizeof sandbox->token);
	random_token(sandbox->traffic_token, sizeof sandbox->traffic_token);
	pthread_mutex_lock(&lock);
	sandbox->serial = ++last_serial;
	list_append(&all, &sandbox->link);
	pthread_mutex_unlock(&lock);
	return sandbox;
}

void hosted_hold(struct hosted *sandbox)
{
	pthread_mutex_lock(&lock);
	sandbox->references++;
	pthread_mutex_unlock(&lock);
}

/* Under the sandbox's lock. */
static void charge_use(struct hosted *sandbox, uint64_t memory_bytes, uint64_t processes)
{
	share_adjust(sandbox->tenant, SHARE_MEMORY, (int64_t)(memory_bytes - sandbox->memory_bytes));
	share_adjust(sandbox->tenant, SHARE_PROCESSES, (int64_t)(processes - sandbox->processes));
	sandbox->memory_bytes = memory_bytes;
	sandbox->processes = processes;
}

static void stop_counting(struct hosted *sandbox)
{
	pthread_mutex_lock(&sandbox->lock);
	if (sandbox->is_counted)
		share_adjust(sandbox->tenant, SHARE_SANDBOXES, -1);
	sandbox->is_counted = false;
	charge_use(sandbox, 0, 0);
	pthread_mutex_unlock(&sandbox->lock);
}

static void measure_volumes(const struct hosted *sandbox)
{
	for (size_t i = 0; i < sandbox->volumes.count; i++)
		storage_measure(sandbox->volumes.all[i]);
}

int hosted_share_disk(struct hosted *sandbox, struct glovebox_error *error)
{
	if (!sandbox->volumes.count)
		return 0;
	measure_volumes(sandbox);
	uint64_t room = storage_room(sandbox->tenant) / sandbox->volumes.count;
	struct outgoing request = {KEEPER_SET_ROOM, .body = &room, .body_size = sizeof room};
	return library_call(sandbox->handle, &request, NULL, 0, error);
}

void hosted_close_watcher(struct hosted *sandbox, struct watcher *watcher)
{
	pthread_mutex_lock(&sandbox->lock);
	sandbox->watcher_count--;
	pthread_mutex_unlock(&sandbox->lock);
	share_adjust(sandbox->tenant, SHARE_COMMANDS, -1);
	glovebox_watch_close(watcher->watch);
	free(watcher);
}

static void free_hosted(struct hosted *sandbox)
{
	share_adjust(sandbox->tenant, SHARE_COMMANDS, -(int64_t)sandbox->context_count);
	if (sandbox->interpreter)
		sandbox->free_interpreter(sandbox->interpreter);
	list_for_each (watcher, &sandbox->watchers, struct watcher, link)
		hosted_close_watcher(sandbox, watcher);
	glovebox_close(sandbox->handle);
	stop_counting(sandbox);
	words_free(&sandbox->volumes);
	json_decref(sandbox->order);
	json_decref(sandbox->network);
	json_decref(sandbox->internet_access);
	free(sandbox->idempotency_key);
	pthread_mutex_lock(&lock);
	list_remove(&sandbox->link);
	pthread_cond_broadcast(&one_was_freed);
	pthread_mutex_unlock(&lock);
	free(sandbox);
}

void hosted_release(struct hosted **sandbox)
{
	if (!*sandbox)
		return;
	pthread_mutex_lock(&lock);
	bool is_last = --(*sandbox)->references == 0;
	pthread_mutex_unlock(&lock);
	if (is_last)
		free_hosted(*sandbox);
	*sandbox = NULL;
}

static void unlist(struct hosted *sandbox)
{
	pthread_mutex_lock(&lock);
	sandbox->is_listed = false;
	pthread_mutex_unlock(&lock);
}

int hosted_destroy(struct hosted *sandbox, struct glovebox_error *error)
{
	unlist(sandbox);
	int result = glovebox_destroy(sandbox->handle, NULL, error);
	stop_counting(sandbox);
	measure_volumes(sandbox);
	return sandbox->volumes.count || serve_settings.options.sandbox.workspace_count ? result : 0;
}

void hosted_take_sample(struct hosted *sandbox)
{
	struct glovebox_usage usage = {.size = sizeof usage};
	if (atomic_exchange(&sandbox->is_being_sampled, true))
		return;
	int result = glovebox_usage(sandbox->handle, &usage, NULL);
	sandbox->is_being_sampled = false;
	if (result < 0)
		return;
	pthread_mutex_lock(&sandbox->lock);
	sandbox->samples[sandbox->sample_count++ % MAX_SAMPLES] =
		(struct sample){realtime_ms(), usage.cpu_ns, usage.memory_bytes, usage.disk_bytes};
	/* The sentry is not believed past its limit. It and the keeper count as one more process. */
	if (sandbox->is_counted)
		charge_use(sandbox, MIN(usage.memory_bytes, serve_settings.options.sandbox.memory_bytes),
			   (usage.processes + 1ULL) * HOST_TASKS_PER_PROCESS);
	pthread_mutex_unlock(&sandbox->lock);
}

/* Whether the sandbox is its tenant's largest user of that, and so the one to end. */
static bool is_largest(struct hosted *sandbox, enum resource resource)
{
	const struct hosted *largest = NULL;
	uint64_t most = 0;
	pthread_mutex_lock(&lock);
	list_for_each (other, &all, struct hosted, link) {
		if (other->tenant != sandbox->tenant)
			continue;
		pthread_mutex_lock(&other->lock);
		uint64_t use = resource == SHARE_MEMORY ? other->memory_bytes : other->processes;
		pthread_mutex_unlock(&other->lock);
		largest = use > most ? other : largest;
		most = MAX(use, most);
	}
	pthread_mutex_unlock(&lock);
	return largest == sandbox;
}

/* Each sandbox keeps to its own limits, but together a tenant's can pass its share. Returns of what, or NULL. */
static const char *find_overuse(struct hosted *sandbox)
{
	const struct tenant *tenant = sandbox->tenant;
	if (share_is_overdrawn(tenant, SHARE_MEMORY) && is_largest(sandbox, SHARE_MEMORY))
		return "memory (--max-memory-used)";
	if (share_is_overdrawn(tenant, SHARE_PROCESSES) && is_largest(sandbox, SHARE_PROCESSES))
		return "the host's processes";
	return NULL;
}

static void *mind(void *argument)
{
	AUTO_HOSTED struct hosted *sandbox = argument;
	struct glovebox_end end = {.size = sizeof end, .reason = "failed"};
	struct glovebox_error error;
	const char *overused = NULL;
	while (!overused && glovebox_wait(sandbox->handle, SAMPLE_EVERY_MS, &end, NULL) == -EAGAIN) {
		hosted_share_disk(sandbox, NULL);
		hosted_take_sample(sandbox);
		overused = find_overuse(sandbox);
	}
	if (overused)
		snprintf(end.message, sizeof end.message, "its tenant passed its share of %s", overused);
	bool lost_something = hosted_destroy(sandbox, &error) < 0;
	bool has_failed = lost_something || strcmp(end.reason, "failed") == 0;
	pthread_mutex_lock(&lock);
	totals[sandbox->tenant->index].failed += has_failed;
	unsaved_count += lost_something;
	pthread_mutex_unlock(&lock);
	if (has_failed || strcmp(end.reason, "destroyed") != 0)
		tell_user("sandbox %.*s of %s ended (%s): %s", LOGGED_ID_LENGTH, sandbox->id, sandbox->tenant->name,
			  end.reason, lost_something ? error.message : end.message);
	return NULL;
}

bool hosted_publish(struct hosted *sandbox)
{
	pthread_mutex_lock(&lock);
	bool is_published = !is_shutting_down && start_thread(mind, sandbox);
	sandbox->is_listed = is_published;
	sandbox->references += is_published;
	totals[sandbox->tenant->index].created += is_published;
	pthread_mutex_unlock(&lock);
	return is_published;
}

struct hosted *hosted_search(bool (*matches)(const struct hosted *sandbox, void *context), void *context)
{
	struct hosted *found = NULL;
	pthread_mutex_lock(&lock);
	list_for_each (sandbox, &all, struct hosted, link) {
		if (sandbox->is_listed && matches(sandbox, context)) {
			found = sandbox;
			found->references++;
			break;
		}
	}
	pthread_mutex_unlock(&lock);
	return found;
}

static bool has_id(const struct hosted *sandbox, void *id)
{
	return token_matches(id, sandbox->id);
}

struct hosted *hosted_find(const char *id)
{
	return hosted_search(has_id, (void *)id);
}

struct hosted **hosted_list(const struct tenant *tenant)
{
	size_t count = 0;
	pthread_mutex_lock(&lock);
	list_for_each (sandbox, &all, struct hosted, link)
		count++;
	struct hosted **found = calloc(count + 1, sizeof(struct hosted *)), **next = found;
	list_for_each (sandbox, &all, struct hosted, link) {
		if (found && sandbox->is_listed && sandbox->tenant == tenant) {
			sandbox->references++;
			*next++ = sandbox;
		}
	}
	pthread_mutex_unlock(&lock);
	return found;
}

int hosted_set_lifetime(struct hosted *sandbox, uint64_t seconds, bool only_lengthen, struct glovebox_error *error)
{
	int result = 0;
	pthread_mutex_lock(&sandbox->change_lock);
	int64_t end_ms = realtime_ms() + (int64_t)seconds * 1000;
	if (!only_lengthen || end_ms > sandbox->end_ms) {
		result = glovebox_set_timeout(sandbox->handle, seconds * 1000 ?: 1, error);
		if (!result)
			sandbox->end_ms = end_ms;
	}
	pthread_mutex_unlock(&sandbox->change_lock);
	return result;
}

struct hosted_totals hosted_totals(const struct tenant *tenant)
{
	pthread_mutex_lock(&lock);
	struct hosted_totals now = {.memory_bytes = share_held(tenant, SHARE_MEMORY)};
	for (size_t i = 0; i < tenant_count(); i++) {
		if (!tenant || tenant->index == i) {
			now.created += totals[i].created;
			now.failed += totals[i].failed;
		}
	}
	list_for_each (sandbox, &all, struct hosted, link)
		now.running += sandbox->is_listed && (!tenant || sandbox->tenant == tenant);
	pthread_mutex_unlock(&lock);
	return now;
}

static bool is_any(const struct hosted *sandbox, void *unused)
{
	return true;
}

static void *destroy_and_release(void *argument)
{
	AUTO_HOSTED struct hosted *sandbox = argument;
	hosted_destroy(sandbox, NULL);
	return NULL;
}

void hosted_shut_down(void)
{
	pthread_mutex_lock(&lock);
	is_shutting_down = true;
	pthread_mutex_unlock(&lock);
	for (struct hosted *sandbox; (sandbox = hosted_search(is_any, NULL));) {
		unlist(sandbox);
		if (!start_thread(destroy_and_release, sandbox))
			destroy_and_release(sandbox);
	}
}

uint64_t hosted_await_none(void)
{
	pthread_mutex_lock(&lock);
	while (!list_empty(&all))
		pthread_cond_wait(&one_was_freed, &lock);
	pthread_mutex_unlock(&lock);
	return unsaved_count;
}

#include "host/serve/hosted.h"

#include <stdlib.h>
#include <string.h>

#include "host/serve/settings.h"
#include "host/serve/tenants.h"
#include "host/serve/watches.h"

#define SAMPLE_EVERY_MS 5000
#define THREAD_STACK_BYTES (256 * 1024UL)

/* For these, and for the last members of every struct hosted. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t one_was_freed = PTHREAD_COND_INITIALIZER;
static struct list all = LIST_INIT(all); /* by serial */
static struct hosted_totals totals;
static uint64_t last_serial;
static bool is_shutting_down;

int64_t realtime_ms(void)
{
	struct timespec now;
	clock_gettime(CLOCK_REALTIME, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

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

static const char *find_refusal(const struct tenant *tenant)
{
	uint64_t count = 0, own = 0;
	list_for_each (sandbox, &all, struct hosted, link) {
		count += sandbox->is_counted;
		own += sandbox->is_counted && sandbox->tenant == tenant;
	}
	if (is_shutting_down)
		return "the service is shutting down";
	if (count >= serve_settings.max_sandboxes)
		return "the service has as many sandboxes as its --max-sandboxes allows; kill one first";
	if (serve_settings.max_per_tenant && own >= serve_settings.max_per_tenant)
		return "you have as many sandboxes as the service's --max-per-tenant allows; kill one first";
	if (serve_settings.max_memory && (count + 1) * serve_settings.sandbox_memory > serve_settings.max_memory)
		return "another sandbox would pass the service's --max-memory; kill one first";
	return NULL;
}

struct hosted *hosted_reserve(const struct tenant *tenant, const char **refusal)
{
	pthread_mutex_lock(&lock);
	*refusal = find_refusal(tenant);
	struct hosted *sandbox = *refusal ? NULL : calloc(1, sizeof *sandbox);
	if (sandbox) {
		sandbox->tenant = tenant;
		sandbox->serial = ++last_serial;
		sandbox->references = 1;
		sandbox->is_counted = true;
		list_append(&all, &sandbox->link);
	}
	pthread_mutex_unlock(&lock);
	if (!sandbox) {
		*refusal = *refusal ?: "the service is out of memory";
		return NULL;
	}
	pthread_mutex_init(&sandbox->lock, NULL);
	pthread_mutex_init(&sandbox->change_lock, NULL);
	list_init(&sandbox->commands);
	list_init(&sandbox->watchers);
	random_token(sandbox->id, sizeof sandbox->id);
	random_token(sandbox->token, sizeof sandbox->token);
	random_token(sandbox->traffic_token, sizeof sandbox->traffic_token);
	return sandbox;
}

void hosted_hold(struct hosted *sandbox)
{
	pthread_mutex_lock(&lock);
	sandbox->references++;
	pthread_mutex_unlock(&lock);
}

static void free_hosted(struct hosted *sandbox)
{
	if (sandbox->interpreter)
		sandbox->free_interpreter(sandbox->interpreter);
	close_watchers(sandbox);
	glovebox_close(sandbox->handle);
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

static void unlist(struct hosted *sandbox, bool is_gone)
{
	pthread_mutex_lock(&lock);
	sandbox->is_listed = false;
	sandbox->is_counted &= !is_gone;
	pthread_mutex_unlock(&lock);
}

int hosted_destroy(struct hosted *sandbox, struct glovebox_error *error)
{
	unlist(sandbox, false);
	int result = glovebox_destroy(sandbox->handle, NULL, error);
	unlist(sandbox, true);
	return result;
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
	pthread_mutex_unlock(&sandbox->lock);
}

static void *mind(void *argument)
{
	AUTO_HOSTED struct hosted *sandbox = argument;
	struct glovebox_end end = {.size = sizeof end, .reason = "failed"};
	struct glovebox_error error;
	while (glovebox_wait(sandbox->handle, SAMPLE_EVERY_MS, &end, NULL) == -EAGAIN)
		hosted_take_sample(sandbox);
	bool lost_something = hosted_destroy(sandbox, &error) < 0;
	bool has_failed = lost_something || strcmp(end.reason, "failed") == 0;
	pthread_mutex_lock(&lock);
	totals.failed += has_failed;
	pthread_mutex_unlock(&lock);
	if (has_failed || strcmp(end.reason, "destroyed") != 0)
		tell_user("sandbox %s of %s ended (%s): %s", sandbox->id, sandbox->tenant->name, end.reason,
			  lost_something ? error.message : end.message);
	return NULL;
}

bool hosted_publish(struct hosted *sandbox)
{
	pthread_mutex_lock(&lock);
	bool is_published = !is_shutting_down && start_thread(mind, sandbox);
	sandbox->is_listed = is_published;
	sandbox->references += is_published;
	totals.created += is_published;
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

struct hosted_totals hosted_totals(void)
{
	pthread_mutex_lock(&lock);
	struct hosted_totals now = totals;
	list_for_each (sandbox, &all, struct hosted, link) {
		if (!sandbox->is_listed)
			continue;
		now.running++;
		pthread_mutex_lock(&sandbox->lock);
		now.memory_bytes +=
			sandbox->samples[(sandbox->sample_count + MAX_SAMPLES - 1) % MAX_SAMPLES].memory_bytes;
		pthread_mutex_unlock(&sandbox->lock);
	}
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
		unlist(sandbox, false);
		if (!start_thread(destroy_and_release, sandbox))
			destroy_and_release(sandbox);
	}
}

void hosted_await_none(void)
{
	pthread_mutex_lock(&lock);
	while (!list_empty(&all))
		pthread_cond_wait(&one_was_freed, &lock);
	pthread_mutex_unlock(&lock);
}

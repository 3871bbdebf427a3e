/* The control plane's routes for sandboxes. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "host/cmd/serve/api/routes.h"
#include "host/cmd/serve/http/wire.h"
#include "host/cmd/serve/state/hosted.h"
#include "host/cmd/serve/state/settings.h"

#define MEBIBYTE_BITS 20
#define PAGE_LENGTH 100
#define FRESH_SAMPLE_MS 1000

static bool reply_no_sandbox(struct request *request)
{
	return reply_error(request, 404, "there is no sandbox '%s'; it may have ended", request->captured);
}

/* Another tenant's is as absent as one that never was. */
static bool find_own(struct request *request)
{
	request->sandbox = hosted_find(request->captured);
	if (request->sandbox && request->sandbox->tenant != request->tenant)
		hosted_release(&request->sandbox);
	return request->sandbox || reply_no_sandbox(request);
}

static bool succeeded(struct request *request, int result, const struct glovebox_error *error)
{
	return !result || (result == -ESHUTDOWN ? reply_no_sandbox(request) : reply_failure(request, error));
}

static json_t *describe(struct hosted *sandbox)
{
	json_t *metadata = json_object_get(sandbox->order, "metadata");
	json_t *mounts = json_object_get(sandbox->order, "volumeMounts");
	pthread_mutex_lock(&sandbox->lock);
	json_t *info = json_pack(
		"{ss ss ss ss ss so so so sI sI sI sO* sO* sO* sO* s{ss sb}}", "sandboxID", sandbox->id, "templateID",
		sandbox->template_name, "clientID", "glovebox", "envdVersion", AGENT_VERSION, "state", "running",
		"domain", json_lossy(serve_settings.domain), "startedAt", json_time(sandbox->started_ms), "endAt",
		json_time(sandbox->end_ms), "cpuCount", (json_int_t)sandbox_cpus(&serve_settings.options.sandbox),
		"memoryMB", (json_int_t)(serve_settings.options.sandbox.memory_bytes >> MEBIBYTE_BITS), "diskSizeMB",
		(json_int_t)(serve_settings.options.sandbox.disk_bytes >> MEBIBYTE_BITS), "metadata",
		json_is_object(metadata) ? metadata : NULL, "volumeMounts", json_is_array(mounts) ? mounts : NULL,
		"network", json_is_object(sandbox->network) ? sandbox->network : NULL, "allowInternetAccess",
		sandbox->internet_access, "lifecycle", "onTimeout", "kill", "autoResume", false);
	pthread_mutex_unlock(&sandbox->lock);
	return info;
}

static void get_info(struct request *request)
{
	if (find_own(request))
		reply_json(request, 200, describe(request->sandbox));
}

static void kill_sandbox(struct request *request)
{
	struct glovebox_error error;
	if (!find_own(request))
		return;
	if (hosted_destroy(request->sandbox, &error) < 0)
		reply_host_failure(request, 500,
				   "the sandbox has ended, but its last changes to a volume were not saved",
				   error.message);
	else
		reply_empty(request, 204);
}

static bool change_lifetime(struct request *request, bool only_lengthen)
{
	struct glovebox_error error;
	uint64_t seconds = only_lengthen ? serve_settings.default_seconds : UINT64_MAX;
	json_auto_t *body = receive_json(request);
	if (!body || !take_lifetime(request, body, &seconds))
		return false;
	if (seconds == UINT64_MAX)
		return reply_error(request, 400, "the request needs a timeout, in seconds");
	return find_own(request) &&
	       succeeded(request, hosted_set_lifetime(request->sandbox, seconds, only_lengthen, &error), &error);
}

static void connect_sandbox(struct request *request)
{
	if (change_lifetime(request, true))
		reply_json(request, 200, describe_handle(request->sandbox));
}

static void set_timeout(struct request *request)
{
	if (change_lifetime(request, false))
		reply_empty(request, 204);
}

static void set_network(struct request *request)
{
	request->body_limit = MIN(request->body_limit, MAX_ORDER_BYTES);
	json_auto_t *rules = receive_json(request);
	if (!rules || !find_own(request))
		return;
	struct hosted *sandbox = request->sandbox;
	const json_t *public_ports = json_object_get(rules, "allowPublicTraffic");
	if (json_is_boolean(public_ports) && json_is_true(public_ports) != sandbox->has_public_ports) {
		reply_error(request, 400, "allowPublicTraffic can be set only when a sandbox is created");
		return;
	}
	json_t *internet_access = json_object_get(rules, "allow_internet_access");
	pthread_mutex_lock(&sandbox->change_lock);
	if (apply_network_rules(request, internet_access, rules, sandbox->handle)) {
		pthread_mutex_lock(&sandbox->lock);
		json_decref(sandbox->network);
		json_decref(sandbox->internet_access);
		sandbox->network =
			json_pack("{sO* sO* sb}", "allowOut", json_object_get(rules, "allowOut"), "denyOut",
				  json_object_get(rules, "denyOut"), "allowPublicTraffic", sandbox->has_public_ports);
		sandbox->internet_access = json_incref(internet_access);
		pthread_mutex_unlock(&sandbox->lock);
		reply_empty(request, 204);
	}
	pthread_mutex_unlock(&sandbox->change_lock);
}

static json_t *describe_sample(const struct sample *sample, const struct sample *before)
{
	double busy_ms = (double)(sample->cpu_ns - MIN(before->cpu_ns, sample->cpu_ns)) / 1e6;
	double share = busy_ms / (double)MAX(sample->at_ms - before->at_ms, 1) /
		       (double)sandbox_cpus(&serve_settings.options.sandbox);
	return json_pack("{so sI sI sf sI sI si sI sI}", "timestamp", json_time(sample->at_ms), "timestampUnix",
			 (json_int_t)(sample->at_ms / 1000), "cpuCount",
			 (json_int_t)sandbox_cpus(&serve_settings.options.sandbox), "cpuUsedPct", 100 * MIN(share, 1),
			 "memUsed", (json_int_t)sample->memory_bytes, "memTotal",
			 (json_int_t)serve_settings.options.sandbox.memory_bytes, "memCache", 0, "diskUsed",
			 (json_int_t)sample->disk_bytes, "diskTotal",
			 (json_int_t)serve_settings.options.sandbox.disk_bytes);
}

static void get_metrics(struct request *request)
{
	uint64_t start = 0, end = INT64_MAX;
	if (!query_count(request, "start", INT64_MAX, &start) || !query_count(request, "end", INT64_MAX, &end)) {
		reply_error(request, 400, "start and end must be seconds since 1970");
		return;
	}
	if (!find_own(request))
		return;
	struct hosted *sandbox = request->sandbox;
	pthread_mutex_lock(&sandbox->lock);
	int64_t last_ms = sandbox->samples[(sandbox->sample_count + MAX_SAMPLES - 1) % MAX_SAMPLES].at_ms;
	pthread_mutex_unlock(&sandbox->lock);
	if (realtime_ms() - last_ms >= FRESH_SAMPLE_MS)
		hosted_take_sample(sandbox);
	json_t *list = json_array();
	pthread_mutex_lock(&sandbox->lock);
	/* The oldest in a full ring serves only as the one before the next. */
	for (size_t i = sandbox->sample_count - MIN(sandbox->sample_count, MAX_SAMPLES - 1); i < sandbox->sample_count;
	     i++) {
		const struct sample *sample = &sandbox->samples[i % MAX_SAMPLES], birth = {sandbox->started_ms};
		if (sample->at_ms / 1000 >= start && sample->at_ms / 1000 <= end)
			json_array_append_new(
				list, describe_sample(sample, i ? &sandbox->samples[(i - 1) % MAX_SAMPLES] : &birth));
	}
	pthread_mutex_unlock(&sandbox->lock);
	reply_json(request, 200, list);
}

struct filter {
	json_t *metadata;
	const char *template_name, *state;
	uint64_t limit, last_serial; /* of the page before, or 0 */
	int64_t started_after_ms;
	bool is_oldest_first;
};

/* The SDKs encode each name and value twice more than the query needs. */
static bool parse_metadata_filter(const char *given, json_t *wanted)
{
	char *copy = strdup(given), *rest = copy;
	bool ok = copy != NULL;
	while (ok && rest && *rest) {
		char *value = strsep(&rest, "&"), *name = strsep(&value, "=");
		for (int round = 0; round < 2; round++)
			ok = ok && decode_percents(name) && decode_percents(value);
		ok = ok && json_object_set_new(wanted, name, json_string(value)) == 0;
	}
	free(copy);
	return ok;
}

static bool parse_moment(const char *text, int64_t *milliseconds)
{
	struct tm parts = {0};
	char *rest = strptime(text, "%Y-%m-%dT%H:%M:%S", &parts);
	double fraction = rest && *rest == '.' ? strtod(rest, &rest) : 0;
	rest = rest && fraction < 1 ? strptime(rest, "%z", &parts) : NULL;
	if (!rest || *rest)
		return false;
	long offset = parts.tm_gmtoff;
	*milliseconds = (timegm(&parts) - offset) * 1000 + (int64_t)(fraction * 1000 + 0.5);
	return true;
}

static bool parse_filter(struct request *request, struct filter *filter)
{
	const char *after = http_query(request, "startedAfter");
	filter->template_name = http_query(request, "template");
	filter->state = http_query(request, "state");
	filter->is_oldest_first = strcmp(http_query(request, "order") ?: "", "asc") == 0;
	return (parse_metadata_filter(http_query(request, "metadata") ?: "", filter->metadata) &&
		query_count(request, "limit", INT32_MAX, &filter->limit) && filter->limit &&
		query_count(request, "nextToken", INT64_MAX, &filter->last_serial) &&
		(!after || parse_moment(after, &filter->started_after_ms))) ||
	       reply_error(request, 400, "the metadata, limit, nextToken or startedAfter of the query is malformed");
}

static bool passes(const struct hosted *sandbox, const struct filter *filter)
{
	const char *name;
	json_t *value;
	json_object_foreach(filter->metadata, name, value)
	{
		if (!json_equal(value, json_object_get(json_object_get(sandbox->order, "metadata"), name)))
			return false;
	}
	if (filter->last_serial &&
	    (filter->is_oldest_first ? sandbox->serial <= filter->last_serial : sandbox->serial >= filter->last_serial))
		return false;
	return (!filter->state || strstr(filter->state, "running")) &&
	       sandbox->started_ms >= filter->started_after_ms &&
	       (!filter->template_name || strcmp(filter->template_name, sandbox->template_name) == 0);
}

static void list_some(struct request *request, uint64_t default_limit)
{
	json_auto_t *metadata = json_object();
	struct filter filter = {metadata, .limit = default_limit};
	if (!parse_filter(request, &filter))
		return;
	struct hosted **all = hosted_list(request->tenant);
	json_t *page = all ? json_array() : NULL;
	size_t count = 0;
	char token[32] = "";
	while (all && all[count])
		count++;
	for (size_t i = 0; i < count; i++) {
		AUTO_HOSTED struct hosted *sandbox = all[filter.is_oldest_first ? i : count - 1 - i];
		if (!passes(sandbox, &filter))
			continue;
		if (json_array_size(page) == filter.limit) {
			http_add_header(request, "X-Next-Token", token);
		} else {
			json_array_append_new(page, describe(sandbox));
			snprintf(token, sizeof token, "%" PRIu64, sandbox->serial);
		}
	}
	free(all);
	reply_json(request, 200, page);
}

static void list_page(struct request *request)
{
	list_some(request, PAGE_LENGTH);
}

static void list_all(struct request *request)
{
	list_some(request, UINT64_MAX);
}

static void refuse_missing_feature(struct request *request)
{
	reply_error(request, 501, "glovebox does not offer pause, resume, fork or snapshots; keep files in a volume");
}

const struct route control_routes[] = {
	{"POST", "/v2/sandboxes", create_sandbox},
	{"POST", "/sandboxes", create_sandbox},
	{"GET", "/v2/sandboxes", list_page},
	{"GET", "/sandboxes", list_all},
	{"GET", "/sandboxes/*", get_info},
	{"DELETE", "/sandboxes/*", kill_sandbox},
	{"POST", "/v2/sandboxes/*/connect", connect_sandbox},
	{"POST", "/sandboxes/*/connect", connect_sandbox},
	{"POST", "/sandboxes/*/timeout", set_timeout},
	{"PUT", "/sandboxes/*/network", set_network},
	{"GET", "/sandboxes/*/metrics", get_metrics},
	{"POST", "/sandboxes/*/pause", refuse_missing_feature},
	{"POST", "/sandboxes/*/resume", refuse_missing_feature},
	{"POST", "/sandboxes/*/fork", refuse_missing_feature},
	{"POST", "/sandboxes/*/snapshots", refuse_missing_feature},
	{NULL},
};

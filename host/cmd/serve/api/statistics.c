/* The log line of each request, and the counters of /metrics. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "host/cmd/serve/api/routes.h"
#include "host/cmd/serve/state/hosted.h"
#include "host/cmd/serve/state/settings.h"
#include "host/cmd/serve/state/tenants.h"

#define STATUS_COUNT 1000

struct counters {
	_Atomic uint64_t by_status[STATUS_COUNT], milliseconds;
};

static struct counters all_counters, *tenants_counters;

bool statistics_start(struct problem *problem)
{
	tenants_counters = calloc(tenant_count(), sizeof *tenants_counters);
	return tenants_counters || problem_set(problem, "out of memory");
}

/* The result is one word, with only the start of anything that could be an id, a token or a key. */
static void copy_for_log(char *to, size_t capacity, const char *text)
{
	size_t size = 0;
	while (*text && size + LOGGED_ID_LENGTH + sizeof "..." <= capacity) {
		unsigned char byte = *text;
		size_t digits = strspn(text, "0123456789abcdefABCDEF");
		if (digits >= HOSTED_ID_SIZE / 2) {
			size += snprintf(to + size, capacity - size, "%.*s...", LOGGED_ID_LENGTH, text);
			text += digits;
		} else {
			size += snprintf(to + size, capacity - size,
					 byte > ' ' && byte <= '~' && byte != '"' ? "%c" : "%%%02X", byte);
			text++;
		}
	}
	to[size] = '\0';
}

static void count_request(struct counters *counters, unsigned status, int64_t milliseconds)
{
	counters->by_status[status % STATUS_COUNT]++;
	counters->milliseconds += milliseconds;
}

void record_request(const struct request *request, int64_t milliseconds)
{
	char method[32], path[512], now[32];
	struct tm parts;
	unsigned status = request->status ?: STATUS_ABANDONED;
	const struct tenant *tenant = request->sandbox ? request->sandbox->tenant : request->tenant;
	count_request(&all_counters, status, milliseconds);
	if (request->payer)
		count_request(&tenants_counters[request->payer->index], status, milliseconds);
	copy_for_log(method, sizeof method, request->method);
	copy_for_log(path, sizeof path, request->path);
	strftime(now, sizeof now, "%FT%TZ", gmtime_r(&(time_t){time(NULL)}, &parts));
	tell_user("%s %s %s %.*s %s %s %u %" PRId64 "ms", now, request->peer, tenant ? tenant->name : "-",
		  LOGGED_ID_LENGTH, request->sandbox ? request->sandbox->id : "-", method, path, status, milliseconds);
}

static void print_heading(FILE *out, const char *name, const char *type, const char *help)
{
	fprintf(out, "# HELP glovebox_%s %s.\n# TYPE glovebox_%s %s\n", name, help, name, type);
}

static void print_metric(FILE *out, const char *name, const char *type, const char *help, uint64_t value)
{
	print_heading(out, name, type, help);
	fprintf(out, "glovebox_%s %" PRIu64 "\n", name, value);
}

/* NULL stands for all tenants together. */
static void print_metrics(FILE *out, const struct tenant *tenant)
{
	const struct counters *counters = tenant ? &tenants_counters[tenant->index] : &all_counters;
	struct hosted_totals totals = hosted_totals(tenant);
	print_metric(out, "sandboxes", "gauge", "Sandboxes that are up", totals.running);
	print_metric(out, "sandboxes_limit", "gauge", "The most that may be up", serve_settings.max_sandboxes);
	print_metric(out, "sandboxes_created_total", "counter", "Sandboxes made", totals.created);
	print_metric(out, "sandboxes_failed_total", "counter", "Sandboxes that crashed or lost data", totals.failed);
	print_metric(out, "memory_reserved_bytes", "gauge", "The sandboxes' memory limits together",
		     totals.running * serve_settings.options.sandbox.memory_bytes);
	print_metric(out, "memory_used_bytes", "gauge", "What they used when last sampled", totals.memory_bytes);
	print_metric(out, "connections", "gauge", "Open connections",
		     tenant ? share_held(tenant, SHARE_REQUESTS) : http_connection_count());
	print_metric(out, "volumes_bytes", "gauge", "What volumes take on the disk", share_held(tenant, SHARE_STORAGE));
	print_heading(out, "request_seconds_total", "counter", "Time spent in requests that have ended");
	fprintf(out, "glovebox_request_seconds_total %.3f\n", (double)counters->milliseconds / 1000);
	print_heading(out, "requests_total", "counter", "Requests that have ended");
	for (unsigned status = 0; status < STATUS_COUNT; status++)
		if (counters->by_status[status])
			fprintf(out, "glovebox_requests_total{status=\"%u\"} %" PRIu64 "\n", status,
				(uint64_t)counters->by_status[status]);
}

void reply_statistics(struct request *request)
{
	char *text = NULL;
	size_t size = 0;
	FILE *out = open_memstream(&text, &size);
	bool sees_all = tenant_count() == 1 || strcmp(request->tenant->name, DEFAULT_TENANT) == 0;
	if (out)
		print_metrics(out, sees_all ? NULL : request->tenant);
	bool is_whole = out && fclose(out) == 0;
	http_answer(request, is_whole ? 200 : 500, "text/plain; version=0.0.4", text, size);
}

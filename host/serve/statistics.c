/* The log line of each request, and the counters of /metrics. */
#include <inttypes.h>
#include <stdio.h>

#include "host/serve/hosted.h"
#include "host/serve/routes.h"
#include "host/serve/settings.h"
#include "host/serve/tenants.h"

#define STATUS_COUNT 1000
/* For a client that left before there was an answer, as nginx has it. */
#define STATUS_ABANDONED 499

static _Atomic uint64_t requests_by_status[STATUS_COUNT], request_milliseconds;

/* Up to any query, which may hold a signature. The result is one word. */
static void copy_for_log(char *to, size_t capacity, const char *text)
{
	size_t size = 0;
	for (const unsigned char *at = (const unsigned char *)text; *at && *at != '?' && size + 4 <= capacity; at++)
		size += snprintf(to + size, capacity - size, *at > ' ' && *at <= '~' && *at != '"' ? "%c" : "%%%02X",
				 *at);
	to[size] = '\0';
}

void record_request(const struct request *request, int64_t milliseconds)
{
	char method[32], path[512], now[32];
	struct tm parts;
	unsigned status = request->status ?: STATUS_ABANDONED;
	const struct tenant *tenant = request->sandbox ? request->sandbox->tenant : request->tenant;
	requests_by_status[status % STATUS_COUNT]++;
	request_milliseconds += milliseconds;
	copy_for_log(method, sizeof method, request->method);
	copy_for_log(path, sizeof path, request->target);
	strftime(now, sizeof now, "%FT%TZ", gmtime_r(&(time_t){time(NULL)}, &parts));
	tell_user("%s %s %s %s %s %s %u %" PRId64 "ms", now, request->peer, tenant ? tenant->name : "-",
		  request->sandbox ? request->sandbox->id : "-", method, path, status, milliseconds);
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

static void print_metrics(FILE *out)
{
	struct hosted_totals totals = hosted_totals();
	print_metric(out, "sandboxes", "gauge", "Sandboxes that are up", totals.running);
	print_metric(out, "sandboxes_limit", "gauge", "The most that may be up", serve_settings.max_sandboxes);
	print_metric(out, "sandboxes_created_total", "counter", "Sandboxes made", totals.created);
	print_metric(out, "sandboxes_failed_total", "counter", "Sandboxes that crashed or lost data", totals.failed);
	print_metric(out, "memory_reserved_bytes", "gauge", "The sandboxes' memory limits together",
		     totals.running * serve_settings.sandbox_memory);
	print_metric(out, "memory_used_bytes", "gauge", "What they used when last sampled", totals.memory_bytes);
	print_metric(out, "connections", "gauge", "Open connections", http_connection_count());
	print_heading(out, "request_seconds_total", "counter", "Time spent in requests that have ended");
	fprintf(out, "glovebox_request_seconds_total %.3f\n", (double)request_milliseconds / 1000);
	print_heading(out, "requests_total", "counter", "Requests that have ended");
	for (unsigned status = 0; status < STATUS_COUNT; status++)
		if (requests_by_status[status])
			fprintf(out, "glovebox_requests_total{status=\"%u\"} %" PRIu64 "\n", status,
				(uint64_t)requests_by_status[status]);
}

void reply_statistics(struct request *request)
{
	char *text = NULL;
	size_t size = 0;
	FILE *out = open_memstream(&text, &size);
	if (out)
		print_metrics(out);
	bool is_whole = out && fclose(out) == 0;
	http_answer(request, is_whole ? 200 : 500, "text/plain; version=0.0.4", text, size);
}

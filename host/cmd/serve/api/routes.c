#include "host/cmd/serve/api/routes.h"

#include <string.h>
#include <unistd.h>

#include "host/base/words.h"
#include "host/client/client.h"
#include "host/cmd/serve/http/wire.h"
#include "host/cmd/serve/state/hosted.h"
#include "host/cmd/serve/state/settings.h"
#include "host/cmd/serve/state/tenants.h"

enum { AGENT_PORT = 49983, INTERPRETER_PORT = 49999 };

/* A sandbox that answers this soon is heard out, also for a client that has closed its side. */
#define PROMPT_ANSWER_MS 1000
#define LEAST_SANDBOX_TIMEOUT_MS 60000

static _Thread_local struct request *current_request;

int await_sandbox(int fd, short events, struct glovebox_error *error)
{
	struct pollfd awaited = {fd, events};
	int wait_ms = (int)MAX(serve_settings.client_timeout_ms, LEAST_SANDBOX_TIMEOUT_MS);
	int ready = TEMP_FAILURE_RETRY(poll(&awaited, 1, current_request ? PROMPT_ANSWER_MS : wait_ms));
	if (!ready && current_request)
		ready = http_wait(current_request, &awaited, 1, wait_ms);
	if (ready < 0)
		return library_fail(error, ECANCELED, "the client has left");
	return ready ? 0 : library_fail(error, ETIMEDOUT, "the sandbox did not answer in time");
}

bool admit_request(struct request *request, const struct tenant *tenant)
{
	request->payer = tenant;
	return request_hold(request, SHARE_REQUESTS, 1) &&
	       (http_admit(request) || reply_error(request, STATUS_ABANDONED, "the connection was closed"));
}

void finish_request(struct request *request)
{
	for (enum resource resource = 0; resource < RESOURCE_COUNT; resource++)
		request_release(request, resource);
}

static void reply_healthy(struct request *request)
{
	reply_json(request, 200, json_pack("{ss}", "status", "ok"));
}

static void reply_running(struct request *request)
{
	if (glovebox_wait(request->sandbox->handle, 0, &(struct glovebox_end){sizeof(struct glovebox_end)}, NULL) ==
	    -EAGAIN)
		reply_empty(request, 204);
	else
		reply_sandbox_gone(request);
}

static const struct route health_routes[] = {{"GET", "/health", reply_healthy}, {NULL}};
static const struct route operator_routes[] = {{"GET", "/metrics", reply_statistics}, {NULL}};
static const struct route sandbox_health_routes[] = {{"GET", "/health", reply_running}, {NULL}};

static const struct route *const keyless_tables[] = {health_routes, volume_content_routes, NULL};
static const struct route *const control_tables[] = {control_routes, volume_routes, operator_routes, NULL};
static const struct route *const agent_tables[] = {process_routes,  filesystem_routes,	   watch_routes,
						   transfer_routes, sandbox_health_routes, NULL};
static const struct route *const interpreter_tables[] = {interpreter_routes, sandbox_health_routes, NULL};

static bool matches(struct request *request, const char *pattern)
{
	const char *path = request->path;
	for (; *pattern; pattern++) {
		size_t length = strcspn(path, "/");
		if (*pattern != '*') {
			if (*path++ != *pattern)
				return false;
		} else if (!length || length >= sizeof request->captured) {
			return false;
		} else {
			*(char *)mempcpy(request->captured, path, length) = '\0';
			path += length;
		}
	}
	return !*path;
}

static const struct route *find_route(struct request *request, const struct route *const *tables)
{
	for (; *tables; tables++)
		for (const struct route *route = *tables; route->method; route++)
			if (strcmp(route->method, request->method) == 0 && matches(request, route->pattern))
				return route;
	return NULL;
}

static void refuse_unknown_route(struct request *request)
{
	static const struct {
		const char *path, *feature;
	} missing[] = {
		{"/templates", "template builds; a template is an image: see 'glovebox image --help'"},
		{"/v2/templates", "template builds; a template is an image: see 'glovebox image --help'"},
		{"/v3/templates", "template builds; a template is an image: see 'glovebox image --help'"},
		{"/snapshots", "snapshots"},
		{"/secrets", "secrets over its API; pass envs, or start the service with --secret"},
		{"/process.Process/", "that call"},
		{"/filesystem.Filesystem/", "that call"},
	};
	for (size_t i = 0; i < ARRAY_SIZE(missing); i++) {
		if (starts_with(request->path, missing[i].path)) {
			reply_error(request, 501, "glovebox does not offer %s", missing[i].feature);
			return;
		}
	}
	reply_error(request, 404, "there is no route %s %s", request->method, request->path);
}

static void follow(struct request *request, const struct route *route)
{
	const char *type = http_header(request, "Content-Type") ?: "";
	if (!route) {
		refuse_unknown_route(request);
	} else if (route->dialect != DIALECT_REST && !strstr(type, "json")) {
		reply_error(request, 415, "RPCs must use the JSON codec");
	} else {
		request->dialect = route->dialect;
		route->handle(request);
	}
}

const char *bearer_token(struct request *request)
{
	const char *value = http_header(request, "Authorization");
	return value && strncasecmp(value, "Bearer ", strlen("Bearer ")) == 0 ? value + strlen("Bearer ") : NULL;
}

static void route_to_control_plane(struct request *request)
{
	const struct route *route = find_route(request, keyless_tables);
	if (!route)
		request->tenant = tenant_with_key(http_header(request, "X-API-Key") ?: bearer_token(request));
	if (!route && !request->tenant)
		reply_error(request, 401, "the API key is missing or wrong; set E2B_API_KEY to one of the service's");
	else if (route || admit_request(request, request->tenant))
		follow(request, route ?: find_route(request, control_tables));
}

static bool is_signed_transfer(struct request *request)
{
	return strcmp(request->path, "/files") == 0 && http_query(request, "signature");
}

static bool shows_token(struct request *request, uint16_t port)
{
	const struct hosted *sandbox = request->sandbox;
	if (token_matches(http_header(request, "X-Access-Token"), sandbox->token))
		return true;
	if (port == AGENT_PORT)
		return is_signed_transfer(request) && is_signed_by(request, sandbox);
	/* The SDKs show only the traffic token when they manage contexts. It is also given out to visitors of ports. */
	bool is_about_contexts = starts_with(request->path, "/contexts");
	if (token_matches(http_header(request, "E2B-Traffic-Access-Token"), sandbox->traffic_token))
		return port != INTERPRETER_PORT || is_about_contexts;
	return false;
}

static void route_to_sandbox(struct request *request, uint16_t port)
{
	if (port == AGENT_PORT &&
	    (starts_with(request->path, "/process.") || starts_with(request->path, "/filesystem.")))
		request->dialect = DIALECT_RPC;
	if (!request->sandbox) {
		reply_sandbox_gone(request);
		return;
	}
	bool is_visit = port != AGENT_PORT && port != INTERPRETER_PORT, has_token = shows_token(request, port);
	if (!has_token && !is_visit) {
		reply_error(request, 401, "the sandbox's token or the URL's signature is missing or wrong");
		return;
	}
	if (!has_token && !request->sandbox->has_public_ports) {
		reply_error(
			request, 403,
			"the sandbox's ports are not public; send its trafficAccessToken as E2B-Traffic-Access-Token");
		return;
	}
	request->payer = request->sandbox->tenant;
	if ((!has_token && !request_hold(request, SHARE_VISITS, 1)) || !admit_request(request, request->payer))
		return;
	atomic_uint *in_progress = is_visit ? &request->sandbox->visits : &request->sandbox->requests;
	if ((*in_progress)++ >= MAX_REQUESTS_PER_SANDBOX)
		reply_error(request, 429, "the sandbox has %d requests in progress", MAX_REQUESTS_PER_SANDBOX);
	else if (!is_visit)
		follow(request, find_route(request, port == AGENT_PORT ? agent_tables : interpreter_tables));
	else
		forward_to_port(request, port);
	(*in_progress)--;
}

static void dispatch(struct request *request)
{
	char id[HOSTED_ID_SIZE];
	uint16_t port = 0;
	uint64_t named_port = AGENT_PORT;
	const char *named_id = http_header(request, "E2b-Sandbox-Id");
	const char *port_text = http_header(request, "E2b-Sandbox-Port");
	if (request->is_ambiguous) {
		reply_error(request, 400, "the request's head is malformed, or gives its body's length in two ways");
	} else if (named_id && port_text && (!parse_digits(port_text, UINT16_MAX, &named_port) || !named_port)) {
		reply_error(request, 400, "E2b-Sandbox-Port is not a port");
	} else if (named_id) {
		request->sandbox = hosted_find(named_id);
		route_to_sandbox(request, named_port);
	} else if (parse_sandbox_host(http_header(request, "Host"), &port, id, sizeof id) &&
		   strlen(id) == HOSTED_ID_SIZE - 1) {
		request->sandbox = hosted_find(id);
		route_to_sandbox(request, port);
	} else if (!is_signed_transfer(request)) {
		route_to_control_plane(request);
	} else if ((request->sandbox = find_signer(request))) {
		route_to_sandbox(request, AGENT_PORT);
	} else {
		reply_error(request, 401, "the URL's signature is wrong, or its sandbox has ended");
	}
}

void route_request(struct request *request)
{
	int64_t start = monotonic_ms();
	request->body_limit = serve_settings.max_body;
	current_request = request;
	dispatch(request);
	current_request = NULL;
	record_request(request, monotonic_ms() - start);
	hosted_release(&request->sandbox);
}

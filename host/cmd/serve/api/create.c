/* Making a sandbox from a request and the operator's options. */
#include <stdlib.h>
#include <string.h>

#include "host/client/client.h"
#include "host/cmd/serve/api/routes.h"
#include "host/cmd/serve/api/turns.h"
#include "host/cmd/serve/api/volumes.h"
#include "host/cmd/serve/state/hosted.h"
#include "host/cmd/serve/state/settings.h"
#include "host/image/store.h"

#define DEFAULT_TEMPLATE "base"
#define STOCK_USER "user"
#define BAD_ORDER \
	"the sandbox could not be made; check its envVars, and that each volume is free and mounted once, " \
	"at a path of its own below /"
/* The oldest that is known to send allowPublicTraffic only when asked to. */
#define EXACT_PYTHON_SDK "2.68.1"

/* options is a copy of the operator's. Without an image, commands run as the user that E2B's sandboxes have. */
static struct glovebox *start_sandbox(struct run_options *options, struct glovebox_error *error,
				      struct problem *problem)
{
	struct words words = {0};
	struct glovebox *sandbox = NULL;
	if (!options->user && !options->image)
		options->user = STOCK_USER;
	if (options_to_words(options, &words, problem))
		sandbox = glovebox_create(
			&(struct glovebox_config){sizeof(struct glovebox_config), (const char **)words.all}, error);
	words_free(&words);
	return sandbox;
}

bool try_sandbox_options(struct problem *problem)
{
	struct run_options options = serve_settings.options;
	struct glovebox_error error = {0};
	struct glovebox *sandbox = start_sandbox(&options, &error, problem);
	if (!sandbox)
		return problem_set(problem, "%s", error.message);
	glovebox_close(sandbox);
	return true;
}

bool take_lifetime(struct request *request, const json_t *body, uint64_t *seconds)
{
	return json_count_at(body, "timeout", serve_settings.max_seconds, seconds) ||
	       reply_error(request, 400,
			   "timeout must be whole seconds, and at most the service's --max-timeout of %llu",
			   (unsigned long long)serve_settings.max_seconds);
}

static bool is_given(const json_t *value)
{
	return value && !json_is_null(value);
}

static bool check_order(struct request *request, const json_t *order)
{
	const json_t *template = json_object_get(order, "templateID"), *mounts = json_object_get(order, "volumeMounts");
	if (json_is_true(json_object_get(order, "autoPause")) ||
	    json_is_true(json_object_get(json_object_get(order, "autoResume"), "enabled")))
		return reply_error(request, 501, "glovebox does not offer pausing and resuming");
	if (is_given(json_object_get(order, "mcp")))
		return reply_error(request, 501, "glovebox does not offer E2B's MCP gateway; see 'glovebox mcp'");
	if (is_given(json_object_get(order, "iam")))
		return reply_error(request, 501, "glovebox does not offer identity tokens");
	if (is_given(template) && !json_is_string(template))
		return reply_error(request, 400, "templateID must be a string");
	if (is_given(mounts) && !json_is_array(mounts))
		return reply_error(request, 400, "volumeMounts must be a list");
	if (!json_is_text_map(json_object_get(order, "metadata")))
		return reply_error(request, 400, "metadata must map names to strings");
	if (!json_is_variables(json_object_get(order, "envVars")))
		return reply_error(request, 400, "envVars must map names without '=' to strings");
	return apply_network_rules(request, json_object_get(order, "allow_internet_access"),
				   json_object_get(order, "network"), NULL);
}

/* Only a stored image will do: --image would also take a host folder. */
static bool find_template(struct request *request, const char *name, struct image_version *image)
{
	struct problem problem = {0};
	if (store_check_name(name, &(struct problem){0}) && !store_find(name, image, &problem))
		return reply_host_failure(request, 500, "the template cannot be read", problem.line);
	return image->is_held || strcmp(name, DEFAULT_TEMPLATE) == 0 || strcmp(name, "code-interpreter-v1") == 0 ||
	       reply_error(request, 404,
			   "there is no template '%s'; the operator adds one with 'glovebox image import'", name);
}

static bool add_request_options(struct request *request, struct hosted *sandbox, struct run_options *options,
				struct problem *problem)
{
	const json_t *order = sandbox->order;
	const char *name;
	json_t *value;
	size_t index;
	json_object_foreach(json_object_get(order, "envVars"), name, value)
	{
		if (!words_add(&options->environment, problem, "%s=%s", name, json_string_value(value)))
			return false;
	}
	json_array_foreach(json_object_get(order, "volumeMounts"), index, value)
	{
		char id[VOLUME_ID_SIZE];
		const char *path = json_text_at(value, "path");
		if (!path || path[0] != '/' || strchr(path, ':'))
			return reply_error(request, 400, "a volume's path must be absolute, and hold no ':'");
		if (!find_free_volume(request, json_text_at(value, "name"), id) ||
		    !words_add(&sandbox->volumes, problem, "%s", id) ||
		    !words_add(&options->kept, problem, "%s", VOLUME_WORKSPACE(id)))
			return false;
		if (!options_add_workspace(options, (struct shared_tree){words_last(&options->kept), path, true},
					   problem))
			return reply_host_failure(request, 400, BAD_ORDER, problem->line);
	}
	return true;
}

static bool start_for_request(struct request *request, struct hosted *sandbox, const struct image_version *image)
{
	struct run_options options = serve_settings.options;
	struct problem problem = {0};
	struct glovebox_error error = {0};
	options.kept = (struct words){0};
	if (image->is_held)
		options.image = sandbox->template_name;
	if (add_request_options(request, sandbox, &options, &problem))
		sandbox->handle = start_sandbox(&options, &error, &problem);
	words_free(&options.environment);
	words_free(&options.kept);
	/* Another request may have taken or removed a volume since it was found free. */
	const json_t *mounts = json_object_get(sandbox->order, "volumeMounts");
	for (size_t i = 0; !sandbox->handle && !request->status && i < sandbox->volumes.count; i++)
		(void)!find_free_volume(request, json_text_at(json_array_get(mounts, i), "name"),
					(char[VOLUME_ID_SIZE]){0});
	if (request->status)
		return false;
	if (error.code == EINVAL &&
	    (sandbox->volumes.count || json_object_size(json_object_get(sandbox->order, "envVars"))))
		return reply_host_failure(request, 400, BAD_ORDER, error.message);
	if (!sandbox->handle)
		return reply_host_failure(request, 500, "the sandbox could not be made",
					  error.code ? error.message : problem.line);
	sandbox->handle->wait = await_sandbox;
	sandbox->handle->hides_failure = true;
	return !image->is_held || store_is_current(sandbox->template_name, image) ||
	       reply_error(request, 503, "the template has just changed; try again");
}

/* Older Python SDKs add "allowPublicTraffic": true to any other network setting, whether or not they were asked to. */
static bool wants_public_ports(struct request *request, const json_t *network)
{
	const json_t *wish = json_object_get(network, "allowPublicTraffic");
	bool may_be_sdk_default = json_is_true(wish) && json_object_size(network) > 1 &&
				  strcmp(http_header(request, "lang") ?: "", "python") == 0 &&
				  strverscmp(http_header(request, "package_version") ?: "", EXACT_PYTHON_SDK) < 0;
	return json_is_boolean(wish) && !may_be_sdk_default ? json_is_true(wish) : serve_settings.public_ports;
}

static bool configure_started(struct request *request, struct hosted *sandbox, uint64_t seconds)
{
	struct glovebox_error error;
	json_t *network = json_object_get(sandbox->order, "network");
	sandbox->has_public_ports = wants_public_ports(request, network);
	sandbox->network = json_is_object(network) ? json_copy(network) : json_object();
	json_object_set_new(sandbox->network, "allowPublicTraffic", json_boolean(sandbox->has_public_ports));
	sandbox->internet_access = json_incref(json_object_get(sandbox->order, "allow_internet_access"));
	sandbox->user.size = sizeof sandbox->user;
	sandbox->started_ms = realtime_ms();
	if (glovebox_find_user(sandbox->handle, NULL, &sandbox->user, &error) < 0 ||
	    hosted_share_disk(sandbox, &error) < 0 || hosted_set_lifetime(sandbox, seconds, false, &error) < 0)
		return reply_host_failure(request, 500, "the sandbox could not be made", error.message);
	return (!network && !sandbox->internet_access) ||
	       apply_network_rules(request, sandbox->internet_access, network, sandbox->handle);
}

json_t *describe_handle(const struct hosted *sandbox)
{
	return json_pack("{ss ss ss ss ss ss so}", "sandboxID", sandbox->id, "templateID", sandbox->template_name,
			 "clientID", "glovebox", "envdVersion", AGENT_VERSION, "envdAccessToken", sandbox->token,
			 "trafficAccessToken", sandbox->traffic_token, "domain", json_lossy(serve_settings.domain));
}

static bool was_made_by_same_request(const struct hosted *sandbox, void *context)
{
	struct request *request = context;
	return sandbox->tenant == request->tenant && sandbox->idempotency_key &&
	       strcmp(sandbox->idempotency_key, http_header(request, "Idempotency-Key")) == 0;
}

static bool take_place(struct request *request)
{
	const struct tenant *tenant = request->tenant;
	for (enum resource resource = SHARE_MEMORY; resource <= SHARE_PROCESSES; resource++)
		if (!share_room(tenant, resource))
			return reply_share_used(request, resource);
	if (share_take(tenant, SHARE_SANDBOXES, 1))
		return true;
	uint64_t capacity = share_capacity(SHARE_SANDBOXES);
	if (share_held(tenant, SHARE_SANDBOXES) < capacity)
		return reply_error(request, 429,
				   "you have as many sandboxes as your share or the service's --max-per-tenant allows; "
				   "kill one first");
	return reply_error(request, 429, "the service has as many sandboxes as its %s allows; kill one first",
			   capacity < serve_settings.max_sandboxes ? "--max-memory" : "--max-sandboxes");
}

void create_sandbox(struct request *request)
{
	uint64_t seconds = serve_settings.default_seconds;
	request->body_limit = MIN(request->body_limit, MAX_ORDER_BYTES);
	json_auto_t *order = receive_json(request);
	if (!order || !check_order(request, order) || !take_lifetime(request, order, &seconds))
		return;
	const char *key = http_header(request, "Idempotency-Key");
	AUTO_TURN struct turn turn = {TURN_CREATE, key};
	if (key && !turn_take(&turn, request))
		return;
	if (key && (request->sandbox = hosted_search(was_made_by_same_request, request))) {
		reply_json(request, 201, describe_handle(request->sandbox));
		return;
	}
	if (!take_place(request))
		return;
	struct hosted *sandbox = request->sandbox = hosted_create(request->tenant);
	if (!sandbox) {
		reply_unread(request, -ENOMEM);
		return;
	}
	sandbox->order = json_incref(order);
	sandbox->template_name = json_text_at(order, "templateID") ?: DEFAULT_TEMPLATE;
	sandbox->idempotency_key = key ? strdup(key) : NULL;
	struct image_version image = {0};
	bool is_made = find_template(request, sandbox->template_name, &image) &&
		       start_for_request(request, sandbox, &image) && configure_started(request, sandbox, seconds);
	store_release(&image);
	/* Without a key, the client cannot ask for this sandbox again, and nobody would use it. */
	if (is_made && !key && http_wait(request, NULL, 0, 0) < 0)
		reply_error(request, STATUS_ABANDONED, "the client has left");
	else if (is_made && hosted_publish(sandbox))
		reply_json(request, 201, describe_handle(sandbox));
	else if (is_made)
		reply_error(request, 503, "the service is shutting down, or cannot start a thread");
}

#include "host/serve/volumes.h"

#include <sodium.h>
#include <string.h>

#include "host/serve/hosted.h"
#include "host/serve/routes.h"
#include "host/vault/workspace.h"

static bool is_volume_name(const char *name)
{
	return *name && *name != '-' && strlen(name) <= MAX_VOLUME_NAME && !name[strspn(name, NAME_CHARACTERS)];
}

static const char *name_in(const char *id)
{
	return strchr(id, '.') ? strchr(id, '.') + 1 : id;
}

static const struct tenant *owner_of(const char *id)
{
	const char *name = name_in(id);
	const struct tenant *default_tenant = tenant_named(DEFAULT_TENANT, strlen(DEFAULT_TENANT));
	if (!is_volume_name(name))
		return NULL;
	if (name == id)
		return default_tenant;
	const struct tenant *owner = tenant_named(id, name - 1 - id);
	return owner == default_tenant ? NULL : owner;
}

static bool make_id(struct request *request, const char *name, char id[VOLUME_ID_SIZE])
{
	if (!name || !is_volume_name(name))
		return reply_error(request, 400, "a volume's name is up to %d letters, digits, '_' and '-'",
				   MAX_VOLUME_NAME);
	bool is_default = strcmp(request->tenant->name, DEFAULT_TENANT) == 0;
	snprintf(id, VOLUME_ID_SIZE, "%s%s%s", is_default ? "" : request->tenant->name, is_default ? "" : ".", name);
	return true;
}

static void derive_token(const struct tenant *owner, const char *id, char token[TOKEN_SIZE])
{
	unsigned char digest[crypto_auth_hmacsha256_BYTES];
	crypto_auth_hmacsha256(digest, (const unsigned char *)id, strlen(id), owner->key_digest);
	sodium_bin2hex(token, TOKEN_SIZE, digest, sizeof digest);
}

bool check_volume_token(struct request *request)
{
	char token[TOKEN_SIZE];
	const struct tenant *owner = owner_of(request->captured);
	if (owner)
		derive_token(owner, request->captured, token);
	if (!owner || !token_matches(bearer_token(request), token))
		return reply_error(request, 401, "the volume's token is missing or wrong");
	request->tenant = owner;
	return true;
}

bool reply_volume_problem(struct request *request, int code, const char *id, const struct problem *problem)
{
	if (code == ENOENT)
		return reply_error(request, 404, "there is no volume '%s'", name_in(id));
	if (code == EEXIST)
		return reply_error(request, 409, "there is a volume '%s' already", name_in(id));
	if (code == EBUSY)
		return reply_error(request, 409, "the volume '%s' is in use; kill the sandbox that has it mounted",
				   name_in(id));
	return reply_error(request, 500, "%s", problem->line);
}

static bool can_open(struct request *request, const char *id, bool writable)
{
	struct problem problem = {0};
	struct workspace *workspace = workspace_open(id, writable, &problem);
	if (!workspace)
		return reply_volume_problem(request, errno, id, &problem);
	workspace_close(workspace);
	return true;
}

bool find_free_volume(struct request *request, const char *name, char id[VOLUME_ID_SIZE])
{
	return make_id(request, name, id) && can_open(request, id, true);
}

static void reply_volume(struct request *request, unsigned status, const char *id)
{
	char token[TOKEN_SIZE];
	derive_token(request->tenant, id, token);
	reply_json(request, status, json_pack("{ss ss ss}", "volumeID", id, "name", name_in(id), "token", token));
}

static void create_volume(struct request *request)
{
	struct problem problem = {0};
	char id[VOLUME_ID_SIZE];
	json_auto_t *body = receive_json(request);
	if (!body || !make_id(request, json_text_at(body, "name"), id))
		return;
	if (workspace_create(id, &problem))
		reply_volume(request, 201, id);
	else
		reply_volume_problem(request, errno, id, &problem);
}

static bool is_own(struct request *request)
{
	const struct tenant *owner = owner_of(request->captured);
	if (owner && owner == request->tenant)
		return true;
	reply_volume_problem(request, ENOENT, request->captured, &(struct problem){0});
	return false;
}

static void get_volume(struct request *request)
{
	if (is_own(request) && can_open(request, request->captured, false))
		reply_volume(request, 200, request->captured);
}

static void delete_volume(struct request *request)
{
	struct problem problem = {0};
	if (!is_own(request))
		return;
	if (workspace_delete(request->captured, &problem))
		reply_empty(request, 204);
	else
		reply_volume_problem(request, errno, request->captured, &problem);
}

struct volume_list {
	const struct tenant *tenant;
	json_t *found;
};

static void add_volume(void *context, const char *id, uint64_t bytes)
{
	const struct volume_list *list = context;
	if (owner_of(id) == list->tenant)
		json_array_append_new(list->found, json_pack("{ss ss}", "volumeID", id, "name", name_in(id)));
}

static void list_volumes(struct request *request)
{
	struct problem problem = {0};
	json_auto_t *found = json_array();
	if (workspaces_list(WORKSPACES_FOLDER, add_volume, &(struct volume_list){request->tenant, found}, &problem))
		reply_json(request, 200, json_incref(found));
	else
		reply_error(request, 500, "%s", problem.line);
}

const struct route volume_routes[] = {
	{"POST", "/volumes", create_volume},
	{"GET", "/volumes", list_volumes},
	{"GET", "/volumes/*", get_volume},
	{"DELETE", "/volumes/*", delete_volume},
	{NULL},
};

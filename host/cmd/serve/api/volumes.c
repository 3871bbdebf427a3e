#include "host/cmd/serve/api/volumes.h"

#include <sodium.h>
#include <string.h>

#include "host/cmd/serve/api/routes.h"
#include "host/cmd/serve/api/turns.h"
#include "host/cmd/serve/state/hosted.h"
#include "host/cmd/serve/state/storage.h"

#define VOLUME_TOKEN_SIZE (TOKEN_SIZE - 1 + VOLUME_SERIAL_SIZE)

static bool make_id(struct request *request, const char *name, char id[VOLUME_ID_SIZE])
{
	if (!name || !is_volume_name(name))
		return reply_error(request, 400, "a volume's name is up to %d letters, digits, '_' and '-'",
				   MAX_VOLUME_NAME);
	bool is_default = strcmp(request->tenant->name, DEFAULT_TENANT) == 0;
	snprintf(id, VOLUME_ID_SIZE, "%s%s%s", is_default ? "" : request->tenant->name, is_default ? "" : ".", name);
	return true;
}

/* The token is a digest, and then the serial. */
static void derive_token(const struct tenant *owner, const char *id, const char *serial, char token[VOLUME_TOKEN_SIZE])
{
	unsigned char digest[crypto_auth_hmacsha256_BYTES];
	char text[VOLUME_ID_SIZE + VOLUME_SERIAL_SIZE];
	snprintf(text, sizeof text, "%s%s%.*s", id, *serial ? "/" : "", VOLUME_SERIAL_SIZE - 1, serial);
	crypto_auth_hmacsha256(digest, (const unsigned char *)text, strlen(text), owner->key_digest);
	sodium_bin2hex(token, TOKEN_SIZE, digest, sizeof digest);
	snprintf(token + TOKEN_SIZE - 1, VOLUME_SERIAL_SIZE, "%s", serial);
}

static bool find_serial(struct request *request, const char *id, char serial[VOLUME_SERIAL_SIZE])
{
	struct problem problem = {0};
	int error = storage_read_serial(id, serial);
	return !error || problem_set(&problem, "cannot read the serial of volume '%s': %s", id, strerror(-error)) ||
	       reply_volume_problem(request, EIO, id, &problem);
}

bool check_volume_token(struct request *request)
{
	char token[VOLUME_TOKEN_SIZE], serial[VOLUME_SERIAL_SIZE];
	const char *id = request->captured, *shown = bearer_token(request) ?: "";
	const char *shown_serial = shown + strnlen(shown, TOKEN_SIZE - 1);
	const struct tenant *owner = volume_owner(id);
	if (owner)
		derive_token(owner, id, shown_serial, token);
	if (!owner || !token_matches(shown, token))
		return reply_error(request, 401, "the volume's token is missing or wrong");
	request->tenant = owner;
	return admit_request(request, owner) && find_serial(request, id, serial) &&
	       (strcmp(serial, shown_serial) == 0 || reply_volume_problem(request, ENOENT, id, &(struct problem){0}));
}

bool reply_volume_problem(struct request *request, int code, const char *id, const struct problem *problem)
{
	if (code == ENOENT) {
		if (volume_owner(id) == request->tenant)
			storage_note_missing(id);
		return reply_error(request, 404, "there is no volume '%s'", volume_name(id));
	}
	if (code == EEXIST)
		return reply_error(request, 409, "there is a volume '%s' already", volume_name(id));
	if (code == EBUSY)
		return reply_error(request, 409, "the volume '%s' is in use; kill the sandbox that has it mounted",
				   volume_name(id));
	return reply_host_failure(request, 500, "the volume cannot be used", problem->line);
}

static bool can_open(struct request *request, const char *id, bool writable)
{
	struct problem problem = {0};
	struct workspace *workspace = workspace_open(VOLUME_WORKSPACE(id), writable, &problem);
	if (!workspace)
		return reply_volume_problem(request, errno, id, &problem);
	workspace_close(workspace);
	return true;
}

bool find_free_volume(struct request *request, const char *name, char id[VOLUME_ID_SIZE])
{
	AUTO_TURN struct turn turn = {TURN_VOLUME, id};
	if (!make_id(request, name, id) || !turn_take(&turn, request) || !can_open(request, id, true))
		return false;
	storage_note_failure(id);
	return true;
}

static void reply_volume(struct request *request, unsigned status, const char *id)
{
	char token[VOLUME_TOKEN_SIZE], serial[VOLUME_SERIAL_SIZE];
	if (!find_serial(request, id, serial))
		return;
	derive_token(request->tenant, id, serial, token);
	bool has_failed = workspace_failure(VOLUME_WORKSPACE(id), &(struct save_failure){0});
	reply_json(request, status,
		   json_pack("{ss ss ss so*}", "volumeID", id, "name", volume_name(id), "token", token,
			     "lastSaveFailed", has_failed ? json_true() : NULL));
}

bool hold_storage(struct request *request, uint64_t bytes)
{
	return storage_room(request->tenant) ? request_hold(request, SHARE_STORAGE, bytes)
					     : reply_share_used(request, SHARE_STORAGE);
}

/* The workspace and its serial are made in two steps, so other requests about it wait for their turn. */
static void create_volume(struct request *request)
{
	struct problem problem = {0};
	char id[VOLUME_ID_SIZE];
	AUTO_TURN struct turn turn = {TURN_VOLUME, id};
	json_auto_t *body = receive_json(request);
	if (!body || !make_id(request, json_text_at(body, "name"), id) || !turn_take(&turn, request) ||
	    !hold_storage(request, LEAST_VOLUME_BYTES))
		return;
	int error = 0;
	if (!workspace_create(VOLUME_WORKSPACE(id), &problem)) {
		reply_volume_problem(request, errno, id, &problem);
	} else if ((error = storage_make_serial(id))) {
		problem_set(&problem, "cannot make volume '%s': %s", id, strerror(-error));
		(void)!workspace_delete(VOLUME_WORKSPACE(id), &problem);
		reply_volume_problem(request, EIO, id, &problem);
	} else {
		reply_volume(request, 201, id);
	}
	storage_measure(id);
	request_release(request, SHARE_STORAGE);
}

static bool is_own(struct request *request)
{
	const struct tenant *owner = volume_owner(request->captured);
	if (owner && owner == request->tenant)
		return true;
	reply_volume_problem(request, ENOENT, request->captured, &(struct problem){0});
	return false;
}

static void get_volume(struct request *request)
{
	AUTO_TURN struct turn turn = {TURN_VOLUME, request->captured};
	if (is_own(request) && turn_take(&turn, request) && can_open(request, request->captured, false))
		reply_volume(request, 200, request->captured);
}

static void delete_volume(struct request *request)
{
	struct problem problem = {0};
	AUTO_TURN struct turn turn = {TURN_VOLUME, request->captured};
	if (!is_own(request) || !turn_take(&turn, request))
		return;
	if (workspace_delete(VOLUME_WORKSPACE(request->captured), &problem))
		reply_empty(request, 204);
	else
		reply_volume_problem(request, errno, request->captured, &problem);
	storage_measure(request->captured);
}

struct volume_list {
	const struct tenant *tenant;
	json_t *found;
};

static void add_volume(void *context, const char *id, uint64_t bytes)
{
	const struct volume_list *list = context;
	if (volume_owner(id) == list->tenant)
		json_array_append_new(list->found, json_pack("{ss ss}", "volumeID", id, "name", volume_name(id)));
}

static void list_volumes(struct request *request)
{
	struct problem problem = {0};
	json_auto_t *found = json_array();
	if (workspaces_list(VOLUMES_FOLDER, add_volume, &(struct volume_list){request->tenant, found}, &problem))
		reply_json(request, 200, json_incref(found));
	else
		reply_host_failure(request, 500, "the volumes cannot be listed", problem.line);
}

const struct route volume_routes[] = {
	{"POST", "/volumes", create_volume},
	{"GET", "/volumes", list_volumes},
	{"GET", "/volumes/*", get_volume},
	{"DELETE", "/volumes/*", delete_volume},
	{NULL},
};

/* The agent's filesystem service, but for its watches. */
#include <string.h>
#include <sys/stat.h>

#include "host/cmd/serve/api/caller.h"
#include "host/cmd/serve/api/listing.h"
#include "host/cmd/serve/api/routes.h"

struct call {
	struct caller caller;
	char path[PATH_MAX];
	struct glovebox_error error;
};

/* Returns the body, or NULL after an error. */
static json_t *begin_call(struct request *request, struct call *call, const char *path_member)
{
	json_auto_t *body = receive_json(request);
	const json_t *path = json_object_get(body, path_member);
	if (path && !json_is_string(path))
		reply_error(request, 400, "%s must be a string", path_member);
	else if (body && find_caller(request, &call->caller) &&
		 resolve_caller_path(request, &call->caller, json_string_value(path), call->path))
		return json_incref(body);
	return NULL;
}

static json_t *describe_permissions(uint32_t mode)
{
	char text[] = "-rwxrwxrwx";
	text[0] = "?pc?d?b?-?L?S???"[(mode & S_IFMT) >> 12];
	for (int bit = 0; bit < 9; bit++)
		if (!(mode & S_IRUSR >> bit))
			text[1 + bit] = '-';
	return json_string(text);
}

static json_t *describe_entry(const char *path, const struct glovebox_entry *entry)
{
	bool is_link = S_ISLNK(entry->mode);
	uint32_t mode = entry->target_mode ?: entry->mode;
	const char *type = S_ISDIR(mode)   ? "FILE_TYPE_DIRECTORY"
			   : S_ISLNK(mode) ? "FILE_TYPE_SYMLINK"
					   : "FILE_TYPE_FILE";
	int64_t modified_ms = MIN(MAX(entry->modified, 0), INT64_MAX / 2000) * 1000 + entry->modified_ns / 1000000;
	return json_pack("{so so ss sI si so so so so so*}", "name",
			 json_lossy(path[1] ? strrchr(path, '/') + 1 : path), "path", json_lossy(path), "type", type,
			 "size", (json_int_t)entry->bytes, "mode", (int)(mode & ALLPERMS), "permissions",
			 describe_permissions(entry->mode), "owner", json_lossy(entry->owner), "group",
			 json_lossy(entry->group), "modifiedTime", json_time(modified_ms), "symlinkTarget",
			 is_link ? json_lossy(entry->target) : NULL);
}

static void reply_entry(struct request *request, struct call *call, const char *path)
{
	struct glovebox_entry entry = {.size = sizeof entry};
	if (glovebox_stat(call->caller.sandbox, call->caller.user, path, &entry, &call->error) == 0)
		reply_json(request, 200, json_pack("{so}", "entry", describe_entry(path, &entry)));
	else
		reply_errno(request, call->error.code == ENOTDIR ? ENOENT : call->error.code, call->error.message);
}

static void stat_path(struct request *request)
{
	struct call call;
	json_auto_t *body = begin_call(request, &call, "path");
	if (body)
		reply_entry(request, &call, call.path);
}

static void make_folder(struct request *request)
{
	struct call call;
	json_auto_t *body = begin_call(request, &call, "path");
	if (!body)
		return;
	int made = glovebox_make_folder(call.caller.sandbox, call.caller.user, call.path, &call.error);
	if (made > 0)
		reply_entry(request, &call, call.path);
	else if (made == 0)
		reply_error(request, 409, "%s exists already", call.path);
	else /* The SDKs take "exists" to mean that the folder is there. */
		reply_errno(request, made == -EEXIST ? ENOTDIR : -made, call.error.message);
}

static int move_making_parents(struct call *call, const char *destination)
{
	char parent[PATH_MAX];
	const struct caller *caller = &call->caller;
	int result = glovebox_rename(caller->sandbox, caller->user, call->path, destination, &call->error);
	if (result != -ENOENT || glovebox_stat(caller->sandbox, caller->user, call->path,
					       &(struct glovebox_entry){sizeof(struct glovebox_entry)}, NULL) < 0)
		return result;
	snprintf(parent, sizeof parent, "%.*s/", (int)(strrchr(destination, '/') - destination), destination);
	result = glovebox_make_folder(caller->sandbox, caller->user, parent, &call->error);
	return result < 0 ? result
			  : glovebox_rename(caller->sandbox, caller->user, call->path, destination, &call->error);
}

static void move_path(struct request *request)
{
	struct call call;
	char destination[PATH_MAX];
	json_auto_t *body = begin_call(request, &call, "source");
	if (!body || !resolve_caller_path(request, &call.caller, json_text_at(body, "destination"), destination))
		return;
	if (!json_text_at(body, "source") || !json_text_at(body, "destination"))
		reply_error(request, 400, "the request needs a source and a destination");
	else if (move_making_parents(&call, destination) < 0)
		reply_failure(request, &call.error);
	else
		reply_entry(request, &call, destination);
}

static void remove_path(struct request *request)
{
	struct call call;
	json_auto_t *body = begin_call(request, &call, "path");
	if (!body)
		return;
	if (!*(json_text_at(body, "path") ?: ""))
		reply_error(request, 400, "the request needs a path");
	else if (glovebox_remove(call.caller.sandbox, call.caller.user, call.path, &call.error) < 0 &&
		 call.error.code != ENOENT)
		reply_failure(request, &call.error);
	else
		reply_json(request, 200, json_object());
}

struct folder_visit {
	struct listing *listing;
	const char *folder;
};

static int add_entry(const struct glovebox_entry *entry, void *argument)
{
	const struct folder_visit *visit = argument;
	char path[PATH_MAX + sizeof entry->name];
	snprintf(path, sizeof path, "%s/%s", visit->folder[1] ? visit->folder : "", entry->name);
	return !listing_add(visit->listing, describe_entry(path, entry), S_ISDIR(entry->mode) ? path : NULL);
}

static int list_one_folder(struct listing *listing, const char *folder, void *context)
{
	struct call *call = context;
	return glovebox_list_folder(call->caller.sandbox, call->caller.user, folder, add_entry,
				    &(struct folder_visit){listing, folder}, &call->error);
}

static void list_folder(struct request *request)
{
	struct call call;
	uint64_t depth = 1;
	json_auto_t *body = begin_call(request, &call, "path");
	if (body && !json_count_at(body, "depth", UINT32_MAX, &depth))
		reply_error(request, 400, "depth must be a whole number");
	else if (body && reply_listing(request, call.path, depth, "{\"entries\":", "}", list_one_folder, &call) < 0)
		reply_failure(request, &call.error);
}

const struct route filesystem_routes[] = {
	{"POST", "/filesystem.Filesystem/Stat", stat_path, DIALECT_RPC},
	{"POST", "/filesystem.Filesystem/MakeDir", make_folder, DIALECT_RPC},
	{"POST", "/filesystem.Filesystem/Move", move_path, DIALECT_RPC},
	{"POST", "/filesystem.Filesystem/Remove", remove_path, DIALECT_RPC},
	{"POST", "/filesystem.Filesystem/ListDir", list_folder, DIALECT_RPC},
	{NULL},
};

/* A volume's files, without a sandbox. Each request that changes something is one commit. */
#include <limits.h>
#include <string.h>
#include <sys/stat.h>

#include "host/cmd/serve/api/listing.h"
#include "host/cmd/serve/api/routes.h"
#include "host/cmd/serve/api/turns.h"
#include "host/cmd/serve/api/volumes.h"
#include "host/cmd/serve/state/hosted.h"
#include "host/cmd/serve/state/settings.h"
#include "host/cmd/serve/state/storage.h"

#define PIECE_BYTES (256 * 1024)
#define UNCHANGED UINT32_MAX

struct visit {
	struct request *request;
	struct workspace *workspace;
	bool writes;
	char path[PATH_MAX];
	uint64_t mode, uid, gid;
	bool is_forced;
};

static bool take_query(struct request *request, struct visit *visit)
{
	const char *path = http_query(request, "path");
	visit->is_forced = strcmp(http_query(request, "force") ?: "", "true") == 0;
	if (!path || snprintf(visit->path, sizeof visit->path, "/%s", path + strspn(path, "/")) >= sizeof visit->path)
		return reply_error(request, 400, "the query needs a path of less than %d bytes", PATH_MAX);
	for (size_t length = strlen(visit->path); length > 1 && visit->path[length - 1] == '/';)
		visit->path[--length] = '\0';
	return (query_count(request, "mode", ALLPERMS, &visit->mode) &&
		query_count(request, "uid", INT32_MAX, &visit->uid) &&
		query_count(request, "gid", INT32_MAX, &visit->gid)) ||
	       reply_error(request, 400, "mode, uid and gid must be decimal numbers");
}

static json_t *describe_time(struct node_time time)
{
	return json_time(MIN(MAX(time.seconds, 0), INT64_MAX / 2000) * 1000 + time.nanoseconds / 1000000);
}

/* A link's target is read only if the workspace is given. */
static json_t *describe_node(struct workspace *workspace, const char *path, const struct node_status *node)
{
	char target[PATH_MAX] = "";
	const char *type = S_ISREG(node->mode)	 ? "file"
			   : S_ISDIR(node->mode) ? "directory"
			   : S_ISLNK(node->mode) ? "symlink"
						 : "unknown";
	bool has_target =
		workspace && S_ISLNK(node->mode) && workspace_read(workspace, path, 0, target, sizeof target - 1) > 0;
	return json_pack("{so so ss sI si sI sI so so so so*}", "name", json_lossy(strrchr(path, '/') + 1), "path",
			 json_lossy(path), "type", type, "size", (json_int_t)node->size, "mode",
			 (int)(node->mode & ALLPERMS), "uid", (json_int_t)node->uid, "gid", (json_int_t)node->gid,
			 "atime", describe_time(node->atime), "mtime", describe_time(node->mtime), "ctime",
			 describe_time(node->ctime), "target", has_target ? json_lossy(target) : NULL);
}

static void conclude(struct visit *visit, int result, unsigned status)
{
	struct problem problem = {0};
	struct node_status node = {0};
	struct request *request = visit->request;
	if (!result && !request->status && status != 204)
		result = workspace_stat(visit->workspace, visit->path, &node);
	if (request->status)
		return;
	if (!workspace_check(visit->workspace, &problem) ||
	    (!result && visit->writes && !workspace_commit(visit->workspace, &problem))) {
		reply_host_failure(request, 500,
				   visit->writes ? "the change could not be saved" : "the volume cannot be read",
				   problem.line);
	} else if (result < 0) {
		problem_set(&problem, "%s: %s", visit->path, strerror(-result));
		reply_errno(request, -result, problem.line);
	} else if (status == 204) {
		reply_empty(request, status);
	} else {
		reply_json(request, status, describe_node(visit->workspace, visit->path, &node));
	}
}

/* `act` returns 0 or a negative errno. Unless it has answered, changes are committed and the path is described. */
static void visit_volume(struct request *request, int (*act)(struct visit *visit), unsigned status)
{
	struct problem problem = {0};
	bool writes = strcmp(request->method, "GET") != 0;
	struct visit visit = {request, .writes = writes, .mode = UNCHANGED, UNCHANGED, UNCHANGED};
	/* A workspace refuses a second writer. */
	AUTO_TURN struct turn turn = {TURN_VOLUME_FILES, request->captured};
	if (!check_volume_token(request) || !take_query(request, &visit) || (writes && !turn_take(&turn, request)))
		return;
	visit.workspace = workspace_open(VOLUME_WORKSPACE(request->captured), writes, &problem);
	if (visit.workspace)
		conclude(&visit, act ? act(&visit) : 0, status);
	else
		reply_volume_problem(request, errno, request->captured, &problem);
	workspace_close(visit.workspace);
	if (writes)
		storage_measure(request->captured);
	request_release(request, SHARE_STORAGE);
}

static int set_access(struct visit *visit)
{
	return workspace_set_access(visit->workspace, visit->path, visit->mode, visit->uid, visit->gid);
}

static int make_folder(struct visit *visit)
{
	if (!hold_storage(visit->request, strlen(visit->path)))
		return -EDQUOT;
	return workspace_mkdir(visit->workspace, visit->path, 0755, visit->is_forced ? WORKSPACE_MAKE_PARENTS : 0)
		       ?: set_access(visit);
}

static int change_access(struct visit *visit)
{
	json_auto_t *body = receive_json(visit->request);
	if (!body || !json_count_at(body, "mode", ALLPERMS, &visit->mode) ||
	    !json_count_at(body, "uid", INT32_MAX, &visit->uid) || !json_count_at(body, "gid", INT32_MAX, &visit->gid))
		return -EINVAL;
	return set_access(visit);
}

static int remove_tree(struct visit *visit)
{
	return workspace_remove(visit->workspace, visit->path, WORKSPACE_RECURSIVE);
}

static int write_file(struct visit *visit)
{
	char piece[PIECE_BYTES];
	visit->request->body_limit = serve_settings.max_upload;
	if (http_query(visit->request, "force") && !visit->is_forced &&
	    workspace_stat(visit->workspace, visit->path, &(struct node_status){0}) == 0)
		return -EEXIST;
	int result =
		workspace_write(visit->workspace, visit->path, 0, "", 0, WORKSPACE_TRUNCATE | WORKSPACE_MAKE_PARENTS);
	ssize_t count = 1;
	for (uint64_t offset = 0; !result && count > 0; offset += sizeof piece) {
		/* Whole pieces, so that no chunk of the store is written twice. */
		size_t size = 0;
		while (size < sizeof piece &&
		       (count = http_read(visit->request, piece + size, sizeof piece - size)) > 0)
			size += count;
		if (count < 0)
			return reply_unread(visit->request, count);
		if (!hold_storage(visit->request, size))
			return -EDQUOT;
		result = size ? workspace_write(visit->workspace, visit->path, offset, piece, size, 0) : 0;
	}
	return result ?: set_access(visit);
}

static int read_file(struct visit *visit)
{
	char piece[PIECE_BYTES];
	ssize_t count = workspace_read(visit->workspace, visit->path, 0, piece, sizeof piece);
	if (count < 0)
		return (int)count;
	http_begin_stream(visit->request, "application/octet-stream");
	for (uint64_t offset = count; count > 0 && http_write(visit->request, piece, count); offset += count)
		count = workspace_read(visit->workspace, visit->path, offset, piece, sizeof piece);
	if (count)
		http_break_stream(visit->request);
	return 0;
}

struct folder_visit {
	struct listing *listing;
	const char *folder;
};

static bool add_node(void *context, const char *name, const struct node_status *status)
{
	const struct folder_visit *visit = context;
	char path[PATH_MAX + NAME_MAX + 2];
	size_t length = snprintf(path, sizeof path, "%s/%s", visit->folder[1] ? visit->folder : "", name);
	return listing_add(visit->listing, describe_node(NULL, path, status),
			   S_ISDIR(status->mode) && length < PATH_MAX ? path : NULL);
}

static int list_one_folder(struct listing *listing, const char *folder, void *workspace)
{
	return workspace_list(workspace, folder, add_node, &(struct folder_visit){listing, folder});
}

static int list_tree(struct visit *visit)
{
	uint64_t depth = 1;
	if (!query_count(visit->request, "depth", UINT32_MAX, &depth))
		return -EINVAL;
	return reply_listing(visit->request, visit->path, depth, "", "", list_one_folder, visit->workspace);
}

static void serve_folder(struct request *request)
{
	bool lists = strcmp(request->method, "GET") == 0;
	visit_volume(request, lists ? list_tree : make_folder, 201);
}

static void serve_file(struct request *request)
{
	bool reads = strcmp(request->method, "GET") == 0;
	visit_volume(request, reads ? read_file : write_file, 201);
}

static void get_path(struct request *request)
{
	visit_volume(request, NULL, 200);
}

static void patch_path(struct request *request)
{
	visit_volume(request, change_access, 200);
}

static void delete_path(struct request *request)
{
	visit_volume(request, remove_tree, 204);
}

const struct route volume_content_routes[] = {
	{"GET", "/volumecontent/*/dir", serve_folder},	  {"POST", "/volumecontent/*/dir", serve_folder},
	{"GET", "/volumecontent/*/file", serve_file},	  {"PUT", "/volumecontent/*/file", serve_file},
	{"GET", "/volumecontent/*/path", get_path},	  {"PATCH", "/volumecontent/*/path", patch_path},
	{"DELETE", "/volumecontent/*/path", delete_path}, {NULL},
};

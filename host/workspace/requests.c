/*
 * Room is kept by one rule: the packs are allocated far enough past their end for all that was promised to the sentry,
 * the index pages that have changed and the next root. A request that would break the rule is refused before it changes
 * anything, so a full disk never fails a commit. A margin on top lets files be rewritten when they can no longer grow,
 * and removed when they can no longer be rewritten.
 */
#include "host/workspace/requests.h"

#include <sys/statvfs.h>

#include "host/workspace/nodes.h"
#include "lib/cursor.h"
#include "lib/util.h"

enum {
	NAME_CHANGE_COST = 128 << 10,
	REWRITE_MARGIN = 448 << 10,
	ROOT_MARGIN = 64 << 10,
	MAX_GRANT = 16 << 20,
	REWRITE_OVERDRAFT = 1 << 20, /* how far past the growth limit rewriting may go */
	MAX_OVERDRAFT = 16 << 20,    /* and a sentry that writes without asking */
};

/* A string that lacks its NUL turns the cursor bad. */
static const char *take_string(struct cursor *data)
{
	const uint8_t *end = data->left ? memchr(data->at, 0, data->left) : NULL;
	struct cursor string = cursor_take(data, end ? end - data->at + 1 : SIZE_MAX);
	return string.bad ? "" : (const char *)string.at;
}

static ssize_t list(struct workspace *workspace, uint64_t folder, const char *after, char *to, size_t capacity)
{
	struct entry entry;
	if (strlen(after) > NAME_MAX)
		return -ENAMETOOLONG;
	memcpy(entry.name, after, strlen(after) + 1);
	size_t size = 0;
	while (capacity - size > sizeof(struct workspace_entry) + NAME_MAX) {
		int error = node_next_entry(workspace, folder, &entry);
		if (error)
			return error == -ENOENT ? (ssize_t)size : error;
		struct workspace_entry head = {entry.number, entry.type, strlen(entry.name)};
		size = (char *)mempcpy(mempcpy(to + size, &head, sizeof head), entry.name, head.name_length + 1) - to;
	}
	return (ssize_t)size;
}

/* What the next commit may still have to write. */
static uint64_t bytes_owed(const struct session *session)
{
	return session->promised + index_flush_bytes(&session->workspace->index);
}

static uint64_t room_within_limit(const struct session *session, enum workspace_need need)
{
	if (!session->max_bytes || need == NEED_TO_FREE)
		return INT64_MAX;
	uint64_t limit = session->max_bytes + (need == NEED_TO_REWRITE ? REWRITE_OVERDRAFT : 0);
	return limit - MIN(limit, session->workspace->objects.stored_bytes + bytes_owed(session));
}

static uint64_t margin(const struct objects *objects, enum workspace_need need)
{
	uint64_t for_growth = objects_spare_bytes(objects) + 2 * WORKSPACE_WRITE_COST;
	return objects->garbage.size + (need == NEED_TO_GROW	  ? for_growth
					: need == NEED_TO_REWRITE ? REWRITE_MARGIN
								  : ROOT_MARGIN);
}

static int make_room(struct session *session, enum workspace_need need, uint64_t bytes)
{
	struct objects *objects = &session->workspace->objects;
	if (!room_within_limit(session, need)) {
		session->met_limit |=
			!session->workspace->changed && !session->promised; /* else a commit may make room */
		return -ENOSPC;
	}
	return objects_reserve(objects, bytes_owed(session) + margin(objects, need) + bytes);
}

static int grant(struct session *session, const struct workspace_request *request, uint64_t *granted)
{
	uint64_t needed = request->argument;
	if (request->flags > NEED_TO_FREE || needed > MAX_GRANT)
		return -EINVAL;
	uint64_t wanted = MIN(MIN(request->status.size, MAX_GRANT), room_within_limit(session, NEED_TO_GROW));
	/* Only what is needed may come out of the margin. */
	while (wanted > needed && make_room(session, NEED_TO_GROW, wanted))
		wanted /= 2;
	int error = wanted > needed ? 0 : make_room(session, request->flags, needed);
	if (!error && request->flags == NEED_TO_FREE && session->max_bytes &&
	    session->promised > session->max_bytes + MAX_OVERDRAFT)
		error = -ENOSPC;
	*granted = error ? 0 : MAX(wanted, needed);
	session->promised += *granted;
	return error;
}

static void spend(struct session *session, uint64_t bytes)
{
	session->promised -= MIN(session->promised, bytes);
}

/* Comes before every request that changes the workspace. */
static int pay_for(struct session *session, uint32_t operation)
{
	int error = session->is_settled && operation != WORKSPACE_FORGET ? -EROFS
									 : workspace_may_change(session->workspace);
	if (error)
		return error;
	switch (operation) {
	case WORKSPACE_CREATE:
	case WORKSPACE_LINK:
		return make_room(session, NEED_TO_GROW, NAME_CHANGE_COST);
	case WORKSPACE_RENAME:
	case WORKSPACE_SET_XATTRS:
		return make_room(session, NEED_TO_REWRITE, NAME_CHANGE_COST);
	case WORKSPACE_REMOVE:
		return make_room(session, NEED_TO_FREE, 2 * NAME_CHANGE_COST); /* FORGET follows */
	case WORKSPACE_FORGET:
		return make_room(session, NEED_TO_FREE, 0);
	case WORKSPACE_UPDATE:
		spend(session, WORKSPACE_UPDATE_COST);
		return 0;
	case WORKSPACE_WRITE:
		spend(session, WORKSPACE_WRITE_COST);
		return 0;
	case WORKSPACE_PUNCH:
		spend(session, WORKSPACE_PUNCH_COST);
		return 0;
	default:
		return 0;
	}
}

static int commit(struct session *session, uint64_t given_back)
{
	struct objects *objects = &session->workspace->objects;
	spend(session, given_back);
	int error = objects->writable ? workspace_checkpoint(session->workspace) : 0;
	if (error || !objects->writable)
		return error;
	session->has_changes = false;
	/* Takes back what the commit used of the spare room, before another program does: all, or as much as is left.
	 */
	uint64_t spare = objects->garbage.size + objects_spare_bytes(objects);
	while (objects_reserve(objects, bytes_owed(session) + spare) == -ENOSPC && spare > ROOT_MARGIN)
		spare -= MAX(spare / 16, PAGE_BYTES);
	return 0;
}

/* What has its room already needs none, however full the disk is. */
static int allocate(struct session *session, uint64_t node, uint64_t last_byte)
{
	struct workspace *workspace = session->workspace;
	ssize_t stored = node_read_chunk(workspace, node, last_byte / WORKSPACE_CHUNK_BYTES, session->reply.data);
	if (stored < 0 || (uint64_t)stored > last_byte % WORKSPACE_CHUNK_BYTES)
		return (int)MIN(stored, 0);
	return make_room(session, NEED_TO_GROW, WORKSPACE_WRITE_COST) ?: node_allocate(workspace, node, last_byte);
}

static int describe_space(const struct session *session, struct workspace_reply *reply)
{
	const struct objects *objects = &session->workspace->objects;
	struct statvfs disk;
	if (fstatvfs(session->workspace->folder, &disk) < 0)
		return -errno;
	uint64_t room = disk.f_bavail * disk.f_frsize + MAX(objects->reserved_end, objects->end) - objects->end;
	uint64_t limit = session->max_bytes ?: UINT64_MAX;
	reply->status.size = objects->stored_bytes;
	reply->value = MIN(room - MIN(room, margin(objects, NEED_TO_GROW)), limit - MIN(limit, objects->stored_bytes));
	return 0;
}

/* A file whose attributes are damaged must still be found, so that it can be removed. */
static ssize_t add_xattrs(struct session *session)
{
	struct workspace_reply_packet *reply = &session->reply;
	ssize_t size = node_read_xattrs(session->workspace, reply->head.status.number, reply->data);
	reply->head.value = size < 0;
	return MAX(size, 0);
}

static size_t count_strings(uint32_t operation)
{
	if (operation == WORKSPACE_CREATE || operation == WORKSPACE_RENAME)
		return 2;
	return operation == WORKSPACE_LOOKUP || operation == WORKSPACE_LIST || operation == WORKSPACE_LINK ||
	       operation == WORKSPACE_REMOVE;
}

/* Returns the size of the reply's data, or a negative errno. */
static ssize_t perform(struct session *session, struct cursor data)
{
	struct workspace *workspace = session->workspace;
	const struct workspace_request *request = &session->request.head;
	struct workspace_reply *reply = &session->reply.head;
	uint64_t node = request->node, argument = request->argument;
	const char *name = count_strings(request->operation) > 0 ? take_string(&data) : "";
	const char *second = count_strings(request->operation) > 1 ? take_string(&data) : "";
	if (data.bad)
		return -EINVAL;
	int error = request->operation >= WORKSPACE_CREATE ? pay_for(session, request->operation) : 0;
	if (error)
		return error;
	switch (request->operation) {
	case WORKSPACE_STAT:
		return node_stat(workspace, node, &reply->status) ?: add_xattrs(session);
	case WORKSPACE_LOOKUP:
		return node_lookup(workspace, node, name, &reply->status) ?: add_xattrs(session);
	case WORKSPACE_LIST:
		return list(workspace, node, name, session->reply.data, sizeof session->reply.data);
	case WORKSPACE_READ:
		return node_read_chunk(workspace, node, argument, session->reply.data);
	case WORKSPACE_SEEK_DATA:
	case WORKSPACE_SEEK_HOLE:
		reply->value = argument;
		return node_seek(workspace, node, request->operation == WORKSPACE_SEEK_DATA, &reply->value);
	case WORKSPACE_SPACE:
		return describe_space(session, reply);
	case WORKSPACE_COMMIT:
		return commit(session, argument);
	case WORKSPACE_SETTLE:
		session->is_settled = true;
		session->promised = 0;
		return 0;
	case WORKSPACE_CREATE:
		reply->status = request->status;
		return node_create(workspace, node, name, second, &reply->status);
	case WORKSPACE_LINK:
		return node_link(workspace, node, name, argument, request->status.ctime);
	case WORKSPACE_REMOVE:
		return node_remove(workspace, node, name, request->status.ctime);
	case WORKSPACE_RENAME:
		return node_rename(workspace, node, name, argument, second, request->flags, request->status.ctime);
	case WORKSPACE_UPDATE:
		reply->status = request->status;
		return node_update(workspace, node, &reply->status);
	case WORKSPACE_WRITE:
		return node_write(workspace, node, argument, data.at, data.left);
	case WORKSPACE_PUNCH:
		return node_punch(workspace, node, argument, request->status.size)
			       ?: node_stat(workspace, node, &reply->status);
	case WORKSPACE_SET_XATTRS:
		return node_write_xattrs(workspace, node, data.at, data.left);
	case WORKSPACE_RESERVE:
		return grant(session, request, &reply->value);
	case WORKSPACE_FORGET:
		return node_forget(workspace, node);
	case WORKSPACE_ALLOCATE:
		return allocate(session, node, argument) ?: node_stat(workspace, node, &reply->status);
	default:
		return -EINVAL;
	}
}

size_t session_serve(struct session *session, size_t size)
{
	struct workspace_request_packet *request = &session->request;
	struct workspace_reply *reply = &session->reply.head;
	*reply = (struct workspace_reply){0};
	ssize_t result = size < sizeof request->head || size > sizeof *request
				 ? -EINVAL
				 : perform(session, cursor_over(request->data, size - sizeof request->head));
	if (result < 0) {
		*reply = (struct workspace_reply){.error = result == -EDQUOT ? -ENOSPC : result};
		return sizeof *reply;
	}
	/* Forgetting changes nothing that the guest can see. */
	session->has_changes |=
		request->head.operation >= WORKSPACE_CREATE && request->head.operation < WORKSPACE_RESERVE;
	return sizeof *reply + result;
}

void session_limit_growth(struct session *session, uint64_t bytes)
{
	struct objects *objects = &session->workspace->objects;
	session->ceiling = session->max_bytes = objects->stored_bytes + MIN(bytes, INT64_MAX / 2);
	objects->max_bytes = session->max_bytes + MAX_OVERDRAFT;
}

void session_set_room(struct session *session, uint64_t bytes)
{
	struct objects *objects = &session->workspace->objects;
	/* No room never raises the limit, or each call would grant the overdraft for rewriting anew. */
	uint64_t most = (bytes ? session->ceiling : session->max_bytes) ?: UINT64_MAX;
	session->max_bytes = MIN(objects->stored_bytes + MIN(bytes, INT64_MAX / 2), most) ?: 1;
	/* What was granted before must still fit. */
	objects->max_bytes = MAX(session->max_bytes, objects->stored_bytes + bytes_owed(session)) + MAX_OVERDRAFT;
}

bool session_is_unsettled(const struct session *session)
{
	return !session->is_settled && (session->has_changes || session->promised);
}

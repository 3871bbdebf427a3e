#include "host/vault/requests.h"

#include <sys/statvfs.h>

#include "host/vault/nodes.h"
#include "lib/cursor.h"
#include "lib/util.h"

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

static int describe_space(const struct workspace *workspace, struct workspace_reply *reply)
{
	const struct objects *objects = &workspace->objects;
	struct statvfs disk;
	if (fstatvfs(workspace->folder, &disk) < 0)
		return -errno;
	reply->status.size = objects->stored_bytes;
	reply->value = MIN(disk.f_bavail * disk.f_frsize, objects->most_bytes - objects->stored_bytes);
	return 0;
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
	switch (request->operation) {
	case WORKSPACE_STAT:
		return node_stat(workspace, node, &reply->status);
	case WORKSPACE_LOOKUP:
		return node_lookup(workspace, node, name, &reply->status);
	case WORKSPACE_LIST:
		return list(workspace, node, name, session->reply.data, sizeof session->reply.data);
	case WORKSPACE_READ:
		return node_read_chunk(workspace, node, argument, session->reply.data);
	case WORKSPACE_SEEK_DATA:
	case WORKSPACE_SEEK_HOLE:
		reply->value = argument;
		return node_seek(workspace, node, request->operation == WORKSPACE_SEEK_DATA, &reply->value);
	case WORKSPACE_SPACE:
		return describe_space(workspace, reply);
	case WORKSPACE_SETTLE:
		session->unsettled = false;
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
		return node_punch(workspace, node, argument, request->status.size);
	case WORKSPACE_FORGET:
		return node_forget(workspace, node);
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
		*reply = (struct workspace_reply){.error = result == -EBADMSG ? -EIO : result};
		return sizeof *reply;
	}
	/* Forgetting changes nothing that a commit would keep. */
	session->unsettled |=
		request->head.operation >= WORKSPACE_CREATE && request->head.operation != WORKSPACE_FORGET;
	return sizeof *reply + result;
}

/* How nodes are kept in the index. */
#include <endian.h>
#include <string.h>
#include <time.h>

#include "host/workspace/nodes.h"

struct index_key record_key(uint64_t node, enum record_kind kind, const void *tail, size_t size)
{
	struct index_key key;
	uint64_t ordered = htobe64(node);
	key.size = KEY_HEAD_BYTES + size;
	memcpy(key.bytes, &ordered, sizeof ordered);
	key.bytes[sizeof ordered] = kind;
	memcpy(key.bytes + KEY_HEAD_BYTES, tail, size);
	return key;
}

int record_from(struct workspace *workspace, const struct index_key *key, struct record *found)
{
	return index_seek(&workspace->index, key, KEY_HEAD_BYTES, found);
}

int workspace_may_change(const struct workspace *workspace)
{
	return workspace->objects.writable ? workspace->objects.error : -EROFS;
}

int record_put(struct workspace *workspace, const struct index_key *key, const void *value, size_t size)
{
	workspace->changed = true;
	return index_put(&workspace->index, key, value, size);
}

int record_delete(struct workspace *workspace, const struct index_key *key)
{
	workspace->changed = true;
	return index_delete(&workspace->index, key);
}

int node_stat(struct workspace *workspace, uint64_t node, struct node_status *status)
{
	struct index_key key = record_key(node, RECORD_STATUS, "", 0);
	struct record record;
	int error = index_get(&workspace->index, &key, &record);
	if (error)
		return error;
	if (record.size != sizeof *status) {
		workspace->objects.read_error = -EBADMSG;
		return -EIO;
	}
	memcpy(status, record.value, sizeof *status);
	return 0;
}

int node_save(struct workspace *workspace, const struct node_status *status)
{
	struct index_key key = record_key(status->number, RECORD_STATUS, "", 0);
	return record_put(workspace, &key, status, sizeof *status);
}

struct node_time node_now(void)
{
	struct timespec now;
	clock_gettime(CLOCK_REALTIME, &now);
	return (struct node_time){now.tv_sec, now.tv_nsec};
}

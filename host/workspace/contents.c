/*
 * A file's chunks. A short one lies in the index itself. Zeros at a chunk's end are stored only where the file has
 * taken room before, by allocating it or with other data. It keeps that room until it is truncated or punched.
 */
#include <sys/stat.h>

#include "host/workspace/nodes.h"
#include "lib/cursor.h"
#include "lib/util.h"

#define CHUNK_BYTES ((uint64_t)WORKSPACE_CHUNK_BYTES)

/* The first byte of a chunk's record. */
enum { CHUNK_INLINE, CHUNK_OBJECT };

static struct index_key chunk_key(uint64_t node, uint64_t index)
{
	uint64_t ordered = htobe64(index);
	return record_key(node, RECORD_CHUNK, &ordered, sizeof ordered);
}

static uint64_t index_of(const struct record *record)
{
	struct cursor tail = cursor_over(record->key.bytes + KEY_HEAD_BYTES, record->key.size - KEY_HEAD_BYTES);
	uint64_t ordered;
	cursor_copy(&tail, &ordered, sizeof ordered);
	return be64toh(ordered);
}

/* None for a chunk that is inline. */
static struct object_ref object_of(const struct record *record)
{
	struct cursor value = cursor_over(record->value, record->size);
	struct object_ref ref = {0};
	if (cursor_u8(&value) == CHUNK_OBJECT)
		cursor_copy(&value, &ref, sizeof ref);
	return ref;
}

static size_t length_of(const struct record *record)
{
	return object_of(record).size ?: MAX(record->size, 1) - 1;
}

/* A hole gives a record of size 0. */
static int find_chunk(struct workspace *workspace, const struct index_key *key, struct record *record)
{
	record->size = 0;
	int error = index_get(&workspace->index, key, record);
	return error == -ENOENT ? 0 : error;
}

static int load_chunk(struct workspace *workspace, const struct record *record, uint8_t *chunk)
{
	struct object_ref ref = object_of(record);
	const uint8_t *bytes = ref.size ? object_read(&workspace->objects, &ref) : record->value + 1;
	if (!bytes)
		return -EIO;
	size_t length = length_of(record);
	memset(mempcpy(chunk, bytes, length), 0, CHUNK_BYTES - length);
	return 0;
}

ssize_t node_read_chunk(struct workspace *workspace, uint64_t node, uint64_t index, void *chunk)
{
	struct index_key key = chunk_key(node, index);
	struct record record;
	return find_chunk(workspace, &key, &record) ?: load_chunk(workspace, &record, chunk) ?: (ssize_t)length_of(&record);
}

static int next_chunk(struct workspace *workspace, uint64_t node, uint64_t index, struct record *record)
{
	struct index_key key = chunk_key(node, index);
	return record_from(workspace, &key, record);
}

int node_seek(struct workspace *workspace, uint64_t node, bool to_data, uint64_t *index)
{
	struct record record;
	int error;
	while (!(error = next_chunk(workspace, node, *index, &record)) && !to_data && index_of(&record) == *index)
		++*index;
	if (!error && to_data)
		*index = index_of(&record);
	return error != -ENOENT ? error : to_data ? -ENXIO : 0;
}

static void release_chunk(struct workspace *workspace, struct node_status *status, const struct record *record)
{
	struct object_ref ref = object_of(record);
	object_release(&workspace->objects, &ref);
	status->stored_bytes -= length_of(record);
}

static size_t without_last_zeros(const uint8_t *bytes, size_t size)
{
	static const uint8_t zeros[256];
	while (size >= sizeof zeros && memcmp(bytes + size - sizeof zeros, zeros, sizeof zeros) == 0)
		size -= sizeof zeros;
	while (size && !bytes[size - 1])
		size--;
	return size;
}

static int store_chunk(struct workspace *workspace, const struct index_key *key, const uint8_t *bytes, size_t length)
{
	uint8_t value[MAX_VALUE_BYTES] = {CHUNK_INLINE};
	if (!length)
		return record_delete(workspace, key);
	if (length < sizeof value) {
		memcpy(value + 1, bytes, length);
		return record_put(workspace, key, value, 1 + length);
	}
	value[0] = CHUNK_OBJECT;
	return object_write(&workspace->objects, bytes, length, false, (struct object_ref *)(value + 1))
		       ?: record_put(workspace, key, value, 1 + sizeof(struct object_ref));
}

/* Changes part of one chunk; NULL bytes are zeros. Writing what is there already costs the commit nothing. */
static int patch_chunk(struct workspace *workspace, struct node_status *status, uint64_t offset, const uint8_t *bytes,
		       size_t size)
{
	struct index_key key = chunk_key(status->number, offset / CHUNK_BYTES);
	struct record old;
	uint8_t *chunk = workspace->chunk, *part = chunk + offset % CHUNK_BYTES;
	int error = find_chunk(workspace, &key, &old);
	if (error)
		return error;
	error = load_chunk(workspace, &old, chunk);
	if (error && (part != chunk || size < length_of(&old))) /* a damaged chunk can only be replaced whole */
		return error;
	bool is_same = !error && (bytes ? memcmp(part, bytes, size) == 0 : !without_last_zeros(part, size));
	if (bytes)
		memcpy(part, bytes, size);
	else
		memset(part, 0, size);
	size_t length = without_last_zeros(chunk, MAX(length_of(&old), offset % CHUNK_BYTES + size));
	if (bytes)
		length = MAX(length, length_of(&old));
	if (is_same && length == length_of(&old))
		return 0;
	release_chunk(workspace, status, &old);
	status->stored_bytes += length;
	return store_chunk(workspace, &key, chunk, length);
}

ssize_t node_read_xattrs(struct workspace *workspace, uint64_t node, void *chunk)
{
	struct index_key key = record_key(node, RECORD_XATTRS, "", 0);
	struct record record;
	int error = find_chunk(workspace, &key, &record);
	return error || !record.size ? error : load_chunk(workspace, &record, chunk) ?: (ssize_t)length_of(&record);
}

int node_write_xattrs(struct workspace *workspace, uint64_t node, const void *bytes, size_t size)
{
	struct index_key key = record_key(node, RECORD_XATTRS, "", 0);
	struct node_status status;
	struct record old;
	int error = workspace_may_change(workspace) ?: node_stat(workspace, node, &status);
	error = error ?: find_chunk(workspace, &key, &old);
	if (error || (!size && !old.size))
		return error;
	struct object_ref ref = object_of(&old);
	object_release(&workspace->objects, &ref);
	return store_chunk(workspace, &key, bytes, size);
}

int contents_write(struct workspace *workspace, struct node_status *status, uint64_t offset, const void *bytes,
		   size_t size)
{
	int error = 0;
	for (size_t done = 0, part; !error && done < size; done += part) {
		part = MIN(size - done, CHUNK_BYTES - (offset + done) % CHUNK_BYTES);
		error = patch_chunk(workspace, status, offset + done, (const uint8_t *)bytes + done, part);
	}
	if (size)
		status->size = MAX(status->size, offset + size);
	return error;
}

int contents_erase(struct workspace *workspace, struct node_status *status, uint64_t start, uint64_t end)
{
	while (start < end) {
		struct record record;
		int error = next_chunk(workspace, status->number, start / CHUNK_BYTES, &record);
		if (error)
			return error == -ENOENT ? 0 : error;
		uint64_t first = index_of(&record) * CHUNK_BYTES, stop = MIN(end, first + CHUNK_BYTES);
		start = MAX(start, first);
		if (start == first && stop >= first + length_of(&record)) {
			release_chunk(workspace, status, &record);
			error = record_delete(workspace, &record.key);
		} else if (start < stop) {
			error = patch_chunk(workspace, status, start, NULL, stop - start);
		}
		if (error)
			return error;
		start = stop;
	}
	return 0;
}

static int begin_writing(struct workspace *workspace, uint64_t node, uint64_t offset, uint64_t size,
			 struct node_status *status)
{
	int error = workspace_may_change(workspace) ?: node_stat(workspace, node, status);
	if (error)
		return error;
	if (!S_ISREG(status->mode))
		return S_ISDIR(status->mode) ? -EISDIR : -EINVAL;
	return offset > INT64_MAX || size > INT64_MAX - offset ? -EFBIG : 0;
}

int node_write(struct workspace *workspace, uint64_t node, uint64_t offset, const void *bytes, size_t size)
{
	struct node_status status;
	int error = begin_writing(workspace, node, offset, size, &status);
	return error ?: contents_write(workspace, &status, offset, bytes, size) ?: node_save(workspace, &status);
}

int node_punch(struct workspace *workspace, uint64_t node, uint64_t offset, uint64_t size)
{
	struct node_status status;
	int error = begin_writing(workspace, node, offset, size, &status);
	return error ?: contents_erase(workspace, &status, offset, offset + size) ?: node_save(workspace, &status);
}

int node_allocate(struct workspace *workspace, uint64_t node, uint64_t last_byte)
{
	struct index_key key = chunk_key(node, last_byte / CHUNK_BYTES);
	size_t length = last_byte % CHUNK_BYTES + 1;
	struct node_status status;
	struct record old;
	int error = begin_writing(workspace, node, last_byte, 1, &status) ?: find_chunk(workspace, &key, &old);
	if (error || length <= length_of(&old) || (error = load_chunk(workspace, &old, workspace->chunk)))
		return error;
	release_chunk(workspace, &status, &old);
	status.stored_bytes += length;
	status.size = MAX(status.size, last_byte + 1);
	return store_chunk(workspace, &key, workspace->chunk, length) ?: node_save(workspace, &status);
}

int node_update(struct workspace *workspace, uint64_t node, struct node_status *status)
{
	const struct node_status wanted = *status;
	int error = workspace_may_change(workspace) ?: node_stat(workspace, node, status);
	if (error)
		return error;
	if (S_ISREG(status->mode)) {
		error = wanted.size > INT64_MAX ? -EFBIG : contents_erase(workspace, status, wanted.size, status->size);
		status->size = wanted.size;
	}
	status->mode = (status->mode & S_IFMT) | (wanted.mode & ALLPERMS);
	status->uid = wanted.uid;
	status->gid = wanted.gid;
	status->atime = wanted.atime;
	status->mtime = wanted.mtime;
	status->ctime = wanted.ctime;
	return error ?: node_save(workspace, status);
}

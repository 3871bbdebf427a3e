/* The calls of workspace.h that take a path. */
#include <string.h>
#include <sys/stat.h>

#include "host/workspace/nodes.h"
#include "lib/util.h"

enum { FOLDER_MODE = 0755, FILE_MODE = 0644 };

/* Where a path leads. The top has an empty name. */
struct place {
	uint64_t folder;
	char name[NAME_MAX + 1];
	struct node_status status; /* with number 0 if nothing is there */
};

static struct workspace *lock(struct workspace *workspace)
{
	pthread_mutex_lock(&workspace->mutex);
	return workspace;
}

static void unlock(struct workspace **workspace)
{
	pthread_mutex_unlock(&(*workspace)->mutex);
}

#define LOCK_UNTIL_RETURN(which) __attribute__((cleanup(unlock), unused)) struct workspace *locked = lock(which)

static int make(struct workspace *workspace, struct place *place, uint32_t mode)
{
	struct node_time now = node_now();
	place->status = (struct node_status){.mode = mode, .atime = now, .mtime = now, .ctime = now};
	return node_create(workspace, place->folder, place->name, "", &place->status);
}

static int check_path(const char *path)
{
	for (size_t length; *path; path += length + !!path[length]) {
		length = strcspn(path, "/");
		if (length > NAME_MAX)
			return -ENAMETOOLONG;
		if (length == 2 && memcmp(path, "..", 2) == 0)
			return -EINVAL;
	}
	return 0;
}

static int resolve(struct workspace *workspace, const char *path, unsigned flags, struct place *place)
{
	*place = (struct place){0};
	int error = check_path(path) ?: node_stat(workspace, WORKSPACE_ROOT, &place->status);
	for (size_t length; !error && *path; path += length + !!path[length]) {
		length = strcspn(path, "/");
		if (!length || (length == 1 && *path == '.'))
			continue;
		if (!place->status.number)
			error = flags & WORKSPACE_MAKE_PARENTS ? make(workspace, place, S_IFDIR | FOLDER_MODE)
							       : -ENOENT;
		if (error)
			break;
		place->folder = place->status.number;
		*(char *)mempcpy(place->name, path, length) = '\0';
		error = node_lookup(workspace, place->folder, place->name, &place->status);
		error = error == -ENOENT ? 0 : error;
	}
	return error;
}

static int find(struct workspace *workspace, const char *path, struct place *place)
{
	return resolve(workspace, path, 0, place) ?: place->status.number ? 0 : -ENOENT;
}

int workspace_stat(struct workspace *workspace, const char *path, struct node_status *status)
{
	LOCK_UNTIL_RETURN(workspace);
	struct place place;
	int error = find(workspace, path, &place);
	*status = place.status;
	return error;
}

int workspace_list(struct workspace *workspace, const char *path,
		   bool (*each)(void *context, const char *name, const struct node_status *status), void *context)
{
	LOCK_UNTIL_RETURN(workspace);
	struct place place;
	int error = find(workspace, path, &place) ?: S_ISDIR(place.status.mode) ? 0 : -ENOTDIR;
	if (error)
		return error;
	struct node_status status;
	for (struct entry entry = {0};;) {
		error = node_next_entry(workspace, place.status.number, &entry)
				?: node_stat(workspace, entry.number, &status);
		if (error || !each(context, entry.name, &status))
			return error == -ENOENT ? 0 : error;
	}
}

ssize_t workspace_read(struct workspace *workspace, const char *path, uint64_t offset, void *bytes, size_t size)
{
	LOCK_UNTIL_RETURN(workspace);
	struct place place;
	int error = find(workspace, path, &place) ?: S_ISDIR(place.status.mode) ? -EISDIR : 0;
	if (error)
		return error;
	size = MIN(size, place.status.size - MIN(offset, place.status.size));
	for (size_t done = 0, part; done < size; done += part) {
		uint64_t index = (offset + done) / WORKSPACE_CHUNK_BYTES,
			 within = (offset + done) % WORKSPACE_CHUNK_BYTES;
		ssize_t length = node_read_chunk(workspace, place.status.number, index, workspace->chunk);
		if (length < 0)
			return length;
		part = MIN(size - done, WORKSPACE_CHUNK_BYTES - within);
		memcpy((char *)bytes + done, workspace->chunk + within, part);
	}
	return (ssize_t)size;
}

int workspace_write(struct workspace *workspace, const char *path, uint64_t offset, const void *bytes, size_t size,
		    unsigned flags)
{
	LOCK_UNTIL_RETURN(workspace);
	struct place place;
	struct node_status *status = &place.status;
	if (offset > INT64_MAX || size > INT64_MAX - offset)
		return -EFBIG;
	int error = resolve(workspace, path, flags, &place);
	if (!error && !status->number)
		error = make(workspace, &place, S_IFREG | FILE_MODE);
	error = error ?: node_write(workspace, status->number, offset, bytes, size);
	if (error)
		return error;
	if ((flags & WORKSPACE_TRUNCATE) || (size && offset + size > status->size))
		status->size = offset + size;
	status->mtime = status->ctime = node_now();
	return node_update(workspace, status->number, status);
}

int workspace_mkdir(struct workspace *workspace, const char *path, uint32_t mode, unsigned flags)
{
	LOCK_UNTIL_RETURN(workspace);
	struct place place;
	int error = resolve(workspace, path, flags, &place);
	if (error)
		return error;
	if (place.status.number)
		return S_ISDIR(place.status.mode) && (flags & WORKSPACE_MAKE_PARENTS) ? 0 : -EEXIST;
	return make(workspace, &place, S_IFDIR | (mode & ALLPERMS));
}

/* Removes files as it meets them, and a folder once it has come back up from it, so any depth will do. */
static int empty_folder(struct workspace *workspace, uint64_t top, struct node_time now)
{
	for (uint64_t folder = top;;) {
		struct entry entry = {0};
		struct node_status status;
		int error = node_next_entry(workspace, folder, &entry);
		if (error == -ENOENT && folder == top)
			return 0;
		if (error == -ENOENT) {
			error = node_stat(workspace, folder, &status);
			folder = error ? folder : status.parent;
		} else if (!error && (error = node_remove(workspace, folder, entry.name, now)) == -ENOTEMPTY) {
			folder = entry.number;
			error = 0;
		}
		if (error)
			return error;
	}
}

int workspace_remove(struct workspace *workspace, const char *path, unsigned flags)
{
	LOCK_UNTIL_RETURN(workspace);
	struct place place;
	struct node_time now = node_now();
	int error = find(workspace, path, &place) ?: *place.name ? 0 : -EBUSY;
	if (!error && (flags & WORKSPACE_RECURSIVE))
		error = empty_folder(workspace, place.status.number, now);
	return error ?: node_remove(workspace, place.folder, place.name, now) ?: nodes_forget_all(workspace);
}

int workspace_set_access(struct workspace *workspace, const char *path, uint32_t mode, uint32_t uid, uint32_t gid)
{
	LOCK_UNTIL_RETURN(workspace);
	struct place place;
	struct node_status *status = &place.status;
	int error = find(workspace, path, &place);
	if (error)
		return error;
	status->mode = mode == UINT32_MAX ? status->mode : mode;
	status->uid = uid == UINT32_MAX ? status->uid : uid;
	status->gid = gid == UINT32_MAX ? status->gid : gid;
	status->ctime = node_now();
	return node_update(workspace, status->number, status);
}

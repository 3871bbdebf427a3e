/*
 * The request that writes a file. The bytes go into a draft, and the file is touched only once the last has come, so a
 * write that is called off or does not fit leaves it as it was.
 *
 * The draft lies beside the file, without a name where the filesystem allows that, so that a crash leaves nothing. It
 * gets the file's owner, mode and extended attributes, and is renamed over it. Where a rename is not allowed or would
 * change more than the contents (hard links, a mount point, an owner that cannot be given), the draft is copied in.
 */
#include <inttypes.h>
#include <stdio.h>

#include "fs/memfs/memfs.h"
#include "fs/vfs/notify.h"
#include "fs/vfs/xattr.h"
#include "kernel/caller.h"
#include "runtime/charge.h"
#include "runtime/random.h"
#include "sentry/control/request.h"

#define MAX_LINKS 40

struct upload {
	struct request *request;
	struct path directory; /* with name: where the path leads, after any symbolic links */
	char name[NAME_MAX + 1];
	struct file *draft;
	int64_t size;
	bool is_beside, is_named; /* the draft is on the file's filesystem; it has draft_name */
	char draft_name[sizeof UPLOAD_DRAFT_PREFIX + 16];
	char buffer[REPLY_MAX_BYTES];
};

/* Also follows a link to a file that does not exist yet, as open does. */
static int find_place(struct upload *upload)
{
	char *path = upload->buffer;
	snprintf(path, PATH_MAX, "%s", upload->request->path);
	for (unsigned links = 0; links <= MAX_LINKS; links++) {
		char *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
		if (!*name || strlen(name) > NAME_MAX)
			return *name ? -ENAMETOOLONG : -EISDIR;
		memcpy(upload->name, name, strlen(name) + 1);
		memcpy(name, ".", sizeof ".");
		AUTO_PATH struct path start = upload->directory;
		AUTO_PATH struct path entry = {0};
		AUTO_TEXT struct text target = {0};
		upload->directory = (struct path){0};
		int error = vfs_lookup(links ? &start : NULL, path, LOOKUP_DIRECTORY, &upload->directory);
		if (error)
			return error;
		error = vfs_lookup(&upload->directory, upload->name, 0, &entry);
		if (error || !S_ISLNK(path_inode(&entry)->mode))
			return error == -ENOENT ? 0 : error;
		error = vfs_readlink(&entry, &target);
		if (error || target.failed)
			return error ?: -ENOMEM;
		snprintf(path, PATH_MAX, "%s", target.size ? target.bytes : "");
	}
	return -ELOOP;
}

/* Leaves *old empty if there is no file yet. */
static int find_old(struct upload *upload, struct path *old)
{
	int error = vfs_lookup(NULL, upload->request->path, LOOKUP_FOLLOW, old);
	if (error)
		return error == -ENOENT ? 0 : error;
	uint32_t mode = path_inode(old)->mode;
	return S_ISREG(mode) ? vfs_access(old, caller_cred(), W_OK) : S_ISDIR(mode) ? -EISDIR : -EINVAL;
}

static int begin(struct upload *upload)
{
	AUTO_PATH struct path old = {0};
	int error = find_old(upload, &old) ?: old.dentry ? 0 : make_parents(upload->request->path);
	if (error || (error = find_place(upload)))
		return error;
	snprintf(upload->draft_name, sizeof upload->draft_name, UPLOAD_DRAFT_PREFIX "%016" PRIx64, random_u64());
	error = vfs_open(&upload->directory, ".", O_RDWR | O_TMPFILE, 0600, &upload->draft);
	if (error == -EOPNOTSUPP) {
		error = vfs_open(&upload->directory, upload->draft_name, O_RDWR | O_CREAT | O_EXCL, 0600,
				 &upload->draft);
		upload->is_named = !error;
	}
	upload->is_beside = !error;
	/* A file may be writable in a directory that is not. */
	if (error && old.dentry && error != -ENOSPC && error != -EDQUOT && error != -ENOMEM)
		return memfs_create_unlinked("upload", 0, &upload->draft);
	return error;
}

int write_whole(struct file *file, const char *bytes, size_t size, int64_t offset)
{
	for (struct iter from = iter_sentry((char *)bytes, size); from.left;) {
		ssize_t count = file_write(file, &from, &offset, 0);
		if (count <= 0)
			return count ? (int)count : -ENOSPC;
	}
	return 0;
}

static int receive(struct upload *upload)
{
	for (uint32_t size;; upload->size += size, fiber_yield_if_due()) {
		int error = request_read(upload->request, &size, sizeof size);
		if (error || !size || size > sizeof upload->buffer)
			return error ?: size ? -EPROTO : 0;
		error = request_read(upload->request, upload->buffer, size)
				?: write_whole(upload->draft, upload->buffer, size, upload->size);
		if (error)
			return error;
	}
}

/* A file in memory has nothing to sync. */
static int make_durable(struct file *file)
{
	int error = file_sync(file, false);
	return error == -EINVAL ? 0 : error;
}

static int copy_range(struct upload *upload, struct file *to, int64_t start, int64_t end)
{
	for (ssize_t count; start < end; start += count, fiber_yield_if_due()) {
		struct iter piece = iter_sentry(upload->buffer, MIN(end - start, (int64_t)sizeof upload->buffer));
		count = file_read(upload->draft, &piece, &(int64_t){start}, 0);
		int error = count > 0 ? write_whole(to, upload->buffer, count, start) : count ? (int)count : -EIO;
		if (error)
			return error;
	}
	return 0;
}

struct hole {
	int64_t start, end;
};

/* Copies into the file's holes below `end`. After a failure they are holes again. */
static int fill_holes(struct upload *upload, struct file *file, int64_t end)
{
	AUTO_TEXT struct text filled = {0};
	int error = 0;
	for (struct hole hole = {0}; !error && file->ops->allocate && hole.end < end;) {
		hole.start = file_seek(file, hole.end, SEEK_HOLE);
		if (hole.start < 0 || hole.start >= end)
			break;
		hole.end = file_seek(file, hole.start, SEEK_DATA);
		hole.end = hole.end > hole.start ? MIN(hole.end, end) : end;
		text_append(&filled, &hole, sizeof hole);
		error = filled.failed ? -ENOMEM : copy_range(upload, file, hole.start, hole.end);
	}
	const struct hole *holes = (const struct hole *)filled.bytes;
	for (size_t i = 0; error && i < filled.size / sizeof *holes; i++, fiber_yield_if_due())
		(void)!file->ops->allocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, holes[i].start,
					   holes[i].end - holes[i].start);
	return error;
}

/* What needs new room goes first, since that can be undone: what lies past the old file's end, and its holes. */
static int copy_in(struct upload *upload, const struct path *old)
{
	AUTO_FILE struct file *file = NULL;
	struct stat status;
	int error = vfs_open_path(old, O_WRONLY | O_NONBLOCK, &file) ?: vfs_stat(old, &status);
	if (error)
		return error;
	int64_t overlap = MIN(status.st_size, upload->size);
	error = copy_range(upload, file, status.st_size, upload->size) ?: fill_holes(upload, file, overlap);
	if (error) {
		(void)!vfs_truncate(old, status.st_size);
		return error;
	}
	error = copy_range(upload, file, 0, overlap);
	if (!error && status.st_size > upload->size)
		error = vfs_truncate(old, upload->size);
	return error ?: make_durable(file);
}

/* As after any write, a program loses its capabilities. */
static int copy_xattrs(const struct path *from, const struct path *to)
{
	AUTO_TEXT struct text names = {0};
	int error = xattr_list(from, &names) ?: names.failed ? -ENOMEM : 0;
	for (size_t at = 0, size; !error && at < names.size; at += strlen(names.bytes + at) + 1) {
		const void *value;
		const char *name = names.bytes + at;
		if (strcmp(name, "security.capability") != 0)
			error = xattr_get(from, name, &value, &size) ?: xattr_set(to, name, value, size, 0);
	}
	return error == -EOPNOTSUPP ? 0 : error;
}

/* Returns whether the draft now differs from the old file in its contents alone. */
static bool take_identity(const struct path *draft, const struct path *old)
{
	struct stat ours, theirs;
	if (vfs_stat(draft, &ours) < 0 || vfs_stat(old, &theirs) < 0 || theirs.st_nlink > 1 ||
	    old->mount != draft->mount || copy_xattrs(old, draft) < 0)
		return false;
	/* In a shared directory, a new owner would not reach the host. */
	struct attributes owner = {ATTR_UID | ATTR_GID, .uid = theirs.st_uid, .gid = theirs.st_gid};
	if ((ours.st_uid != theirs.st_uid || ours.st_gid != theirs.st_gid) &&
	    (strcmp(path_inode(old)->sb->type, "hostfs") == 0 || vfs_setattr(draft, &owner) < 0))
		return false;
	return vfs_setattr(draft, &(struct attributes){ATTR_MODE, .mode = theirs.st_mode & (ACCESSPERMS | S_ISVTX)}) ==
	       0;
}

static int finish(struct upload *upload)
{
	AUTO_PATH struct path old = {0};
	AUTO_PATH struct path draft = {0};
	AUTO_FILE struct file *directory = NULL;
	int error = find_old(upload, &old);
	if (error || !upload->is_beside)
		return error ?: old.dentry ? copy_in(upload, &old) : -ENOENT;
	error = make_durable(upload->draft);
	if (!error && !upload->is_named)
		upload->is_named = !(error = vfs_link(&upload->directory, upload->draft_name, &upload->draft->path));
	if (error || (error = vfs_lookup(&upload->directory, upload->draft_name, 0, &draft)))
		return error;
	if (path_inode(&draft) != upload->draft->inode) /* The guest has put something else there. */
		return -ESTALE;
	if (old.dentry && !take_identity(&draft, &old))
		return copy_in(upload, &old);
	if (!old.dentry)
		error = vfs_setattr(&draft,
				    &(struct attributes){ATTR_MODE, .mode = upload->request->number & ALLPERMS});
	error = error ?: vfs_rename(&upload->directory, upload->draft_name, &upload->directory, upload->name, 0);
	if (error)
		return old.dentry && (error == -EBUSY || error == -EPERM) ? copy_in(upload, &old) : error;
	upload->is_named = false;
	/* Watchers of the directory wait for a write to this name. */
	notify_entry(draft.dentry, IN_MODIFY);
	notify_entry(draft.dentry, IN_CLOSE_WRITE);
	return vfs_open_unchecked(&upload->directory, O_RDONLY | O_DIRECTORY, &directory) ?: make_durable(directory);
}

int serve_write(struct request *request)
{
	AUTO_FREE struct upload *upload = heap_alloc(sizeof *upload);
	if (!upload)
		return -ENOMEM;
	upload->request = request;
	int error = begin(upload) ?: request_reply(request, NULL, 0) ?: receive(upload) ?: finish(upload);
	if (upload->is_named)
		(void)!vfs_unlink(&upload->directory, upload->draft_name);
	file_put(upload->draft); /* Once the client hears, the file can be executed. */
	path_put(&upload->directory);
	return error ?: request_reply(request, NULL, 0);
}

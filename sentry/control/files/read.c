/* Requests that describe and read files. */
#include "runtime/charge.h"
#include "sentry/control/request.h"

static uint32_t mode_behind_link(const struct path *start, const char *name)
{
	AUTO_PATH struct path target = {0};
	return vfs_lookup(start, name, LOOKUP_FOLLOW, &target) == 0 ? path_inode(&target)->mode : 0;
}

/* start and name are how path was found. */
static int describe(struct request *request, const struct path *start, const char *name, const struct path *path)
{
	struct stat status;
	AUTO_TEXT struct text target = {0};
	int error = vfs_stat(path, &status);
	if (error)
		return error;
	struct reply_entry entry = {
		.bytes = status.st_size,
		.mtime = status.st_mtim.tv_sec,
		.mtime_ns = status.st_mtim.tv_nsec,
		.mode = status.st_mode,
		.uid = status.st_uid,
		.gid = status.st_gid,
	};
	if (S_ISLNK(status.st_mode) && vfs_readlink(path, &target) == 0)
		entry.target_mode = mode_behind_link(start, name);
	char owner[ACCOUNT_NAME_BYTES], group[ACCOUNT_NAME_BYTES];
	accounts_name_user(&request->accounts, entry.uid, owner);
	accounts_name_group(&request->accounts, entry.gid, group);
	const char *strings[] = {start ? name : "", owner, group,
				 target.size && target.size < PATH_MAX ? target.bytes : ""};
	return request_reply_with_strings(request, &entry, sizeof entry, strings, ARRAY_SIZE(strings));
}

static int describe_named(struct request *request, const struct path *start, const char *name)
{
	AUTO_PATH struct path path = {0};
	return vfs_lookup(start, name, 0, &path) ?: describe(request, start, name, &path);
}

int serve_stat(struct request *request)
{
	return describe_named(request, NULL, request->path);
}

int serve_list(struct request *request)
{
	AUTO_FILE struct file *directory = NULL;
	char name[NAME_MAX + 1];
	int error = vfs_open(NULL, request->path, O_RDONLY | O_DIRECTORY, 0, &directory);
	while (!error && (error = next_name(directory, name)) > 0) {
		error = request_goes_on(request) ? describe_named(request, &directory->path, name) : -ECANCELED;
		if (error == -ENOENT) /* It went meanwhile. */
			error = 0;
	}
	return error ?: request_reply(request, NULL, 0);
}

/* Opening a FIFO or a device has effects, and reading one may never end. */
static int open_plain(const char *name, struct file **file)
{
	AUTO_PATH struct path path = {0};
	int error = vfs_lookup(NULL, name, LOOKUP_FOLLOW, &path);
	if (error)
		return error;
	uint32_t mode = path_inode(&path)->mode;
	if (!S_ISREG(mode))
		return S_ISDIR(mode) ? -EISDIR : -EINVAL;
	return vfs_open_path(&path, O_RDONLY | O_NONBLOCK, file);
}

int serve_read(struct request *request)
{
	AUTO_FILE struct file *file = NULL;
	AUTO_FREE char *buffer = heap_alloc_raw(REPLY_MAX_BYTES);
	if (!buffer)
		return -ENOMEM;
	int error = open_plain(request->path, &file) ?: describe(request, NULL, request->path, &file->path);
	for (ssize_t size = 1; !error && size;) {
		struct iter to = iter_sentry(buffer, REPLY_MAX_BYTES);
		size = request_goes_on(request) ? file_read(file, &to, NULL, 0) : -ECANCELED;
		error = size < 0 ? (int)size : request_reply(request, buffer, size);
	}
	return error;
}

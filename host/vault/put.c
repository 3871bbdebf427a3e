/* Copies host files into a workspace. */
#include <fcntl.h>
#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "host/descriptor.h"
#include "host/progress.h"
#include "host/vault/copy.h"
#include "host/vault/nodes.h"
#include "host/vault/sealed.h"
#include "lib/util.h"

struct put {
	struct workspace *workspace;
	struct stat store; /* the workspace's own folder, which would grow as fast as it is read */
	struct text path;  /* of what is being copied */
	unsigned depth;
	json_t *linked; /* node numbers, by host device and inode */
	struct progress progress;
	uint64_t bytes;
	char buffer[WORKSPACE_CHUNK_BYTES];
};

static int put_entry(struct put *put, int host_folder, const char *host_name, uint64_t folder, const char *name);

static struct node_status status_from(const struct stat *host)
{
	struct node_time modified = {host->st_mtim.tv_sec, host->st_mtim.tv_nsec};
	return (struct node_status){.size = host->st_size,
				    .mode = host->st_mode,
				    .atime = modified,
				    .mtime = modified,
				    .ctime = node_now()};
}

static int put_contents(struct put *put, int fd, uint64_t node, uint64_t size)
{
	for (uint64_t at = 0; at < size;) {
		off_t data = lseek(fd, (off_t)at, SEEK_DATA);
		if (data < 0 && errno == ENXIO)
			break;
		at = MAX(at, align_down(MAX(data, 0), sizeof put->buffer));
		ssize_t count = TEMP_FAILURE_RETRY(pread(fd, put->buffer, sizeof put->buffer, (off_t)at));
		int error = count < 0 ? -errno : node_write(put->workspace, node, at, put->buffer, count);
		if (error || !count)
			return error;
		at += count;
		progress_show(&put->progress, put->bytes += count);
	}
	return 0;
}

static int put_file(struct put *put, int fd, const struct stat *host, uint64_t folder, const char *name)
{
	char identity[48];
	snprintf(identity, sizeof identity, "%" PRIu64 ":%" PRIu64, host->st_dev, host->st_ino);
	json_t *known = json_object_get(put->linked, identity);
	if (known)
		return node_link(put->workspace, folder, name, json_integer_value(known), node_now());
	struct node_status made = status_from(host), wanted = made;
	int error = node_create(put->workspace, folder, name, "", &made);
	if (!error && host->st_nlink > 1)
		json_object_set_new(put->linked, identity, json_integer((json_int_t)made.number));
	error = error ?: put_contents(put, fd, made.number, host->st_size);
	return error ?: node_update(put->workspace, made.number, &wanted);
}

/* After a failure, the path is that of the culprit. */
static int put_children(struct put *put, int fd, uint64_t folder) // NOLINT(misc-no-recursion)
{
	DIR *listing = put->depth < MOST_COPY_DEPTH ? folder_list(fd) : NULL;
	if (!listing)
		return put->depth < MOST_COPY_DEPTH ? -errno : -ENAMETOOLONG;
	put->depth++;
	int error = 0;
	size_t length = put->path.size;
	for (struct dirent *entry; !error && (errno = 0, entry = readdir(listing));) {
		if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0)
			continue;
		put->path.size = length;
		text_printf(&put->path, "/%s", entry->d_name);
		error = put_entry(put, fd, entry->d_name, folder, entry->d_name);
	}
	error = error ?: -errno;
	put->depth--;
	closedir(listing);
	return error;
}

/* Gives the folder that is to be merged with, or else makes the name free and gives number 0. */
static int make_way(struct put *put, uint64_t folder, const char *name, bool for_folder, struct node_status *there)
{
	int error = node_lookup(put->workspace, folder, name, there);
	if (error)
		return error == -ENOENT ? 0 : error;
	if (S_ISDIR(there->mode))
		return for_folder ? 0 : -EISDIR;
	error = node_remove(put->workspace, folder, name, node_now()) ?: node_forget(put->workspace, there->number);
	there->number = 0;
	return error;
}

static int leave_out(struct put *put, const char *why)
{
	progress_clear(&put->progress);
	tell_user("left out %s: %s", put->path.bytes, why);
	return 0;
}

/* A link is followed only if the user named it. */
// NOLINTNEXTLINE(misc-no-recursion)
static int put_entry(struct put *put, int host_folder, const char *host_name, uint64_t folder, const char *name)
{
	struct stat host;
	if (fstatat(host_folder, host_name, &host, put->depth ? AT_SYMLINK_NOFOLLOW : 0) < 0)
		return -errno;
	if (!S_ISREG(host.st_mode) && !S_ISDIR(host.st_mode) && !S_ISLNK(host.st_mode))
		return put->depth ? leave_out(put, "it is not a file, a folder or a link") : -EOPNOTSUPP;
	if (host.st_dev == put->store.st_dev && host.st_ino == put->store.st_ino)
		return leave_out(put, "it is where this workspace is stored");
	struct node_status there, wanted = status_from(&host);
	int error = make_way(put, folder, name, S_ISDIR(host.st_mode), &there);
	if (error)
		return error;
	if (S_ISLNK(host.st_mode)) {
		char target[PATH_MAX] = "";
		return readlinkat(host_folder, host_name, target, sizeof target - 1) < 0
			       ? -errno
			       : node_create(put->workspace, folder, name, target, &wanted);
	}
	AUTO_CLOSE int fd =
		openat(host_folder, host_name, O_RDONLY | O_CLOEXEC | O_NONBLOCK | (put->depth ? O_NOFOLLOW : 0));
	if (fd < 0)
		return -errno;
	if (S_ISREG(host.st_mode))
		return put_file(put, fd, &host, folder, name);
	if (!there.number) {
		there = wanted;
		error = node_create(put->workspace, folder, name, "", &there);
	}
	return error ?: put_children(put, fd, there.number) ?: node_update(put->workspace, there.number, &wanted);
}

static int put_path(struct put *put, const char *path)
{
	while (put->path.size > 1 && path[put->path.size - 1] == '/')
		put->path.bytes[--put->path.size] = '\0';
	char name[PATH_MAX];
	snprintf(name, sizeof name, "%s", basename(put->path.bytes));
	if (*name && strcmp(name, ".") != 0 && strcmp(name, "..") != 0)
		return put_entry(put, AT_FDCWD, path, WORKSPACE_ROOT, name);
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	return fd < 0 ? -errno : put_children(put, fd, WORKSPACE_ROOT);
}

bool workspace_put(struct workspace *workspace, const char *path, struct problem *problem)
{
	struct put put = {workspace, .linked = json_object(), .progress.label = "encrypting"};
	text_printf(&put.path, "%s", path);
	pthread_mutex_lock(&workspace->mutex);
	int error = !put.path.size ? -ENOENT : fstat(workspace->folder, &put.store) < 0 ? -errno : put_path(&put, path);
	pthread_mutex_unlock(&workspace->mutex);
	progress_clear(&put.progress);
	if (workspace_check(workspace, problem) && error)
		problem_set(problem, "cannot put %s: %s; workspace '%s' is as it was", put.path.bytes ?: "''",
			    error == -EISDIR ? "a folder has its name" : strerror(-error), workspace->name);
	text_free(&put.path);
	json_decref(put.linked);
	return !error;
}

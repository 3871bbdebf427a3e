/* Copies a workspace out to the host. A file gets its name only once it is whole, so a failure spoils none. */
#include <fcntl.h>
#include <inttypes.h>
#include <jansson.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "host/descriptor.h"
#include "host/progress.h"
#include "host/vault/copy.h"
#include "host/vault/nodes.h"
#include "lib/util.h"

struct get {
	struct workspace *workspace;
	int top;
	char draft[48];
	struct text path; /* of what is being copied, from the top; it starts with "." */
	unsigned depth;
	json_t *linked; /* paths, by node number */
	struct progress progress;
	uint64_t bytes;
	char buffer[WORKSPACE_CHUNK_BYTES];
};

static int errno_if(bool failed)
{
	return failed ? -errno : 0;
}

static int set_time(int folder, const char *name, const struct node_status *status)
{
	struct timespec times[] = {{.tv_nsec = UTIME_OMIT},
				   {status->mtime.seconds, (long)((uint64_t)status->mtime.nanoseconds % NS_PER_SEC)}};
	return errno_if(utimensat(folder, name, times, AT_SYMLINK_NOFOLLOW) < 0);
}

static int get_contents(struct get *get, const struct node_status *status, int fd)
{
	for (uint64_t index = 0;; index++) {
		int error = node_seek(get->workspace, status->number, true, &index);
		if (error)
			return error == -ENXIO ? errno_if(ftruncate(fd, (off_t)status->size) < 0) : error;
		ssize_t size = node_read_chunk(get->workspace, status->number, index, get->buffer);
		if (size < 0)
			return (int)size;
		if (lseek(fd, (off_t)(index * sizeof get->buffer), SEEK_SET) < 0 || !write_all(fd, get->buffer, size))
			return -errno;
		progress_show(&get->progress, get->bytes += size);
	}
}

static int draft_file(struct get *get, const struct node_status *status, int folder)
{
	char number[24];
	snprintf(number, sizeof number, "%" PRIu64, status->number);
	const char *known = json_string_value(json_object_get(get->linked, number));
	if (known)
		return errno_if(linkat(get->top, known, folder, get->draft, 0) < 0);
	if (status->links > 1)
		json_object_set_new(get->linked, number, json_string_nocheck(get->path.bytes));
	AUTO_CLOSE int fd =
		openat(folder, get->draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, status->mode & ACCESSPERMS);
	return fd < 0 ? -errno : get_contents(get, status, fd);
}

static int draft_link(struct get *get, const struct node_status *status, int folder)
{
	ssize_t size = node_read_chunk(get->workspace, status->number, 0, get->buffer);
	get->buffer[PATH_MAX] = '\0';
	return size < 0 ? (int)size : errno_if(symlinkat(get->buffer, folder, get->draft) < 0);
}

static int get_children(struct get *get, uint64_t node, int folder);

/* The user can always enter and empty a folder that was made here. */
// NOLINTNEXTLINE(misc-no-recursion)
static int get_folder(struct get *get, const struct node_status *status, int folder, const char *name)
{
	if (get->depth == MOST_COPY_DEPTH)
		return -ENAMETOOLONG;
	if (mkdirat(folder, name, (status->mode & ACCESSPERMS) | S_IRWXU) < 0 && errno != EEXIST)
		return -errno;
	AUTO_CLOSE int fd = openat(folder, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	get->depth++;
	int error = fd < 0 ? -errno : get_children(get, status->number, fd);
	get->depth--;
	return error ?: set_time(folder, name, status);
}

static int get_entry(struct get *get, const struct entry *entry, int folder) // NOLINT(misc-no-recursion)
{
	struct node_status status;
	int error = node_stat(get->workspace, entry->number, &status);
	if (error || S_ISDIR(status.mode))
		return error ?: get_folder(get, &status, folder, entry->name);
	if (!S_ISREG(status.mode) && !S_ISLNK(status.mode)) {
		progress_clear(&get->progress);
		tell_user("left out %s: it is not a file, a folder or a link", get->path.bytes + 2);
		return 0;
	}
	error = (S_ISREG(status.mode) ? draft_file : draft_link)(get, &status, folder)
			?: set_time(folder, get->draft, &status);
	error = error ?: errno_if(renameat(folder, get->draft, folder, entry->name) < 0);
	if (error)
		unlinkat(folder, get->draft, 0);
	return error;
}

/* After a failure, the path is that of the culprit. */
static int get_children(struct get *get, uint64_t node, int folder) // NOLINT(misc-no-recursion)
{
	size_t length = get->path.size;
	for (struct entry entry = {0};;) {
		int error = node_next_entry(get->workspace, node, &entry);
		if (error)
			return error == -ENOENT ? 0 : error;
		get->path.size = length;
		text_printf(&get->path, "/%s", entry.name);
		error = get->path.failed ? -ENOMEM : get_entry(get, &entry, folder);
		if (error)
			return error;
	}
}

static int open_new_folder(const char *path)
{
	char parent[PATH_MAX];
	for (const char *end = path; *end && end - path < sizeof parent;) {
		end = strchrnul(end + 1, '/');
		snprintf(parent, sizeof parent, "%.*s", (int)(end - path), path);
		if (mkdir(parent, 0777) < 0 && errno != EEXIST)
			return -1;
	}
	return open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
}

bool workspace_get(struct workspace *workspace, const char *folder, struct problem *problem)
{
	AUTO_CLOSE int top = open_new_folder(folder);
	if (top < 0)
		return problem_set(problem, "cannot copy into %s: %m", folder);
	struct get get = {workspace, top, .linked = json_object(), .progress.label = "decrypting"};
	snprintf(get.draft, sizeof get.draft, ".glovebox-%d-%" PRId64, getpid(), node_now().nanoseconds);
	text_printf(&get.path, ".");
	pthread_mutex_lock(&workspace->mutex);
	int error = get.path.failed ? -ENOMEM : get_children(&get, WORKSPACE_ROOT, top);
	pthread_mutex_unlock(&workspace->mutex);
	progress_clear(&get.progress);
	if (workspace_check(workspace, problem) && error)
		problem_set(problem, "cannot write %s%s: %s", folder, get.path.bytes ? get.path.bytes + 1 : "",
			    strerror(-error));
	text_free(&get.path);
	json_decref(get.linked);
	return !error;
}

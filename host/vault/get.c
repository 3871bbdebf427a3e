/* Copies a workspace out to the host. A file gets its name only once it is whole, so a failure spoils none. */
#include <fcntl.h>
#include <inttypes.h>
#include <jansson.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "host/descriptor.h"
#include "host/destination.h"
#include "host/progress.h"
#include "host/vault/copy.h"
#include "host/vault/nodes.h"
#include "lib/util.h"

struct get {
	struct workspace *workspace;
	int top;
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

static void fill_times(struct timespec times[2], const struct node_status *status)
{
	times[0] = (struct timespec){.tv_nsec = UTIME_OMIT};
	times[1] = (struct timespec){status->mtime.seconds, (long)((uint64_t)status->mtime.nanoseconds % NS_PER_SEC)};
}

static int set_time(int folder, const char *name, const struct node_status *status)
{
	struct timespec times[2];
	fill_times(times, status);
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

static int put_in_place(int folder, const char *hidden, const char *name)
{
	int error = errno_if(renameat(folder, hidden, folder, name) < 0);
	if (error)
		unlinkat(folder, hidden, 0);
	return error;
}

static int get_hard_link(struct get *get, const char *first_path, int folder, const char *name)
{
	struct hidden_name hidden = hidden_name();
	return errno_if(linkat(get->top, first_path, folder, hidden.text, 0) < 0)
		       ?: put_in_place(folder, hidden.text, name);
}

static int get_file(struct get *get, const struct node_status *status, int folder, const char *name)
{
	char number[24];
	snprintf(number, sizeof number, "%" PRIu64, status->number);
	const char *known = json_string_value(json_object_get(get->linked, number));
	if (known)
		return get_hard_link(get, known, folder, name);
	if (status->links > 1)
		json_object_set_new(get->linked, number, json_string_nocheck(get->path.bytes));
	AUTO_NEW_FILE struct new_file file = {.fd = -1};
	struct timespec times[2];
	fill_times(times, status);
	if (!new_file_begin(&file, folder, status->mode & ACCESSPERMS))
		return -errno;
	return get_contents(get, status, file.fd)
		       ?: errno_if(futimens(file.fd, times) < 0 || !new_file_publish(&file, name));
}

static int get_link(struct get *get, const struct node_status *status, int folder, const char *name)
{
	ssize_t size = node_read_chunk(get->workspace, status->number, 0, get->buffer);
	if (size < 0)
		return (int)size;
	get->buffer[PATH_MAX] = '\0';
	struct hidden_name hidden = hidden_name();
	if (symlinkat(get->buffer, folder, hidden.text) < 0)
		return -errno;
	return put_in_place(folder, hidden.text, name) ?: set_time(folder, name, status);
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
	return (S_ISREG(status.mode) ? get_file : get_link)(get, &status, folder, entry->name);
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

bool workspace_get(struct workspace *workspace, const char *folder, struct problem *problem)
{
	AUTO_CLOSE int top = open_new_folder(folder);
	if (top < 0)
		return problem_set(problem, "cannot copy into %s: %m", folder);
	struct get get = {workspace, top, .linked = json_object(), .progress.label = "decrypting"};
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

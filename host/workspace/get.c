/* Reads a workspace into an archive, for the host's writer. Damage costs only the entry that it lies in. */
#include <string.h>

#include "host/archive/destination.h"
#include "host/archive/inodes.h"
#include "host/archive/unpack.h"
#include "host/base/descriptor.h"
#include "host/base/progress.h"
#include "host/workspace/copy.h"
#include "host/workspace/nodes.h"
#include "lib/util.h"

struct get {
	struct workspace *workspace;
	struct archive_sink *sink;
	struct copy_log log;
	struct inodes linked;
	struct progress progress;
	uint64_t bytes;
	char buffer[WORKSPACE_CHUNK_BYTES + 1];
};

/* The store answers EIO for what fails authentication. */
static int cause(int64_t error)
{
	return error == -EIO ? -EBADMSG : (int)error;
}

static int add_contents(struct get *get, const struct node_status *status)
{
	for (uint64_t index = 0;; index++) {
		ssize_t size = node_seek(get->workspace, status->number, true, &index)
				       ?: node_read_chunk(get->workspace, status->number, index, get->buffer);
		if (size < 0)
			return archive_close(get->sink, size == -ENXIO ? (int64_t)status->size : cause(size));
		int error = archive_send_data(get->sink, index * WORKSPACE_CHUNK_BYTES, get->buffer, size,
					      status->stored_bytes < status->size);
		if (error)
			return error;
		progress_show(&get->progress, get->bytes += size);
	}
}

// NOLINTBEGIN(misc-no-recursion): bounded by ARCHIVE_MAX_DEPTH.
static int add_children(struct get *get, uint64_t node);

static int add_entry(struct get *get, const struct entry *entry)
{
	struct node_status status;
	int error = node_stat(get->workspace, entry->number, &status);
	if (error || (S_ISDIR(status.mode) && get->sink->depth == ARCHIVE_MAX_DEPTH))
		return archive_send_error(get->sink, entry->name, cause(error) ?: -ENAMETOOLONG);
	struct timespec mtime = {status.mtime.seconds, (long)((uint64_t)status.mtime.nanoseconds % NS_PER_SEC)};
	struct archive_record record = archive_describe(&(struct stat){.st_mode = status.mode, .st_mtim = mtime});
	if (record.kind == ARCHIVE_SYMLINK) {
		ssize_t size = node_read_chunk(get->workspace, status.number, 0, get->buffer);
		record.size = size < 0 ? 0 : strlen(get->buffer);
		if (!record.size || record.size >= PATH_MAX)
			return archive_send_error(get->sink, entry->name, size < 0 ? cause(size) : -EBADMSG);
	} else if (record.kind == ARCHIVE_FILE && status.links > 1) {
		if ((record.number = inodes_find(&get->linked, 0, status.number)))
			record.kind = ARCHIVE_HARD_LINK;
		else
			record.number = inodes_add(&get->linked, 0, status.number);
	}
	if ((error = archive_send(get->sink, record, entry->name, get->buffer)))
		return error;
	if (record.kind == ARCHIVE_DIRECTORY)
		return add_children(get, status.number);
	return record.kind == ARCHIVE_FILE ? add_contents(get, &status) : 0;
}

static int add_children(struct get *get, uint64_t node)
{
	for (struct entry entry = {0};;) {
		int error = node_next_entry(get->workspace, node, &entry);
		if (error)
			return archive_close(get->sink, error == -ENOENT ? 0 : cause(error));
		if ((error = add_entry(get, &entry)))
			return error;
	}
}
// NOLINTEND(misc-no-recursion)

static void tell(struct copy_log *log, const char *path, int error, const char *line)
{
	progress_clear(&container_of(log, struct get, log)->progress);
	copy_log_tell(log, path, error, line);
}

bool workspace_get(struct workspace *workspace, const char *folder, struct problem *problem)
{
	AUTO_CLOSE int top = open_new_folder(folder);
	if (top < 0)
		return problem_set(problem, "cannot copy into %s: %m", folder);
	struct get get = {workspace, .log.note = tell, .progress.label = "decrypting"};
	get.sink = unpack_begin(&(struct unpack_options){top, folder, &get.log, .max_bytes = UINT64_MAX});
	if (get.sink) {
		pthread_mutex_lock(&workspace->mutex);
		int error = add_children(&get, WORKSPACE_ROOT);
		pthread_mutex_unlock(&workspace->mutex);
		if (error)
			copy_log_add(&get.log, "", -error, "cannot read workspace '%s': %s", workspace->name,
				     strerror(-error));
		unpack_end(get.sink);
	}
	progress_clear(&get.progress);
	inodes_free(&get.linked);
	return copy_log_finish(&get.log) || problem_set(problem, "%s", get.log.problem.line);
}

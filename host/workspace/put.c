/* Writes an archive of host files into a workspace. Nothing is committed unless all of it could be. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "host/archive/pack.h"
#include "host/base/progress.h"
#include "host/workspace/copy.h"
#include "host/workspace/nodes.h"
#include "lib/util.h"

struct put {
	struct workspace *workspace;
	struct copy_log log;
	struct node_status directories[ARCHIVE_MAX_DEPTH + 1], file;
	struct text linked; /* node numbers, by the archive's */
	struct progress progress;
	uint64_t bytes;
	struct archive_sink sink;
};

static struct node_status status_from(const struct archive_record *record, uint32_t type)
{
	struct node_time modified = {record->mtime, record->mtime_ns};
	return (struct node_status){
		.mode = type | record->mode, .atime = modified, .mtime = modified, .ctime = node_now()};
}

/* Frees the name, unless a directory has it. Then *directory is set, or without that it is -EISDIR. */
static int make_way(struct put *put, uint64_t parent, uint64_t *directory)
{
	struct node_status there;
	int error = node_lookup(put->workspace, parent, put->sink.name, &there);
	if (error)
		return error == -ENOENT ? 0 : error;
	if (!S_ISDIR(there.mode))
		return node_remove(put->workspace, parent, put->sink.name, node_now());
	if (directory)
		*directory = there.number;
	return directory ? 0 : -EISDIR;
}

static int enter_directory(struct put *put, uint64_t parent, const struct archive_record *record)
{
	struct node_status *directory = &put->directories[put->sink.depth + 1], made = status_from(record, S_IFDIR);
	*directory = made;
	int error = make_way(put, parent, &directory->number);
	if (!error && !directory->number && !(error = node_create(put->workspace, parent, put->sink.name, "", &made)))
		directory->number = made.number;
	return error;
}

static int apply(struct put *put, const struct archive_record *record, const char *bytes)
{
	struct workspace *workspace = put->workspace;
	const struct archive_sink *sink = &put->sink;
	uint64_t parent = put->directories[sink->depth].number;
	switch (record->kind) {
	case ARCHIVE_DIRECTORY:
		return enter_directory(put, parent, record);
	case ARCHIVE_FILE:
	case ARCHIVE_SYMLINK: {
		put->file = status_from(record, record->kind == ARCHIVE_FILE ? S_IFREG : S_IFLNK);
		int error =
			make_way(put, parent, NULL) ?: node_create(workspace, parent, sink->name, bytes, &put->file);
		if (record->number)
			text_append(&put->linked, &put->file.number, sizeof put->file.number);
		return put->linked.failed ? -ENOMEM : error;
	}
	case ARCHIVE_DATA:
		progress_show(&put->progress, put->bytes += record->size);
		return node_write(workspace, put->file.number, record->number, bytes, record->size);
	case ARCHIVE_END: {
		struct node_status *status = sink->in_file ? &put->file : &put->directories[sink->depth + 1];
		status->size = record->number;
		return node_update(workspace, status->number, status);
	}
	case ARCHIVE_HARD_LINK: {
		uint64_t node = ((const uint64_t *)put->linked.bytes)[record->number - 1];
		return make_way(put, parent, NULL) ?: node_link(workspace, parent, sink->name, node, node_now());
	}
	default:
		return 0;
	}
}

/* After a failure the rest is only read, so that all that is unreadable is named at once. */
static int add(struct archive_sink *sink, const struct archive_record *record, const char *bytes)
{
	struct put *put = container_of(sink, struct put, sink);
	int error = put->log.failures || sink->at_end ? 0 : apply(put, record, bytes);
	if (error)
		copy_log_add(&put->log, sink->path, -error, "cannot put %s: %s", sink->path,
			     error == -EISDIR ? "a folder has its name" : strerror(-error));
	return error;
}

static void tell(struct copy_log *log, const char *path, int error, const char *line)
{
	progress_clear(&container_of(log, struct put, log)->progress);
	copy_log_tell(log, path, error, line);
}

/* A mistyped path stops the command before it has read anything. */
static bool plan_items(char **paths, struct put_item *items, struct problem *problem)
{
	for (; *paths; paths++, items++) {
		struct stat status;
		if (stat(*paths, &status) < 0)
			return problem_set(problem, "cannot put %s: %m; the workspace is as it was", *paths);
		for (size_t size = strlen(*paths); size > 1 && (*paths)[size - 1] == '/';)
			(*paths)[--size] = '\0';
		const char *name = basename(*paths);
		*items = (struct put_item){*name && strcmp(name, "..") != 0 ? name : ".", *paths};
	}
	return true;
}

static bool put_items(struct put *put, const struct put_item *items, size_t count, struct problem *problem)
{
	struct workspace *workspace = put->workspace;
	struct stat store = {0}; /* It would grow as fast as it is read. */
	fstat(workspace->folder, &store);
	pthread_mutex_lock(&workspace->mutex);
	int error = pack_archive(&put->sink, items, count, &store, &put->log);
	pthread_mutex_unlock(&workspace->mutex);
	progress_clear(&put->progress);
	text_free(&put->linked);
	if (!copy_log_finish(&put->log) || error)
		return problem_set(problem, "%s; the workspace is as it was",
				   put->log.failures ? put->log.problem.line : strerror(-error));
	return workspace_commit(workspace, problem);
}

bool workspace_put(struct workspace *workspace, char **paths, struct problem *problem)
{
	size_t count = 0;
	while (paths[count])
		count++;
	struct put_item *items = calloc(count + 1, sizeof *items);
	struct put put = {workspace, .log.note = tell, .directories[0].number = WORKSPACE_ROOT,
			  .progress.label = "encrypting", .sink.add = add};
	bool ok = items ? plan_items(paths, items, problem) && put_items(&put, items, count, problem)
			: problem_set(problem, "out of memory");
	free(items);
	return ok;
}

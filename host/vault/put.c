/* Writes an archive of host files into a workspace. A file is filled without a name, and named once it is whole. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "host/archive/pack.h"
#include "host/progress.h"
#include "host/vault/copy.h"
#include "host/vault/nodes.h"
#include "lib/util.h"

struct put {
	struct workspace *workspace;
	struct copy_log log;
	/* Number 0 is an entry that failed, so what belongs to it is passed over. */
	struct node_status directories[ARCHIVE_MAX_DEPTH + 1], file;
	struct text linked; /* node numbers, by the archive's */
	bool is_linked;	    /* the file in hand is the last of those */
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
		return node_remove(put->workspace, parent, put->sink.name, node_now())
			       ?: node_forget(put->workspace, there.number);
	if (directory)
		*directory = there.number;
	return directory ? 0 : -EISDIR;
}

static int give_name(struct put *put, uint64_t parent, uint64_t node)
{
	struct node_status there;
	if (node_lookup(put->workspace, parent, put->sink.name, &there) == 0 && there.number == node)
		return 0;
	return make_way(put, parent, NULL) ?: node_link(put->workspace, parent, put->sink.name, node, node_now());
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

static int finish_file(struct put *put, uint64_t parent, uint64_t size)
{
	uint64_t node = put->file.number;
	put->file.size = size;
	int error = node_update(put->workspace, node, &put->file) ?: give_name(put, parent, node);
	if (!error && put->is_linked && !put->linked.failed)
		memcpy(put->linked.bytes + put->linked.size - sizeof node, &node, sizeof node);
	return error;
}

static int apply(struct put *put, const struct archive_record *record, const char *bytes)
{
	struct archive_sink *sink = &put->sink;
	uint64_t parent = put->directories[sink->depth].number, node = 0;
	if (!parent || sink->at_end || (sink->in_file && !put->file.number))
		return 0;
	switch (record->kind) {
	case ARCHIVE_DIRECTORY:
		return enter_directory(put, parent, record);
	case ARCHIVE_FILE:
		put->file = status_from(record, S_IFREG);
		return node_create(put->workspace, parent, "", "", &put->file);
	case ARCHIVE_DATA:
		progress_show(&put->progress, put->bytes += record->size);
		return node_write(put->workspace, put->file.number, record->number, bytes, record->size);
	case ARCHIVE_END:
		if (sink->in_file)
			return finish_file(put, parent, record->number);
		struct node_status directory = put->directories[sink->depth + 1];
		put->directories[sink->depth + 1].number = 0;
		return directory.number ? node_update(put->workspace, directory.number, &directory) : 0;
	case ARCHIVE_HARD_LINK:
		if (!put->linked.failed)
			memcpy(&node, put->linked.bytes + (record->number - 1) * sizeof node, sizeof node);
		return node ? give_name(put, parent, node) : -ENOLINK;
	case ARCHIVE_SYMLINK: {
		struct node_status link = status_from(record, S_IFLNK);
		return make_way(put, parent, NULL) ?: node_create(put->workspace, parent, sink->name, bytes, &link);
	}
	default:
		return 0;
	}
}

static int add(struct archive_sink *sink, const struct archive_record *record, const char *bytes)
{
	struct put *put = container_of(sink, struct put, sink);
	if (record->kind == ARCHIVE_FILE && (put->is_linked = record->number))
		text_append(&put->linked, &(uint64_t){0}, sizeof(uint64_t));
	int error = apply(put, record, bytes);
	if (put->file.number && (error || archive_closes(record))) {
		int lost = node_forget(put->workspace, put->file.number); /* It stays if it has a name. */
		error = error ?: lost;
		put->file.number = 0;
	}
	if (!error || workspace_may_change(put->workspace))
		return error;
	copy_log_add(&put->log, sink->path, -error, "cannot put %s: %s", sink->path,
		     error == -EISDIR ? "a folder has its name" : strerror(-error));
	return 0;
}

static void tell(struct copy_log *log, const char *path, int error, const char *line)
{
	progress_clear(&container_of(log, struct put, log)->progress);
	copy_log_tell(log, path, error, line);
}

/* A mistyped path stops the command before it has changed anything. */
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
	bool is_whole = copy_log_finish(&put->log);
	if (workspace_commit(workspace, problem) && !error)
		return is_whole || problem_set(problem, "%s", put->log.problem.line);
	if (!is_whole)
		tell_user("%s", put->log.problem.line);
	return problem_set(problem, "cannot put into workspace '%s': %s", workspace->name, strerror(-error));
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

/*
 * Writes an archive into a guest directory. The monitor's replaces only an image's files, and stops at its first
 * failure, since no program will run. A client's replaces any file, and goes on past one that fails.
 *
 * A file is filled without a name, or under a draft's where the filesystem needs one, and takes its place only once it
 * is whole. Any step may sleep, so all that is in use is held.
 */
#include <inttypes.h>
#include <stdio.h>

#include "fs/root/rootfs.h"
#include "lib/archive.h"
#include "lib/tree.h"
#include "runtime/charge.h"
#include "runtime/random.h"
#include "sentry/control/request.h"

struct level {
	struct path path; /* empty: the directory could not be made, so what it holds is passed over */
	bool is_new;
	struct timespec mtime;
};

struct linked_file {
	struct tree_node node; /* by its number in the archive */
	struct path path;
};

struct unpacker {
	struct host_stream *stream;
	const char *directory;
	uint32_t uid, gid;
	bool is_for_client, is_one_file;
	struct level levels[ARCHIVE_MAX_DEPTH + 1];
	struct file *file; /* in hand; NULL once it has failed */
	struct archive_record file_record;
	bool has_draft; /* the draft's name is in use */
	char draft[sizeof UPLOAD_DRAFT_PREFIX + 16];
	struct tree linked;
	char line[1024]; /* on the latest failure */
	struct archive_sink sink;
	struct archive_decoder decoder;
	size_t failures_size;
	struct {
		uint64_t count;
		char list[REPLY_MAX_BYTES - sizeof(uint64_t)];
	} failures; /* the last reply of REQUEST_PUT */
};

static ssize_t receive(struct archive_decoder *decoder, void *bytes, size_t size)
{
	fiber_yield_if_due();
	return host_stream_read(container_of(decoder, struct unpacker, decoder)->stream, bytes, size);
}

static const struct path *parent_of(const struct unpacker *self)
{
	return &self->levels[self->sink.depth].path;
}

static void drop_draft(struct unpacker *self)
{
	if (self->has_draft)
		(void)!vfs_unlink(parent_of(self), self->draft);
	self->has_draft = false;
	file_put(self->file);
	self->file = NULL;
}

static bool may_replace(const struct unpacker *self, bool with_directory)
{
	AUTO_PATH struct path found = {0};
	return self->is_for_client || (!vfs_lookup(parent_of(self), self->sink.name, LOOKUP_NO_XDEV, &found) &&
				       found.dentry->hides && with_directory == S_ISDIR(path_inode(&found)->mode));
}

/* Gives the entry's name to an existing file, to a new symbolic link, or else to the draft. */
static int publish(struct unpacker *self, const struct path *existing, const char *target)
{
	const struct path *parent = parent_of(self);
	const char *name = self->sink.name;
	if (!self->has_draft) {
		int error = target ? vfs_symlink(parent, name, target) : vfs_link(parent, name, existing);
		if (error != -EEXIST || !may_replace(self, false))
			return error;
		error = target ? vfs_symlink(parent, self->draft, target) : vfs_link(parent, self->draft, existing);
		if (error)
			return error;
		self->has_draft = true;
	}
	return vfs_rename(parent, self->draft, parent, name, may_replace(self, false) ? 0 : RENAME_NOREPLACE);
}

static int set_attributes(const struct unpacker *self, const struct path *path, const struct archive_record *record)
{
	bool must_stay_open = record->kind == ARCHIVE_DIRECTORY && self->is_for_client;
	struct attributes attributes = {
		.set = ATTR_UID | ATTR_GID | ATTR_MTIME | (record->kind == ARCHIVE_SYMLINK ? 0 : ATTR_MODE),
		.mode = (record->mode & ACCESSPERMS) | (must_stay_open ? S_IRWXU : 0),
		.uid = self->uid,
		.gid = self->gid,
		.mtime = {record->mtime, record->mtime_ns},
	};
	return vfs_setattr(path, &attributes);
}

static int begin_file(struct unpacker *self, const struct archive_record *record)
{
	self->file_record = *record;
	int error = vfs_open(parent_of(self), ".", O_WRONLY | O_TMPFILE, 0600, &self->file);
	if (error != -EOPNOTSUPP)
		return error;
	error = vfs_open(parent_of(self), self->draft, O_WRONLY | O_CREAT | O_EXCL, 0600, &self->file);
	self->has_draft = !error;
	return error;
}

static int finish_file(struct unpacker *self, int64_t size)
{
	const struct path *path = &self->file->path;
	int error = self->file->inode->size == size ? 0 : vfs_truncate(path, size);
	error = error ?: set_attributes(self, path, &self->file_record) ?: publish(self, path, NULL);
	if (error || self->file_record.kind != ARCHIVE_FILE || !self->file_record.number)
		return error;
	struct linked_file *note = heap_alloc(sizeof *note);
	if (note) {
		note->path = path_get(path);
		tree_insert(&self->linked, &note->node, self->file_record.number);
	}
	return 0;
}

/* Where the filesystem has no hard links, or another is mounted in between, the name gets a copy. */
static int add_hard_link(struct unpacker *self, const struct archive_record *record)
{
	struct linked_file *first = tree_entry(tree_find(&self->linked, record->number), struct linked_file, node);
	int error = first ? publish(self, &first->path, NULL) : -ENOLINK;
	if (self->has_draft || (error != -EXDEV && error != -EPERM && error != -EMLINK && error != -EOPNOTSUPP))
		return error;
	AUTO_FILE struct file *from = NULL;
	char *buffer = self->decoder.buffer;
	error = vfs_open_path(&first->path, O_RDONLY, &from) ?: begin_file(self, record);
	for (int64_t at = 0; !error && !self->stream->abandoned; fiber_yield_if_due()) {
		ssize_t count = file_read_at(from, buffer, ARCHIVE_MAX_DATA, at);
		if (count <= 0)
			return (int)count ?: finish_file(self, at);
		error = write_whole(self->file, buffer, count, at);
		at += count;
	}
	return error ?: -ECANCELED;
}

static int add_symlink(struct unpacker *self, const struct archive_record *record, const char *target)
{
	AUTO_PATH struct path made = {0};
	int error = publish(self, NULL, target) ?: vfs_lookup(parent_of(self), self->sink.name, 0, &made);
	return error ?: set_attributes(self, &made, record);
}

/* A directory that exists is merged with, also behind a link, as an image's /bin is. */
static int enter_directory(struct unpacker *self, const struct archive_record *record)
{
	struct level *level = &self->levels[self->sink.depth + 1];
	int error = vfs_mkdir(parent_of(self), self->sink.name, 0700);
	level->is_new = !error;
	level->mtime = (struct timespec){record->mtime, record->mtime_ns};
	if (error && (error != -EEXIST || !may_replace(self, true)))
		return error;
	unsigned flags = LOOKUP_DIRECTORY | (level->is_new ? 0 : LOOKUP_FOLLOW);
	error = vfs_lookup(parent_of(self), self->sink.name, flags, &level->path);
	return error ?: level->is_new ? set_attributes(self, &level->path, record) : 0;
}

/* What is acknowledged to a client must last, so each filesystem is synced as the copy leaves it. */
static int leave_directory(struct unpacker *self)
{
	struct level *level = &self->levels[self->sink.at_end ? 0 : self->sink.depth + 1];
	if (!level->path.dentry)
		return 0;
	int error =
		level->is_new ? vfs_setattr(&level->path, &(struct attributes){ATTR_MTIME, .mtime = level->mtime}) : 0;
	struct superblock *sb = path_inode(&level->path)->sb;
	if (self->is_for_client && sb->sync && (self->sink.at_end || sb != path_inode(parent_of(self))->sb))
		error = sb->sync(sb) ?: error;
	path_put(&level->path);
	return error;
}

/* The sender has told the user of what it could not read. */
static int apply(struct unpacker *self, const struct archive_record *record, const char *bytes)
{
	if (self->sink.in_file ? !self->file : !parent_of(self)->dentry)
		return 0;
	if (archive_closes(record) && !self->sink.in_file)
		return leave_directory(self);
	switch (record->kind) {
	case ARCHIVE_DIRECTORY:
		return enter_directory(self, record);
	case ARCHIVE_FILE:
		return begin_file(self, record);
	case ARCHIVE_DATA:
		return write_whole(self->file, bytes, record->size, (int64_t)record->number);
	case ARCHIVE_END:
		return finish_file(self, (int64_t)record->number);
	case ARCHIVE_HARD_LINK:
		return add_hard_link(self, record);
	case ARCHIVE_SYMLINK:
		return add_symlink(self, record, bytes);
	default:
		return 0;
	}
}

static void explain(struct unpacker *self, const char *path, int error)
{
	if (error == -ENOMEM || (error == -ENOSPC && *path))
		snprintf(self->line, sizeof self->line,
			 "no room for %.500s in the sandbox; raise --memory or --disk, or share it with --mount", path);
	else
		snprintf(self->line, sizeof self->line, "cannot copy %.500s%sinto %.400s: %s", path, *path ? " " : "",
			 self->directory, strerror(-error));
}

static int add(struct archive_sink *sink, const struct archive_record *record, const char *bytes)
{
	struct unpacker *self = container_of(sink, struct unpacker, sink);
	int error = apply(self, record, bytes);
	if (error || (record->kind != ARCHIVE_FILE && record->kind != ARCHIVE_DATA))
		drop_draft(self);
	if (!error)
		return 0;
	explain(self, sink->path, error);
	if (!self->is_for_client || self->is_one_file)
		return error;
	self->failures.count++;
	size_t size = strlen(self->line) + 1;
	if (sizeof(uint32_t) + size <= sizeof self->failures.list - self->failures_size) {
		char *end = self->failures.list + self->failures_size;
		memcpy(mempcpy(end, &(uint32_t){-error}, sizeof(uint32_t)), self->line, size);
		self->failures_size += sizeof(uint32_t) + size;
	}
	self->line[0] = '\0';
	return 0;
}

/* Unless there is an error already, fills the first directory. Releases all, and explains a failure in `line`. */
static int unpack(struct unpacker *self, int error)
{
	self->sink.add = add;
	self->decoder.read = receive;
	snprintf(self->draft, sizeof self->draft, UPLOAD_DRAFT_PREFIX "%016" PRIx64, random_u64());
	error = error ?: archive_decode(&self->decoder, &self->sink);
	if (error && !self->line[0])
		explain(self, self->sink.path, error);
	drop_draft(self);
	for (size_t i = 0; i < ARRAY_SIZE(self->levels); i++)
		path_put(&self->levels[i].path);
	for (struct linked_file *note; (note = tree_entry(self->linked.root, struct linked_file, node));) {
		tree_remove(&self->linked, &note->node);
		path_put(&note->path);
		heap_free(note);
		fiber_yield_if_due();
	}
	return error;
}

static int open_directory(const char *name, struct path *directory)
{
	unsigned flags = LOOKUP_FOLLOW | LOOKUP_DIRECTORY;
	int error = vfs_lookup(NULL, name, flags, directory);
	return error == -ENOENT ? rootfs_add_directory(name, 0755) ?: vfs_lookup(NULL, name, flags, directory) : error;
}

/* Only the head of the unpacker is cleared, since touching its buffers would slow the start of every script. */
int serve_copy_in(struct request *request)
{
	char directory[PATH_MAX];
	FIBER_LOCAL(struct host_stream, stream);
	AUTO_FREE struct unpacker *self = heap_alloc_raw(sizeof *self);
	if (!self)
		return -ENOMEM;
	if (!message_take_text(&request->message, directory, sizeof directory) ||
	    host_stream_open(stream, message_take_fd(&request->message)) < 0)
		return refuse_malformed(request);
	memset(self, 0, offsetof(struct unpacker, sink.path) + 1);
	self->stream = stream;
	self->directory = directory;
	self->uid = sandbox_world.settings.uid;
	self->gid = sandbox_world.settings.gid;
	int error = unpack(self, open_directory(directory, &self->levels[0].path));
	host_stream_close(stream);
	return error ? refuse(request, error, "%s", self->line) : 0;
}

int serve_put(struct request *request)
{
	AUTO_FREE struct unpacker *self = heap_alloc(sizeof *self);
	if (!self)
		return -ENOMEM;
	int error = vfs_lookup(NULL, request->path, LOOKUP_FOLLOW | LOOKUP_DIRECTORY, &self->levels[0].path);
	if (error)
		return error;
	self->stream = &request->stream;
	self->directory = request->path;
	self->uid = request->user.uid;
	self->gid = request->user.gid;
	self->is_for_client = true;
	self->is_one_file = request->number;
	error = unpack(self, request_reply(request, NULL, 0));
	if (error)
		snprintf(request->line, sizeof request->line, "%s", self->line);
	return error ?: request_reply(request, &self->failures, sizeof self->failures.count + self->failures_size);
}

#include "host/archive/unpack.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "host/archive/destination.h"
#include "host/archive/links.h"
#include "host/base/descriptor.h"
#include "lib/util.h"

/* For what is remembered until the end, which no limit of the sandbox covers. Links fail once it is used up. */
enum { MAX_REMEMBERED_BYTES = 256 << 20, BYTES_PER_NOTE = 96 };

/* A syncfs waits for what other programs wrote too, so up to this many files and folders are flushed one by one. */
enum { MAX_FLUSHED_SINGLY = 16, MAX_FILESYSTEMS = 16 };

struct level {
	int fd; /* -1: the directory could not be made, so what it holds is passed over */
	bool is_new;
	struct timespec mtime;
};

struct unpacker {
	struct unpack_options options;
	uint64_t bytes, blocks, entries, remembered; /* used so far */
	uint64_t max_blocks, max_entries;	     /* of the disk */
	struct level levels[ARCHIVE_MAX_DEPTH + 1];
	struct new_file file; /* in hand; its fd is -1 once it has failed */
	struct archive_record file_record;
	uint64_t file_start; /* what `bytes` was when it began */
	char **linked_paths; /* by their number less 1; NULL for a file that failed */
	size_t linked_capacity;
	struct links links;
	struct {
		int fd;
		dev_t device;
	} unflushed[MAX_FLUSHED_SINGLY + MAX_FILESYSTEMS];
	size_t unflushed_count;
	bool flushes_filesystems;
	struct archive_sink sink;
};

/* Returns 0, since the copy goes on. */
static int fail(struct unpacker *self, int error)
{
	const char *path = self->sink.path;
	copy_log_add(self->options.log, path, error, "cannot write %s/%s: %s", self->options.label, path,
		     strerror(error));
	new_file_close(&self->file);
	return 0;
}

static struct timespec mtime_of(const struct archive_record *record)
{
	return (struct timespec){record->mtime, record->mtime_ns};
}

/* The disk is charged as if nothing were replaced and each entry took a block, which also bounds the copy's length. */
static bool charge_for(struct unpacker *self, const struct archive_record *record, uint64_t size)
{
	self->bytes += (record->name_length ? UNPACK_RECORD_COST + size : size ? MAX(size, UNPACK_RECORD_COST) : 0);
	self->entries += record->name_length && record->kind != ARCHIVE_HARD_LINK;
	self->blocks += !!record->name_length + align_up(size, PAGE_BYTES) / PAGE_BYTES;
	if (self->bytes <= self->options.max_bytes ||
	    (self->blocks <= self->max_blocks && self->entries <= self->max_entries))
		return true;
	copy_log_add(self->options.log, self->sink.path, EFBIG, "stopped copying out at %s/%s: %s", self->options.label,
		     self->sink.path,
		     self->options.may_use_free_space ? "the copy would nearly fill the disk; make room there"
						      : "the files come to more than the copy's limit");
	return false;
}

static bool may_remember(struct unpacker *self, size_t size)
{
	errno = ENOMEM;
	return (self->remembered += BYTES_PER_NOTE + size) <= MAX_REMEMBERED_BYTES;
}

/* Some filesystems cannot flush a folder. */
static void flush(struct unpacker *self, int fd)
{
	if ((self->flushes_filesystems ? syncfs(fd) : fsync(fd)) < 0 && errno != EINVAL)
		copy_log_add(self->options.log, "", errno, "cannot write %s to the disk: %s", self->options.label,
			     strerror(errno));
}

static bool is_on_earlier_filesystem(const struct unpacker *self, size_t index, dev_t device)
{
	while (index && self->unflushed[index - 1].device != device)
		index--;
	return index;
}

/* Takes fd over. It is -1 for a folder that the user may not read, which only a syncfs can flush. */
static void flush_later(struct unpacker *self, int fd)
{
	struct stat status;
	self->flushes_filesystems |= fd < 0 || self->unflushed_count == MAX_FLUSHED_SINGLY;
	if (fd < 0 || fstat(fd, &status) < 0 ||
	    (self->flushes_filesystems && is_on_earlier_filesystem(self, self->unflushed_count, status.st_dev))) {
		close_fd(&fd);
	} else if (self->unflushed_count == ARRAY_SIZE(self->unflushed)) {
		flush(self, fd);
		close(fd);
	} else {
		self->unflushed[self->unflushed_count++] = (typeof(*self->unflushed)){fd, status.st_dev};
	}
}

static void tell_written(struct unpacker *self)
{
	if (self->options.written)
		self->options.written(self->options.log, self->sink.path);
}

static void remember_linked(struct unpacker *self, size_t number)
{
	if (!may_remember(self, strlen(self->sink.path)) || number > MAX_REMEMBERED_BYTES / BYTES_PER_NOTE)
		return;
	if (number > self->linked_capacity) {
		char **paths = reallocarray(self->linked_paths, 2 * number, sizeof *paths);
		if (!paths)
			return;
		memset(paths + self->linked_capacity, 0, (2 * number - self->linked_capacity) * sizeof *paths);
		self->linked_paths = paths;
		self->linked_capacity = 2 * number;
	}
	self->linked_paths[number - 1] = strdup(self->sink.path);
}

static void begin_file(struct unpacker *self, int parent, const struct archive_record *record)
{
	self->file_record = *record;
	self->file_start = self->bytes;
	if (!new_file_begin(&self->file, parent, (record->mode & ACCESSPERMS) | S_IRUSR))
		fail(self, errno);
}

/* A network filesystem tells of a full disk only on a close. A time that the host refuses leaves the present one. */
static int finish_file(struct unpacker *self, uint64_t size)
{
	int fd = self->file.fd;
	struct stat status;
	if (fstat(fd, &status) < 0 ||
	    (status.st_size != size && (ftruncate(fd, (off_t)size) < 0 || fstat(fd, &status) < 0)) ||
	    close(fcntl(fd, F_DUPFD_CLOEXEC, 0)) < 0)
		return fail(self, errno);
	/* A filesystem that has no holes has filled them. */
	uint64_t taken = MIN(size, (uint64_t)status.st_blocks * S_BLKSIZE), charged = self->bytes - self->file_start;
	if (taken > charged && !charge_for(self, &(struct archive_record){0}, taken - charged))
		return -EFBIG;
	futimens(fd, (struct timespec[]){{.tv_nsec = UTIME_OMIT}, mtime_of(&self->file_record)});
	if (!new_file_publish(&self->file, self->sink.name))
		return fail(self, errno);
	flush_later(self, fcntl(fd, F_DUPFD_CLOEXEC, 0));
	new_file_close(&self->file);
	if (self->options.source && may_remember(self, 0))
		inodes_add(&self->links.written, status.st_dev, status.st_ino);
	if (self->file_record.kind == ARCHIVE_FILE && self->file_record.number)
		remember_linked(self, self->file_record.number);
	tell_written(self);
	return 0;
}

/* Where the filesystem has no hard links, or another is mounted in between, the name gets a copy. */
static int add_hard_link(struct unpacker *self, int parent, const struct archive_record *record)
{
	const char *first = record->number <= self->linked_capacity ? self->linked_paths[record->number - 1] : NULL;
	errno = ENOLINK;
	AUTO_NEW_FILE struct new_file same = {
		first ? open_beneath(self->options.folder, first, O_RDONLY | O_NONBLOCK, RESOLVE_NO_SYMLINKS) : -1,
		parent};
	struct stat status;
	if (same.fd >= 0 && new_file_publish(&same, self->sink.name)) {
		tell_written(self);
	} else if (same.fd < 0 || (errno != EPERM && errno != EXDEV && errno != EMLINK && errno != EOPNOTSUPP) ||
		   fstat(same.fd, &status) < 0) {
		fail(self, errno);
	} else {
		begin_file(self, parent, record);
		if (!charge_for(self, record, status.st_size))
			return -EFBIG;
		for (off_t at = 0; self->file.fd >= 0 && at < status.st_size;) {
			ssize_t count = sendfile(self->file.fd, same.fd, &at, status.st_size - at);
			if (count <= 0)
				fail(self, count ? errno : EIO);
		}
		if (self->file.fd >= 0)
			return finish_file(self, status.st_size);
	}
	return 0;
}

static void add_symlink(struct unpacker *self, int parent, const struct archive_record *record, const char *target)
{
	const struct archive_sink *sink = &self->sink;
	if (self->options.source) {
		if (!may_remember(self, 2 * strlen(sink->path) + record->size) ||
		    !links_defer(&self->links, &self->options, sink, target, mtime_of(record)))
			fail(self, errno);
	} else if (symlink_publish(parent, sink->name, target, mtime_of(record))) {
		tell_written(self);
	} else {
		fail(self, errno);
	}
}

/* The user can always enter and empty a directory that was made here. */
static void enter_directory(struct unpacker *self, int parent, const struct archive_record *record)
{
	struct level *level = &self->levels[self->sink.depth + 1];
	level->is_new = mkdirat(parent, self->sink.name, (record->mode & ACCESSPERMS) | S_IRWXU) == 0;
	level->mtime = mtime_of(record);
	if (level->is_new || errno == EEXIST)
		level->fd = openat(parent, self->sink.name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
	if (level->fd < 0)
		fail(self, errno);
}

static void leave_directory(struct unpacker *self, struct level *level)
{
	if (level->fd < 0)
		return;
	if (level->is_new)
		utimensat(level->fd, ".", (struct timespec[]){{.tv_nsec = UTIME_OMIT}, level->mtime}, 0);
	flush_later(self, openat(level->fd, ".", O_RDONLY | O_CLOEXEC));
	close_fd(&level->fd);
}

/* The zeros before this data that are no hole, since they share a page with data. They take room too. */
static uint64_t zeros_before(const struct archive_sink *sink, const struct archive_record *data)
{
	uint64_t hole_start = align_up(sink->offset, PAGE_BYTES), hole_end = align_down(data->number, PAGE_BYTES);
	return data->number - sink->offset - (hole_end - MIN(hole_start, hole_end));
}

static int add(struct archive_sink *sink, const struct archive_record *record, const char *bytes)
{
	struct unpacker *self = container_of(sink, struct unpacker, sink);
	const struct unpack_options *options = &self->options;
	int parent = self->levels[sink->depth].fd, fd = self->file.fd;
	if (!charge_for(self, record, record->size + (record->kind == ARCHIVE_DATA ? zeros_before(sink, record) : 0)))
		return -EFBIG;
	if (archive_closes(record) && !sink->in_file && !sink->at_end)
		leave_directory(self, &self->levels[sink->depth + 1]);
	if (sink->in_file ? fd < 0 : parent < 0)
		return 0;
	switch (record->kind) {
	case ARCHIVE_DIRECTORY:
		enter_directory(self, parent, record);
		break;
	case ARCHIVE_FILE:
		begin_file(self, parent, record);
		break;
	case ARCHIVE_DATA:
		if (lseek(fd, (off_t)record->number, SEEK_SET) < 0 || !write_all(fd, bytes, record->size))
			fail(self, errno == EINVAL ? EFBIG : errno);
		break;
	case ARCHIVE_END:
		return sink->in_file ? finish_file(self, record->number) : 0;
	case ARCHIVE_HARD_LINK:
		return add_hard_link(self, parent, record);
	case ARCHIVE_SYMLINK:
		add_symlink(self, parent, record, bytes);
		break;
	case ARCHIVE_SPECIAL:
		copy_log_add(options->log, sink->path, 0, "left %s/%s out: " NOT_COPIED_KIND, options->label,
			     sink->path);
		break;
	default:
		new_file_close(&self->file);
		copy_log_add(options->log, sink->path, (int)record->number, "cannot copy %s/%s out: %s", options->label,
			     sink->path, record->number == EBADMSG ? "it is damaged" : strerror((int)record->number));
	}
	return 0;
}

struct archive_sink *unpack_begin(const struct unpack_options *options)
{
	struct unpacker *self = calloc(1, sizeof *self);
	if (!self) {
		copy_log_add(options->log, "", ENOMEM, "out of memory");
		return NULL;
	}
	self->options = *options;
	self->file.fd = -1;
	self->sink.add = add;
	self->sink.top_name = options->top_name;
	for (size_t i = 0; i < ARRAY_SIZE(self->levels); i++)
		self->levels[i].fd = i ? -1 : options->folder;
	struct statvfs disk;
	if (options->may_use_free_space && fstatvfs(options->folder, &disk) == 0) {
		self->max_blocks = disk.f_bavail * disk.f_frsize / PAGE_BYTES / 10 * 9;
		self->max_entries = disk.f_files ? disk.f_favail / 10 * 9 : UINT64_MAX;
	}
	return &self->sink;
}

void unpack_end(struct archive_sink *sink)
{
	struct unpacker *self = container_of(sink, struct unpacker, sink);
	new_file_close(&self->file);
	for (size_t i = 1; i < ARRAY_SIZE(self->levels); i++)
		close_fd(&self->levels[i].fd);
	links_finish(&self->links, &self->options);
	if (self->entries)
		flush_later(self, openat(self->options.folder, ".", O_RDONLY | O_CLOEXEC));
	for (size_t i = 0; i < self->unflushed_count; i++) {
		if (!self->flushes_filesystems || !is_on_earlier_filesystem(self, i, self->unflushed[i].device))
			flush(self, self->unflushed[i].fd);
		close(self->unflushed[i].fd);
	}
	for (size_t i = 0; i < self->linked_capacity; i++)
		free(self->linked_paths[i]);
	free(self->linked_paths);
	free(self);
}

bool unpack_stream(const struct unpack_options *options, struct archive_decoder *decoder)
{
	struct archive_sink *sink = unpack_begin(options);
	if (!sink)
		return false;
	int error = archive_decode(decoder, sink);
	if (error == -EPROTO)
		copy_log_add(options->log, "", EPROTO, "the sentry sent a malformed entry for %s", options->label);
	unpack_end(sink);
	return !error;
}

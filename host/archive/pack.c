#include "host/archive/pack.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "host/archive/inodes.h"
#include "host/base/descriptor.h"
#include "lib/util.h"

struct packer {
	struct archive_sink *sink;
	const struct stat *store;
	struct copy_log *log;
	struct inodes linked;
	char path[PATH_MAX]; /* of what is being packed, for messages; it may be cut short */
	char buffer[ARCHIVE_MAX_DATA];
};

/* Returns 0, since the copy goes on. */
static int fail(struct packer *packer, int error)
{
	copy_log_add(packer->log, packer->path, error, "cannot copy %s in: %s", packer->path, strerror(error));
	return 0;
}

static int leave_out(struct packer *packer, const char *why)
{
	copy_log_add(packer->log, packer->path, 0, "left %s out: %s", packer->path, why);
	return 0;
}

/* The size that stat gives is no guide: it is 0 in /proc, and a page in /sys. */
static int add_contents(struct packer *packer, int fd, const struct stat *status)
{
	bool is_sparse = status->st_blocks * S_BLKSIZE < status->st_size;
	for (off_t at = 0;;) {
		off_t data = is_sparse ? lseek(fd, at, SEEK_DATA) : at;
		if (data < 0 && errno == ENXIO)
			data = lseek(fd, 0, SEEK_END);
		at = MAX(at, data);
		ssize_t count = TEMP_FAILURE_RETRY(read(fd, packer->buffer, sizeof packer->buffer));
		int error = count < 0 ? errno : 0;
		if (count <= 0)
			return error ? fail(packer, error) ?: archive_close(packer->sink, -error)
				     : archive_close(packer->sink, at);
		if ((error = archive_send_data(packer->sink, at, packer->buffer, count, is_sparse)))
			return error;
		at += count;
	}
}

static int add_file(struct packer *packer, int fd, const char *name, const struct stat *status)
{
	struct archive_record record = archive_describe(status);
	if (status->st_nlink > 1 && (record.number = inodes_find(&packer->linked, status->st_dev, status->st_ino))) {
		record.kind = ARCHIVE_HARD_LINK;
		return archive_send(packer->sink, record, name, "");
	}
	if (status->st_nlink > 1)
		record.number = inodes_add(&packer->linked, status->st_dev, status->st_ino);
	return archive_send(packer->sink, record, name, "") ?: add_contents(packer, fd, status);
}

static int add_link(struct packer *packer, int parent, const char *name, const struct stat *status)
{
	ssize_t size = readlinkat(parent, name, packer->buffer, PATH_MAX - 1);
	if (size <= 0)
		return fail(packer, size ? errno : ENOENT);
	struct archive_record record = archive_describe(status);
	packer->buffer[record.size = size] = '\0';
	return archive_send(packer->sink, record, name, packer->buffer);
}

// NOLINTBEGIN(misc-no-recursion): bounded by ARCHIVE_MAX_DEPTH.
static int add_any(struct packer *packer, int parent, const char *source, const char *name);

/* Takes *fd over. */
static int add_directory(struct packer *packer, int *fd, const char *name, const struct stat *status)
{
	DIR *directory = fdopendir(*fd);
	if (!directory)
		return fail(packer, errno);
	*fd = -1;
	bool is_merged = strcmp(name, ".") == 0;
	int error = is_merged ? 0 : archive_send(packer->sink, archive_describe(status), name, "");
	size_t path_size = strlen(packer->path);
	const char *slash = packer->path[path_size - 1] == '/' ? "" : "/";
	for (const struct dirent *entry; !error && (errno = 0, entry = readdir(directory));) {
		if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0)
			continue;
		snprintf(packer->path + path_size, sizeof packer->path - path_size, "%s%s", slash, entry->d_name);
		error = add_any(packer, dirfd(directory), entry->d_name, entry->d_name);
		packer->path[path_size] = '\0';
	}
	if (!error && errno)
		fail(packer, errno);
	closedir(directory);
	return error ?: is_merged ? 0 : archive_close(packer->sink, 0);
}

/* Only what the user named is followed if it is a link. */
static int add_any(struct packer *packer, int parent, const char *source, const char *name)
{
	bool is_named = parent == AT_FDCWD;
	struct stat status;
	if (fstatat(parent, source, &status, is_named ? 0 : AT_SYMLINK_NOFOLLOW) < 0)
		return errno == ENOENT && !is_named ? 0 : fail(packer, errno); /* A name that went is no loss. */
	if (strlen(name) > NAME_MAX || (S_ISDIR(status.st_mode) && packer->sink->depth == ARCHIVE_MAX_DEPTH))
		return fail(packer, ENAMETOOLONG);
	if (S_ISLNK(status.st_mode))
		return add_link(packer, parent, source, &status);
	if (!S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode))
		return is_named ? fail(packer, EOPNOTSUPP) : leave_out(packer, NOT_COPIED_KIND);
	if (packer->store && status.st_dev == packer->store->st_dev && status.st_ino == packer->store->st_ino)
		return leave_out(packer, "it is where this workspace is stored");
	AUTO_CLOSE int fd =
		openat(parent, source, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY | (is_named ? 0 : O_NOFOLLOW));
	if (fd < 0)
		return fail(packer, errno);
	return S_ISREG(status.st_mode) ? add_file(packer, fd, name, &status)
				       : add_directory(packer, &fd, name, &status);
}
// NOLINTEND(misc-no-recursion)

static int add_item(struct packer *packer, const struct put_item *item)
{
	snprintf(packer->path, sizeof packer->path, "%s", item->host_path ?: item->name);
	if (item->host_path)
		return add_any(packer, AT_FDCWD, item->host_path, item->name);
	struct stat status = {.st_mode = S_IFREG | 0755};
	clock_gettime(CLOCK_REALTIME, &status.st_mtim);
	int error = archive_send(packer->sink, archive_describe(&status), item->name, "");
	for (size_t at = 0; !error && at < item->size; at += ARCHIVE_MAX_DATA)
		error = archive_send_data(packer->sink, at, (const char *)item->bytes + at,
					  MIN(item->size - at, ARCHIVE_MAX_DATA), false);
	return error ?: archive_close(packer->sink, (int64_t)item->size);
}

int pack_archive(struct archive_sink *sink, const struct put_item *items, size_t count, const struct stat *store,
		 struct copy_log *log)
{
	struct packer packer = {sink, store, log};
	int error = 0;
	for (size_t i = 0; !error && i < count; i++)
		error = add_item(&packer, &items[i]);
	inodes_free(&packer.linked);
	return error ?: archive_close(sink, 0);
}

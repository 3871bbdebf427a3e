#include "host/monitor/pack.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "control/protocol.h"
#include "host/descriptor.h"
#include "lib/util.h"

struct packer {
	struct pack *pack;
	size_t used;
	char path[PATH_MAX]; /* of what is being packed, for messages; it may be cut short */
	char buffer[65536];
};

static bool flush(struct packer *packer)
{
	size_t size = packer->used;
	packer->used = 0;
	return packer->pack->write(packer->pack, packer->buffer, size);
}

/* The room in the buffer, up to `most`; 0 on failure. */
static size_t make_room(struct packer *packer, uint64_t most)
{
	if (packer->used == sizeof packer->buffer && !flush(packer))
		return 0;
	return MIN(most, sizeof packer->buffer - packer->used);
}

static bool add_bytes(struct packer *packer, const void *bytes, size_t size)
{
	for (size_t done = 0, part; done < size; done += part) {
		part = make_room(packer, size - done);
		if (!part)
			return false;
		memcpy(packer->buffer + packer->used, (const char *)bytes + done, part);
		packer->used += part;
	}
	return true;
}

static bool add_entry(struct packer *packer, enum archive_kind kind, const char *name, const struct stat *status,
		      uint64_t size)
{
	struct archive_entry entry = {
		.kind = kind,
		.name_length = strlen(name),
		.mode = status->st_mode & 0777,
		.mtime = status->st_mtim.tv_sec,
		.mtime_ns = status->st_mtim.tv_nsec,
		.size = size,
	};
	return add_bytes(packer, &entry, sizeof entry) && add_bytes(packer, name, entry.name_length);
}

static bool add_end(struct packer *packer)
{
	return add_entry(packer, ARCHIVE_END, "", &(struct stat){0}, 0);
}

static bool fail_because(struct packer *packer, int error, const char *why)
{
	packer->pack->error = error;
	return problem_set(packer->pack->problem, "cannot copy %s in: %s", packer->path, why);
}

static bool fail(struct packer *packer, int error)
{
	return fail_because(packer, error, strerror(error));
}

static bool add_file(struct packer *packer, int fd, const char *name, const struct stat *status)
{
	if (!add_entry(packer, ARCHIVE_FILE, name, status, status->st_size))
		return false;
	for (uint64_t left = status->st_size; left;) {
		size_t room = make_room(packer, left);
		if (!room)
			return false;
		ssize_t count = read(fd, packer->buffer + packer->used, room);
		if (count <= 0)
			return count ? fail(packer, errno) : fail_because(packer, EIO, "it shrank meanwhile");
		packer->used += count;
		left -= count;
	}
	return true;
}

static bool add_link(struct packer *packer, int parent, const char *name, const struct stat *status)
{
	char target[PATH_MAX];
	ssize_t size = readlinkat(parent, name, target, sizeof target - 1);
	if (size < 0)
		return fail(packer, errno);
	return add_entry(packer, ARCHIVE_LINK, name, status, size) && add_bytes(packer, target, size);
}

// NOLINTBEGIN(misc-no-recursion): bounded by ARCHIVE_MAX_DEPTH.
static bool add_any(struct packer *packer, int parent, const char *source, const char *name, unsigned depth);

/* Takes fd over. */
static bool add_contents(struct packer *packer, int fd, unsigned depth)
{
	DIR *folder = fdopendir(fd);
	if (!folder) {
		close_fd(&fd);
		return fail(packer, errno);
	}
	bool ok = true;
	size_t path_size = strlen(packer->path);
	for (const struct dirent *entry; ok && (errno = 0, entry = readdir(folder));) {
		if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0)
			continue;
		snprintf(packer->path + path_size, sizeof packer->path - path_size, "/%s", entry->d_name);
		ok = add_any(packer, fd, entry->d_name, entry->d_name, depth + 1);
		packer->path[path_size] = '\0';
	}
	ok = ok && (!errno || fail(packer, errno));
	closedir(folder);
	return ok && add_end(packer);
}

/* Only what the user named, at depth 0, is followed if it is a link. */
static bool add_any(struct packer *packer, int parent, const char *source, const char *name, unsigned depth)
{
	struct stat status;
	if (fstatat(parent, source, &status, depth ? AT_SYMLINK_NOFOLLOW : 0) < 0)
		return fail(packer, errno);
	if (S_ISLNK(status.st_mode))
		return add_link(packer, parent, source, &status);
	if (!S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode)) {
		packer->pack->left_out(packer->pack, packer->path);
		return true;
	}
	if (S_ISDIR(status.st_mode) && depth >= ARCHIVE_MAX_DEPTH)
		return fail_because(packer, ENAMETOOLONG, "folders are nested too deeply");
	AUTO_CLOSE int fd =
		openat(parent, source, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY | (depth ? O_NOFOLLOW : 0));
	if (fd < 0)
		return fail(packer, errno);
	if (S_ISREG(status.st_mode))
		return add_file(packer, fd, name, &status);
	if (!add_entry(packer, ARCHIVE_FOLDER, name, &status, 0))
		return false;
	int folder = fd;
	fd = -1;
	return add_contents(packer, folder, depth);
}
// NOLINTEND(misc-no-recursion)

static bool add_item(struct packer *packer, const struct put_item *item)
{
	snprintf(packer->path, sizeof packer->path, "%s", item->host_path ? item->host_path : item->name);
	if (strlen(item->name) > NAME_MAX)
		return fail(packer, ENAMETOOLONG);
	if (item->host_path)
		return add_any(packer, AT_FDCWD, item->host_path, item->name, 0);
	struct stat status = {.st_mode = 0755};
	clock_gettime(CLOCK_REALTIME, &status.st_mtim);
	return add_entry(packer, ARCHIVE_FILE, item->name, &status, item->size) &&
	       add_bytes(packer, item->bytes, item->size);
}

bool pack_archive(struct pack *pack, const struct put_item *items, size_t count)
{
	struct packer *packer = malloc(sizeof *packer);
	if (!packer) {
		pack->error = ENOMEM;
		return problem_set(pack->problem, "out of memory");
	}
	packer->pack = pack;
	packer->used = 0;
	bool ok = true;
	for (size_t i = 0; ok && i < count; i++)
		ok = add_item(packer, &items[i]);
	ok = ok && add_end(packer) && flush(packer);
	free(packer);
	return ok;
}

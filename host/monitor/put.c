/* Packs host files into an archive for the sentry. Links inside a folder are copied as links, never followed. */
#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "host/descriptor.h"
#include "host/monitor/internal.h"

struct packer {
	struct monitor *monitor;
	int socket;
	struct text path; /* of what is being packed, for messages */
	size_t used;
	char buffer[65536];
};

static bool flush(struct packer *packer)
{
	for (size_t sent = 0; sent < packer->used;) {
		/* Waiting first gives the deadline and signals their turn however fast the sentry reads. */
		if (!monitor_await_fd(packer->monitor, packer->socket, EPOLLOUT))
			return false;
		ssize_t count = send(packer->socket, packer->buffer + sent, packer->used - sent, MSG_NOSIGNAL);
		if (count < 0 && errno != EAGAIN)
			return false; /* The sentry's answer says why. */
		sent += MAX(count, 0);
	}
	packer->used = 0;
	return true;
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

static bool fail(struct packer *packer, const char *why)
{
	return monitor_fail(packer->monitor, "cannot copy %s in: %s", packer->path.bytes, why);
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
			return fail(packer, count ? strerror(errno) : "it shrank meanwhile");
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
		return fail(packer, strerror(errno));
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
		return fail(packer, strerror(errno));
	}
	bool ok = true;
	size_t path_size = packer->path.size;
	for (const struct dirent *entry; ok && (errno = 0, entry = readdir(folder));) {
		if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0)
			continue;
		text_printf(&packer->path, "/%s", entry->d_name);
		ok = add_any(packer, fd, entry->d_name, entry->d_name, depth + 1);
		packer->path.size = path_size;
		packer->path.bytes[path_size] = '\0';
	}
	ok = ok && (!errno || fail(packer, strerror(errno)));
	closedir(folder);
	return ok && add_end(packer);
}

/* Only what the user named, at depth 0, is followed if it is a link. */
static bool add_any(struct packer *packer, int parent, const char *source, const char *name, unsigned depth)
{
	struct stat status;
	if (fstatat(parent, source, &status, depth ? AT_SYMLINK_NOFOLLOW : 0) < 0)
		return fail(packer, strerror(errno));
	if (S_ISLNK(status.st_mode))
		return add_link(packer, parent, source, &status);
	if (!S_ISREG(status.st_mode) && !S_ISDIR(status.st_mode)) {
		tell_user("left %s out: it is not a file, folder or link", packer->path.bytes);
		return true;
	}
	if (S_ISDIR(status.st_mode) && depth >= ARCHIVE_MAX_DEPTH)
		return fail(packer, "folders are nested too deeply");
	AUTO_CLOSE int fd =
		openat(parent, source, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY | (depth ? O_NOFOLLOW : 0));
	if (fd < 0)
		return fail(packer, strerror(errno));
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
	text_free(&packer->path);
	text_printf(&packer->path, "%s", item->host_path ? item->host_path : item->name);
	if (packer->path.failed)
		return monitor_fail(packer->monitor, "out of memory");
	if (strlen(item->name) > NAME_MAX)
		return fail(packer, strerror(ENAMETOOLONG));
	if (item->host_path)
		return add_any(packer, AT_FDCWD, item->host_path, item->name, 0);
	struct stat status = {.st_mode = 0755};
	clock_gettime(CLOCK_REALTIME, &status.st_mtim);
	return add_entry(packer, ARCHIVE_FILE, item->name, &status, item->size) &&
	       add_bytes(packer, item->bytes, item->size);
}

bool monitor_put(struct monitor *monitor, const char *guest_folder, const struct put_item *items, size_t count)
{
	struct packer *packer = malloc(sizeof *packer);
	if (!packer)
		return monitor_fail(monitor, "out of memory");
	memset(packer, 0, offsetof(struct packer, buffer));
	packer->monitor = monitor;
	packer->socket = control_ask_transfer(monitor, CONTROL_PUT, guest_folder);
	bool ok = packer->socket >= 0;
	for (size_t i = 0; ok && i < count; i++)
		ok = add_item(packer, &items[i]);
	ok = ok && add_end(packer) && flush(packer);
	close_fd(&packer->socket);
	text_free(&packer->path);
	free(packer);
	return control_await(monitor) && ok;
}

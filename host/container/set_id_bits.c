/*
 * Puts the setuid and setgid bits that a guest has set on the host's files, which the sentry may not do.
 *
 * The sentry may be hostile, and a setuid program on the host is a way to root for whoever can reach it. So a file
 * gets them only on the container's root filesystem, and only if no other host user can reach it by any name: that of
 * the root, of another mount of it, of its overlay's upper directory, or of a hard link. This runs in a proxy process,
 * whose root is the container's.
 */
#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include "host/base/descriptor.h"
#include "host/container/internal.h"

#define MAX_MOUNTINFO_BYTES (64 << 20)

/* A line of mountinfo. top is the directory of the filesystem that shows at point. Both are "" for "/". */
struct host_mount {
	const char *id, *device, *top, *point, *upper;
};

/* The guest can change the root's own mode, so only the folders above it count. */
static bool is_below_private_folder(const char *root)
{
	char path[PATH_MAX];
	if (!realpath(root, path))
		return false;
	for (char *slash; (slash = strrchr(path, '/')) && slash > path;) {
		struct stat status;
		*slash = '\0';
		if (stat(path, &status) < 0 || status.st_uid || status.st_mode & S_IXOTH)
			continue;
		/* With an access control list, the group's bits stand for everyone that it names. */
		if (!(status.st_mode & S_IXGRP) ||
		    (!status.st_gid && getxattr(path, "system.posix_acl_access", NULL, 0) < 0))
			return true;
	}
	return false;
}

static const char *take_path(char **rest, const char *ends)
{
	char *path = strsep(rest, ends), *to = path;
	for (const char *from = path; from && *from; to++) {
		bool is_escape = *from == '\\' && strspn(from + 1, "01234567") >= 3;
		*to = (char)(is_escape ? (from[1] & 7) << 6 | (from[2] & 7) << 3 | (from[3] & 7) : *from);
		from += is_escape ? 4 : 1;
	}
	if (to)
		*to = '\0';
	return path && strcmp(path, "/") != 0 ? path : "";
}

static bool take_mount(char **lines, struct host_mount *mount)
{
	char *rest = strsep(lines, "\n");
	mount->id = strsep(&rest, " ");
	strsep(&rest, " ");
	mount->device = strsep(&rest, " ");
	mount->top = take_path(&rest, " ");
	mount->point = take_path(&rest, " ");
	char *upper = rest ? strstr(rest, ",upperdir=") : NULL;
	strsep(&upper, "=");
	mount->upper = take_path(&upper, ",");
	return rest;
}

/* What follows folder in path, or NULL if path is not at or below it. */
static const char *below(const char *folder, const char *path)
{
	size_t length = strlen(folder);
	return strncmp(folder, path, length) == 0 && (!path[length] || path[length] == '/') ? path + length : NULL;
}

static bool is_open_to_others(const char *folder, const char *rest)
{
	char path[2 * PATH_MAX];
	snprintf(path, sizeof path, "%s%s", folder, rest);
	return path[0] == '/' && access(path, F_OK) == 0 && !is_below_private_folder(path);
}

bool root_is_private(const char *root)
{
	char path[PATH_MAX], inner[2 * PATH_MAX];
	struct statx status;
	AUTO_TEXT struct text table = {0}, copy = {0};
	if (!realpath(root, path) || !is_below_private_folder(path) ||
	    statx(AT_FDCWD, path, 0, STATX_MNT_ID, &status) < 0 ||
	    !read_file_at(AT_FDCWD, "/proc/self/mountinfo", &table, MAX_MOUNTINFO_BYTES))
		return false;
	text_append(&copy, table.bytes, table.size);
	struct host_mount own, other;
	char *lines = copy.bytes;
	do {
		if (!take_mount(&lines, &own))
			return false;
	} while (strtoull(own.id, NULL, 10) != status.stx_mnt_id);
	const char *rest = below(own.point, path);
	if (!rest)
		return false;
	snprintf(inner, sizeof inner, "%s%s", own.top, rest);
	for (lines = table.bytes; take_mount(&lines, &other);)
		if (strcmp(other.device, own.device) == 0 && (rest = below(other.top, inner)) &&
		    is_open_to_others(other.point, rest))
			return false;
	return !*own.upper || !is_open_to_others(own.upper, inner);
}

static int open_in_root(const char *path, struct stat *status)
{
	int fd =
		open_resolving(AT_FDCWD, path, O_RDONLY | O_NONBLOCK | O_NOCTTY, RESOLVE_NO_XDEV | RESOLVE_NO_SYMLINKS);
	if (fd >= 0 && fstat(fd, status) < 0)
		close_fd(&fd);
	return fd;
}

void set_id_bits(struct received_reply *request)
{
	struct pod_set_id_bits body;
	const char *path = request->bytes + sizeof body;
	cursor_copy(&request->rest, &body, sizeof body);
	if (request->rest.bad || path[0] != '/')
		return;
	struct stat status, later;
	AUTO_CLOSE int fd = open_in_root(path, &status);
	if (fd < 0 || !S_ISREG(status.st_mode) || status.st_ino != body.host_inode || status.st_nlink != 1)
		return;
	/* The sentry may have removed the name meanwhile, so that the one link is outside. It cannot put that back. */
	AUTO_CLOSE int again = open_in_root(path, &later);
	if (again >= 0 && later.st_dev == status.st_dev && later.st_ino == status.st_ino)
		fchmod(fd, (status.st_mode & ALLPERMS) | (body.bits & (S_ISUID | S_ISGID)));
}

/*
 * Puts the setuid and setgid bits that a guest has set on the host's files, which the sentry may not do.
 *
 * The sentry may be hostile, and a setuid program on the host is a way to root for whoever can reach it. So a file
 * gets them only on the container's root filesystem, and only if no other host user can reach that. A folder's
 * setgid bit gives no rights. This runs in a stand-in, whose root is the container's.
 */
#include <fcntl.h>
#include <limits.h>
#include <linux/openat2.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include "host/container/internal.h"
#include "host/descriptor.h"

/* The guest can change the root's own mode, so only the folders above it count. */
bool root_is_private(const char *root)
{
	char path[PATH_MAX];
	if (!realpath(root, path))
		return false;
	for (char *slash; (slash = strrchr(path, '/')) && slash > path;) {
		struct stat status;
		*slash = '\0';
		if (stat(path, &status) == 0 && status.st_uid == 0 &&
		    !(status.st_mode & (status.st_gid ? S_IXGRP | S_IXOTH : S_IXOTH)))
			return true;
	}
	return false;
}

static int open_plainly(const char *path, int flags, unsigned resolve)
{
	struct open_how how = {.flags = flags | O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC,
			       .resolve = resolve | RESOLVE_NO_SYMLINKS};
	return (int)syscall(SYS_openat2, (long)AT_FDCWD, path, &how, sizeof how);
}

void set_id_bits(struct message *request, bool has_private_root)
{
	struct pod_set_id_bits body;
	char path[PATH_MAX];
	cursor_copy(&request->rest, &body, sizeof body);
	if (request->rest.bad || !message_take_text(request, path, sizeof path) || path[0] != '/')
		return;
	AUTO_CLOSE int fd = open_plainly(path, O_DIRECTORY, 0);
	if (fd < 0 && has_private_root)
		fd = open_plainly(path, 0, RESOLVE_NO_XDEV);
	struct stat status;
	if (fd >= 0 && fstat(fd, &status) == 0 && status.st_ino == body.host_inode &&
	    (S_ISDIR(status.st_mode) || S_ISREG(status.st_mode)))
		fchmod(fd, (status.st_mode & ALLPERMS) | (body.bits & (S_ISUID | S_ISGID)));
}

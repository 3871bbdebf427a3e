/* What the tests of paths and filesystems share. */
#pragma once
#include <sys/stat.h>

#include "tests/guest/children.h"
#include "tests/guest/io_support.h"

static inline void touch(const char *name)
{
	close(make_file(name, ""));
}

static inline void make_folder(const char *name)
{
	ASSERT_EQ(mkdir(name, 0755), 0);
}

static inline void make_symlink(const char *name, const char *target)
{
	ASSERT_EQ(symlink(target, name), 0);
}

static inline struct stat status_of(const char *name)
{
	struct stat status;
	ASSERT_EQ(lstat(name, &status), 0);
	return status;
}

static inline struct stat status_of_fd(int fd)
{
	struct stat status;
	ASSERT_EQ(fstat(fd, &status), 0);
	return status;
}

/* These two results last until the next call. */
static inline const char *fd_link(int fd)
{
	static char name[32];
	snprintf(name, sizeof name, "/proc/self/fd/%d", fd);
	return name;
}

static inline const char *target_of(const char *name)
{
	static char target[4096];
	ssize_t length = readlink(name, target, sizeof target - 1);
	target[length < 0 ? 0 : length] = '\0';
	return target;
}

/* Goes on as a user without privilege, in a folder that is that user's own. */
static inline void become_plain_user(void)
{
	if (geteuid() == 0)
		ASSERT_EQ(chown(".", NOBODY, NOBODY), 0);
	give_up_root();
}

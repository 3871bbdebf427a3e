/*
 * paths: what handlers share for a path argument and the directory descriptor that goes with it.
 *
 * Trust:    every number and address here is the guest's.
 * Sleeping: a look-up may. Functions return 0 or a negative errno.
 */
#pragma once
#include "fs/vfs/vfs.h"

struct task;

struct path_argument {
	const struct path *start; /* borrowed until the fiber sleeps; NULL for the working directory */
	char name[PATH_MAX];
};

/* An empty name is -ENOENT unless lookup_flags has LOOKUP_EMPTY. An absolute one needs no good dir_fd. */
MUST_CHECK int import_path(struct task *t, struct path_argument *argument, int dir_fd, gaddr_t name,
			   unsigned lookup_flags);
MUST_CHECK int lookup_at(struct task *t, int dir_fd, gaddr_t name, unsigned lookup_flags, struct path *found);
/* The path of an open file that is not O_PATH. */
MUST_CHECK int path_of_fd(struct task *t, int fd, struct path *found);

/* Checks that at_flags is only AT_SYMLINK_NOFOLLOW and AT_EMPTY_PATH. With the latter, no name means an open file. */
MUST_CHECK int lookup_or_open_file(struct task *t, int fd, gaddr_t name, int at_flags, struct path *found);

/* For calls that follow links unless AT_SYMLINK_NOFOLLOW, and know AT_EMPTY_PATH. */
static inline unsigned lookup_flags_for(int at_flags)
{
	return (at_flags & AT_SYMLINK_NOFOLLOW ? 0 : LOOKUP_FOLLOW) | (at_flags & AT_EMPTY_PATH ? LOOKUP_EMPTY : 0);
}

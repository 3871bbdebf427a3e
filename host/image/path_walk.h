/* path_walk: the components of a path inside an image, with symbolic links spliced in as they are met. */
#pragma once
#include <limits.h>

#include "kernel/types.h"

enum { PATH_WALK_MAX_DEPTH = PATH_MAX / 2 };

struct path_walk {
	char rest[2 * PATH_MAX];
	size_t start;
	unsigned links;
	size_t depth; /* of the folder in which to look the name up; the root's is 0 */
	char name[NAME_MAX + 1];
	int error; /* ENAMETOOLONG or ELOOP; sticky */
};

void path_walk_start(struct path_walk *walk, const char *path);
/* Sets name and depth. Returns false at the end, where depth is that of the result, or after an error. */
MUST_CHECK bool path_walk_next(struct path_walk *walk);
/* Say what the name was: a symbolic link, or something else, which then has the returned depth. */
void path_walk_follow(struct path_walk *walk, const char *target);
size_t path_walk_enter(struct path_walk *walk);

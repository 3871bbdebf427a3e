#include "host/image/path_walk.h"

#include <string.h>

enum { MAX_LINKS = 40 };

/* What is left to walk lies at the end of the buffer, so that a target can go in front of it. */
static void prepend(struct path_walk *walk, const char *path)
{
	size_t length = strlen(path);
	if (length >= walk->start) {
		walk->error = ENAMETOOLONG;
		return;
	}
	walk->rest[--walk->start] = '/';
	walk->start -= length;
	memcpy(walk->rest + walk->start, path, length);
	if (path[0] == '/')
		walk->depth = 0;
}

void path_walk_start(struct path_walk *walk, const char *path)
{
	walk->start = sizeof walk->rest - 1;
	walk->rest[walk->start] = '\0';
	walk->links = walk->depth = walk->error = 0;
	prepend(walk, path);
}

bool path_walk_next(struct path_walk *walk)
{
	while (!walk->error && walk->rest[walk->start]) {
		const char *name = walk->rest + walk->start;
		size_t length = strcspn(name, "/");
		walk->start += length + 1;
		if (length > NAME_MAX || walk->depth == PATH_WALK_MAX_DEPTH - 1) {
			walk->error = ENAMETOOLONG;
		} else if (length > 2 || memcmp(name, "..", length) != 0) {
			*(char *)mempcpy(walk->name, name, length) = '\0';
			return true;
		} else if (length == 2 && walk->depth) {
			walk->depth--;
		}
	}
	return false;
}

void path_walk_follow(struct path_walk *walk, const char *target)
{
	if (++walk->links > MAX_LINKS)
		walk->error = ELOOP;
	else
		prepend(walk, target);
}

size_t path_walk_enter(struct path_walk *walk)
{
	return ++walk->depth;
}

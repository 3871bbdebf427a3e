/*
 * store: a user's images.
 *
 * Each stored image is a folder, a version, that never changes, and a name is a symbolic link to one. So naming,
 * replacing and removing are one step each. Whoever makes or uses a version holds a shared lock on it, and a version
 * with neither a lock nor a name is litter, which the next sweep removes.
 * Functions return false after setting the problem.
 */
#pragma once
#include <limits.h>

#include "host/base/problem.h"

#define STORE_LIST_ADVICE "see 'glovebox image ls'"

/* A zeroed one is none. */
struct image_version {
	bool is_held;
	int folder;
	char path[PATH_MAX];
};

MUST_CHECK bool store_check_name(const char *name, struct problem *problem);
/* If no image has the name, it succeeds and holds nothing. */
MUST_CHECK bool store_find(const char *name, struct image_version *version, struct problem *problem);
/* Whether the name still leads to the version. */
bool store_is_current(const char *name, const struct image_version *version);
/* Makes an empty version without a name. */
MUST_CHECK bool store_begin(struct image_version *version, struct problem *problem);
/* Gives a version that is on disk a name, which another may have had. */
MUST_CHECK bool store_commit(const struct image_version *version, const char *name, struct problem *problem);
void store_release(struct image_version *version);
MUST_CHECK bool store_remove(const char *name, struct problem *problem);
/* Visits the names in order. */
MUST_CHECK bool store_list(void (*visit)(const char *name, void *context), void *context, struct problem *problem);
void store_sweep(void);

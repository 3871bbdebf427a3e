/*
 * links: makes those symbolic links of a hostile archive that stay inside its tree.
 *
 * A link stays inside if its target is relative, if every ".." in it is reached through real directories of the tree,
 * and if the host, following it through any other links, stays in the tree and finds a directory, a file that this copy
 * wrote, or nothing. The rule for ".." means that no later link can change where one climbs to. The last rule keeps a
 * link from passing off a file that the user had there as the guest's work.
 *
 * That can be judged only once all else is in place, so links wait until the end of the copy.
 */
#pragma once
#include "host/archive/inodes.h"
#include "host/archive/unpack.h"

struct links {
	struct pending_link *first, **last;
	struct inodes written; /* the caller adds each file that it makes */
};

/* Opens a path that must stay below a directory, with further RESOLVE_* flags. -1 with errno set on failure. */
MUST_CHECK int open_beneath(int directory, const char *path, int flags, uint64_t resolve);
/* Replaces anything of that name but a directory. Returns false with errno set. */
MUST_CHECK bool symlink_publish(int directory, const char *name, const char *target, struct timespec mtime);

/* Notes the link that the sink has in hand. Returns false with errno set. */
MUST_CHECK bool links_defer(struct links *links, const struct unpack_options *options, const struct archive_sink *sink,
			    const char *target, struct timespec mtime);
/* Makes or logs each, and frees all. */
void links_finish(struct links *links, const struct unpack_options *options);

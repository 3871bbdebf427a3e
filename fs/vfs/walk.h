/*
 * walk: resolves a name one component at a time, and what the parts of the VFS share.
 *
 * A walk sleeps where a filesystem must be asked, so it holds the directory that it stands in and the links that it is
 * following. That directory may be moved meanwhile: as on Linux, a confined walk then refuses ".." with -EAGAIN.
 * Whoever changes a name takes the filesystem's `names` first, and looks at the last component under it.
 */
#pragma once
#include "fs/vfs/dentry.h"
#include "fs/vfs/vfs.h"

enum { MAX_LINKS = 40 };
/* walk_last met a symbolic link: go on with walk_to_parent. */
enum { WALK_AGAIN = 1 };

enum component { COMPONENT_NAME, COMPONENT_DOT, COMPONENT_DOT_DOT, COMPONENT_NONE };

struct walk {
	const struct cred *cred;
	const struct path *root;
	unsigned flags;	     /* LOOKUP_* */
	struct path at, top; /* top is the root of a confined walk, and else empty */
	uint64_t moves;	     /* dentry_move_count() when it began */

	/* The component that comes next, and what follows it. */
	enum component kind;
	struct name name;
	const char *rest;
	bool trailing_slash;

	unsigned depth, links, climbed;
	const char *pending[MAX_LINKS]; /* what follows each link that is being resolved */
	struct followed_link {
		struct inode *inode;
		char *target;
	} followed[MAX_LINKS]; /* keeps those strings alive */
};

void walk_end(struct walk *walk);
/* Declares a walk. The arrays are left as they are: clearing them would cost as much as a short lookup. */
#define WALK(name) \
	UNINITIALIZED struct walk name __attribute__((cleanup(walk_end))); \
	(name).at = (name).top = (struct path){0}; \
	(name).links = 0

/* These return 0 or a negative errno. Begins and goes on as walk_to_parent. */
MUST_CHECK int walk_begin(struct walk *walk, const struct cred *cred, const struct path *start, const char *name,
			  unsigned flags);
/* Stops in the directory that holds the last component. */
MUST_CHECK int walk_to_parent(struct walk *walk);
/* Steps onto the last component. May also return WALK_AGAIN. On failure the walk stays in the directory. */
MUST_CHECK int walk_last(struct walk *walk);

/* The caller's, or else one at the first root, with no umask. */
struct fs_context *vfs_context(void);
void vfs_offer_first_root(struct mount *root);

static inline void path_assign(struct path *path, const struct path *value)
{
	struct path old = *path;
	*path = path_get(value);
	path_put(&old);
}

static inline bool path_is_read_only(const struct path *path)
{
	return path->mount->flags & MOUNT_READ_ONLY;
}

/* Makes a file after a lookup missed its name, or with name NULL one in no directory. -EEXIST if one came since. */
MUST_CHECK int vfs_create_in(const struct path *directory, const struct name *name, struct inode_spec spec,
			     struct path *made);

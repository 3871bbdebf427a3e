/*
 * mount: where filesystems stand in a tree.
 *
 * Ownership: mounts and namespaces are counted. A namespace holds each mount attached in it.
 * Sleeping:  filesystems_sync, and mount_table_print, which yields.
 */
#pragma once
#include "fs/vfs/inode.h"
#include "runtime/refcount.h"

/* The values of mount's MS_* flags, and but for the last of statfs's ST_*. */
enum mount_flags {
	MOUNT_READ_ONLY = 1,
	MOUNT_NOSUID = 2,
	MOUNT_NODEV = 4,
	MOUNT_NOEXEC = 8,
	MOUNT_NOATIME = 1024,
	MOUNT_STRICTATIME = 1 << 24,
};

/* Those of a set of MS_* flags that a mount keeps. */
static inline unsigned mount_flags_from(uint64_t given)
{
	return given & (MOUNT_READ_ONLY | MOUNT_NOSUID | MOUNT_NODEV | MOUNT_NOEXEC |
			(given & MOUNT_STRICTATIME ?: MOUNT_NOATIME));
}

struct mount {
	refcount_t refs;
	uint32_t watches; /* those of refs that do not make it busy */
	uint32_t writers; /* regular files open for writing through it */
	uint32_t id;
	unsigned flags; /* MOUNT_* */
	bool is_locked; /* it guards part of a shared host directory, so nothing may uncover that */
	struct superblock *sb;
	struct dentry *root;
	struct path point; /* what it covers; empty for a namespace's root and while detached */
	struct mount_namespace *namespace;
	struct list link; /* in namespace->mounts */
	struct list children, sibling;
	struct list attached; /* among those of all namespaces */
	struct mount *copy;   /* scratch for mount_bind */
};

struct mount_namespace {
	refcount_t refs;
	uint32_t mount_count;
	struct mount *root;
	struct list mounts; /* of struct mount by `link`, oldest first */
};

/* Makes a detached mount that shows the tree below root. NULL without memory. */
MUST_CHECK struct mount *mount_create(struct dentry *root, unsigned flags);
/* The same for a new filesystem. Takes over root, which may be NULL for want of memory. A failure destroys sb. */
MUST_CHECK int mount_new_filesystem(struct superblock *sb, struct inode *root, unsigned flags, struct mount **mount);
void mount_put(struct mount *mount); /* accepts NULL */
/* Covers a place with a detached mount. The caller keeps its reference. Returns 0 or a negative errno. */
MUST_CHECK int mount_attach(struct mount *mount, const struct path *point);
/* Takes a mount and all those below it out of their namespace. */
void mount_detach(struct mount *mount);
/* Shows the tree below source at point too, and with recursive the mounts in it. Returns 0 or a negative errno. */
MUST_CHECK int mount_bind(const struct path *source, const struct path *point, bool recursive);
/* Returns 0, -EBUSY if a file is open for writing, or -EACCES if the filesystem is read-only. */
MUST_CHECK int mount_set_flags(struct mount *mount, unsigned flags);
/* Whether the mount or one below it is locked. */
bool mount_holds_locked(const struct mount *mount);
/* Whether a locked mount stands on entry or below it. */
bool mount_locked_within(const struct dentry *entry);
/* The mount that covers a place, borrowed, or NULL. */
struct mount *mount_covering(const struct path *place);

/* The caller keeps its reference to root. NULL without memory. */
MUST_CHECK struct mount_namespace *mount_namespace_create(struct mount *root);
struct mount_namespace *mount_namespace_get(struct mount_namespace *namespace);
void mount_namespace_put(struct mount_namespace *namespace); /* accepts NULL */

/* The number that statx, statmount and listmount use. Linux keeps those above all the old, reused ones. */
static inline uint64_t mount_unique_id(const struct mount *mount)
{
	return (1UL << 31) + mount->id;
}

/* Syncs every filesystem of the sandbox, also one that was unmounted while in use. Like sync(2), it tells no error. */
void filesystems_sync(void);

/* The types that /proc/filesystems lists, then NULL. */
extern const char *const filesystem_types[];

/* Appends where in its filesystem the mount's root is. */
void mount_print_root(const struct mount *mount, struct text *out);

enum { MAX_MOUNTS = 1024 }; /* in one namespace: crossing a mount point scans its siblings */

/*
 * For going through a namespace's mounts with yields, since each may lie very deep. mount_list_ids returns their
 * count. mount_by_id gives a borrowed mount, or NULL if that one has gone since or namespace is NULL.
 */
size_t mount_list_ids(const struct mount_namespace *namespace, uint32_t ids[MAX_MOUNTS]);
struct mount *mount_by_id(const struct mount_namespace *namespace, uint32_t id);

enum mount_table { MOUNT_TABLE_MOUNTS, MOUNT_TABLE_MOUNTINFO };
/* Appends /proc/PID/mounts or mountinfo, as a task with this root sees it. Yields. */
void mount_table_print(const struct path *root, enum mount_table format, struct text *out);

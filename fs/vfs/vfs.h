/*
 * vfs: finds files by name, and makes, changes and removes them, with the caller's credentials.
 *
 * A name is resolved from `start`, or from the caller's working directory if that is NULL, within the caller's
 * root. Functions that return int give 0 or a negative errno.
 * Trust:     names are any bytes up to a NUL, shorter than PATH_MAX, already copied into sentry memory.
 * Ownership: a path or file that is handed out is a new reference. On failure nothing is handed out.
 * Sleeping:  whatever takes a name or asks a filesystem may sleep, since a host directory or a workspace can be slow.
 *            `start` need last only until then; hold any other path that you pass.
 */
#pragma once
#include <limits.h>
#include <unistd.h>

#include "fs/vfs/inode.h"
#include "fs/vfs/mount.h"
#include "runtime/refcount.h"

/* The sysctls fs.protected_hardlinks and fs.protected_symlinks. */
extern bool protected_hardlinks, protected_symlinks;

/* What CLONE_FS shares. */
struct fs_context {
	refcount_t refs;
	uint32_t umask;
	struct path root, cwd;
};

/* Starts at the namespace's root, with umask 022. These two give NULL without memory. */
MUST_CHECK struct fs_context *fs_context_create(struct mount_namespace *namespace);
MUST_CHECK struct fs_context *fs_context_copy(const struct fs_context *context);
struct fs_context *fs_context_get(struct fs_context *context);
void fs_context_put(struct fs_context *context); /* accepts NULL */
/* These check as chdir and chroot do. */
MUST_CHECK int fs_context_chdir(struct fs_context *context, const struct path *directory);
MUST_CHECK int fs_context_chroot(struct fs_context *context, const struct path *directory);

/* The calling task's, borrowed; the sentry defines it. NULL off a task's fiber: then the first root serves. */
struct fs_context *caller_fs(void);

struct path path_get(const struct path *path);
void path_put(struct path *path); /* empties it; accepts an empty one */
#define AUTO_PATH __attribute__((cleanup(path_put)))

static inline struct inode *path_inode(const struct path *path)
{
	return path->dentry->inode;
}

static inline bool path_equal(const struct path *a, const struct path *b)
{
	return a->dentry == b->dentry && a->mount == b->mount;
}

/* Call it when a file was made, written or given a mode: the host may lack its setuid or setgid bit. */
static inline void path_changed_mode(const struct path *path)
{
	const struct inode *inode = path_inode(path);
	if (unlikely(inode->mode & (S_ISUID | S_ISGID)) && inode->sb->keep_set_id_bits)
		inode->sb->keep_set_id_bits(path);
}

/* Whether a regular file may be neither run nor mapped as code. */
static inline bool path_is_noexec(const struct path *path)
{
	struct inode *inode = path_inode(path);
	return (path->mount->flags & MOUNT_NOEXEC) || (inode->ops->forbids_exec && inode->ops->forbids_exec(inode));
}

/* Appends the name that /proc/PID/fd shows, seen from the caller's root: "/a/b (deleted)", "pipe:[7]". */
void path_print(const struct path *path, struct text *out);
/* Appends the name below root, with no remark. Returns false if path is outside it: the name is then the full one. */
bool path_print_from(const struct path *root, const struct path *path, struct text *out);

enum lookup_flags {
	/* openat2's RESOLVE_* values. */
	LOOKUP_NO_XDEV = 0x01,
	LOOKUP_NO_MAGIC_LINKS = 0x02,
	LOOKUP_NO_SYMLINKS = 0x04,
	LOOKUP_BENEATH = 0x08,
	LOOKUP_IN_ROOT = 0x10,

	LOOKUP_FOLLOW = 0x100, /* a symbolic link at the end */
	LOOKUP_DIRECTORY = 0x200,
	LOOKUP_EMPTY = 0x400, /* "" names start */
};

MUST_CHECK int vfs_lookup(const struct path *start, const char *name, unsigned lookup_flags, struct path *found);
/* The same with other credentials, as access(2) needs. */
MUST_CHECK int vfs_lookup_as(const struct cred *cred, const struct path *start, const char *name, unsigned lookup_flags,
			     struct path *found);

/* flags are open's. The caller's umask applies to every mode below. */
MUST_CHECK int vfs_open(const struct path *start, const char *name, int flags, uint32_t mode, struct file **file);
/* The same with RESOLVE_* flags. */
MUST_CHECK int vfs_open_resolving(const struct path *start, const char *name, int flags, uint32_t mode,
				  unsigned lookup_flags, struct file **file);
/* Opens what a lookup found, checking permissions. */
MUST_CHECK int vfs_open_path(const struct path *path, int flags, struct file **file);
/* The same with no check of permissions. */
MUST_CHECK int vfs_open_unchecked(const struct path *path, int flags, struct file **file);
/*
 * Opens a program for reading, with exec's checks: a regular file, executable, not on a noexec mount, not open for
 * writing. The caller adds inode_deny_write for as long as it runs.
 */
MUST_CHECK int vfs_open_exec(const struct path *start, const char *name, unsigned lookup_flags, struct file **file);
/* For file_destroy, after release, on a file with opened_by_vfs set. */
void vfs_file_closed(struct file *file);
/* Changes *uid and *gid as the program's setuid and setgid bits say, unless its mount is nosuid. */
void vfs_exec_ids(const struct file *program, uint32_t *uid, uint32_t *gid);

MUST_CHECK int vfs_stat(const struct path *path, struct stat *status);
MUST_CHECK int vfs_statfs(const struct path *path, struct statfs *usage);
/* access(2)'s check, which also knows read-only and noexec mounts. */
MUST_CHECK int vfs_access(const struct path *path, const struct cred *cred, int access);
/* Appends the target. -EINVAL if it is no symbolic link. */
MUST_CHECK int vfs_readlink(const struct path *path, struct text *target);
/* Checks as chmod, chown and utimensat do. For ATTR_SIZE the caller has checked the right to write. */
MUST_CHECK int vfs_setattr(const struct path *path, const struct attributes *change);
/* truncate(2), with all its checks. */
MUST_CHECK int vfs_truncate(const struct path *path, int64_t size);

MUST_CHECK int vfs_mkdir(const struct path *start, const char *name, uint32_t mode);
/* mode has the type. made may be NULL. */
MUST_CHECK int vfs_mknod(const struct path *start, const char *name, uint32_t mode, dev_t device, struct path *made);
MUST_CHECK int vfs_symlink(const struct path *start, const char *name, const char *target);
MUST_CHECK int vfs_link(const struct path *start, const char *name, const struct path *existing);
MUST_CHECK int vfs_unlink(const struct path *start, const char *name);
MUST_CHECK int vfs_rmdir(const struct path *start, const char *name);
/* flags are RENAME_*. */
MUST_CHECK int vfs_rename(const struct path *from_start, const char *from, const struct path *to_start, const char *to,
			  unsigned flags);

/* Forgets every name that can be looked up again. Returns whether that freed memory. */
bool vfs_reclaim(void);

/*
 * inode: a file itself, the names that lead to it, and what a filesystem implements.
 *
 * The VFS checks permissions, read-only mounts and names before it calls an operation.
 * Ownership: inodes and dentries are counted. A dentry holds its inode and its parent.
 * Sleeping:  any operation but permission and destroy may sleep, so hold references across it. The VFS calls lookup,
 *            revalidate, create, link, remove and rename with the filesystem's `names` held.
 */
#pragma once
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/sysmacros.h>
#include <time.h>

#include "fs/vfs/file.h"
#include "lib/text.h"
#include "lib/tree.h"
#include "runtime/hash.h"
#include "runtime/refcount.h"

struct path;

/* One filesystem. It lasts until its last mount is gone. */
struct superblock {
	const char *type; /* "proc", as mountinfo shows it */
	uint32_t magic;	  /* f_type */
	dev_t device;
	refcount_t mounts;
	bool read_only; /* no mount of it can be made writable */
	struct dentry *root;
	struct mutex names; /* held while the filesystem is asked for a name, or changes one */
	struct list link;   /* among those that have a mount */
	/* Optional: makes every change so far durable, for sync and syncfs. May sleep; sb lasts meanwhile. */
	int (*sync)(struct superblock *sb);
	const struct notify_ops *notify; /* if the host shares its files */
	/* Optional: fills in the counts of blocks and files. */
	int (*statfs)(struct superblock *sb, struct statfs *usage);
	/* Optional, for files that are in no directory: appends the name that /proc shows. */
	void (*print_name)(const struct dentry *entry, struct text *out);
	/* Optional: gives the host the setuid and setgid bits of a file that has them here. May sleep. */
	void (*keep_set_id_bits)(const struct path *path);
	/* Optional: the last mount and every dentry are gone. */
	void (*destroy)(struct superblock *sb);
};

enum attribute {
	ATTR_MODE = 1,
	ATTR_UID = 2,
	ATTR_GID = 4,
	ATTR_SIZE = 8,
	ATTR_ATIME = 16,
	ATTR_MTIME = 32,
	ATTR_TOUCH = 64,  /* the times are the present, which any writer may set */
	ATTR_CHOWN = 128, /* from chown, which clears the setuid bit even if it names no owner */
};

struct attributes {
	unsigned set; /* ATTR_* */
	uint32_t mode, uid, gid;
	int64_t size;
	struct timespec atime, mtime;
};

/* What a new file is to be. */
struct inode_spec {
	uint32_t mode, uid, gid; /* mode has the type, and the umask is applied */
	dev_t rdev;
	const char *target; /* of a symbolic link */
};

/* Any member may be NULL. Those that return int give 0 or a negative errno. */
struct inode_ops {
	/* Gives a new reference to what dir holds under name, which ends in a NUL, or -ENOENT. */
	int (*lookup)(struct inode *dir, const char *name, struct inode **found);
	/*
	 * Asked at each use of a remembered name in dir; false forgets it and looks it up again. With this set,
	 * misses are not remembered. Without it, hits and misses are both remembered.
	 */
	bool (*revalidate)(struct inode *dir, struct dentry *entry);
	/* Updates the inode's fields before stat shows them. */
	int (*refresh)(struct inode *inode);
	/* Replaces the check of the mode bits. access is R_OK, W_OK and X_OK bits. */
	int (*permission)(struct inode *inode, const struct cred *cred, int access);
	/*
	 * Finishes a file whose ops are file_ops so far; it may set ops, state and readiness. After a failure,
	 * release is not called. Without it, devices and FIFOs open by their type.
	 */
	int (*open)(struct file *file);
	/* Whether a regular file cannot run, whatever its mode and mount say. */
	bool (*forbids_exec)(struct inode *inode);
	/* Appends a symbolic link's target. Not needed where inode->target is set. */
	int (*readlink)(struct inode *inode, struct text *target);
	/* A magic link: gives a new reference to where it leads. readlink defaults to that place's name. */
	int (*jump)(struct inode *inode, struct path *to);
	/* Without it, all but the size is changed in the inode's fields, and the size is ignored. */
	int (*setattr)(struct dentry *entry, const struct attributes *change);
	/* Stores an extended attribute, or for a NULL value removes it, before `xattrs` follows. flags are XATTR_*. */
	int (*store_xattr)(struct inode *inode, const char *name, const void *value, size_t size, int flags);

	/* These fill the empty entry with dentry_attach. For O_TMPFILE, create gets an entry that is not linked. */
	int (*create)(struct inode *dir, struct dentry *entry, const struct inode_spec *spec);
	int (*link)(struct inode *dir, struct dentry *entry, struct dentry *existing);
	/* Removes a file or an empty directory and lowers the link counts. The VFS then unlinks the entry. */
	int (*remove)(struct inode *dir, struct dentry *entry);
	/* to may be empty. flags are RENAME_*. The VFS then swaps the entries, and unlinks `to` unless exchanging. */
	int (*rename)(struct dentry *from, struct dentry *to, unsigned flags);
	/* The last reference is gone: frees the inode. Without it, heap_free does. */
	void (*destroy)(struct inode *inode);
};

struct inode {
	refcount_t refs;
	uint32_t mode, uid, gid;
	const struct inode_ops *ops; /* never NULL */
	struct superblock *sb;
	const struct file_ops *file_ops;
	const char *target; /* a symbolic link's, if it never changes; the filesystem owns it */

	uint32_t nlink;
	int32_t writers;  /* files open for writing; below zero, programs running from it */
	uint32_t readers; /* files open for reading only. Both count regular files alone */
	uint64_t ino;
	dev_t rdev;
	int64_t size;
	uint64_t blocks; /* of 512 bytes */
	struct timespec atime, mtime, ctime, btime;
	bool linkable;	 /* made by O_TMPFILE, and may still get a name */
	bool has_xattrs; /* may have, that is: the filesystem keeps extended attributes */

	struct mutex writing; /* for the filesystem, to keep changes to the contents apart where they sleep */
	void *state;	      /* the filesystem's */
	struct xattrs *xattrs;
	struct inode_watches *watches;
	/* Each of these is set by its user, who keeps the inode alive meanwhile and clears it again. */
	struct pipe *pipe;
	struct inode_locks *locks;
	void *bound_socket;
};

/* A name in a directory. */
struct dentry {
	struct hash_node node;
	struct dentry *parent; /* NULL for a filesystem's root */
	struct inode *inode;   /* NULL remembers a miss; never in a path that a lookup gave */
	const char *name;      /* ends in a NUL */
	refcount_t refs;
	uint32_t mounts; /* on top of it */
	uint8_t length;
	bool linked; /* false once removed */
	bool pinned; /* it is the only record of itself, so the cache must keep it */
	bool used;   /* since the cache last looked */
	bool hides;  /* the host directory under an in-memory one has this name too */
	struct list unused, sibling, children;
	struct tree_node listed; /* in an in-memory directory's order */
	char first_name[];
};

/* Gives sb a device number of its own. */
void superblock_init(struct superblock *sb, const char *type, uint32_t magic);
/* Gives sb its root, taking over the reference to the inode even on failure. Returns 0 or -ENOMEM. */
MUST_CHECK int superblock_set_root(struct superblock *sb, struct inode *root);

/* Readies a zeroed inode: one reference, one link (two for a directory), a fresh number, root's, made just now. */
void inode_init(struct inode *inode, struct superblock *sb, uint32_t mode, const struct inode_ops *ops);
/* The same on the heap. ops may be NULL. NULL without memory. */
MUST_CHECK struct inode *inode_create(struct superblock *sb, uint32_t mode, const struct inode_ops *ops);
void inode_put(struct inode *inode); /* accepts NULL */

static inline struct inode *inode_get(struct inode *inode)
{
	refcount_get(&inode->refs);
	return inode;
}

struct timespec inode_now(void);
/* The contents changed just now. */
void inode_touch(struct inode *inode);
/* Copies all but the size into the inode's fields. */
void inode_apply(struct inode *inode, const struct attributes *change);

/* access is R_OK, W_OK and X_OK bits. Returns 0 or -EACCES. */
MUST_CHECK int inode_permission(struct inode *inode, const struct cred *cred, int access);
/* The same by the mode bits and capabilities alone, for an inode_ops.permission to build on. */
MUST_CHECK int inode_mode_permission(const struct inode *inode, const struct cred *cred, int access);
/* Whether cred owns it or has CAP_FOWNER. */
bool inode_is_owner(const struct inode *inode, const struct cred *cred);

/* Keeps writers out while a program runs from it. Returns 0 or -ETXTBSY. */
MUST_CHECK int inode_deny_write(struct inode *inode);
void inode_allow_write(struct inode *inode);

/* Takes over the reference to inode. */
void dentry_attach(struct dentry *entry, struct inode *inode);

/* For file_ops.list: lists "." and ".." at positions 0 and 1. Returns false if the sink is full. */
bool dir_list_dots(struct file *file, struct dir_sink *sink);
/* A file_ops.seek for directories. */
int64_t dir_seek(struct file *file, int64_t offset, int whence);

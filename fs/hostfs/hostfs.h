/*
 * hostfs: a host directory or file shared with the guest. Changes pass both ways, so every use of a name asks the host.
 *
 * It acts as the invoking user. Owners and setuid and setgid bits that the guest sets stay in the sentry's memory,
 * and device nodes cannot be made. With OWNERS_REAL, owners do reach the host.
 * Sleeping: any operation, when the host is slow: see syscall.h.
 */
#pragma once
#include "fs/hostfs/tree.h"
#include "platform/memory/mappable.h"

/* Makes a detached mount. Takes fd over, even on failure. Returns 0 or a negative errno. */
MUST_CHECK int hostfs_create(int fd, bool writable, enum host_owners owners, struct mount **mount);

/* Makes a read-only directory writable, through another descriptor for it. Takes fd over. Returns as above. */
MUST_CHECK int hostfs_allow_writing(struct superblock *sb, int fd);

/* The rest is for this directory's own files. */

struct hostfs {
	struct superblock sb;
	struct host_filesystem *shared;
	struct hash_table files; /* of hostfs_inode */
	struct list submounts;	 /* the host's other filesystems that were met in the tree, for sync.c */
};

struct hostfs_inode {
	struct inode inode;
	struct host_node *node;
	struct hash_node by_number; /* regular files only, so that hard links share locks and mappings */
	struct mappable contents;
	uint32_t open_files, open_writers;
	uint32_t host_mode;
	uint64_t resized_at; /* hostfs_resizes when the guest last changed its size */
	bool is_held;	     /* mapped or removed, so its descriptor stays until the last file closes */
};

static inline struct hostfs_inode *hostfs_inode(struct inode *inode)
{
	return container_of(inode, struct hostfs_inode, inode);
}

/* Counts the guest's changes of size. What the host said before the last of a file's is out of date. */
extern uint64_t hostfs_resizes;
extern const struct file_ops hostfs_file_ops;
extern const struct lock_ops hostfs_lock_ops;
MUST_CHECK int hostfs_open(struct file *file);
MUST_CHECK int hostfs_refresh(struct inode *inode);
MUST_CHECK int hostfs_truncate(struct hostfs_inode *self, int64_t size);
MUST_CHECK bool hostfs_forbids_exec(struct inode *inode);
/* Keeps the descriptor of an open file. */
int hostfs_hold(struct hostfs_inode *self);
/* Closes the descriptor, if no guest has the file open. */
void hostfs_close_if_unused(struct hostfs_inode *self);
/* Records a size that the host has, and tells mappings of pages that are gone. */
void hostfs_set_size(struct hostfs_inode *self, int64_t size);
/* Before an open node's contents change: clears the setuid and setgid bits, on the host whoever the caller is. */
MUST_CHECK int hostfs_drop_privilege(struct hostfs_inode *self);
/* A file_ops.sync for files and directories. */
MUST_CHECK int hostfs_sync(struct file *file, bool data_only);
/* A superblock.sync. */
MUST_CHECK int hostfs_sync_filesystem(struct superblock *sb);
/* Remembers a node that lies on another device than its parent, so that the above flushes it. 0 or -ENOMEM. */
MUST_CHECK int hostfs_add_submount(struct hostfs *fs, struct host_node *node);
void hostfs_forget_submounts(struct hostfs *fs);

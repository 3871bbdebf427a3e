/*
 * locks: advisory locks on files (POSIX record locks, open file description locks and flock), and leases.
 *
 * Ownership: a lock lasts no longer than its owner's use of the file, so it holds no reference.
 * Sleeping:  setting a lock with `wait`, and lease_break. Both can be interrupted.
 */
#pragma once
#include "fs/inode.h"

struct fdtable;

enum lock_kind { LOCK_KIND_POSIX, LOCK_KIND_OFD, LOCK_KIND_FLOCK };

#define LOCK_TO_END INT64_MAX

struct lock {
	enum lock_kind kind;
	int type;	    /* F_RDLCK, F_WRLCK or F_UNLCK */
	const void *owner;  /* the descriptor table for a POSIX lock, else the file */
	pid_t pid;	    /* only to be reported */
	int64_t start, end; /* both inclusive */
};

/* The first lock that stands in the way of request, borrowed, or NULL. With F_UNLCK, the owner's own first one. */
const struct lock *lock_test(const struct inode *inode, const struct lock *request);
/* Returns 0, -EAGAIN, -EDEADLK, -ENOLCK or -ERESTARTSYS. */
MUST_CHECK int lock_set(struct inode *inode, const struct lock *request, bool wait);

/* F_GETLEASE and F_SETLEASE. The file's owner hears when another open wants the lease gone. */
int lease_get(const struct file *file);
MUST_CHECK int lease_set(struct file *file, int type);
/* For open, and with O_WRONLY for truncate: waits until no lease is in the way. Returns 0, -EAGAIN or -ERESTARTSYS. */
MUST_CHECK int lease_break(struct inode *inode, int open_flags);
/* How long a holder has to give way: fs.lease-break-time. */
extern int lease_break_seconds;

/* Appends /proc/locks. */
void locks_print(struct text *out);

/* Drops all that owner holds on inode. */
void locks_drop(struct inode *inode, const void *owner);

static inline void locks_descriptor_closed(struct file *file, const struct fdtable *table)
{
	if (unlikely(file->inode->locks) && !(file->flags & O_PATH))
		locks_drop(file->inode, table);
}

static inline void locks_file_closed(struct file *file)
{
	if (unlikely(file->inode->locks))
		locks_drop(file->inode, file);
}

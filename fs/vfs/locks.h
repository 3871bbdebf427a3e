/*
 * locks: advisory locks on files (POSIX record locks, open file description locks and flock), and leases.
 *
 * The sentry decides among guest processes. A file that is shared with the host has file_ops.locks, through which each
 * lock is also taken there.
 * Ownership: a lock lasts no longer than its owner's use of the file, so it holds no reference.
 * Sleeping:  waits for another holder, which can be interrupted, and any call on a host file.
 */
#pragma once
#include "fs/vfs/inode.h"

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

struct held_lock {
	struct lock lock;
	struct list link;
};

/*
 * How the guest's locks on one file are shown to the host. `held` lists them, and host, NULL at first, is the
 * filesystem's. All but destroy may sleep, and come one at a time. Those that return int give 0 or a negative errno.
 */
struct host_locks;
struct lock_ops {
	/* Comes before a test or take of request. */
	int (*prepare)(struct host_locks **host, struct file *file, const struct list *held,
		       const struct lock *request);
	/* Sets found->type to F_UNLCK if no outsider is in the way. */
	int (*test)(struct host_locks *host, const struct lock *request, struct lock *found);
	/* No other guest owner is in the way. Returns -EAGAIN if an outsider is. */
	int (*take)(struct host_locks *host, const struct lock *request);
	/* Gives up the parts of range that held no longer covers. */
	void (*release)(struct host_locks *host, const struct list *held, const struct lock *range);
	void (*destroy)(struct host_locks *host);
};

/*
 * Gives the first lock that stands in the way of request, or one of type F_UNLCK. A request of that type asks for
 * the owner's own first lock. Returns 0 or a negative errno.
 */
MUST_CHECK int lock_test(struct file *file, const struct lock *request, struct lock *found);
/* Returns 0, -EAGAIN, -EDEADLK, -ENOLCK, -ERESTARTSYS or an error of the host's. */
MUST_CHECK int lock_set(struct file *file, const struct lock *request, bool wait);

/* F_GETLEASE and F_SETLEASE. The file's owner hears when another open wants the lease gone. */
int lease_get(const struct file *file);
MUST_CHECK int lease_set(struct file *file, int type);
/* For open, and with O_WRONLY for truncate: waits until no lease is in the way. Returns 0, -EAGAIN or -ERESTARTSYS. */
MUST_CHECK int lease_break(struct inode *inode, int open_flags);
/* How long a holder has to give way: fs.lease-break-time. */
extern int lease_break_seconds;

/* Appends /proc/locks. */
void locks_print(struct text *out);

/* Drops all that owner holds on the file. */
void locks_drop(struct file *file, const void *owner);

static inline bool file_may_have_locks(const struct file *file)
{
	return unlikely(file->inode->locks || (file->ops && file->ops->locks));
}

static inline void locks_descriptor_closed(struct file *file, const struct fdtable *table)
{
	if (file_may_have_locks(file) && !(file->flags & O_PATH))
		locks_drop(file, table);
}

static inline void locks_file_closed(struct file *file)
{
	if (file_may_have_locks(file))
		locks_drop(file, file);
}

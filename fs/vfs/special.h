/*
 * special: files whose behaviour comes from elsewhere: devices, FIFOs, and files with no name in any directory.
 *
 * An open function gets a new file, sets its ops, state and readiness, and returns 0 or a negative errno.
 * After a failure, release is not called.
 * Sleeping: open functions may.
 */
#pragma once
#include "fs/vfs/inode.h"

/* A range of character devices. The device's number is file->inode->rdev. */
struct char_driver {
	uint32_t major, first_minor, minor_count;
	int (*open)(struct file *file);
	struct char_driver *next; /* the registry's */
};

/* The driver stays registered, and so must live, for good. */
void char_driver_register(struct char_driver *driver);
/* Opens the device file->inode->rdev. -ENXIO if it has no driver. */
MUST_CHECK int char_device_open(struct file *file);

/* Opens any S_IFIFO inode that has no open of its own, through inode->pipe. The pipe code defines it. */
MUST_CHECK int fifo_open(struct file *file);

enum pseudo_kind {
	PSEUDO_PIPE,   /* "pipe:[INODE]", S_IFIFO */
	PSEUDO_SOCKET, /* "socket:[INODE]", S_IFSOCK */
	PSEUDO_ANON,   /* "anon_inode:NAME", for a name like "[eventfd]" or "inotify" */
	PSEUDO_NAMED,  /* "NAME" as it is; the caller sets the type in inode->mode */
};

/*
 * Makes a file with an inode of its own, which the caller owns as a user and may change: mode, rdev, state, and ops
 * (whose open serves /proc/PID/fd/N). file_create(&file->path, ...) makes a second file on it. name is copied, and is
 * NULL for pipes and sockets. Returns NULL without memory.
 */
MUST_CHECK struct file *pseudo_file_create(enum pseudo_kind kind, const char *name, int flags,
					   const struct file_ops *ops);

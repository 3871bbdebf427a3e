/*
 * devices: null, zero, full, random and urandom, and what /dev holds at first.
 *
 * Sleeping: a long read yields, and devices_populate may sleep as any change of names may.
 */
#pragma once
#include "fs/vfs/file.h"

/* Makes the basic devices known to the VFS. Returns 0 or a negative errno. */
MUST_CHECK int devices_register(void);

/*
 * Fills an empty directory as /dev: the basic devices, nodes for tty and ptmx, the links fd, stdin, stdout and stderr,
 * and empty directories pts, shm and mqueue to mount on. Returns 0 or a negative errno.
 */
MUST_CHECK int devices_populate(const struct path *dev);

/* Fills to with random bytes. Returns their count, which is short on an interrupt or a bad address, or -EFAULT. */
MUST_CHECK ssize_t random_read(struct iter *to);

/*
 * epoll: sets of files whose readiness is collected as it changes, so a wait costs nothing for those that are idle.
 *
 * Ownership: a set holds no reference to the files it watches. A file leaves every set when its last reference goes.
 * Sleeping:  only epoll_collect sleeps, and it can be interrupted.
 */
#pragma once
#include <sys/epoll.h>

#include "fs/vfs/file.h"

/* NULL without memory. */
MUST_CHECK struct file *epoll_file_create(void);

/* epoll_ctl with its checks, for the file that fd names. Returns 0 or a negative errno. */
MUST_CHECK int epoll_control(struct file *set, int operation, struct file *file, int fd, struct epoll_event event);

/* Waits for events and fills to with them. Returns their count, 0 at the deadline, -EINTR, -EFAULT or -EINVAL. */
MUST_CHECK int epoll_collect(struct file *set, struct iter *to, ktime_t deadline);

/* For a file whose last reference is gone. */
void epoll_forget_file(struct file *file);

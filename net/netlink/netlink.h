/* netlink: lets the sentry send a notice to a guest's netlink socket, as mq_notify does. Sleeping: never. */
#pragma once
#include "fs/vfs/file.h"

/* Returns 0, -ENOTSOCK, or -EINVAL for a socket of another family. */
MUST_CHECK int netlink_check_file(struct file *file);
/* Queues one datagram from the kernel on a file that passed the check. Drops it if there is no room. */
void netlink_deliver(struct file *file, const void *bytes, size_t size);

/*
 * watch: brings the host's inotify events for shared files to fs/vfs/notify.c.
 *
 * Sleeping: only adding a watch, and host_setgid_directory.
 */
#pragma once
#include "fs/hostfs/node.h"

extern const struct notify_ops hostfs_notify_ops;

/* Takes over the sentry's end of CHANNEL_HOST_WATCH. */
void host_watch_attach(int channel);
/* Has the monitor set this mode and the setgid bit, which the sentry's filter forbids. -ENOTCONN without a monitor. */
int host_setgid_directory(struct host_node *node, uint32_t mode);

/*
 * Guest files share the sentry's descriptors, so the host cannot tell when the guest closes one, and the sentry
 * announces that itself. Between these two calls the node's descriptor is closed, and the host's event for that is
 * dropped.
 */
struct own_close {
	struct list link;
	const struct host_node *node;
	bool was_told_to_file, was_told_to_directory;
};

void own_close_begin(struct own_close *closing, const struct host_node *node);
void own_close_end(struct own_close *closing);

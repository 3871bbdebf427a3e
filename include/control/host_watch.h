/*
 * host_watch: how the sentry gets inotify watches on shared host files, over CHANNEL_HOST_WATCH.
 *
 * inotify takes a path, which neither seccomp nor Landlock checks. So the monitor adds and removes the watches, and the
 * sentry only reads the events. Nor can seccomp tell a directory from a program, so the monitor also sets the modes of
 * setgid directories. The sentry sends one request at a time, and each gets HOST_WATCH_ANSWER.
 */
#pragma once
#include <stdint.h>
#include <sys/inotify.h>

/* What the host reports. Opening and reading are left out: the sentry's own would not match the guest's. */
#define HOST_WATCH_EVENTS \
	(IN_MODIFY | IN_ATTRIB | IN_CLOSE_WRITE | IN_MOVE | IN_CREATE | IN_DELETE | IN_DELETE_SELF | IN_MOVE_SELF)

enum host_watch_type {
	/*
	 * An int32_t: a descriptor of the sentry's that is open for reading. A tail names a symbolic link, FIFO or
	 * socket in that directory, to be watched in its place.
	 */
	HOST_WATCH_ADD = 1,
	HOST_WATCH_REMOVE, /* any number of int32_t: watches, also those that the host has ended */
	/* An int32_t: the watch, 0 for another success, or a negative errno. Descriptor: the inotify file, with its
	   first watch */
	HOST_WATCH_ANSWER,
	HOST_WATCH_SETGID_DIRECTORY, /* two int32_t: a descriptor of the sentry's, and the rest of its new mode */
};

/*
 * streams: a guest's standard streams. Each is an ordinary pipe of the sentry's, whose far end a fiber pumps.
 *
 * Ownership: a pump frees itself when its stream ends. Sleeping: opening may sleep.
 */
#pragma once
#include "fs/vfs/file.h"

/*
 * Takes host_fd over. Gives the guest's end, which the user may reopen. owner is any number that names its process.
 * Returns 0 or a negative errno.
 */
MUST_CHECK int stream_open(int host_fd, bool is_input, const struct cred *user, uint64_t owner,
			   struct file **guest_end);
/* Ends a process's streams after what was written so far. Later output is dropped, with no SIGPIPE. Never sleeps. */
void streams_cut(uint64_t owner);
/* No guest process is left: each pump ends when it has nothing more to pass on, whoever holds its pipe. */
void streams_finish(void);
/* For an output: marks all that the guest has written so far, and tells whether that has been passed on or lost. */
uint64_t stream_mark(const struct file *guest_end);
bool stream_has_passed(const struct file *guest_end, uint64_t mark);

/*
 * supervisor: the seccomp supervisor, which does the work of namespaces for a sandbox that has only Landlock.
 *
 * Landlock stops neither signals (before Linux 6.12) nor changes of modes and times. A seccomp filter refers those
 * calls to the monitor, which makes them itself if they stay inside the sandbox. And with no pid namespace to take the
 * stubs along, the supervisor kills the sandbox's process group when the sentry or the monitor dies.
 *
 * Trust:     every referred call may come from a sentry that was taken over.
 * Ownership: the calling process becomes a subreaper, so that stubs which outlive the sentry are its to reap.
 */
#pragma once
#include "host/confine/launch.h"

/* In the child: sets no_new_privs and the referring filter. Returns its listener, or -1 with errno set. */
MUST_CHECK int supervisor_refer_calls(void);
/* Before the child may go on. Sets launch->supervisor, and takes the listener over, even on failure. */
MUST_CHECK bool supervisor_start(struct launch *launch, int listener, struct problem *problem);
/* Whether the file lies in one of the sandbox's mounts. */
bool supervisor_is_in_mount(const struct supervisor *supervisor, int file, bool must_be_writable);
/* Once the sentry is reaped. Returns when every stub is gone too. Accepts NULL. */
void supervisor_finish(struct supervisor *supervisor);

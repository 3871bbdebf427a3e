/*
 * workspace: a filesystem whose encrypted store the monitor serves (control/workspace.h).
 *
 * Names change in the monitor at once. Contents and attributes pass through a cache, which is charged and gives way
 * as memory gets short, so a workspace may be larger than the memory limit. Syncing anything commits everything, and
 * so does a timer.
 * Sleeping: a fiber that needs the monitor sleeps for its answer.
 */
#pragma once
#include "lib/cursor.h"

/*
 * Mounts the workspace of a channel, with its settings. Its files belong to uid and gid. Before the seccomp filter.
 * Takes the descriptor over. Returns 0 or a negative errno.
 */
MUST_CHECK int workspace_attach(int channel, struct cursor settings, uint32_t uid, uint32_t gid);
/* Shrinks the cache. Returns whether memory was freed, or is on its way back. On a fiber, it may sleep. */
bool workspaces_reclaim(void);
/* Sleeps while a commit is taking the guest's mappings away. */
void workspaces_await_freezes(void);
/* Once the guest is stopped: hands every change to the monitor to commit. None can follow. Sleeps. */
void workspaces_settle(void);

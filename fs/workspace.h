/*
 * workspace: a filesystem whose encrypted store the monitor serves (control/workspace.h).
 *
 * Names and attributes change in the monitor at once. Contents pass through a cache, which is charged and gives way
 * as memory gets short, so a workspace may be larger than the memory limit.
 * Sleeping: never. The sentry waits for the monitor as it waits for a read of a host file.
 */
#pragma once
#include "lib/cursor.h"

/*
 * Mounts the workspace of a channel, with its settings. Its files belong to uid and gid. Before the seccomp filter.
 * Takes the descriptor over. Returns 0 or a negative errno.
 */
MUST_CHECK int workspace_attach(int channel, struct cursor settings, uint32_t uid, uint32_t gid);
/* Shrinks the cache. Returns whether memory was freed, or is on its way back. Not during a page fault. */
bool workspaces_reclaim(void);
/* Once the guest is stopped: hands every change to the monitor, which only then may commit. None can follow. */
void workspaces_settle(void);

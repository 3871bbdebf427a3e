/*
 * procfs: /proc and /sys, which describe this sandbox and nothing of the host.
 *
 * Nodes are made when they are looked up, so mounting costs two small allocations each.
 * Sleeping: mounting may sleep.
 */
#pragma once
#include "kernel/types.h"

/* These mount on an existing folder, named from the caller's root. They return 0 or a negative errno. */
MUST_CHECK int procfs_mount(const char *target);
MUST_CHECK int sysfs_mount(const char *target);

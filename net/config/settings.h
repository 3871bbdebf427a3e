/*
 * settings: what a container's configuration may change in a network that is running.
 *
 * It returns 0 or a negative errno. Sleeping: never.
 */
#pragma once
#include "kernel/types.h"

/* bytes hold a struct link_settings. Takes fd over, even on failure. */
MUST_CHECK int net_add_link(const void *bytes, size_t size, int fd);

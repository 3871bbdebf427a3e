/*
 * watches: the monitor's side of control/host_watch.h.
 *
 * Trust: requests may come from a sentry that was taken over. It gets a watch only on a file that its confinement let
 * it open for reading, and at most a quarter of the watches that the host allows the user. It gets a setgid bit
 * only on a directory in a writable mount.
 */
#pragma once
#include <stdbool.h>

struct monitor;

/* Opens the channel, if the sandbox can have shared host files. */
bool watches_start(struct monitor *monitor);
void watches_destroy(struct monitor *monitor);

/*
 * pod: runs containers in this sentry, for the front ends that connect to it (see control/pod.h).
 *
 * Containers share the network, IPC, ptys and host trees. Each has its own mounts and cgroup.
 * Trust: requests are checked like any other input. Sleeping: never.
 */
#pragma once
#include "sentry/control/control.h"

/* Takes the channel over, on which connections arrive. Returns 0 or a negative errno. */
MUST_CHECK int pod_attach(int channel, const struct world *world);

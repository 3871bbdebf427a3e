/*
 * cgroups: a container's place in the host's cgroups, version 1, 2 or both.
 *
 * A place is a JSON object that maps each hierarchy's controllers ("cpu,cpuacct", or "" for version 2) to a folder.
 * The sentry enforces the limits on memory and tasks. The host's are set higher, and only catch a sentry that fails to.
 */
#pragma once
#include "host/container/config.h"

/* path is linux.cgroupsPath, also in systemd's form, or NULL. Nothing is made yet. One in use is refused. */
MUST_CHECK json_t *cgroups_locate(const char *path, struct problem *problem);
MUST_CHECK bool cgroups_make(json_t *place, struct problem *problem);
MUST_CHECK bool cgroups_limit(json_t *place, const struct resources *resources, struct problem *problem);
/* As fork, with the child in the place. If the child cannot get there, it finds the problem set. */
MUST_CHECK pid_t cgroups_fork(json_t *place, struct problem *problem);
/* Waits a little for processes that are ending, and then kills the proxy processes among them. */
MUST_CHECK bool cgroups_remove(json_t *place, struct problem *problem);

/*
 * bundle: what the shim keeps in a task's bundle: the root filesystem's mounts, and a note that the task exists.
 *
 * The note comes before all else that a task has and goes after it, so `delete` knows whether there is work to do.
 * That also keeps a late `delete` away from a new task with the same id.
 */
#pragma once
#include "host/container/container.h"
#include "task.pb-c.h"

/* pid is 0 while it is unknown. */
MUST_CHECK bool bundle_note_task(const char *bundle, pid_t pid, struct problem *problem);
/* Returns -1 if there is no note. */
pid_t bundle_noted_task(const char *bundle);

MUST_CHECK bool bundle_mount(const char *bundle, Pb__Mount *const *mounts, size_t count, struct problem *problem);
/* Kills and removes the container, unless id is NULL; then the mounts and the note. May be repeated. */
MUST_CHECK bool bundle_clear(const char *bundle, const struct container_runtime *runtime, const char *id,
			     struct problem *problem);

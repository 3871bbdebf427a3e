/* teardown: frees what a sentry keeps after its last process, so that whatever then remains has leaked. */
#pragma once

struct mount_namespace;
struct pid_namespace;

/* On a fiber. Removes every IPC object, mount and file. The sentry can run nothing afterwards. */
void teardown_sandbox(struct mount_namespace *mounts, struct pid_namespace *pids);

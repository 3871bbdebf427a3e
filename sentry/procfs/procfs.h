/*
 * procfs: /proc and /sys, which describe this sandbox and nothing of the host but its kind of processor.
 *
 * Nodes are made when they are looked up, so mounting costs a few small allocations.
 * Sleeping: mounting may, since it looks its target up.
 */
#pragma once
#include "kernel/types.h"

struct file;
struct task;

/* These mount at an absolute path in the caller's root. They return 0 or a negative errno. */
MUST_CHECK int procfs_mount(const char *target);
MUST_CHECK int sysfs_mount(const char *target);

/* How many processors the guest kept busy over the last 1, 5 and 15 minutes. */
void load_averages(double loads[3]);

/* Borrows the task whose /proc/PID directory is open in file. Returns 0, -ESRCH once it is reaped, or -EBADF. */
MUST_CHECK int procfs_directory_task(struct file *file, struct task **task);

/*
 * pidfd: a descriptor that names a process or thread, whatever becomes of its number.
 *
 * Ownership: the file holds a reference to what it names. Sleeping: never.
 */
#pragma once
#include "abi/pidfd.h"
#include "kernel/types.h"

struct file;
struct task;

/* flags are O_NONBLOCK and PIDFD_THREAD. NULL without memory. */
MUST_CHECK struct file *pidfd_create(struct task *target, int flags);
/* Borrows the thread, or the process's leader. NULL if file is no pidfd. Check its state: it may be reaped. */
struct task *pidfd_task(struct file *file);
bool pidfd_is_thread(const struct file *file);

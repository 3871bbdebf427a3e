/*
 * eventfd: a counter that is read and written as a file.
 *
 * Sleeping: reads and writes may, and can be interrupted. The functions here never do.
 */
#pragma once
#include "fs/vfs/file.h"

/* flags are EFD_*. NULL without memory. */
MUST_CHECK struct file *eventfd_create(unsigned count, int flags);
bool file_is_eventfd(const struct file *file);
/* Adds one on the kernel's behalf, up to the value that marks an overflow. */
void eventfd_signal(struct file *file);

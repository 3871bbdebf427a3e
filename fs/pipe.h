/*
 * pipe: anonymous pipes and FIFOs.
 *
 * Ownership: a pipe lives while a file is open on it. Its inode points at it meanwhile.
 * Sleeping:  opening a FIFO, reading and writing may sleep, and can be interrupted.
 */
#pragma once
#include "fs/file.h"

/* Makes ends[0] to read and ends[1] to write. flags: O_NONBLOCK, O_DIRECT. Returns 0 or a negative errno. */
MUST_CHECK int pipe_create(int flags, struct file *ends[2]);

/*
 * Opens the pipe behind a new file whose inode is a FIFO, or an anonymous pipe's reached through /proc.
 * Sets the file's ops, state and readiness. Returns 0 or a negative errno; on failure there is nothing to release.
 */
MUST_CHECK int fifo_open(struct file *file);

bool file_is_pipe(const struct file *file);

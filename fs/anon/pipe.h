/*
 * pipe: anonymous pipes and FIFOs.
 *
 * Ownership: a pipe lives while a file is open on it. Its inode points at it meanwhile.
 * Sleeping:  opening a FIFO, reading and writing may sleep, and can be interrupted.
 */
#pragma once
#include "fs/vfs/file.h"

/* Makes ends[0] to read and ends[1] to write. flags: O_NONBLOCK, O_DIRECT. Returns 0 or a negative errno. */
MUST_CHECK int pipe_create(int flags, struct file *ends[2]);

/*
 * Opens the pipe behind a new file whose inode is a FIFO, or an anonymous pipe's reached through /proc.
 * Sets the file's ops, state and readiness. Returns 0 or a negative errno; on failure there is nothing to release.
 */
MUST_CHECK int fifo_open(struct file *file);

bool file_is_pipe(const struct file *file);

/* What follows takes only files that are pipes. */

size_t pipe_unread(const struct file *file);
/* Announced to the writing end, beside the POLL* bits, when the last byte has been read. */
#define PIPE_EMPTIED (1U << 25)

/* F_GETPIPE_SZ and F_SETPIPE_SZ. They return the capacity or a negative errno. */
long pipe_capacity(const struct file *file);
MUST_CHECK long pipe_resize(struct file *file, unsigned size);

/* The most that a caller without CAP_SYS_RESOURCE may ask for: fs.pipe-max-size. */
extern unsigned pipe_max_size;

/* For splice and its kin. Of io_flags, IO_NONBLOCK and IO_NOSIGNAL count. */

/* Returns how many bytes can be read, 0 at the end, or a negative errno. */
MUST_CHECK ssize_t pipe_await_data(struct file *file, unsigned io_flags);
/* Returns how many bytes fit, or a negative errno. */
MUST_CHECK ssize_t pipe_await_room(struct file *file, unsigned io_flags);
/* Adds all of from, room or no room. Returns as byte_queue_write does. */
MUST_CHECK ssize_t pipe_push(struct file *file, struct iter *from);
/* After pipe_await_data: copies the first bytes, and keeps other readers out until pipe_return drops some. */
size_t pipe_borrow(struct file *file, void *to, size_t size);
void pipe_return(struct file *file, size_t consumed);

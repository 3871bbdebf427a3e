/*
 * splice: moves bytes from one file to another without passing through the guest.
 *
 * Sleeping: all of it may, and can be interrupted.
 * A NULL position means the file's own. Functions return the bytes moved or a negative errno.
 */
#pragma once
#include "fs/vfs/file.h"

/* One of the files is a pipe. IO_NONBLOCK in io_flags concerns only the pipes. */
MUST_CHECK ssize_t splice_files(struct file *in, int64_t *in_position, struct file *out, int64_t *out_position,
				size_t size, unsigned io_flags);
/* Both files are pipes, and in keeps its bytes. */
MUST_CHECK ssize_t splice_duplicate(struct file *in, struct file *out, size_t size, unsigned io_flags);
/* in has offsets. Goes on until its end, or until out takes no more. */
MUST_CHECK ssize_t splice_copy(struct file *in, int64_t *in_position, struct file *out, int64_t *out_position,
			       size_t size);

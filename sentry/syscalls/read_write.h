/* read_write: what the plain and the asynchronous read and write calls share. Sleeping: transfer may. */
#pragma once
#include "fs/vfs/file.h"

enum direction { READING, WRITING };

/* Turns RWF_* flags into io_flags. Returns them, -EOPNOTSUPP or -EINVAL. */
MUST_CHECK int io_flags_from_guest(int flags);

static inline bool allows(const struct file *file, enum direction direction)
{
	return direction == READING ? file_is_readable(file) : file_is_writable(file);
}

static inline ssize_t transfer(struct file *file, enum direction direction, struct iter *it, int64_t *position,
			       unsigned io_flags)
{
	return direction == READING ? file_read(file, it, position, io_flags)
				    : file_write(file, it, position, io_flags);
}

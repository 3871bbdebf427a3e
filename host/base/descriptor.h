/* descriptor: small helpers for host descriptors and files. -1 is no descriptor. */
#pragma once
#include <sys/types.h>

#include "lib/text.h"

/* Closes *fd if it is one, and sets it to -1. Keeps errno. */
void close_fd(int *fd);
#define AUTO_CLOSE __attribute__((cleanup(close_fd)))

/* These block, even if the descriptor does not. They return false with errno set: EFBIG past `most` bytes. */
MUST_CHECK bool write_all(int fd, const void *bytes, size_t size);
MUST_CHECK bool read_all(int fd, struct text *contents, size_t most);
MUST_CHECK bool read_file_at(int folder, const char *path, struct text *contents, size_t most);

/* Returns whether it did so in time, as a pidfd does when its process ends. -1 waits for ever. */
bool becomes_readable(int fd, int milliseconds);
/* openat2, close-on-exec, with RESOLVE_* flags. Returns -1 with errno set on failure. */
MUST_CHECK int open_resolving(int folder, const char *path, int flags, uint64_t resolve);
/* Makes the missing folders that lead to the path's last part. Returns false with errno set. */
bool make_parent_folders(const char *path, mode_t mode);

/* descriptor: small helpers for host descriptors. -1 is no descriptor. */
#pragma once
#include "lib/text.h"

/* Closes *fd if it is one, and sets it to -1. Keeps errno. */
void close_fd(int *fd);
#define AUTO_CLOSE __attribute__((cleanup(close_fd)))

/* These block, even if the descriptor does not. They return false with errno set: EFBIG past `most` bytes. */
MUST_CHECK bool write_all(int fd, const void *bytes, size_t size);
MUST_CHECK bool read_all(int fd, struct text *contents, size_t most);

/*
 * stream_buffer: the bytes of one direction of a TCP connection, addressed by sequence number.
 *
 * They lie in chunks that exist only while they hold something, so an idle connection costs nothing and
 * segments that arrive early go straight to their place. The user keeps the live range within
 * STREAM_BUFFER_MAX bytes. A zeroed buffer is empty. Memory is charged.
 */
#pragma once
#include <sys/uio.h>

#include "kernel/iter.h"

#define STREAM_CHUNK_BYTES 16384U
#define STREAM_CHUNKS 256U
#define STREAM_BUFFER_MAX ((STREAM_CHUNKS - 1) * STREAM_CHUNK_BYTES)

struct stream_buffer {
	uint8_t **chunks;
};

/* These return a count, which may be short, or -ENOMEM or -EFAULT if nothing was moved. */
MUST_CHECK ssize_t stream_buffer_write(struct stream_buffer *buffer, uint32_t at, struct iter *from, size_t size);
MUST_CHECK ssize_t stream_buffer_read(const struct stream_buffer *buffer, uint32_t at, struct iter *to, size_t size);
/* Points parts at bytes that were written, and returns how many parts that took. */
size_t stream_buffer_parts(const struct stream_buffer *buffer, uint32_t at, size_t size, struct iovec *parts);
/* The live range started at `from` and now starts at `to`. With now_empty, nothing lies beyond either. */
void stream_buffer_release(struct stream_buffer *buffer, uint32_t from, uint32_t to, bool now_empty);
void stream_buffer_free(struct stream_buffer *buffer);

/*
 * byte_queue: bytes in transit, first in, first out, for pipes, stream sockets and terminals.
 *
 * Memory:   a charged ring that grows with its contents. An empty queue holds none. Limits are the user's job.
 * Sleeping: never.
 * A zeroed queue is empty. For sentry memory, pass an iter_sentry.
 */
#pragma once
#include "kernel/iter.h"

struct byte_queue {
	size_t size; /* bytes queued; read it freely */
	size_t start, capacity;
	char *ring;
};

/* Appends up to most bytes. Returns their count, which is short at a bad address, or -EFAULT or -ENOMEM. */
MUST_CHECK ssize_t byte_queue_write(struct byte_queue *queue, struct iter *from, size_t most);
/* Appends all the bytes, or returns false for want of memory. */
MUST_CHECK bool byte_queue_append(struct byte_queue *queue, const void *bytes, size_t size);

/* These copy out up to most bytes and return their count, or -EFAULT. peek skips offset bytes and removes none. */
MUST_CHECK ssize_t byte_queue_read(struct byte_queue *queue, struct iter *to, size_t most);
MUST_CHECK ssize_t byte_queue_peek(const struct byte_queue *queue, size_t offset, struct iter *to, size_t most);

/* Points *span at the contiguous bytes from offset on and returns their count. Valid until the queue changes. */
size_t byte_queue_span(const struct byte_queue *queue, size_t offset, const void **span);

/* Removes up to size bytes from the front. */
void byte_queue_drop(struct byte_queue *queue, size_t size);
/* Keeps only the first size bytes. */
void byte_queue_truncate(struct byte_queue *queue, size_t size);
/* Empties the queue, which frees its memory. */
void byte_queue_clear(struct byte_queue *queue);

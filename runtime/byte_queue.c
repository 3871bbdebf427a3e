#include "runtime/byte_queue.h"

#include <string.h>

#include "lib/util.h"
#include "runtime/charge.h"

#define SMALLEST_RING 256UL
#define SPARE_ORDERS 19 /* rings of up to 256 KiB are kept */

/* One drained ring of each size. A queue that keeps up with its writer gets the same warm memory each time. */
static char *spare_rings[SPARE_ORDERS];

static char *ring_allocate(size_t capacity)
{
	int order = __builtin_ctzl(capacity);
	if (order >= SPARE_ORDERS || !spare_rings[order])
		return heap_alloc_raw(capacity);
	char *ring = spare_rings[order];
	spare_rings[order] = NULL;
	return ring;
}

static void ring_free(char *ring, size_t capacity)
{
	if (!ring)
		return;
	int order = __builtin_ctzl(capacity);
	if (order < SPARE_ORDERS && !spare_rings[order])
		spare_rings[order] = ring;
	else
		heap_free(ring);
}

size_t byte_queue_span(const struct byte_queue *queue, size_t offset, const void **span)
{
	if (offset >= queue->size)
		return 0;
	size_t at = (queue->start + offset) & (queue->capacity - 1);
	*span = queue->ring + at;
	return MIN(queue->size - offset, queue->capacity - at);
}

static bool make_room(struct byte_queue *queue, size_t extra)
{
	if (extra <= queue->capacity - queue->size)
		return true;
	if (extra > SIZE_MAX / 4)
		return false;
	size_t needed = MAX(queue->size + extra, SMALLEST_RING);
	size_t capacity = 1UL << (64 - __builtin_clzl(needed - 1));
	char *ring = ring_allocate(capacity);
	if (!ring)
		return false;
	const void *span;
	for (size_t done = 0, size; (size = byte_queue_span(queue, done, &span)); done += size)
		memcpy(ring + done, span, size);
	ring_free(queue->ring, queue->capacity);
	*queue = (struct byte_queue){.size = queue->size, .capacity = capacity, .ring = ring};
	return true;
}

ssize_t byte_queue_write(struct byte_queue *queue, struct iter *from, size_t most)
{
	size_t wanted = MIN(most, from->left), done = 0;
	if (!make_room(queue, wanted))
		return -ENOMEM;
	while (done < wanted) {
		size_t end = (queue->start + queue->size) & (queue->capacity - 1);
		size_t size = MIN(wanted - done, queue->capacity - end);
		ssize_t got = iter_get(from, queue->ring + end, size);
		if (got <= 0) {
			if (!queue->size)
				byte_queue_clear(queue);
			return done ? (ssize_t)done : got;
		}
		queue->size += got;
		done += got;
	}
	return done;
}

bool byte_queue_append(struct byte_queue *queue, const void *bytes, size_t size)
{
	struct iter from = iter_sentry((void *)bytes, size);
	return byte_queue_write(queue, &from, size) >= 0;
}

ssize_t byte_queue_peek(const struct byte_queue *queue, size_t offset, struct iter *to, size_t most)
{
	size_t wanted = MIN(most, to->left), done = 0, size;
	const void *span;
	while (done < wanted && (size = byte_queue_span(queue, offset + done, &span))) {
		ssize_t put = iter_put(to, span, MIN(size, wanted - done));
		if (put <= 0)
			return done ? (ssize_t)done : put;
		done += put;
	}
	return done;
}

ssize_t byte_queue_read(struct byte_queue *queue, struct iter *to, size_t most)
{
	ssize_t done = byte_queue_peek(queue, 0, to, most);
	if (done > 0)
		byte_queue_drop(queue, done);
	return done;
}

void byte_queue_drop(struct byte_queue *queue, size_t size)
{
	if (size >= queue->size) {
		byte_queue_clear(queue);
		return;
	}
	queue->start = (queue->start + size) & (queue->capacity - 1);
	queue->size -= size;
}

void byte_queue_truncate(struct byte_queue *queue, size_t size)
{
	if (!size)
		byte_queue_clear(queue);
	else if (size < queue->size)
		queue->size = size;
}

void byte_queue_clear(struct byte_queue *queue)
{
	ring_free(queue->ring, queue->capacity);
	*queue = (struct byte_queue){0};
}

#include "net/stack/stream_buffer.h"

#include "lib/util.h"
#include "runtime/charge.h"

static uint8_t **slot(const struct stream_buffer *buffer, uint32_t at)
{
	return &buffer->chunks[at / STREAM_CHUNK_BYTES % STREAM_CHUNKS];
}

/* The first piece of a range that lies in one chunk. */
static struct iovec piece(const struct stream_buffer *buffer, uint32_t at, size_t size)
{
	size_t offset = at % STREAM_CHUNK_BYTES;
	return (struct iovec){*slot(buffer, at) + offset, MIN(size, STREAM_CHUNK_BYTES - offset)};
}

static bool provide_chunk(struct stream_buffer *buffer, uint32_t at)
{
	if (!buffer->chunks && !(buffer->chunks = heap_array(STREAM_CHUNKS, sizeof *buffer->chunks)))
		return false;
	uint8_t **chunk = slot(buffer, at);
	return *chunk || (*chunk = heap_alloc_raw(STREAM_CHUNK_BYTES));
}

ssize_t stream_buffer_write(struct stream_buffer *buffer, uint32_t at, struct iter *from, size_t size)
{
	size_t done = 0;
	while (done < size) {
		if (!provide_chunk(buffer, at + done))
			return done ? (ssize_t)done : -ENOMEM;
		struct iovec to = piece(buffer, at + done, size - done);
		ssize_t moved = iter_get(from, to.iov_base, to.iov_len);
		if (moved <= 0)
			return done ? (ssize_t)done : moved;
		done += moved;
	}
	return (ssize_t)done;
}

ssize_t stream_buffer_read(const struct stream_buffer *buffer, uint32_t at, struct iter *to, size_t size)
{
	size_t done = 0;
	while (done < size) {
		struct iovec from = piece(buffer, at + done, size - done);
		ssize_t moved = iter_put(to, from.iov_base, from.iov_len);
		if (moved <= 0)
			return done ? (ssize_t)done : moved;
		done += moved;
	}
	return (ssize_t)done;
}

size_t stream_buffer_parts(const struct stream_buffer *buffer, uint32_t at, size_t size, struct iovec *parts)
{
	size_t count = 0;
	for (size_t done = 0; done < size; done += parts[count++].iov_len)
		parts[count] = piece(buffer, at + done, size - done);
	return count;
}

static void free_chunk(uint8_t **chunk)
{
	heap_free(*chunk);
	*chunk = NULL;
}

void stream_buffer_release(struct stream_buffer *buffer, uint32_t from, uint32_t to, bool now_empty)
{
	if (!buffer->chunks)
		return;
	for (; slot(buffer, from) != slot(buffer, to); from += STREAM_CHUNK_BYTES)
		free_chunk(slot(buffer, from));
	if (now_empty)
		free_chunk(slot(buffer, to));
}

void stream_buffer_free(struct stream_buffer *buffer)
{
	for (size_t i = 0; buffer->chunks && i < STREAM_CHUNKS; i++)
		heap_free(buffer->chunks[i]);
	heap_free(buffer->chunks);
	buffer->chunks = NULL;
}

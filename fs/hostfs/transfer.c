/*
 * Reading and writing a host file, a step at a time.
 *
 * What the host can do at once happens in place. The rest goes to a worker, with a buffer of its own, since the guest
 * may unmap its pages while the fiber sleeps.
 */
#include <sys/uio.h>

#include "fs/hostfs/syscall.h"
#include "runtime/charge.h"

enum {
	BOUNCE_BYTES = 128 << 10,
	LARGE_TRANSFER_BYTES = 256 << 10,
	MAX_APPEND_BYTES = 8 << 20,	  /* in one call, so that nobody else's append lands inside it */
	STREAMING_WRITE_BYTES = 32 << 10, /* to a large file, which the host soon throttles */
};

/* Gathers scattered guest pages, so that they take one host call. Nothing may sleep while it is in use. */
static char bounce[BOUNCE_BYTES];

/* A smaller step does when memory is short. NULL if even that is too much. */
static char *allocate_step(size_t wanted, size_t *size)
{
	*size = MIN(wanted, align_down(charge_room() / 16, PAGE_BYTES));
	return *size ? heap_alloc_raw(*size) : NULL;
}

/* Sets *wanted to how much it asked for. */
static ssize_t read_in_place(struct host_node *node, struct iter *to, int64_t offset, bool only_cached, size_t *wanted)
{
	void *span;
	ssize_t size = iter_span(to, ITER_STEP_BYTES, true, &span);
	bool is_direct = size > 0 && size >= MIN(to->left, BOUNCE_BYTES / 4);
	void *buffer = is_direct ? span : bounce;
	*wanted = is_direct ? size : MIN(to->left, BOUNCE_BYTES);
	size = only_cached ? host_file_read_cached(node->file, buffer, *wanted, offset)
			   : HOST_SYSCALL_AS(HOST_WAIT_NEVER, node, pread64, host_file_fd(node->file), buffer, *wanted,
					     offset);
	if (size <= 0)
		return size;
	if (!is_direct)
		return iter_put(to, bounce, size);
	iter_advance(to, size);
	return size;
}

static ssize_t read_step(struct host_node *node, struct iter *to, int64_t offset, size_t *wanted)
{
	int fd = host_node_open(node, false);
	if (fd < 0)
		return fd;
	ssize_t size = read_in_place(node, to, offset, true, wanted);
	if (size != -EAGAIN && size != -EOPNOTSUPP)
		return size;
	bool may_wait = size == -EAGAIN || to->left >= LARGE_TRANSFER_BYTES || host_device_is_slow(node->device);
	AUTO_FREE char *buffer = may_wait ? allocate_step(MIN(to->left, ITER_STEP_BYTES), wanted) : NULL;
	if (!buffer)
		return read_in_place(node, to, offset, false, wanted);
	size = HOST_SYSCALL_AS(HOST_WAIT_ALWAYS, node, pread64, fd, buffer, *wanted, offset);
	return size > 0 ? iter_put(to, buffer, size) : size;
}

ssize_t host_node_read(struct host_node *node, struct iter *to, int64_t offset)
{
	AUTO_HOST_NODE struct host_node *held = host_node_get(node);
	ssize_t total = 0;
	while (to->left && (!total || iter_next_step(to))) {
		size_t wanted = 0;
		ssize_t size = read_step(node, to, offset + total, &wanted);
		if (size <= 0)
			return total ?: size;
		total += size;
		/* What the host has in memory ends with a page. A read that ends elsewhere has met the file's end. */
		if (size < wanted && (offset + total) % PAGE_BYTES)
			break;
	}
	return total;
}

/* Sets *wanted to how much it offered. */
static ssize_t write_step(struct host_node *node, struct iter *from, int64_t offset, bool append, size_t *wanted)
{
	int fd = host_node_open(node, true);
	if (fd < 0)
		return fd;
	size_t largest_in_place = offset >= LARGE_FILE_BYTES ? STREAMING_WRITE_BYTES : LARGE_TRANSFER_BYTES;
	bool may_wait = from->left >= largest_in_place || (append && from->left > BOUNCE_BYTES) ||
			host_device_is_slow(node->device);
	size_t room = 0;
	AUTO_FREE char *own =
		may_wait ? allocate_step(MIN(from->left, append ? MAX_APPEND_BYTES : ITER_STEP_BYTES), &room) : NULL;
	struct iter ahead = *from;
	ssize_t size = iter_get(&ahead, own ?: bounce, own ? room : BOUNCE_BYTES);
	if (size <= 0)
		return size;
	struct iovec buffer = {own ?: bounce, *wanted = size};
	size = HOST_SYSCALL_AS(own ? HOST_WAIT_ALWAYS : HOST_WAIT_NEVER, node, pwritev2, fd, &buffer, 1, offset, 0,
			       append ? RWF_APPEND : 0);
	iter_advance(from, MAX(size, 0));
	return size;
}

ssize_t host_node_write(struct host_node *node, struct iter *from, int64_t offset, bool append)
{
	ssize_t total = 0;
	while (from->left && (!total || iter_next_step(from))) {
		size_t wanted = 0;
		ssize_t size = write_step(node, from, offset + total, append, &wanted);
		if (size <= 0)
			return total ?: size;
		total += size;
		if (size < wanted)
			break;
	}
	return total;
}

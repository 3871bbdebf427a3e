#include "fs/anon/pipe.h"

#include <limits.h>
#include <linux/capability.h>
#include <signal.h>
#include <sys/ioctl.h>

#include "fs/vfs/special.h"
#include "kernel/caller.h"
#include "runtime/byte_queue.h"
#include "runtime/charge.h"

#define DEFAULT_CAPACITY (16 * PAGE_BYTES)
#define LARGEST_CAPACITY (1U << 31)

unsigned pipe_max_size = 1 << 20;

/* What one write with O_DIRECT put in. As on Linux, it takes up a whole page of the capacity. */
struct packet {
	uint64_t start, end; /* as counted by pipe.consumed */
};

struct pipe {
	struct byte_queue bytes;
	struct byte_queue packets; /* of struct packet */
	size_t capacity;
	size_t packet_padding;
	uint64_t consumed;
	uint32_t readers, writers;
	uint32_t reader_opens, writer_opens; /* ever: a partner may come and go while an open sleeps */
	bool borrowed;			     /* the first bytes are on their way to another file */
	bool reader_refused;		     /* somebody looked for them meanwhile */
	struct waitq readable, writable, either;
};

/* A file's state. */
struct fifo_reader {
	uint32_t writer_opens; /* until this changes, having no writer is not a hang-up */
};

static const struct file_ops pipe_ops;

static struct pipe *pipe_of(const struct file *file)
{
	return file->inode->pipe;
}

static size_t used(const struct pipe *pipe)
{
	return pipe->bytes.size + pipe->packet_padding;
}

static size_t room(const struct pipe *pipe)
{
	return pipe->capacity - MIN(used(pipe), pipe->capacity);
}

static bool look_for_data(struct pipe *pipe)
{
	pipe->reader_refused = pipe->borrowed;
	return pipe->bytes.size && !pipe->borrowed;
}

/* Each end has a queue, so that a sleeper hears nothing meant for the other. `either` is for O_RDWR. */
static void announce(struct pipe *pipe, struct waitq *end, uint32_t events)
{
	waitq_wake(end, events);
	if (!list_empty(&pipe->either.waiters))
		waitq_wake(&pipe->either, events);
}

static bool first_packet(const struct pipe *pipe, struct packet *packet)
{
	struct iter to = iter_sentry(packet, sizeof *packet);
	return pipe->packets.size && byte_queue_peek(&pipe->packets, 0, &to, sizeof *packet) > 0;
}

static void consume(struct pipe *pipe, size_t size)
{
	bool was_full = room(pipe) < PIPE_BUF;
	byte_queue_drop(&pipe->bytes, size);
	pipe->consumed += size;
	for (struct packet packet; first_packet(pipe, &packet) && packet.end <= pipe->consumed;) {
		byte_queue_drop(&pipe->packets, sizeof packet);
		pipe->packet_padding -= PIPE_BUF - (packet.end - packet.start);
	}
	if (was_full && room(pipe) >= PIPE_BUF)
		announce(pipe, &pipe->writable, POLL_WRITABLE);
	if (!pipe->bytes.size && !list_empty(&pipe->writable.waiters))
		waitq_wake(&pipe->writable, PIPE_EMPTIED);
}

ssize_t pipe_await_data(struct file *file, unsigned io_flags)
{
	struct pipe *pipe = pipe_of(file);
	for (int error = 0;; error = waitq_sleep(&pipe->readable, WAKE_ANY, NO_DEADLINE)) {
		if (look_for_data(pipe) || (!pipe->writers && !pipe->bytes.size))
			return (ssize_t)pipe->bytes.size;
		if (error || (io_flags & IO_NONBLOCK))
			return error ? error : -EAGAIN;
	}
}

static ssize_t pipe_read(struct file *file, struct iter *to, int64_t *position, unsigned io_flags)
{
	struct pipe *pipe = pipe_of(file);
	ssize_t size = to->left ? pipe_await_data(file, io_flags) : 0;
	if (size <= 0)
		return size;
	struct packet packet;
	bool has_packet = first_packet(pipe, &packet);
	if (has_packet)
		size = (ssize_t)(packet.end - pipe->consumed);
	/* Root can make a pipe very large. A read of one may be short, which spares it from yielding. */
	ssize_t done = byte_queue_peek(&pipe->bytes, 0, to, MIN(size, 8 * ITER_STEP_BYTES));
	/* A read that enters a packet takes all of it. */
	if (done > 0)
		consume(pipe, has_packet && pipe->consumed + done > packet.start ? size : done);
	return done;
}

size_t pipe_borrow(struct file *file, void *to, size_t size)
{
	struct iter it = iter_sentry(to, size);
	pipe_of(file)->borrowed = true;
	return byte_queue_peek(&pipe_of(file)->bytes, 0, &it, size);
}

void pipe_return(struct file *file, size_t consumed)
{
	struct pipe *pipe = pipe_of(file);
	pipe->borrowed = false;
	consume(pipe, consumed);
	if (pipe->reader_refused && (pipe->bytes.size || !pipe->writers))
		announce(pipe, &pipe->readable, POLL_READABLE);
}

static ssize_t await_room_for(struct pipe *pipe, size_t size, unsigned io_flags)
{
	for (int error = 0;; error = waitq_sleep(&pipe->writable, WAKE_ANY, NO_DEADLINE)) {
		if (!pipe->readers) {
			if (!(io_flags & IO_NOSIGNAL))
				caller_raise(SIGPIPE);
			return -EPIPE;
		}
		if (room(pipe) >= size)
			return (ssize_t)room(pipe);
		if (error || (io_flags & IO_NONBLOCK))
			return error ? error : -EAGAIN;
	}
}

ssize_t pipe_await_room(struct file *file, unsigned io_flags)
{
	return await_room_for(pipe_of(file), PIPE_BUF, io_flags);
}

/* Of a piece that may not be split, nothing stays after a bad address. */
static ssize_t push_bytes(struct pipe *pipe, struct iter *from, size_t most)
{
	size_t size = MIN(most, from->left), before = pipe->bytes.size;
	ssize_t done = byte_queue_write(&pipe->bytes, from, size);
	if (done >= 0 && (size_t)done < MIN(size, PIPE_BUF)) {
		byte_queue_truncate(&pipe->bytes, before);
		return -EFAULT;
	}
	return done;
}

static ssize_t push_packet(struct pipe *pipe, struct iter *from)
{
	size_t before = pipe->bytes.size;
	ssize_t done = push_bytes(pipe, from, PIPE_BUF);
	if (done < 0)
		return done;
	struct packet packet = {pipe->consumed + before, pipe->consumed + before + done};
	if (!byte_queue_append(&pipe->packets, &packet, sizeof packet)) {
		byte_queue_truncate(&pipe->bytes, before);
		return -ENOMEM;
	}
	pipe->packet_padding += PIPE_BUF - done;
	return done;
}

ssize_t pipe_push(struct file *file, struct iter *from)
{
	struct pipe *pipe = pipe_of(file);
	ssize_t done = byte_queue_write(&pipe->bytes, from, from->left);
	if (done > 0)
		announce(pipe, &pipe->readable, POLL_READABLE);
	return done;
}

static ssize_t pipe_write(struct file *file, struct iter *from, int64_t *position, unsigned io_flags)
{
	struct pipe *pipe = pipe_of(file);
	bool packets = file->flags & O_DIRECT;
	ssize_t total = 0;
	while (from->left) {
		ssize_t done = await_room_for(pipe, packets ? PIPE_BUF : MIN(from->left, PIPE_BUF), io_flags);
		if (done > 0)
			done = packets ? push_packet(pipe, from) : push_bytes(pipe, from, MIN(done, ITER_STEP_BYTES));
		if (done < 0)
			return total ? total : done;
		total += done;
		announce(pipe, &pipe->readable, POLL_READABLE);
		if (unlikely(total >= ITER_STEP_BYTES) && !iter_next_step(from))
			break;
	}
	/* An anonymous pipe's times stay as they were. */
	if (total && file->path.dentry->parent)
		inode_touch(file->inode);
	return total;
}

static uint32_t pipe_poll(struct file *file)
{
	struct pipe *pipe = pipe_of(file);
	const struct fifo_reader *early = file->state;
	uint32_t events = 0;
	if (file_is_readable(file)) {
		if (look_for_data(pipe))
			events |= POLL_READABLE;
		if (!pipe->writers && !(early && early->writer_opens == pipe->writer_opens))
			events |= POLLHUP;
	}
	if (file_is_writable(file))
		events |= (room(pipe) >= PIPE_BUF ? POLL_WRITABLE : 0) | (pipe->readers ? 0 : POLLERR);
	return events;
}

static long pipe_ioctl(struct file *file, unsigned request, gaddr_t argument)
{
	if (request != FIONREAD)
		return -ENOTTY;
	int size = (int)MIN(pipe_of(file)->bytes.size, INT_MAX);
	return caller_copy_out(argument, &size, sizeof size);
}

static void pipe_release(struct file *file)
{
	struct pipe *pipe = pipe_of(file);
	heap_free(file->state);
	pipe->readers -= file_is_readable(file);
	pipe->writers -= file_is_writable(file);
	if (!pipe->readers && !pipe->writers) {
		byte_queue_clear(&pipe->bytes);
		byte_queue_clear(&pipe->packets);
		heap_free(pipe);
		file->inode->pipe = NULL;
	} else if (!pipe->writers) {
		waitq_wake(&pipe->readable, POLLHUP | POLL_READABLE);
	} else if (!pipe->readers) {
		waitq_wake(&pipe->writable, POLLERR | POLL_WRITABLE);
	}
}

static const struct file_ops pipe_ops = {
	.read = pipe_read,
	.write = pipe_write,
	.poll = pipe_poll,
	.ioctl = pipe_ioctl,
	.release = pipe_release,
	.signals_io = true,
};

bool file_is_pipe(const struct file *file)
{
	return file->ops == &pipe_ops;
}

/* Counts file as a reader or writer of its inode's pipe, which it makes if need be. */
static bool join(struct file *file)
{
	struct pipe *pipe = pipe_of(file);
	if (!pipe) {
		pipe = file->inode->pipe = heap_alloc(sizeof *pipe);
		if (!pipe)
			return false;
		pipe->capacity = DEFAULT_CAPACITY;
		if (pipe_max_size < DEFAULT_CAPACITY && !cred_capable(caller_cred(), CAP_SYS_RESOURCE))
			pipe->capacity = MAX(pipe_max_size, PAGE_BYTES);
		waitq_init(&pipe->readable);
		waitq_init(&pipe->writable);
		waitq_init(&pipe->either);
	}
	bool reads = file_is_readable(file), writes = file_is_writable(file);
	pipe->readers += reads;
	pipe->reader_opens += reads;
	pipe->writers += writes;
	pipe->writer_opens += writes;
	file->readiness = reads && writes ? &pipe->either : reads ? &pipe->readable : &pipe->writable;
	file->state = NULL;
	return true;
}

/* No poll event: only opens that wait for a partner hear it. */
#define PARTNER_ARRIVED (1U << 24)

static int await_partner(struct waitq *queue, const uint32_t *opens)
{
	for (uint32_t before = *opens; *opens == before;) {
		int error = waitq_sleep(queue, PARTNER_ARRIVED, NO_DEADLINE);
		if (error && *opens == before)
			return error;
	}
	return 0;
}

static int meet_partner(struct file *file)
{
	struct pipe *pipe = pipe_of(file);
	waitq_wake(&pipe->readable, PARTNER_ARRIVED);
	waitq_wake(&pipe->writable, PARTNER_ARRIVED);
	if (!pipe->readers)
		return file->flags & O_NONBLOCK ? -ENXIO : await_partner(&pipe->writable, &pipe->reader_opens);
	if (pipe->writers)
		return 0;
	if (!(file->flags & O_NONBLOCK))
		return await_partner(&pipe->readable, &pipe->writer_opens);
	struct fifo_reader *early = file->state = heap_alloc(sizeof *early);
	if (!early)
		return -ENOMEM;
	early->writer_opens = pipe->writer_opens;
	return 0;
}

int fifo_open(struct file *file)
{
	if ((file->flags & O_ACCMODE) == O_ACCMODE)
		return -EINVAL;
	if (!join(file))
		return -ENOMEM;
	/* An anonymous pipe, opened through /proc, waits for nobody. */
	int error = file->path.dentry->parent ? meet_partner(file) : 0;
	if (error)
		pipe_release(file);
	else
		file->ops = &pipe_ops;
	return error;
}

int pipe_create(int flags, struct file *ends[2])
{
	static const struct file_ops unjoined;
	AUTO_FILE struct file *reader =
		pseudo_file_create(PSEUDO_PIPE, NULL, O_RDONLY | (flags & O_NONBLOCK), &unjoined);
	if (!reader || !join(reader))
		return -ENOMEM;
	reader->ops = &pipe_ops;
	ends[1] = file_create(&reader->path, O_WRONLY | (flags & (O_NONBLOCK | O_DIRECT)), &pipe_ops);
	if (!ends[1])
		return -ENOMEM;
	join(ends[1]);
	ends[0] = file_get(reader);
	return 0;
}

size_t pipe_unread(const struct file *file)
{
	return pipe_of(file)->bytes.size;
}

long pipe_capacity(const struct file *file)
{
	return (long)pipe_of(file)->capacity;
}

long pipe_resize(struct file *file, unsigned size)
{
	struct pipe *pipe = pipe_of(file);
	if (size > LARGEST_CAPACITY)
		return -EINVAL;
	size_t capacity = PAGE_BYTES;
	while (capacity < size)
		capacity *= 2;
	if (capacity > MAX(pipe->capacity, pipe_max_size) && !cred_capable(caller_cred(), CAP_SYS_RESOURCE))
		return -EPERM;
	if (capacity < used(pipe))
		return -EBUSY;
	pipe->capacity = capacity;
	announce(pipe, &pipe->writable, POLL_WRITABLE);
	return (long)capacity;
}

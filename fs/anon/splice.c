#include "fs/anon/splice.h"

#include "fs/anon/pipe.h"
#include "fs/vfs/inode.h"
#include "runtime/charge.h"

#define STEP_BYTES (128 * 1024UL)

/* Directories, and files such as an eventfd whose reads are records, take no part. */
static bool carries_bytes(const struct file *file)
{
	uint32_t mode = file->inode->mode;
	return S_ISREG(mode) || S_ISCHR(mode) || S_ISFIFO(mode) || S_ISSOCK(mode);
}

static unsigned flags_for(const struct file *pipe, unsigned io_flags)
{
	return io_flags | (pipe->flags & O_NONBLOCK ? IO_NONBLOCK : 0);
}

static ssize_t pipe_to_pipe(struct file *in, struct file *out, size_t size, unsigned io_flags, bool consume)
{
	if (in->inode == out->inode)
		return -EINVAL;
	io_flags = flags_for(in, flags_for(out, io_flags));
	ssize_t room, available;
	/* Waiting for the room may lose the data to another reader. */
	do {
		if ((available = pipe_await_data(in, io_flags)) < 0)
			return available;
		if ((room = pipe_await_room(out, available ? io_flags : IO_NONBLOCK)) < 0)
			return !available && room == -EAGAIN ? 0 : room;
	} while ((available = pipe_await_data(in, IO_NONBLOCK)) < 0);
	size = MIN(MIN(size, STEP_BYTES), (size_t)MIN(room, available));
	if (!size)
		return 0;
	AUTO_FREE char *buffer = heap_alloc_raw(size);
	if (!buffer)
		return -ENOMEM;
	struct iter from = iter_sentry(buffer, pipe_borrow(in, buffer, size));
	ssize_t done = pipe_push(out, &from);
	pipe_return(in, consume ? MAX(done, 0) : 0);
	return done;
}

static ssize_t pipe_to_file(struct file *in, struct file *out, int64_t *position, size_t size, unsigned io_flags)
{
	ssize_t available = pipe_await_data(in, flags_for(in, io_flags));
	if (available <= 0)
		return available;
	size = MIN(size, (size_t)available);
	AUTO_FREE char *buffer = heap_alloc_raw(size = MIN(size, 8 * STEP_BYTES));
	if (!buffer)
		return -ENOMEM;
	struct iter from = iter_sentry(buffer, pipe_borrow(in, buffer, size));
	ssize_t done = file_write(out, &from, position, 0);
	pipe_return(in, MAX(done, 0));
	return done;
}

static ssize_t file_to_pipe(struct file *in, int64_t *position, struct file *out, size_t size, unsigned io_flags)
{
	io_flags = flags_for(out, io_flags);
	ssize_t room = pipe_await_room(out, io_flags);
	if (room < 0)
		return room;
	size = MIN(size, (size_t)room);
	AUTO_FREE char *buffer = heap_alloc_raw(size = MIN(size, 8 * STEP_BYTES));
	if (!buffer)
		return -ENOMEM;
	struct iter it = iter_sentry(buffer, size);
	ssize_t got = file_read(in, &it, position, io_flags & IO_NONBLOCK ? IO_HURRIED : 0);
	if (got <= 0)
		return got;
	it = iter_sentry(buffer, got);
	ssize_t done = pipe_push(out, &it);
	if (done < 0 && file_has_offsets(in))
		*(position ? position : &in->position) -= got;
	return done;
}

ssize_t splice_files(struct file *in, int64_t *in_position, struct file *out, int64_t *out_position, size_t size,
		     unsigned io_flags)
{
	if (!carries_bytes(in) || !carries_bytes(out))
		return -EINVAL;
	if (file_is_pipe(in) && file_is_pipe(out))
		return pipe_to_pipe(in, out, size, io_flags, true);
	if (file_is_pipe(in))
		return out->flags & O_APPEND ? -EINVAL : pipe_to_file(in, out, out_position, size, io_flags);
	return file_is_pipe(out) ? file_to_pipe(in, in_position, out, size, io_flags) : -EINVAL;
}

ssize_t splice_duplicate(struct file *in, struct file *out, size_t size, unsigned io_flags)
{
	return pipe_to_pipe(in, out, size, io_flags, false);
}

ssize_t splice_copy(struct file *in, int64_t *in_position, struct file *out, int64_t *out_position, size_t size)
{
	if (!carries_bytes(in) || !carries_bytes(out))
		return -EINVAL;
	AUTO_FREE char *buffer = heap_alloc_raw(MIN(size, STEP_BYTES) + 1);
	if (!buffer)
		return -ENOMEM;
	int64_t *position = in_position ? in_position : &in->position, start = *position;
	size_t total = 0;
	ssize_t done = 0;
	while (total < size) {
		int64_t offset = start + (int64_t)total;
		struct iter it = iter_sentry(buffer, MIN(size - total, STEP_BYTES));
		ssize_t got = file_read(in, &it, &offset, 0);
		it = iter_sentry(buffer, MAX(got, 0));
		if ((done = got > 0 ? file_write(out, &it, out_position, 0) : got) <= 0)
			break;
		total += done;
		fiber_yield_if_due();
		if (done < got || fiber_interrupted())
			break;
	}
	*position = start + (int64_t)total;
	return total ? (ssize_t)total : done;
}

/* sendfile, splice, tee, vmsplice and copy_file_range. */
#include "fs/anon/splice.h"

#include "fs/anon/pipe.h"
#include "fs/vfs/vfs.h"
#include "sentry/mm/mm.h"
#include "sentry/syscalls/syscall.h"
#include "sentry/task/descriptors.h"
#include "sentry/task/task.h"

#define SPLICE_FLAGS (SPLICE_F_MOVE | SPLICE_F_NONBLOCK | SPLICE_F_MORE | SPLICE_F_GIFT)

/* An offset that the guest passes by an address, which may be NULL. */
struct offset {
	gaddr_t address;
	int64_t value;
};

static int offset_in(struct task *t, struct offset *offset)
{
	return offset->address.va ? copy_in(t->mm, &offset->value, offset->address, sizeof offset->value) : 0;
}

static int offset_out(struct task *t, const struct offset *offset)
{
	return offset->address.va ? copy_out(t->mm, offset->address, &offset->value, sizeof offset->value) : 0;
}

static int64_t *position_of(struct offset *offset)
{
	return offset->address.va ? &offset->value : NULL;
}

static int64_t start_of(const struct offset *offset, const struct file *file)
{
	return offset->address.va ? offset->value : file->position;
}

static bool is_range(int64_t start, size_t size)
{
	return start >= 0 && size <= (uint64_t)(INT64_MAX - start);
}

static unsigned io_flags_for(unsigned flags)
{
	return flags & SPLICE_F_NONBLOCK ? IO_NONBLOCK : 0;
}

static long send_file(struct task *t, int out_fd, int in_fd, struct offset *offset, size_t size)
{
	AUTO_FILE struct file *in = fd_file(t, in_fd);
	AUTO_FILE struct file *out = fd_file(t, out_fd);
	if (!in || !file_is_readable(in))
		return -EBADF;
	if (position_of(offset) && !file_has_offsets(in))
		return -ESPIPE;
	if (!is_range(start_of(offset, in), size))
		return -EINVAL;
	if (!out || !file_is_writable(out))
		return -EBADF;
	size = MIN(size, MAX_IO_BYTES);
	if (file_is_pipe(out) && !file_is_pipe(in))
		return size ? splice_files(in, position_of(offset), out, NULL, size, 0) : 0;
	if (!file_has_offsets(in) || (out->flags & O_APPEND))
		return -EINVAL;
	return splice_copy(in, position_of(offset), out, NULL, size);
}

SYSCALL(sendfile, int, out_fd, int, in_fd, gaddr_t, offset_address, size_t, size)
{
	struct offset offset = {offset_address};
	if (offset_in(t, &offset))
		return -EFAULT;
	long done = send_file(t, out_fd, in_fd, &offset, size);
	return offset_out(t, &offset) ? -EFAULT : done;
}

SYSCALL(splice, int, in_fd, gaddr_t, in_address, int, out_fd, gaddr_t, out_address, size_t, size, unsigned, flags)
{
	if (!size)
		return 0;
	if (flags & ~SPLICE_FLAGS)
		return -EINVAL;
	AUTO_FILE struct file *in = fd_file(t, in_fd);
	AUTO_FILE struct file *out = fd_file(t, out_fd);
	if (!in || !out)
		return -EBADF;
	if ((file_is_pipe(in) && in_address.va) || (file_is_pipe(out) && out_address.va))
		return -ESPIPE;
	struct offset from = {in_address}, to = {out_address};
	if (offset_in(t, &to) || offset_in(t, &from))
		return -EFAULT;
	if (!file_is_readable(in) || !file_is_writable(out))
		return -EBADF;
	if ((in_address.va && !file_has_offsets(in)) || (out_address.va && !file_has_offsets(out)) ||
	    (!file_is_pipe(in) && !is_range(start_of(&from, in), size)) ||
	    (!file_is_pipe(out) && !is_range(start_of(&to, out), size)))
		return -EINVAL;
	long done = splice_files(in, position_of(&from), out, position_of(&to), size, io_flags_for(flags));
	return done >= 0 && (offset_out(t, &to) || offset_out(t, &from)) ? -EFAULT : done;
}

SYSCALL(tee, int, in_fd, int, out_fd, size_t, size, unsigned, flags)
{
	if (flags & ~SPLICE_FLAGS)
		return -EINVAL;
	if (!size)
		return 0;
	AUTO_FILE struct file *in = fd_file(t, in_fd);
	AUTO_FILE struct file *out = fd_file(t, out_fd);
	if (!in || !out || !file_is_readable(in) || !file_is_writable(out))
		return -EBADF;
	return file_is_pipe(in) && file_is_pipe(out) ? splice_duplicate(in, out, size, io_flags_for(flags)) : -EINVAL;
}

/* The pipe gets a copy, so a later change to the guest's memory does not show in it. */
SYSCALL(vmsplice, int, fd, gaddr_t, buffers, unsigned, count, unsigned, flags)
{
	if (flags & ~SPLICE_FLAGS)
		return -EINVAL;
	AUTO_FILE struct file *file = fd_file(t, fd);
	if (!file || (!file_is_readable(file) && !file_is_writable(file)))
		return -EBADF;
	GUEST_VECTOR(vector);
	int error = import_vector(t, &vector, buffers, count);
	if (error || !vector.iter.left)
		return error;
	if (!file_is_pipe(file))
		return -EBADF;
	if (!file_is_writable(file))
		return file_read(file, &vector.iter, NULL, io_flags_for(flags));
	ssize_t room = pipe_await_room(file, io_flags_for(flags));
	if (room < 0)
		return room;
	vector.iter.left = MIN(vector.iter.left, (size_t)room);
	return pipe_push(file, &vector.iter);
}

static int check_copy(const struct file *in, const struct file *out)
{
	if (S_ISDIR(in->inode->mode) || S_ISDIR(out->inode->mode))
		return -EISDIR;
	if (!S_ISREG(in->inode->mode) || !S_ISREG(out->inode->mode))
		return -EINVAL;
	if (!file_is_readable(in) || !file_is_writable(out) || (out->flags & O_APPEND))
		return -EBADF;
	return in->inode->sb == out->inode->sb ? 0 : -EXDEV;
}

/* Returns how much of size there is to copy, or a negative errno. */
static long fit_copy(const struct file *in, int64_t from, const struct file *out, int64_t to, size_t size)
{
	if ((uint64_t)from + size < (uint64_t)from || (uint64_t)to + size < (uint64_t)to)
		return -EOVERFLOW;
	if (from < 0 || to < 0)
		return -EINVAL;
	if (to == INT64_MAX)
		return -EFBIG;
	struct stat status;
	int error = vfs_stat(&in->path, &status);
	if (error)
		return error;
	int64_t left = MIN(MAX(status.st_size - from, 0), INT64_MAX - to);
	left = (int64_t)MIN(size, (uint64_t)left);
	if (in->inode == out->inode && to + left > from && to < from + left)
		return -EINVAL;
	return MIN(left, (int64_t)MAX_IO_BYTES);
}

SYSCALL(copy_file_range, int, in_fd, gaddr_t, in_address, int, out_fd, gaddr_t, out_address, size_t, size, unsigned,
	flags)
{
	AUTO_FILE struct file *in = fd_file(t, in_fd);
	AUTO_FILE struct file *out = fd_file(t, out_fd);
	if (!in || !out)
		return -EBADF;
	struct offset from = {in_address}, to = {out_address};
	if (offset_in(t, &from) || offset_in(t, &to))
		return -EFAULT;
	long result = flags ? -EINVAL : check_copy(in, out);
	if (result == 0)
		result = fit_copy(in, start_of(&from, in), out, start_of(&to, out), size);
	if (result > 0)
		result = splice_copy(in, position_of(&from), out, position_of(&to), result);
	return result > 0 && (offset_out(t, &from) || offset_out(t, &to)) ? -EFAULT : result;
}

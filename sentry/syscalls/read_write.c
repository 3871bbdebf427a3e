/* Reading, writing and seeking, and what prepares or flushes a file's contents. */
#include <linux/falloc.h>
#include <sys/uio.h>

#include "fs/vfs/mount.h"
#include "fs/vfs/notify.h"
#include "sentry/syscalls/read_write.h"
#include "sentry/syscalls/syscall.h"
#include "sentry/task/descriptors.h"

#ifndef RWF_NOAPPEND
#define RWF_NOAPPEND 0x20
#endif
#ifndef RWF_NOSIGNAL
#define RWF_NOSIGNAL 0x100
#endif

int io_flags_from_guest(int flags)
{
	if (flags & ~(RWF_HIPRI | RWF_DSYNC | RWF_SYNC | RWF_NOWAIT | RWF_APPEND | RWF_NOAPPEND | RWF_NOSIGNAL))
		return -EOPNOTSUPP;
	if ((flags & RWF_APPEND) && (flags & RWF_NOAPPEND))
		return -EINVAL;
	return (flags & (RWF_DSYNC | RWF_SYNC) ? IO_SYNC : 0) | (flags & RWF_NOWAIT ? IO_NONBLOCK : 0) |
	       (flags & RWF_APPEND ? IO_APPEND : 0) | (flags & RWF_NOAPPEND ? IO_NOAPPEND : 0) |
	       (flags & RWF_NOSIGNAL ? IO_NOSIGNAL : 0);
}

static inline int check_transfer(const struct file *file, enum direction direction, const int64_t *position)
{
	if (position && *position < 0)
		return -EINVAL;
	if (!file)
		return -EBADF;
	if (position && !file_has_offsets(file) && !S_ISDIR(file->inode->mode))
		return -ESPIPE;
	return allows(file, direction) ? 0 : -EBADF;
}

static inline long transfer_buffer(struct task *t, enum direction direction, int fd, gaddr_t buffer, size_t size,
				   int64_t *position)
{
	AUTO_FILE struct file *file = fd_file(t, fd);
	struct iter it;
	int error = check_transfer(file, direction, position);
	if (!error)
		error = import_buffer(t, &it, buffer, size);
	return error ? error : transfer(file, direction, &it, position, 0);
}

static long transfer_vector(struct task *t, enum direction direction, int fd, gaddr_t buffers, unsigned count,
			    int64_t *position, int flags)
{
	AUTO_FILE struct file *file = fd_file(t, fd);
	GUEST_VECTOR(vector);
	int error = check_transfer(file, direction, position);
	if (!error)
		error = import_vector(t, &vector, buffers, count);
	if (error || !vector.iter.left)
		return error;
	int io_flags = io_flags_from_guest(flags);
	return io_flags < 0 ? io_flags : transfer(file, direction, &vector.iter, position, io_flags);
}

SYSCALL(read, int, fd, gaddr_t, buffer, size_t, size)
{
	return transfer_buffer(t, READING, fd, buffer, size, NULL);
}

SYSCALL(write, int, fd, gaddr_t, buffer, size_t, size)
{
	return transfer_buffer(t, WRITING, fd, buffer, size, NULL);
}

SYSCALL(pread64, int, fd, gaddr_t, buffer, size_t, size, int64_t, offset)
{
	return transfer_buffer(t, READING, fd, buffer, size, &offset);
}

SYSCALL(pwrite64, int, fd, gaddr_t, buffer, size_t, size, int64_t, offset)
{
	return transfer_buffer(t, WRITING, fd, buffer, size, &offset);
}

SYSCALL(readv, int, fd, gaddr_t, buffers, unsigned, count)
{
	return transfer_vector(t, READING, fd, buffers, count, NULL, 0);
}

SYSCALL(writev, int, fd, gaddr_t, buffers, unsigned, count)
{
	return transfer_vector(t, WRITING, fd, buffers, count, NULL, 0);
}

SYSCALL(preadv, int, fd, gaddr_t, buffers, unsigned, count, int64_t, offset)
{
	return transfer_vector(t, READING, fd, buffers, count, &offset, 0);
}

SYSCALL(pwritev, int, fd, gaddr_t, buffers, unsigned, count, int64_t, offset)
{
	return transfer_vector(t, WRITING, fd, buffers, count, &offset, 0);
}

SYSCALL(preadv2, int, fd, gaddr_t, buffers, unsigned, count, int64_t, offset, uint64_t, offset_high, int, flags)
{
	return transfer_vector(t, READING, fd, buffers, count, offset == -1 ? NULL : &offset, flags);
}

SYSCALL(pwritev2, int, fd, gaddr_t, buffers, unsigned, count, int64_t, offset, uint64_t, offset_high, int, flags)
{
	return transfer_vector(t, WRITING, fd, buffers, count, offset == -1 ? NULL : &offset, flags);
}

SYSCALL(lseek, int, fd, int64_t, offset, int, whence)
{
	AUTO_FILE struct file *file = fd_file(t, fd);
	return file ? file_seek(file, offset, whence) : -EBADF;
}

SYSCALL(fsync, int, fd)
{
	AUTO_FILE struct file *file = fd_file(t, fd);
	return file ? file_sync(file, false) : -EBADF;
}

SYSCALL(fdatasync, int, fd)
{
	AUTO_FILE struct file *file = fd_file(t, fd);
	return file ? file_sync(file, true) : -EBADF;
}

SYSCALL(sync)
{
	filesystems_sync();
	return 0;
}

SYSCALL(syncfs, int, fd)
{
	AUTO_FILE struct file *file = fd_file(t, fd);
	if (!file)
		return -EBADF;
	struct superblock *sb = file->inode->sb;
	return sb->sync ? sb->sync(sb) : 0;
}

SYSCALL(sync_file_range, int, fd, int64_t, offset, int64_t, size, unsigned, flags)
{
	AUTO_FILE struct file *file = fd_file(t, fd);
	if (!file)
		return -EBADF;
	if ((flags & ~(SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER)) ||
	    offset < 0 || size < 0 || size > INT64_MAX - offset)
		return -EINVAL;
	if (!S_ISREG(file->inode->mode) && !S_ISDIR(file->inode->mode))
		return -ESPIPE;
	/* Starting to write promises nothing, and the host does that by itself. Either wait flushes the whole file. */
	return (flags & ~SYNC_FILE_RANGE_WRITE) && file->ops->sync ? file_sync(file, true) : 0;
}

static bool is_allocation_mode(int mode)
{
	switch (mode & ~FALLOC_FL_KEEP_SIZE) {
	case 0:
	case FALLOC_FL_ZERO_RANGE:
	case FALLOC_FL_UNSHARE_RANGE:
		return true;
	case FALLOC_FL_PUNCH_HOLE:
		return mode & FALLOC_FL_KEEP_SIZE;
	case FALLOC_FL_COLLAPSE_RANGE:
	case FALLOC_FL_INSERT_RANGE:
		return !(mode & FALLOC_FL_KEEP_SIZE);
	default:
		return false;
	}
}

SYSCALL(fallocate, int, fd, int, mode, int64_t, offset, int64_t, size)
{
	AUTO_FILE struct file *file = fd_file(t, fd);
	if (!file)
		return -EBADF;
	if (offset < 0 || size <= 0)
		return -EINVAL;
	if (!is_allocation_mode(mode))
		return -EOPNOTSUPP;
	if (!file_is_writable(file))
		return -EBADF;
	if (!S_ISREG(file->inode->mode))
		return S_ISFIFO(file->inode->mode) ? -ESPIPE : -ENODEV;
	if (size > INT64_MAX - offset)
		return -EFBIG;
	int error = file->ops->allocate ? file->ops->allocate(file, mode, offset, size) : -EOPNOTSUPP;
	if (!error)
		notify_file(file, IN_MODIFY);
	return error;
}

/* Advice binds nobody, and Linux's in-memory files take none either. */
SYSCALL(fadvise64, int, fd, int64_t, offset, int64_t, size, int, advice)
{
	AUTO_FILE struct file *file = fd_file(t, fd);
	if (!file)
		return -EBADF;
	if (S_ISFIFO(file->inode->mode))
		return -ESPIPE;
	return size < 0 || advice < POSIX_FADV_NORMAL || advice > POSIX_FADV_NOREUSE ? -EINVAL : 0;
}

SYSCALL(readahead, int, fd, int64_t, offset, int64_t, size)
{
	AUTO_FILE struct file *file = fd_file(t, fd);
	if (!file || !file_is_readable(file))
		return -EBADF;
	return S_ISREG(file->inode->mode) && size >= 0 ? 0 : -EINVAL;
}

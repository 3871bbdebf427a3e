/* Changing a file's mode, owner, times and size. */
#include <sys/time.h>
#include <utime.h>

#include "abi/fs.h"
#include "kernel/caller.h"
#include "sentry/mm/mm.h"
#include "sentry/syscalls/paths.h"
#include "sentry/syscalls/syscall.h"
#include "sentry/task/descriptors.h"
#include "sentry/task/task.h"

#define CHANGE_FLAGS (AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH)

static long change_at(struct task *t, int dir_fd, gaddr_t name, int flags, struct attributes change)
{
	if (flags & ~CHANGE_FLAGS)
		return -EINVAL;
	AUTO_PATH struct path path = {0};
	return lookup_at(t, dir_fd, name, lookup_flags_for(flags), &path) ?: vfs_setattr(&path, &change);
}

static long change_fd(struct task *t, int fd, struct attributes change)
{
	AUTO_PATH struct path path = {0};
	return path_of_fd(t, fd, &path) ?: vfs_setattr(&path, &change);
}

static struct attributes new_mode(uint32_t mode)
{
	return (struct attributes){.set = ATTR_MODE, .mode = mode & ALLPERMS};
}

SYSCALL(chmod, gaddr_t, name, uint32_t, mode)
{
	return change_at(t, AT_FDCWD, name, 0, new_mode(mode));
}

SYSCALL(fchmod, int, fd, uint32_t, mode)
{
	return change_fd(t, fd, new_mode(mode));
}

SYSCALL(fchmodat, int, dir_fd, gaddr_t, name, uint32_t, mode)
{
	return change_at(t, dir_fd, name, 0, new_mode(mode));
}

SYSCALL(fchmodat2, int, dir_fd, gaddr_t, name, uint32_t, mode, int, flags)
{
	return change_at(t, dir_fd, name, flags, new_mode(mode));
}

static struct attributes new_owner(uint32_t uid, uint32_t gid)
{
	unsigned set = ATTR_CHOWN | (uid != UINT32_MAX ? ATTR_UID : 0) | (gid != UINT32_MAX ? ATTR_GID : 0);
	return (struct attributes){.set = set, .uid = uid, .gid = gid};
}

SYSCALL(chown, gaddr_t, name, uint32_t, uid, uint32_t, gid)
{
	return change_at(t, AT_FDCWD, name, 0, new_owner(uid, gid));
}

SYSCALL(lchown, gaddr_t, name, uint32_t, uid, uint32_t, gid)
{
	return change_at(t, AT_FDCWD, name, AT_SYMLINK_NOFOLLOW, new_owner(uid, gid));
}

SYSCALL(fchown, int, fd, uint32_t, uid, uint32_t, gid)
{
	return change_fd(t, fd, new_owner(uid, gid));
}

SYSCALL(fchownat, int, dir_fd, gaddr_t, name, uint32_t, uid, uint32_t, gid, int, flags)
{
	return change_at(t, dir_fd, name, flags, new_owner(uid, gid));
}

static bool is_valid_time(struct timespec time)
{
	return time.tv_nsec == UTIME_NOW || time.tv_nsec == UTIME_OMIT ||
	       (time.tv_nsec >= 0 && time.tv_nsec < NS_PER_SEC);
}

/* times is NULL for the present. With no name, dir_fd is the file. */
static long change_times(struct task *t, int dir_fd, gaddr_t name, const struct timespec *times, int flags)
{
	bool by_fd = !name.va && dir_fd != AT_FDCWD;
	if (flags & ~(by_fd ? 0 : CHANGE_FLAGS))
		return -EINVAL;
	AUTO_PATH struct path path = {0};
	int error = by_fd ? path_of_fd(t, dir_fd, &path) : lookup_at(t, dir_fd, name, lookup_flags_for(flags), &path);
	if (error)
		return error;
	if (!times || (times[0].tv_nsec == UTIME_NOW && times[1].tv_nsec == UTIME_NOW))
		return vfs_setattr(&path, &(struct attributes){.set = ATTR_ATIME | ATTR_MTIME | ATTR_TOUCH});
	if (!is_valid_time(times[0]) || !is_valid_time(times[1]))
		return -EINVAL;
	struct attributes change = {
		.set = (times[0].tv_nsec != UTIME_OMIT ? ATTR_ATIME : 0) |
		       (times[1].tv_nsec != UTIME_OMIT ? ATTR_MTIME : 0),
		.atime = times[0].tv_nsec == UTIME_NOW ? inode_now() : times[0],
		.mtime = times[1].tv_nsec == UTIME_NOW ? inode_now() : times[1],
	};
	return vfs_setattr(&path, &change);
}

SYSCALL(utimensat, int, dir_fd, gaddr_t, name, gaddr_t, address, int, flags)
{
	if (!address.va)
		return change_times(t, dir_fd, name, NULL, flags);
	struct timespec times[2];
	if (copy_in(t->mm, times, address, sizeof times))
		return -EFAULT;
	if (times[0].tv_nsec == UTIME_OMIT && times[1].tv_nsec == UTIME_OMIT)
		return 0;
	return change_times(t, dir_fd, name, times, flags);
}

static long change_times_in_microseconds(struct task *t, int dir_fd, gaddr_t name, gaddr_t address)
{
	if (!address.va)
		return change_times(t, dir_fd, name, NULL, 0);
	struct timeval given[2];
	struct timespec times[2];
	if (copy_in(t->mm, given, address, sizeof given))
		return -EFAULT;
	for (int i = 0; i < 2; i++) {
		if (given[i].tv_usec < 0 || given[i].tv_usec >= NS_PER_SEC / NS_PER_US)
			return -EINVAL;
		times[i] = (struct timespec){given[i].tv_sec, given[i].tv_usec * NS_PER_US};
	}
	return change_times(t, dir_fd, name, times, 0);
}

SYSCALL(futimesat, int, dir_fd, gaddr_t, name, gaddr_t, address)
{
	return change_times_in_microseconds(t, dir_fd, name, address);
}

SYSCALL(utimes, gaddr_t, name, gaddr_t, address)
{
	return change_times_in_microseconds(t, AT_FDCWD, name, address);
}

SYSCALL(utime, gaddr_t, name, gaddr_t, address)
{
	if (!address.va)
		return change_times(t, AT_FDCWD, name, NULL, 0);
	struct utimbuf given;
	if (copy_in(t->mm, &given, address, sizeof given))
		return -EFAULT;
	return change_times(t, AT_FDCWD, name, (struct timespec[]){{given.actime}, {given.modtime}}, 0);
}

SYSCALL(truncate, gaddr_t, name, int64_t, size)
{
	if (size < 0)
		return -EINVAL;
	AUTO_PATH struct path path = {0};
	return lookup_at(t, AT_FDCWD, name, LOOKUP_FOLLOW, &path) ?: vfs_truncate(&path, size);
}

SYSCALL(ftruncate, int, fd, int64_t, size)
{
	if (size < 0)
		return -EINVAL;
	AUTO_FILE struct file *file = fd_file(t, fd);
	if (!file)
		return -EBADF;
	if (!S_ISREG(file->inode->mode) || !file_is_writable(file))
		return -EINVAL;
	return vfs_setattr(&file->path, &(struct attributes){.set = ATTR_SIZE, .size = size});
}

/* No filesystem here keeps flags such as immutable. */
static long refuse_inode_flags(struct task *t, int fd, gaddr_t name, size_t size, int flags)
{
	if (size < sizeof(struct linux_file_attr) || size > PAGE_BYTES)
		return size > PAGE_BYTES ? -E2BIG : -EINVAL;
	AUTO_PATH struct path path = {0};
	int error = lookup_or_open_file(t, fd, name, flags, &path);
	if (!error)
		note_unsupported("inode flags");
	return error ?: -EOPNOTSUPP;
}

SYSCALL(file_getattr, int, fd, gaddr_t, name, gaddr_t, result, size_t, size, int, flags)
{
	return refuse_inode_flags(t, fd, name, size, flags);
}

SYSCALL(file_setattr, int, fd, gaddr_t, name, gaddr_t, address, size_t, size, int, flags)
{
	return refuse_inode_flags(t, fd, name, size, flags);
}

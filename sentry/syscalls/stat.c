/* Asking about files: stat, statfs, cachestat, access and readlink. */
#include <linux/securebits.h>

#include "abi/fs.h"
#include "fs/memfs/memfs.h"
#include "sentry/mm/mm.h"
#include "sentry/syscalls/paths.h"
#include "sentry/syscalls/syscall.h"
#include "sentry/task/descriptors.h"
#include "sentry/task/task.h"

#define STAT_FLAGS (AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT | AT_EMPTY_PATH | AT_STATX_SYNC_TYPE)

static int find_for_stat(struct task *t, int dir_fd, gaddr_t name, int flags, struct path *found)
{
	if (flags & ~STAT_FLAGS)
		return -EINVAL;
	if (name.va || !(flags & AT_EMPTY_PATH))
		return lookup_at(t, dir_fd, name, lookup_flags_for(flags), found);
	const struct file *file = fdtable_peek(t->fds, dir_fd);
	if (!file && dir_fd != AT_FDCWD)
		return -EBADF;
	*found = path_get(file ? &file->path : &t->fs->cwd);
	return 0;
}

static long give_stat(struct task *t, const struct path *path, gaddr_t result)
{
	struct stat status;
	return vfs_stat(path, &status) ?: copy_out(t->mm, result, &status, sizeof status);
}

static long stat_at(struct task *t, int dir_fd, gaddr_t name, gaddr_t result, int flags)
{
	AUTO_PATH struct path path = {0};
	return find_for_stat(t, dir_fd, name, flags, &path) ?: give_stat(t, &path, result);
}

SYSCALL(stat, gaddr_t, name, gaddr_t, result)
{
	return stat_at(t, AT_FDCWD, name, result, 0);
}

SYSCALL(lstat, gaddr_t, name, gaddr_t, result)
{
	return stat_at(t, AT_FDCWD, name, result, AT_SYMLINK_NOFOLLOW);
}

SYSCALL(newfstatat, int, dir_fd, gaddr_t, name, gaddr_t, result, int, flags)
{
	return stat_at(t, dir_fd, name, result, flags);
}

SYSCALL(fstat, int, fd, gaddr_t, result)
{
	AUTO_FILE struct file *file = fd_file_or_path(t, fd);
	return file ? give_stat(t, &file->path, result) : -EBADF;
}

static struct statx_timestamp statx_time(struct timespec time)
{
	return (struct statx_timestamp){.tv_sec = time.tv_sec, .tv_nsec = time.tv_nsec};
}

SYSCALL(statx, int, dir_fd, gaddr_t, name, int, flags, unsigned, mask, gaddr_t, result)
{
	if ((mask & STATX__RESERVED) || (flags & AT_STATX_SYNC_TYPE) == AT_STATX_SYNC_TYPE)
		return -EINVAL;
	AUTO_PATH struct path path = {0};
	struct stat status;
	int error = find_for_stat(t, dir_fd, name, flags, &path) ?: vfs_stat(&path, &status);
	if (error)
		return error;
	struct timespec birth = path_inode(&path)->btime;
	struct statx answer = {
		.stx_mask = STATX_BASIC_STATS | (mask & LINUX_STATX_MNT_ID_UNIQUE ?: STATX_MNT_ID) |
			    (birth.tv_sec ? STATX_BTIME : 0),
		.stx_blksize = status.st_blksize,
		.stx_attributes = path.dentry == path.mount->root ? STATX_ATTR_MOUNT_ROOT : 0,
		.stx_nlink = status.st_nlink,
		.stx_uid = status.st_uid,
		.stx_gid = status.st_gid,
		.stx_mode = status.st_mode,
		.stx_ino = status.st_ino,
		.stx_size = status.st_size,
		.stx_blocks = status.st_blocks,
		.stx_attributes_mask = STATX_ATTR_MOUNT_ROOT | STATX_ATTR_AUTOMOUNT | STATX_ATTR_DAX,
		.stx_atime = statx_time(status.st_atim),
		.stx_btime = statx_time(birth),
		.stx_ctime = statx_time(status.st_ctim),
		.stx_mtime = statx_time(status.st_mtim),
		.stx_rdev_major = major(status.st_rdev),
		.stx_rdev_minor = minor(status.st_rdev),
		.stx_dev_major = major(status.st_dev),
		.stx_dev_minor = minor(status.st_dev),
		.stx_mnt_id = mask & LINUX_STATX_MNT_ID_UNIQUE ? mount_unique_id(path.mount) : path.mount->id,
	};
	return copy_out(t->mm, result, &answer, sizeof answer);
}

static long give_statfs(struct task *t, const struct path *path, gaddr_t result)
{
	struct statfs usage;
	return vfs_statfs(path, &usage) ?: copy_out(t->mm, result, &usage, sizeof usage);
}

SYSCALL(statfs, gaddr_t, name, gaddr_t, result)
{
	AUTO_PATH struct path path = {0};
	return lookup_at(t, AT_FDCWD, name, LOOKUP_FOLLOW, &path) ?: give_statfs(t, &path, result);
}

SYSCALL(fstatfs, int, fd, gaddr_t, result)
{
	AUTO_FILE struct file *file = fd_file_or_path(t, fd);
	return file ? give_statfs(t, &file->path, result) : -EBADF;
}

/* In-memory pages have nowhere to be written back or evicted to, and the host's cache is not the guest's to see. */
SYSCALL(cachestat, int, fd, gaddr_t, address, gaddr_t, result, unsigned, flags)
{
	AUTO_FILE struct file *file = fd_file(t, fd);
	struct linux_cachestat_range range;
	if (!file)
		return -EBADF;
	if (copy_in(t->mm, &range, address, sizeof range))
		return -EFAULT;
	if (!file_is_writable(file) && !inode_is_owner(file->inode, t->cred) &&
	    inode_permission(file->inode, t->cred, W_OK))
		return -EPERM;
	if (flags)
		return -EINVAL;
	uint64_t end = range.size ? ((range.offset + range.size - 1) >> PAGE_SHIFT) + 1 : UINT64_MAX;
	struct linux_cachestat counts = {.cached = memfs_pages_within(file, range.offset >> PAGE_SHIFT, end)};
	return copy_out(t->mm, result, &counts, sizeof counts);
}

/* Returns a reference to the credentials of the real user, or NULL. */
static struct cred *real_cred(struct cred *cred)
{
	uint64_t capabilities = cred->uid ? 0 : cred->cap_permitted;
	if (cred->securebits & SECBIT_NO_SETUID_FIXUP)
		capabilities = cred->cap_effective;
	if (cred->fsuid == cred->uid && cred->fsgid == cred->gid && cred->cap_effective == capabilities)
		return cred_get(cred);
	struct cred *real = cred_copy(cred);
	if (real) {
		real->fsuid = cred->uid;
		real->fsgid = cred->gid;
		real->cap_effective = capabilities;
	}
	return real;
}

static long access_at(struct task *t, int dir_fd, gaddr_t name, int access, int flags)
{
	if ((access & ~(R_OK | W_OK | X_OK)) || (flags & ~(AT_EACCESS | AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH)))
		return -EINVAL;
	UNINITIALIZED struct path_argument argument;
	int error = import_path(t, &argument, dir_fd, name, lookup_flags_for(flags));
	if (error)
		return error;
	struct cred *cred = flags & AT_EACCESS ? cred_get(t->cred) : real_cred(t->cred);
	if (!cred)
		return -ENOMEM;
	AUTO_PATH struct path path = {0};
	error = vfs_lookup_as(cred, argument.start, argument.name, lookup_flags_for(flags), &path);
	error = error ?: vfs_access(&path, cred, access);
	cred_put(cred);
	return error;
}

SYSCALL(access, gaddr_t, name, int, mode)
{
	return access_at(t, AT_FDCWD, name, mode, 0);
}

SYSCALL(faccessat, int, dir_fd, gaddr_t, name, int, mode)
{
	return access_at(t, dir_fd, name, mode, 0);
}

SYSCALL(faccessat2, int, dir_fd, gaddr_t, name, int, mode, int, flags)
{
	return access_at(t, dir_fd, name, mode, flags);
}

static long readlink_at(struct task *t, int dir_fd, gaddr_t name, gaddr_t buffer, int size)
{
	if (size <= 0)
		return -EINVAL;
	UNINITIALIZED struct path_argument argument;
	AUTO_PATH struct path path = {0};
	AUTO_TEXT struct text target = {0};
	int error = import_path(t, &argument, dir_fd, name, LOOKUP_EMPTY);
	error = error ?: vfs_lookup(argument.start, argument.name, LOOKUP_EMPTY, &path);
	error = error ?: vfs_readlink(&path, &target);
	if (error)
		return error == -EINVAL && !argument.name[0] ? -ENOENT : error;
	if (target.size >= PATH_MAX)
		return -ENAMETOOLONG;
	size = MIN(size, (int)target.size);
	return copy_out(t->mm, buffer, target.bytes, size) ?: size;
}

SYSCALL(readlink, gaddr_t, name, gaddr_t, buffer, int, size)
{
	return readlink_at(t, AT_FDCWD, name, buffer, size);
}

SYSCALL(readlinkat, int, dir_fd, gaddr_t, name, gaddr_t, buffer, int, size)
{
	return readlink_at(t, dir_fd, name, buffer, size);
}

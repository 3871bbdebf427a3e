/* Making, linking, removing and renaming files. */
#include <linux/capability.h>
#include <stdio.h>

#include "kernel/caller.h"
#include "sentry/syscalls/paths.h"
#include "sentry/syscalls/syscall.h"
#include "sentry/task/descriptors.h"
#include "sentry/task/task.h"

static long mkdir_at(struct task *t, int dir_fd, gaddr_t name, uint32_t mode)
{
	UNINITIALIZED struct path_argument path;
	return import_path(t, &path, dir_fd, name, 0) ?: vfs_mkdir(path.start, path.name, mode);
}

SYSCALL(mkdir, gaddr_t, name, uint32_t, mode)
{
	return mkdir_at(t, AT_FDCWD, name, mode);
}

SYSCALL(mkdirat, int, dir_fd, gaddr_t, name, uint32_t, mode)
{
	return mkdir_at(t, dir_fd, name, mode);
}

static long mknod_at(struct task *t, int dir_fd, gaddr_t name, uint32_t mode, uint32_t device)
{
	if (!(mode & S_IFMT))
		mode |= S_IFREG;
	if (S_ISDIR(mode))
		return -EPERM;
	if (!S_ISREG(mode) && !S_ISCHR(mode) && !S_ISBLK(mode) && !S_ISFIFO(mode) && !S_ISSOCK(mode))
		return -EINVAL;
	UNINITIALIZED struct path_argument path;
	return import_path(t, &path, dir_fd, name, 0) ?: vfs_mknod(path.start, path.name, mode, device, NULL);
}

SYSCALL(mknod, gaddr_t, name, uint16_t, mode, uint32_t, device)
{
	return mknod_at(t, AT_FDCWD, name, mode, device);
}

SYSCALL(mknodat, int, dir_fd, gaddr_t, name, uint16_t, mode, uint32_t, device)
{
	return mknod_at(t, dir_fd, name, mode, device);
}

static long symlink_at(struct task *t, gaddr_t target_name, int dir_fd, gaddr_t name)
{
	UNINITIALIZED struct path_argument target, path;
	int error = import_path(t, &target, AT_FDCWD, target_name, 0) ?: import_path(t, &path, dir_fd, name, 0);
	return error ?: vfs_symlink(path.start, path.name, target.name);
}

SYSCALL(symlink, gaddr_t, target, gaddr_t, name)
{
	return symlink_at(t, target, AT_FDCWD, name);
}

SYSCALL(symlinkat, gaddr_t, target, int, dir_fd, gaddr_t, name)
{
	return symlink_at(t, target, dir_fd, name);
}

static long link_at(struct task *t, int old_fd, gaddr_t old_name, int new_fd, gaddr_t new_name, int flags)
{
	if (flags & ~(AT_SYMLINK_FOLLOW | AT_EMPTY_PATH))
		return -EINVAL;
	unsigned lookup_flags = lookup_flags_for(flags | (flags & AT_SYMLINK_FOLLOW ? 0 : AT_SYMLINK_NOFOLLOW));
	/* A descriptor that came from somebody else does not give the right to name its file. */
	const struct file *file = flags & AT_EMPTY_PATH ? fdtable_peek(t->fds, old_fd) : NULL;
	if (file && file->opener != t->cred && !cred_capable(t->cred, CAP_DAC_READ_SEARCH))
		lookup_flags &= ~LOOKUP_EMPTY;
	AUTO_PATH struct path existing = {0};
	UNINITIALIZED struct path_argument path;
	int error =
		lookup_at(t, old_fd, old_name, lookup_flags, &existing) ?: import_path(t, &path, new_fd, new_name, 0);
	return error ?: vfs_link(path.start, path.name, &existing);
}

SYSCALL(link, gaddr_t, old_name, gaddr_t, new_name)
{
	return link_at(t, AT_FDCWD, old_name, AT_FDCWD, new_name, 0);
}

SYSCALL(linkat, int, old_fd, gaddr_t, old_name, int, new_fd, gaddr_t, new_name, int, flags)
{
	return link_at(t, old_fd, old_name, new_fd, new_name, flags);
}

static long unlink_at(struct task *t, int dir_fd, gaddr_t name, int flags)
{
	if (flags & ~AT_REMOVEDIR)
		return -EINVAL;
	UNINITIALIZED struct path_argument path;
	return import_path(t, &path, dir_fd, name, 0) ?: (flags ? vfs_rmdir : vfs_unlink)(path.start, path.name);
}

SYSCALL(unlink, gaddr_t, name)
{
	return unlink_at(t, AT_FDCWD, name, 0);
}

SYSCALL(rmdir, gaddr_t, name)
{
	return unlink_at(t, AT_FDCWD, name, AT_REMOVEDIR);
}

SYSCALL(unlinkat, int, dir_fd, gaddr_t, name, int, flags)
{
	return unlink_at(t, dir_fd, name, flags);
}

static long rename_at(struct task *t, int old_fd, gaddr_t old_name, int new_fd, gaddr_t new_name, unsigned flags)
{
	if (flags & RENAME_WHITEOUT)
		note_unsupported("renameat2 RENAME_WHITEOUT");
	if (flags && flags != RENAME_NOREPLACE && flags != RENAME_EXCHANGE)
		return -EINVAL;
	UNINITIALIZED struct path_argument from, to;
	int error = import_path(t, &from, old_fd, old_name, 0) ?: import_path(t, &to, new_fd, new_name, 0);
	return error ?: vfs_rename(from.start, from.name, to.start, to.name, flags);
}

SYSCALL(rename, gaddr_t, old_name, gaddr_t, new_name)
{
	return rename_at(t, AT_FDCWD, old_name, AT_FDCWD, new_name, 0);
}

SYSCALL(renameat, int, old_fd, gaddr_t, old_name, int, new_fd, gaddr_t, new_name)
{
	return rename_at(t, old_fd, old_name, new_fd, new_name, 0);
}

SYSCALL(renameat2, int, old_fd, gaddr_t, old_name, int, new_fd, gaddr_t, new_name, unsigned, flags)
{
	return rename_at(t, old_fd, old_name, new_fd, new_name, flags);
}

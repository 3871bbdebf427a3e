/* Opening files, by name or in memory. */
#include <linux/openat2.h>

#include "abi/fs.h"
#include "fs/memfs/memfs.h"
#include "kernel/caller.h"
#include "sentry/mm/mm.h"
#include "sentry/syscalls/paths.h"
#include "sentry/syscalls/structures.h"
#include "sentry/syscalls/syscall.h"
#include "sentry/task/descriptors.h"
#include "sentry/task/task.h"

#define OPEN_FLAGS \
	(O_ACCMODE | O_CREAT | O_EXCL | O_NOCTTY | O_TRUNC | O_APPEND | O_NONBLOCK | O_SYNC | O_ASYNC | O_DIRECT | \
	 LINUX_O_LARGEFILE | O_DIRECTORY | O_NOFOLLOW | O_NOATIME | O_CLOEXEC | O_PATH | LINUX_O_TMPFILE)
#define PATH_FLAGS (O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC)
#define RESOLVE_FLAGS \
	(RESOLVE_NO_XDEV | RESOLVE_NO_MAGICLINKS | RESOLVE_NO_SYMLINKS | RESOLVE_BENEATH | RESOLVE_IN_ROOT | \
	 RESOLVE_CACHED)

enum { MEMFD_NAME_BYTES = 250 };

static long open_at(struct task *t, int dir_fd, gaddr_t name, int flags, uint32_t mode, unsigned resolve)
{
	flags &= OPEN_FLAGS;
	if (flags & O_SYNC)
		flags |= O_DSYNC;
	UNINITIALIZED struct path_argument path;
	AUTO_FILE struct file *file = NULL;
	int error = import_path(t, &path, dir_fd, name, resolve) ?: fd_check_room(t);
	error = error ?: vfs_open_resolving(path.start, path.name, flags, mode, resolve, &file);
	return error ?: fd_install(t, file, flags);
}

SYSCALL(open, gaddr_t, name, int, flags, uint32_t, mode)
{
	return open_at(t, AT_FDCWD, name, flags, mode, 0);
}

SYSCALL(openat, int, dir_fd, gaddr_t, name, int, flags, uint32_t, mode)
{
	return open_at(t, dir_fd, name, flags, mode, 0);
}

SYSCALL(creat, gaddr_t, name, uint32_t, mode)
{
	return open_at(t, AT_FDCWD, name, O_CREAT | O_WRONLY | O_TRUNC, mode, 0);
}

SYSCALL(openat2, int, dir_fd, gaddr_t, name, gaddr_t, address, size_t, size)
{
	struct open_how how;
	int error = size < sizeof how ? -EINVAL : extensible_in(t, &how, sizeof how, address, size);
	if (error)
		return error;
	bool creates = how.flags & (O_CREAT | LINUX_O_TMPFILE);
	if ((how.flags & ~(how.flags & O_PATH ? PATH_FLAGS : OPEN_FLAGS)) || (how.resolve & ~RESOLVE_FLAGS) ||
	    (how.mode & ~(creates ? ALLPERMS : 0)) ||
	    ((how.resolve & RESOLVE_BENEATH) && (how.resolve & RESOLVE_IN_ROOT)))
		return -EINVAL;
	if ((how.resolve & RESOLVE_CACHED) && (creates || (how.flags & O_TRUNC)))
		return -EAGAIN;
	return open_at(t, dir_fd, name, (int)how.flags, how.mode, how.resolve & ~RESOLVE_CACHED);
}

SYSCALL(memfd_create, gaddr_t, address, unsigned, flags)
{
	if (flags & MFD_HUGETLB)
		note_unsupported("memfd_create MFD_HUGETLB");
	if ((flags & ~(MFD_CLOEXEC | MFD_ALLOW_SEALING | MFD_NOEXEC_SEAL | MFD_EXEC)) ||
	    ((flags & MFD_NOEXEC_SEAL) && (flags & MFD_EXEC)))
		return -EINVAL;
	char name[MEMFD_NAME_BYTES];
	ssize_t length = copy_string_in(t->mm, name, address, sizeof name);
	if (length < 0)
		return length == -ENAMETOOLONG ? -EINVAL : length;
	AUTO_FILE struct file *file = NULL;
	return memfs_create_memfd(name, flags, &file) ?: fd_install(t, file, flags & MFD_CLOEXEC ? O_CLOEXEC : 0);
}

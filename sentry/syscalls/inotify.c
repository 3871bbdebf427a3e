/* Watching files for changes. */
#include "fs/vfs/notify.h"
#include "sentry/syscalls/paths.h"
#include "sentry/syscalls/syscall.h"
#include "sentry/task/descriptors.h"
#include "sentry/task/task.h"

#define WATCH_BITS \
	(IN_ALL_EVENTS | IN_UNMOUNT | IN_Q_OVERFLOW | IN_IGNORED | IN_ONLYDIR | IN_DONT_FOLLOW | IN_EXCL_UNLINK | \
	 IN_MASK_CREATE | IN_MASK_ADD | IN_ISDIR | IN_ONESHOT)

static long create_instance(struct task *t, int flags)
{
	if (flags & ~(IN_CLOEXEC | IN_NONBLOCK))
		return -EINVAL;
	AUTO_FILE struct file *file = NULL;
	return inotify_create(flags & IN_NONBLOCK, &file) ?: fd_install(t, file, flags);
}

SYSCALL(inotify_init)
{
	return create_instance(t, 0);
}

SYSCALL(inotify_init1, int, flags)
{
	return create_instance(t, flags);
}

SYSCALL(inotify_add_watch, int, fd, gaddr_t, name, uint32_t, mask)
{
	if (!mask || (mask & ~WATCH_BITS))
		return -EINVAL;
	AUTO_FILE struct file *file = fd_file(t, fd);
	if (!file)
		return -EBADF;
	if (((mask & IN_MASK_ADD) && (mask & IN_MASK_CREATE)) || !file_is_inotify(file))
		return -EINVAL;
	unsigned flags = (mask & IN_DONT_FOLLOW ? 0 : LOOKUP_FOLLOW) | (mask & IN_ONLYDIR ? LOOKUP_DIRECTORY : 0);
	AUTO_PATH struct path path = {0};
	return lookup_at(t, AT_FDCWD, name, flags, &path) ?: inotify_watch(file, &path, mask);
}

SYSCALL(inotify_rm_watch, int, fd, int, number)
{
	AUTO_FILE struct file *file = fd_file(t, fd);
	if (!file)
		return -EBADF;
	return file_is_inotify(file) ? inotify_unwatch(file, number) : -EINVAL;
}

/* Making, closing and controlling descriptors: pipe, dup, close, fcntl and flock. */
#include <linux/close_range.h>
#include <sys/file.h>

#include "fs/anon/pipe.h"
#include "fs/memfs/memfs.h"
#include "fs/vfs/locks.h"
#include "fs/vfs/notify.h"
#include "fs/vfs/vfs.h"
#include "kernel/caller.h"
#include "net/socket/socket.h"
#include "sentry/mm/mm.h"
#include "sentry/syscalls/syscall.h"
#include "sentry/task/descriptors.h"
#include "sentry/task/file_owner.h"
#include "sentry/task/task.h"

#ifndef F_DUPFD_QUERY
#define F_DUPFD_QUERY 1027
#endif
#ifndef F_CREATED_QUERY
#define F_CREATED_QUERY 1028
#endif

#define SETTABLE_FLAGS (O_APPEND | O_NONBLOCK | O_DIRECT | O_NOATIME)

SYSCALL(pipe2, gaddr_t, result, int, flags)
{
	if (flags & ~(O_CLOEXEC | O_NONBLOCK | O_DIRECT | O_EXCL))
		return -EINVAL;
	if (flags & O_EXCL) {
		note_unsupported("pipe2 O_NOTIFICATION_PIPE");
		return -ENOPKG;
	}
	struct file *ends[2];
	int error = pipe_create(flags, ends);
	if (error)
		return error;
	error = fd_install_pair(t, ends[0], ends[1], flags, result);
	file_put(ends[0]);
	file_put(ends[1]);
	return error;
}

SYSCALL(pipe, gaddr_t, result)
{
	return sys_pipe2(t, result, 0);
}

SYSCALL(close, int, fd)
{
	socket_allow_lingering(fdtable_peek(t->fds, fd));
	return fdtable_close(t->fds, fd);
}

SYSCALL(close_range, unsigned, first, unsigned, last, unsigned, flags)
{
	if ((flags & ~(CLOSE_RANGE_UNSHARE | CLOSE_RANGE_CLOEXEC)) || first > last)
		return -EINVAL;
	if ((flags & CLOSE_RANGE_UNSHARE) && fdtable_unshare(&t->fds))
		return -ENOMEM;
	for (int fd = (int)MIN(first, FD_CEILING); (fd = fdtable_next(t->fds, fd)) >= 0 && (unsigned)fd <= last; fd++) {
		if (flags & CLOSE_RANGE_CLOEXEC)
			fdtable_set_cloexec(t->fds, fd, true);
		else
			sys_close(t, fd);
		fiber_yield_if_due();
	}
	return 0;
}

SYSCALL(dup, int, fd)
{
	struct file *file = fdtable_peek(t->fds, fd);
	return file ? fd_install(t, file, 0) : -EBADF;
}

SYSCALL(dup3, int, fd, unsigned, target, int, flags)
{
	if ((flags & ~O_CLOEXEC) || (unsigned)fd == target)
		return -EINVAL;
	struct file *file = fdtable_peek(t->fds, fd);
	if (!file || target >= task_rlimit(t, RLIMIT_NOFILE))
		return -EBADF;
	socket_allow_lingering(fdtable_peek(t->fds, (int)target));
	return fdtable_install_at(t->fds, file, (int)target, flags);
}

SYSCALL(dup2, int, fd, int, target)
{
	if (fd == target)
		return fdtable_peek(t->fds, fd) ? fd : -EBADF;
	return sys_dup3(t, fd, target, 0);
}

SYSCALL(flock, int, fd, int, operation)
{
	static const int types[] = {[LOCK_SH] = F_RDLCK, [LOCK_EX] = F_WRLCK, [LOCK_UN] = F_UNLCK};
	if (operation & LOCK_MAND)
		return 0; /* Linux has withdrawn these locks, and answers so. */
	int kind = operation & ~LOCK_NB;
	if (kind != LOCK_SH && kind != LOCK_EX && kind != LOCK_UN)
		return -EINVAL;
	AUTO_FILE struct file *file = fd_file(t, fd);
	if (!file || (kind != LOCK_UN && !file_is_readable(file) && !file_is_writable(file)))
		return -EBADF;
	struct lock request = {LOCK_KIND_FLOCK, types[kind], file, t->process->pid, 0, LOCK_TO_END};
	return lock_set(file, &request, !(operation & LOCK_NB));
}

static int resolve_range(struct file *file, const struct flock *given, struct lock *lock)
{
	struct stat status = {0};
	if (given->l_whence != SEEK_SET && given->l_whence != SEEK_CUR && given->l_whence != SEEK_END)
		return -EINVAL;
	int error = given->l_whence == SEEK_END ? vfs_stat(&file->path, &status) : 0;
	if (error)
		return error;
	int64_t base = given->l_whence == SEEK_CUR ? file->position : status.st_size;
	if (__builtin_add_overflow(base, given->l_start, &lock->start))
		return -EOVERFLOW;
	if (lock->start < 0)
		return -EINVAL;
	if (given->l_len < 0) {
		lock->end = lock->start - 1;
		lock->start += given->l_len;
		return lock->start < 0 ? -EINVAL : 0;
	}
	lock->end = LOCK_TO_END;
	return given->l_len && __builtin_add_overflow(lock->start, given->l_len - 1, &lock->end) ? -EOVERFLOW : 0;
}

static int resolve_lock(struct task *t, struct file *file, bool per_file, const struct flock *given, struct lock *lock)
{
	*lock = per_file ? (struct lock){LOCK_KIND_OFD, given->l_type, file, -1}
			 : (struct lock){LOCK_KIND_POSIX, given->l_type, t->fds, t->process->pid};
	int error = resolve_range(file, given, lock);
	if (error)
		return error;
	return lock->type == F_RDLCK || lock->type == F_WRLCK || lock->type == F_UNLCK ? 0 : -EINVAL;
}

static int get_record_lock(struct task *t, struct file *file, bool per_file, gaddr_t argument)
{
	struct flock given;
	struct lock request, found;
	if (copy_in(t->mm, &given, argument, sizeof given))
		return -EFAULT;
	if (!per_file && given.l_type == F_UNLCK)
		return -EINVAL;
	int error = resolve_lock(t, file, per_file, &given, &request);
	if (error)
		return error;
	if (per_file && given.l_pid)
		return -EINVAL;
	error = lock_test(file, &request, &found);
	if (error)
		return error;
	given.l_type = (short)found.type;
	if (found.type != F_UNLCK) {
		given.l_whence = SEEK_SET;
		given.l_start = found.start;
		given.l_len = found.end == LOCK_TO_END ? 0 : found.end - found.start + 1;
		given.l_pid = found.pid;
	}
	return copy_out(t->mm, argument, &given, sizeof given);
}

static int set_record_lock(struct task *t, struct file *file, int fd, int command, gaddr_t argument)
{
	bool per_file = command == F_OFD_SETLK || command == F_OFD_SETLKW;
	struct flock given;
	struct lock request;
	if (copy_in(t->mm, &given, argument, sizeof given))
		return -EFAULT;
	int error = resolve_lock(t, file, per_file, &given, &request);
	if (error)
		return error;
	if ((request.type == F_RDLCK && !file_is_readable(file)) ||
	    (request.type == F_WRLCK && !file_is_writable(file)))
		return -EBADF;
	if (per_file && given.l_pid)
		return -EINVAL;
	error = lock_set(file, &request, command == F_SETLKW || command == F_OFD_SETLKW);
	if (error || per_file || fdtable_peek(t->fds, fd) == file)
		return error;
	/* Another thread closed fd while this one waited, so nothing would ever drop the lock. */
	locks_descriptor_closed(file, t->fds);
	return -EBADF;
}

static int set_status_flags(struct task *t, struct file *file, int fd, int flags)
{
	if ((flags & ~file->flags & O_NOATIME) && !inode_is_owner(file->inode, t->cred))
		return -EPERM;
	if ((flags & O_DIRECT) && !S_ISFIFO(file->inode->mode) && !S_ISREG(file->inode->mode))
		return -EINVAL;
	if (((flags ^ file->flags) & O_ASYNC) && file->ops->signals_io && file_set_async(file, fd, flags & O_ASYNC))
		return -ENOMEM;
	file->flags = (file->flags & ~SETTABLE_FLAGS) | (flags & SETTABLE_FLAGS);
	return 0;
}

static int set_lease(struct task *t, struct file *file, int fd, int type)
{
	int error = lease_set(file, type);
	if (error || type == F_UNLCK)
		return error;
	error = file_owner_claim(t, file, fd);
	return error && lease_set(file, F_UNLCK) == 0 ? error : 0;
}

static int watch_directory(struct task *t, struct file *directory, int fd, unsigned wanted)
{
	uint32_t events = (wanted & DN_ACCESS ? IN_ACCESS : 0) | (wanted & DN_MODIFY ? IN_MODIFY : 0) |
			  (wanted & DN_CREATE ? IN_CREATE | IN_MOVED_TO : 0) |
			  (wanted & DN_DELETE ? IN_DELETE | IN_MOVED_FROM : 0) |
			  (wanted & DN_RENAME ? NOTIFY_RENAME : 0) | (wanted & DN_ATTRIB ? IN_ATTRIB : 0);
	if (!S_ISDIR(directory->inode->mode))
		return events ? -ENOTDIR : 0;
	int error = events ? file_owner_claim(t, directory, fd) : 0;
	return error ? error : dnotify_set(directory, events, wanted & DN_MULTISHOT);
}

static long control_owner(struct task *t, struct file *file, int command, gaddr_t argument)
{
	struct f_owner_ex who = file_owner_get(file);
	if (command == F_GETOWN_EX)
		return copy_out(t->mm, argument, &who, sizeof who);
	return copy_in(t->mm, &who, argument, sizeof who) ? -EFAULT : file_owner_set(t, file, who);
}

static long control_file(struct task *t, struct file *file, int fd, int command, uint64_t argument)
{
	int number = (int)argument;
	switch (command) {
	case F_SETFL:
		return set_status_flags(t, file, fd, number);
	case F_GETLK:
	case F_OFD_GETLK:
		return get_record_lock(t, file, command == F_OFD_GETLK, gaddr(argument));
	case F_SETLK:
	case F_SETLKW:
	case F_OFD_SETLK:
	case F_OFD_SETLKW:
		return set_record_lock(t, file, fd, command, gaddr(argument));
	case F_GETOWN:
		return file_owner_number(file);
	case F_SETOWN:
		return file_owner_set_number(t, file, number);
	case F_GETOWN_EX:
	case F_SETOWN_EX:
		return control_owner(t, file, command, gaddr(argument));
	case F_GETSIG:
		return file_owner_signal(file);
	case F_SETSIG:
		return file_owner_set_signal(file, number);
	case F_GETLEASE:
		return lease_get(file);
	case F_SETLEASE:
		return set_lease(t, file, fd, number);
	case F_NOTIFY:
		return watch_directory(t, file, fd, number);
	case F_GETPIPE_SZ:
		return file_is_pipe(file) ? pipe_capacity(file) : -EBADF;
	case F_SETPIPE_SZ:
		return file_is_pipe(file) ? pipe_resize(file, number) : -EBADF;
	case F_GET_SEALS:
		return memfs_get_seals(file);
	case F_ADD_SEALS:
		return memfs_add_seals(file, number);
	default:
		note_unsupported("fcntl %d", command);
		return -EINVAL;
	}
}

SYSCALL(fcntl, int, fd, int, command, uint64_t, argument)
{
	AUTO_FILE struct file *file = fd_file_or_path(t, fd);
	if (!file)
		return -EBADF;
	uint64_t limit = MIN(task_rlimit(t, RLIMIT_NOFILE), FD_CEILING);
	switch (command) {
	case F_DUPFD:
	case F_DUPFD_CLOEXEC:
		if ((unsigned)argument >= limit)
			return -EINVAL;
		return fdtable_install(t->fds, file, (int)argument, limit, command == F_DUPFD_CLOEXEC);
	case F_DUPFD_QUERY: {
		struct file *other = fdtable_peek(t->fds, (int)argument);
		return other ? other == file : -EBADF;
	}
	case F_CREATED_QUERY:
		return file->created;
	case F_GETFD:
		return fdtable_is_cloexec(t->fds, fd) ? FD_CLOEXEC : 0;
	case F_SETFD:
		fdtable_set_cloexec(t->fds, fd, argument & FD_CLOEXEC);
		return 0;
	case F_GETFL:
		return file->flags & ~(O_CREAT | O_EXCL | O_NOCTTY | O_TRUNC | O_CLOEXEC);
	default:
		return file->flags & O_PATH ? -EBADF : control_file(t, file, fd, command, argument);
	}
}

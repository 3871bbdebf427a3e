/* Reaching into another process: by pidfd, into its memory, and to compare what two of them share. */
#include <linux/kcmp.h>

#include "runtime/hash.h"
#include "sentry/syscalls/syscall.h"
#include "sentry/task/descriptors.h"
#include "sentry/task/pidfd.h"
#include "sentry/task/task.h"

SYSCALL(pidfd_open, pid_t, pid, unsigned, flags)
{
	if ((flags & ~(O_NONBLOCK | PIDFD_THREAD)) || pid <= 0)
		return -EINVAL;
	struct task *target = task_find(t->pids, pid);
	if (!target)
		return -ESRCH;
	if (target != target->process->leader && !(flags & PIDFD_THREAD))
		return -ENOENT;
	AUTO_FILE struct file *file = pidfd_create(target, (int)flags);
	return file ? fd_install(t, file, O_CLOEXEC) : -ENOMEM;
}

SYSCALL(pidfd_getfd, int, pidfd, int, fd, unsigned, flags)
{
	if (flags)
		return -EINVAL;
	AUTO_FILE struct file *file = fd_file(t, pidfd);
	struct task *target = file ? pidfd_task(file) : NULL;
	if (!target)
		return -EBADF;
	if (!target->fds || !target->mm)
		return -ESRCH;
	if (!task_may_inspect(t, target, false))
		return -EPERM;
	struct file *theirs = fdtable_peek(target->fds, fd);
	return theirs ? fd_install(t, theirs, O_CLOEXEC) : -EBADF;
}

/* Stops when target has run another program or exited, since it may then no longer be ours to inspect. */
static long copy_between(struct iter *to, struct iter *from, const struct task *target)
{
	const struct mm *mm = target->mm;
	uint32_t exec_count = target->process->exec_count;
	long moved = 0;
	while (to->left && from->left && target->mm == mm && target->process->exec_count == exec_count) {
		char bytes[PAGE_BYTES];
		ssize_t got = iter_get(from, bytes, MIN(sizeof bytes, to->left));
		ssize_t put = got > 0 ? iter_put(to, bytes, got) : got;
		if (put <= 0)
			return moved ? moved : put;
		moved += put;
		if (put < got)
			break;
		fiber_yield_if_due();
	}
	return moved;
}

struct remote_access {
	pid_t pid;
	gaddr_t local, remote;
	uint64_t local_count, remote_count, flags;
};

static long access_remote(struct task *t, const struct remote_access *access, bool write)
{
	GUEST_VECTOR(local);
	GUEST_VECTOR(remote);
	int error = access->flags ? -EINVAL : import_vector(t, &local, access->local, access->local_count);
	if (error || !local.iter.left)
		return error;
	error = import_vector(t, &remote, access->remote, access->remote_count);
	if (error || !remote.iter.left)
		return error;
	struct task *target = task_find(t->pids, access->pid);
	if (!target || !target->mm)
		return -ESRCH;
	if (!task_may_inspect(t, target, false))
		return -EPERM;
	remote.iter.mm = target->mm;
	task_get(target);
	long moved = write ? copy_between(&remote.iter, &local.iter, target)
			   : copy_between(&local.iter, &remote.iter, target);
	task_put(target);
	return moved;
}

SYSCALL(process_vm_readv, pid_t, pid, gaddr_t, local, uint64_t, local_count, gaddr_t, remote, uint64_t, remote_count,
	uint64_t, flags)
{
	return access_remote(t, &(struct remote_access){pid, local, remote, local_count, remote_count, flags}, false);
}

SYSCALL(process_vm_writev, pid_t, pid, gaddr_t, local, uint64_t, local_count, gaddr_t, remote, uint64_t, remote_count,
	uint64_t, flags)
{
	return access_remote(t, &(struct remote_access){pid, local, remote, local_count, remote_count, flags}, true);
}

static const void *resource_of(const struct task *t, int kind, int fd)
{
	switch (kind) {
	case KCMP_FILE:
		return t->fds ? fdtable_peek(t->fds, fd) : NULL;
	case KCMP_VM:
		return t->mm;
	case KCMP_FILES:
		return t->fds;
	case KCMP_FS:
		return t->fs;
	case KCMP_SIGHAND:
		return t->process->signals.actions;
	case KCMP_SYSVSEM:
		return t->process->signals.semaphore_undos;
	default:
		return NULL; /* KCMP_IO: no task has an I/O context */
	}
}

SYSCALL(kcmp, pid_t, first_tid, pid_t, second_tid, unsigned, kind, int, first_fd, int, second_fd)
{
	struct task *first = task_find(t->pids, first_tid), *second = task_find(t->pids, second_tid);
	if (!first || !second)
		return -ESRCH;
	if (!task_may_inspect(t, first, false) || !task_may_inspect(t, second, false))
		return -EPERM;
	if (kind > KCMP_SYSVSEM)
		return kind == KCMP_EPOLL_TFD ? -EOPNOTSUPP : -EINVAL;
	const void *one = resource_of(first, (int)kind, first_fd), *other = resource_of(second, (int)kind, second_fd);
	if (kind == KCMP_FILE && (!one || !other))
		return -EBADF;
	if (one == other)
		return 0;
	/* The order is steady, yet says nothing of the sentry's addresses. */
	return hash_word((uintptr_t)one, kind) < hash_word((uintptr_t)other, kind) ? 1 : 2;
}

/* Making, replacing, ending and waiting for processes, and their numbers. */
#include <linux/sched.h>
#include <stdio.h>
#include <sys/wait.h>

#include "fs/vfs/vfs.h"
#include "kernel/caller.h"
#include "sentry/exec/exec.h"
#include "sentry/mm/mm.h"
#include "sentry/syscalls/structures.h"
#include "sentry/syscalls/syscall.h"
#include "sentry/task/descriptors.h"
#include "sentry/task/lifecycle.h"
#include "sentry/task/pidfd.h"

#define WAIT_THREAD_OPTIONS (__WNOTHREAD | __WCLONE | __WALL)

SYSCALL(fork)
{
	return task_clone(t, &(struct clone_request){.exit_signal = SIGCHLD});
}

SYSCALL(vfork)
{
	return task_clone(t, &(struct clone_request){.flags = CLONE_VM | CLONE_VFORK, .exit_signal = SIGCHLD});
}

SYSCALL(clone, uint32_t, flags, uint64_t, stack, gaddr_t, parent_tid, gaddr_t, child_tid, uint64_t, tls)
{
	if ((flags & CLONE_PIDFD) && (flags & CLONE_PARENT_SETTID))
		return -EINVAL;
	int signal = (int)(flags & CSIGNAL);
	return task_clone(t, &(struct clone_request){.flags = flags & ~CSIGNAL,
						     .exit_signal = signal <= SIGNAL_COUNT ? signal : 0,
						     .stack = stack,
						     .tls = tls,
						     .parent_tid = parent_tid,
						     .child_tid = child_tid,
						     .pidfd = parent_tid});
}

static bool clone_args_are_valid(const struct clone_args *args)
{
	const uint64_t known = (UINT32_MAX & ~(CSIGNAL | CLONE_DETACHED)) | CLONE_NEWTIME | CLONE_CLEAR_SIGHAND;
	if (args->flags & CLONE_INTO_CGROUP)
		note_unsupported("clone3 into a cgroup");
	if ((args->flags & ~known) || args->exit_signal > SIGNAL_COUNT)
		return false;
	if ((args->flags & CLONE_SIGHAND) && (args->flags & CLONE_CLEAR_SIGHAND))
		return false;
	if ((args->flags & (CLONE_THREAD | CLONE_PARENT)) && args->exit_signal)
		return false;
	if ((args->flags & CLONE_PIDFD) && (args->flags & CLONE_PARENT_SETTID) && args->pidfd == args->parent_tid)
		return false;
	if (args->set_tid_size > 1 || !args->set_tid != !args->set_tid_size || !args->stack != !args->stack_size)
		return false;
	return args->stack < USER_ADDRESS_END && args->stack_size <= USER_ADDRESS_END - args->stack;
}

SYSCALL(clone3, gaddr_t, address, size_t, size)
{
	struct clone_args args;
	int error = size < CLONE_ARGS_SIZE_VER0 ? -EINVAL : extensible_in(t, &args, sizeof args, address, size);
	if (error)
		return error;
	if (!clone_args_are_valid(&args))
		return -EINVAL;
	struct clone_request request = {
		.flags = args.flags,
		.exit_signal = (int)args.exit_signal,
		.stack = args.stack + args.stack_size,
		.tls = args.tls,
		.parent_tid = gaddr(args.parent_tid),
		.child_tid = gaddr(args.child_tid),
		.pidfd = gaddr(args.pidfd),
	};
	if (args.set_tid) {
		if (copy_in(t->mm, &request.chosen_tid, gaddr(args.set_tid), sizeof request.chosen_tid))
			return -EFAULT;
		if (request.chosen_tid < 1 || request.chosen_tid >= PID_LIMIT)
			return -EINVAL;
	}
	return task_clone(t, &request);
}

SYSCALL(unshare, uint64_t, flags)
{
	return task_unshare(t, flags);
}

static long execute(struct task *t, int directory_fd, gaddr_t address, gaddr_t arguments, gaddr_t environment,
		    int flags)
{
	char name[PATH_MAX], name_by_fd[PATH_MAX + sizeof "/dev/fd/-2147483648/"];
	ssize_t length = copy_string_in(t->mm, name, address, sizeof name);
	if (length < 0)
		return length;
	if (length == 0 && !(flags & AT_EMPTY_PATH))
		return -ENOENT;
	if (flags & ~(AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW))
		return -EINVAL;
	bool is_by_fd = directory_fd != AT_FDCWD && name[0] != '/';
	AUTO_FILE struct file *directory = is_by_fd ? fd_file_or_path(t, directory_fd) : NULL;
	if (is_by_fd && !directory)
		return -EBADF;

	AUTO_EXEC struct exec exec = {.task = t, .name = name};
	if (is_by_fd) {
		snprintf(name_by_fd, sizeof name_by_fd, "/dev/fd/%d%s%s", directory_fd, length ? "/" : "", name);
		exec.name = name_by_fd;
		exec.name_dies_with_exec = fdtable_is_cloexec(t->fds, directory_fd);
	}
	unsigned lookup_flags = (flags & AT_SYMLINK_NOFOLLOW ? 0 : LOOKUP_FOLLOW) | (length ? 0 : LOOKUP_EMPTY);
	int error = exec_open(&exec, directory ? &directory->path : NULL, name, lookup_flags);
	if (!error)
		error = exec_strings_from_guest(&exec, arguments, environment);
	if (!error)
		error = exec_prepare(&exec);
	return error ? error : exec_replace(&exec);
}

SYSCALL(execve, gaddr_t, name, gaddr_t, arguments, gaddr_t, environment)
{
	return execute(t, AT_FDCWD, name, arguments, environment, 0);
}

SYSCALL(execveat, int, directory_fd, gaddr_t, name, gaddr_t, arguments, gaddr_t, environment, int, flags)
{
	return execute(t, directory_fd, name, arguments, environment, flags);
}

SYSCALL(exit, uint8_t, code)
{
	task_kill(t, W_EXITCODE(code, 0));
	return 0;
}

SYSCALL(exit_group, uint8_t, code)
{
	process_kill(t->process, W_EXITCODE(code, 0));
	return 0;
}

SYSCALL(wait4, pid_t, pid, gaddr_t, status, unsigned, options, gaddr_t, usage)
{
	if (options & ~(WNOHANG | WUNTRACED | WCONTINUED | WAIT_THREAD_OPTIONS))
		return -EINVAL;
	if (pid == INT_MIN)
		return -ESRCH;
	struct wait_request request = {WAIT_FOR_PID, pid, options | WEXITED};
	if (pid == -1) {
		request.kind = WAIT_FOR_ANY;
	} else if (pid <= 0) {
		request.kind = WAIT_FOR_GROUP;
		request.id = pid ? -pid : t->process->group->id;
	}
	struct wait_result result;
	int error = task_wait(t, &request, &result);
	if (error || !result.info.si_pid)
		return error;
	if (status.va && copy_out(t->mm, status, &result.status, sizeof result.status))
		return -EFAULT;
	if (usage.va && usage_out(t, usage, &result.usage))
		return -EFAULT;
	return result.info.si_pid;
}

static int wait_for_pidfd(struct task *t, int fd, unsigned options, struct wait_result *result)
{
	AUTO_FILE struct file *file = fd_file(t, fd);
	struct task *target = file ? pidfd_task(file) : NULL;
	if (!target)
		return -EBADF;
	if (target->state == LIFE_REAPED || target->pids != t->pids)
		return -ECHILD;
	bool would_block = (file->flags & O_NONBLOCK) && !(options & WNOHANG);
	struct wait_request request = {WAIT_FOR_PID, target->tid, options | (would_block ? WNOHANG : 0)};
	int error = task_wait(t, &request, result);
	return !error && would_block && !result->info.si_pid ? -EAGAIN : error;
}

static int wait_by_id(struct task *t, int kind, pid_t id, unsigned options, struct wait_result *result)
{
	if (options & ~(WNOHANG | WNOWAIT | WEXITED | WSTOPPED | WCONTINUED | WAIT_THREAD_OPTIONS))
		return -EINVAL;
	if (!(options & (WEXITED | WSTOPPED | WCONTINUED)))
		return -EINVAL;
	struct wait_request request = {WAIT_FOR_ANY, id, options};
	if (kind == P_PIDFD && id >= 0)
		return wait_for_pidfd(t, id, options, result);
	if (kind == P_PID && id > 0)
		request.kind = WAIT_FOR_PID;
	else if (kind == P_PGID && id >= 0)
		request = (struct wait_request){WAIT_FOR_GROUP, id ? id : t->process->group->id, options};
	else if (kind != P_ALL)
		return -EINVAL;
	return task_wait(t, &request, result);
}

SYSCALL(waitid, int, kind, pid_t, id, gaddr_t, info, unsigned, options, gaddr_t, usage)
{
	struct wait_result result = {0};
	int error = wait_by_id(t, kind, id, options, &result);
	if (result.info.si_pid && usage.va && usage_out(t, usage, &result.usage))
		return -EFAULT;
	/* Linux writes these fields, and no others, whatever the outcome. */
	if (info.va && copy_out(t->mm, info, &result.info, offsetof(siginfo_t, si_status) + sizeof(int)))
		return -EFAULT;
	return error;
}

SYSCALL(set_tid_address, gaddr_t, address)
{
	t->clear_tid = address;
	return t->tid;
}

SYSCALL(getpid)
{
	return t->process->pid;
}

SYSCALL(gettid)
{
	return t->tid;
}

SYSCALL(getppid)
{
	return t->process->parent->pid;
}

SYSCALL(getpgrp)
{
	return t->process->group->id;
}

SYSCALL(getpgid, pid_t, pid)
{
	struct task *target = task_or_self(t, pid);
	return target ? target->process->group->id : -ESRCH;
}

SYSCALL(getsid, pid_t, pid)
{
	struct task *target = task_or_self(t, pid);
	return target ? target->process->group->session->id : -ESRCH;
}

SYSCALL(setpgid, pid_t, pid, pid_t, group)
{
	return process_set_group(t->process, pid, group);
}

SYSCALL(setsid)
{
	return process_start_session(t->process);
}

/* Syscalls that send signals. */
#include "abi/signal.h"
#include "sentry/mm/mm.h"
#include "sentry/procfs/procfs.h"
#include "sentry/syscalls/syscall.h"
#include "sentry/task/descriptors.h"
#include "sentry/task/pidfd.h"
#include "sentry/task/task.h"

enum reach { TO_THREAD, TO_PROCESS };

/* Signal 0 makes the checks and sends nothing. */
static int send_checked(struct task *t, struct task *target, enum reach reach, const siginfo_t *info)
{
	if (!target)
		return -ESRCH;
	if (info->si_signo && !signal_is_valid(info->si_signo))
		return -EINVAL;
	if (!signal_is_permitted(t, target, info->si_signo))
		return -EPERM;
	if (!info->si_signo)
		return 0;
	return reach == TO_THREAD ? signal_send_task(target, info) : signal_send_process(target->process, info);
}

static int kill_group(struct task *t, struct process_group *group, const siginfo_t *info)
{
	int result = -ESRCH;
	if (!group)
		return result;
	list_for_each (member, &group->members, struct process, in_group) {
		int error = send_checked(t, member->leader, TO_PROCESS, info);
		if (result)
			result = error;
	}
	return result;
}

static int kill_all_others(struct task *t, const siginfo_t *info)
{
	int result = -ESRCH;
	for (struct process *other = process_next(t->pids, 1); other; other = process_next(t->pids, other->pid)) {
		if (other == t->process)
			continue;
		int error = send_checked(t, other->leader, TO_PROCESS, info);
		result = error == -EPERM ? 0 : error;
	}
	return result;
}

SYSCALL(kill, pid_t, pid, int, signal)
{
	siginfo_t info = signal_info_from(t, signal);
	if (pid > 0)
		return send_checked(t, task_find(t->pids, pid), TO_PROCESS, &info);
	if (pid == -1)
		return kill_all_others(t, &info);
	if (pid == INT32_MIN)
		return -ESRCH;
	return kill_group(t, pid ? group_find(t->pids, -pid) : t->process->group, &info);
}

/* pid 0 accepts a thread of any process. */
static int send_to_thread(struct task *t, pid_t pid, pid_t tid, const siginfo_t *info)
{
	struct task *target = task_find(t->pids, tid);
	if (target && pid && target->process->pid != pid)
		return -ESRCH;
	return send_checked(t, target, TO_THREAD, info);
}

static int kill_thread(struct task *t, pid_t pid, pid_t tid, int signal)
{
	siginfo_t info = signal_info_from(t, signal);
	info.si_code = SI_TKILL;
	return send_to_thread(t, pid, tid, &info);
}

SYSCALL(tkill, pid_t, tid, int, signal)
{
	return tid <= 0 ? -EINVAL : kill_thread(t, 0, tid, signal);
}

SYSCALL(tgkill, pid_t, pid, pid_t, tid, int, signal)
{
	return pid <= 0 || tid <= 0 ? -EINVAL : kill_thread(t, pid, tid, signal);
}

static int info_in(struct task *t, siginfo_t *info, gaddr_t from, int signal)
{
	*info = (siginfo_t){0};
	int error = copy_in(t->mm, info, from, SIGINFO_CARRIED_BYTES);
	info->si_signo = signal;
	return error;
}

/* Only to itself may a thread pose as the kernel, kill or tkill. */
static bool is_forgery(const struct task *t, pid_t target, const siginfo_t *info)
{
	return (info->si_code >= 0 || info->si_code == SI_TKILL) && target != t->tid;
}

SYSCALL(rt_sigqueueinfo, pid_t, pid, int, signal, gaddr_t, details)
{
	siginfo_t info;
	if (info_in(t, &info, details, signal))
		return -EFAULT;
	if (is_forgery(t, pid, &info))
		return -EPERM;
	return send_checked(t, pid > 0 ? task_find(t->pids, pid) : NULL, TO_PROCESS, &info);
}

SYSCALL(rt_tgsigqueueinfo, pid_t, pid, pid_t, tid, int, signal, gaddr_t, details)
{
	siginfo_t info;
	if (info_in(t, &info, details, signal))
		return -EFAULT;
	if (pid <= 0 || tid <= 0)
		return -EINVAL;
	return is_forgery(t, tid, &info) ? -EPERM : send_to_thread(t, pid, tid, &info);
}

/* Unlike the calls above, pidfd_send_signal wants the details to name the signal too. */
static int matching_info_in(struct task *t, const struct task *target, siginfo_t *info, gaddr_t from)
{
	int signal = info->si_signo;
	*info = (siginfo_t){0};
	if (copy_in(t->mm, info, from, SIGINFO_CARRIED_BYTES))
		return -EFAULT;
	if (info->si_signo != signal)
		return -EINVAL;
	return is_forgery(t, target->tid, info) ? -EPERM : 0;
}

SYSCALL(pidfd_send_signal, int, fd, int, signal, gaddr_t, details, unsigned, scope)
{
	if (scope > PIDFD_SIGNAL_PROCESS_GROUP || (scope & (scope - 1)))
		return -EINVAL;
	AUTO_FILE struct file *file = fd_file(t, fd);
	if (!file)
		return -EBADF;
	struct task *target = pidfd_task(file);
	int error = target ? 0 : procfs_directory_task(file, &target);
	if (error)
		return error;
	if (target->pids != t->pids)
		return -EINVAL;
	enum reach reach = scope == PIDFD_SIGNAL_THREAD || (!scope && pidfd_is_thread(file)) ? TO_THREAD : TO_PROCESS;
	siginfo_t info = signal_info_from(t, signal);
	if (reach == TO_THREAD)
		info.si_code = SI_TKILL;
	error = details.va ? matching_info_in(t, target, &info, details) : 0;
	if (error)
		return error;
	if (target->state == LIFE_REAPED)
		return -ESRCH;
	if (scope == PIDFD_SIGNAL_PROCESS_GROUP)
		return kill_group(t, group_find(t->pids, target->tid), &info);
	return send_checked(t, target, reach, &info);
}

#include "sentry/task/pidfd.h"

#include <sys/ioctl.h>

#include "fs/vfs/special.h"
#include "kernel/caller.h"
#include "lib/text.h"
#include "sentry/task/task.h"

static uint32_t pidfd_poll(struct file *file)
{
	struct task *target = pidfd_task(file);
	enum life_state state = pidfd_is_thread(file) ? target->state : target->process->state;
	if (state == LIFE_RUNNING)
		return 0;
	return state == LIFE_REAPED ? POLL_READABLE | POLLHUP : POLL_READABLE;
}

static void pidfd_describe(struct file *file, struct text *text)
{
	struct task *target = pidfd_task(file);
	pid_t pid = target->state == LIFE_REAPED ? -1 : target->tid;
	text_printf(text, "Pid:\t%d\nNSpid:\t%d\n", pid, pid);
}

static struct pidfd_report report_on(const struct task *target)
{
	const struct process *process = target->process;
	const struct cred *cred = target->cred;
	if (target->state == LIFE_REAPED)
		return (struct pidfd_report){
			.mask = PIDFD_HAS_EXIT_STATUS,
			.exit_status = target->tid == process->pid ? process->exit_status : target->exit_status,
		};
	return (struct pidfd_report){
		.mask = PIDFD_HAS_PIDS | PIDFD_HAS_IDS,
		.tid = target->tid,
		.pid = process->pid,
		.parent_pid = process->parent ? process->parent->pid : 0,
		.uid = cred->uid,
		.gid = cred->gid,
		.euid = cred->euid,
		.egid = cred->egid,
		.suid = cred->suid,
		.sgid = cred->sgid,
		.fsuid = cred->fsuid,
		.fsgid = cred->fsgid,
	};
}

static long pidfd_ioctl(struct file *file, unsigned request, gaddr_t argument)
{
	if (_IOC_TYPE(request) != PIDFD_REQUEST_TYPE || _IOC_NR(request) != PIDFD_REQUEST_INFO ||
	    _IOC_DIR(request) != (_IOC_READ | _IOC_WRITE) || _IOC_SIZE(request) < sizeof(struct pidfd_report))
		return -ENOTTY;
	uint64_t wanted;
	int error = argument.va ? caller_copy_in(&wanted, argument, sizeof wanted) : -EINVAL;
	if (error)
		return error;
	const struct task *target = pidfd_task(file);
	if (target->pids != current_task()->pids || (target->state == LIFE_REAPED && !(wanted & PIDFD_HAS_EXIT_STATUS)))
		return -ESRCH;
	struct pidfd_report report = report_on(target);
	return caller_copy_out(argument, &report, sizeof report);
}

static void pidfd_release(struct file *file)
{
	task_put(file->state);
}

static const struct file_ops pidfd_ops = {
	.poll = pidfd_poll,
	.ioctl = pidfd_ioctl,
	.describe = pidfd_describe,
	.release = pidfd_release,
};

struct file *pidfd_create(struct task *target, int flags)
{
	struct file *file = pseudo_file_create(PSEUDO_ANON, "[pidfd]", O_RDWR | flags, &pidfd_ops);
	if (!file)
		return NULL;
	file->flags |= flags & PIDFD_THREAD;
	file->state = task_get(target);
	file->readiness = &target->process->events;
	return file;
}

struct task *pidfd_task(struct file *file)
{
	if (file->ops != &pidfd_ops)
		return NULL;
	struct task *target = file->state;
	/* An exec by another thread changes which task leads. */
	return pidfd_is_thread(file) || !target->process->leader ? target : target->process->leader;
}

bool pidfd_is_thread(const struct file *file)
{
	return file->ops == &pidfd_ops && (file->flags & PIDFD_THREAD);
}

#include "sentry/task/file_owner.h"

#include <limits.h>

#include "fs/vfs/inode.h"
#include "runtime/charge.h"
#include "sentry/task/task.h"

struct owner {
	struct file_owner base;
	struct file *file;
	struct waiter waiter; /* on the file's queue while O_ASYNC is set */
	int fd, signal;

	enum __pid_type type;
	struct task *thread; /* at most one of these three is set */
	struct process *process;
	struct process_group *group;
	uint32_t uid, euid; /* of whoever named it */
};

static struct owner *owner_of(const struct file *file)
{
	return file->owner ? container_of(file->owner, struct owner, base) : NULL;
}

static bool may_signal(const struct owner *owner, const struct task *target)
{
	const struct cred *cred = target->cred;
	return owner->euid == 0 || owner->euid == cred->suid || owner->euid == cred->uid || owner->uid == cred->suid ||
	       owner->uid == cred->uid;
}

static siginfo_t describe_event(const struct owner *owner, int reason)
{
	static const short bands[] = {
		[POLL_IN] = POLL_READABLE,
		[POLL_OUT] = POLL_WRITABLE | POLLWRBAND,
		[POLL_MSG] = POLL_READABLE | POLLMSG,
		[POLL_ERR] = POLLERR,
		[POLL_PRI] = POLLPRI | POLLRDBAND,
		[POLL_HUP] = POLLHUP | POLLERR,
	};
	/* These signals have codes of their own, which a reason would be mistaken for. */
	const sigmask_t own_codes = SIGNAL_BIT(SIGILL) | SIGNAL_BIT(SIGFPE) | SIGNAL_BIT(SIGSEGV) | SIGNAL_BIT(SIGBUS) |
				    SIGNAL_BIT(SIGTRAP) | SIGNAL_BIT(SIGCHLD) | SIGNAL_BIT(SIGSYS);
	if (reason == OWNER_URGENT || !owner->signal)
		return signal_info_from(NULL, reason == OWNER_URGENT ? SIGURG : SIGIO);
	siginfo_t info = signal_info_from(NULL, owner->signal);
	info.si_code = own_codes & SIGNAL_BIT(owner->signal) ? SI_SIGIO : reason;
	info.si_band = bands[reason];
	info.si_fd = owner->fd;
	return info;
}

static int send_to(const struct owner *owner, struct task *target, const siginfo_t *info)
{
	return owner->thread ? signal_send_task(target, info) : signal_send_process(target->process, info);
}

static void signal_target(const struct owner *owner, struct task *target, const siginfo_t *info)
{
	if (!target || target->state != LIFE_RUNNING || !may_signal(owner, target) || send_to(owner, target, info) == 0)
		return;
	/* The queue of real-time signals is full, which a plain SIGIO tells. */
	siginfo_t overflow = signal_info_from(NULL, SIGIO);
	send_to(owner, target, &overflow);
}

static void signal_owner(struct file_owner *base, int reason)
{
	struct owner *owner = container_of(base, struct owner, base);
	siginfo_t info = describe_event(owner, reason);
	if (owner->group) {
		list_for_each (member, &owner->group->members, struct process, in_group)
			signal_target(owner, process_live_thread(member), &info);
	} else {
		signal_target(owner, owner->process ? process_live_thread(owner->process) : owner->thread, &info);
	}
}

static void forget_target(struct owner *owner)
{
	task_put(owner->thread);
	process_put(owner->process);
	group_put(owner->group);
}

static void destroy_owner(struct file_owner *base)
{
	struct owner *owner = container_of(base, struct owner, base);
	waitq_remove(&owner->waiter);
	forget_target(owner);
	heap_free(owner);
}

static void file_changed(struct waiter *waiter, uint32_t events)
{
	struct owner *owner = container_of(waiter, struct owner, waiter);
	/* Sending may wake a signalfd's queue, and so come back here. */
	static bool sending;
	if (sending)
		return;
	if (events == WAKE_ANY)
		events = file_poll(owner->file);
	sending = true;
	if (events & (POLL_READABLE | POLLRDHUP))
		signal_owner(&owner->base, POLL_IN);
	else if (events & POLL_WRITABLE)
		signal_owner(&owner->base, POLL_OUT);
	else if (events & (POLLPRI | POLLERR | POLLHUP))
		signal_owner(&owner->base, events & POLLPRI ? POLL_PRI : events & POLLERR ? POLL_ERR : POLL_HUP);
	sending = false;
}

static struct owner *make_owner(struct file *file)
{
	struct owner *owner = owner_of(file);
	if (owner || !(owner = heap_alloc(sizeof *owner)))
		return owner;
	owner->base = (struct file_owner){signal_owner, destroy_owner};
	owner->file = file;
	owner->waiter = (struct waiter){LIST_INIT(owner->waiter.link), UINT16_MAX, file_changed};
	file->owner = &owner->base;
	return owner;
}

int file_owner_set(struct task *t, struct file *file, struct f_owner_ex who)
{
	if (who.type != F_OWNER_TID && who.type != F_OWNER_PID && who.type != F_OWNER_PGRP)
		return -EINVAL;
	struct task *thread = task_find(t->pids, who.pid);
	struct process_group *group = group_find(t->pids, who.pid);
	if (who.pid && !thread && !group)
		return -ESRCH;
	struct owner *owner = make_owner(file);
	if (!owner)
		return -ENOMEM;
	forget_target(owner);
	owner->type = who.type;
	owner->thread = who.type == F_OWNER_TID && thread ? task_get(thread) : NULL;
	owner->process = who.type == F_OWNER_PID && thread ? process_get(thread->process) : NULL;
	owner->group = who.type == F_OWNER_PGRP && group ? group_get(group) : NULL;
	owner->uid = t->cred->uid;
	owner->euid = t->cred->euid;
	return 0;
}

struct f_owner_ex file_owner_get(const struct file *file)
{
	const struct owner *owner = owner_of(file);
	if (!owner)
		return (struct f_owner_ex){F_OWNER_TID, 0};
	struct f_owner_ex who = {owner->type, 0};
	if (owner->thread && owner->thread->state != LIFE_REAPED)
		who.pid = owner->thread->tid;
	if (owner->process && owner->process->state != LIFE_REAPED)
		who.pid = owner->process->pid;
	if (owner->group && !list_empty(&owner->group->members))
		who.pid = owner->group->id;
	return who;
}

int file_owner_set_number(struct task *t, struct file *file, int number)
{
	if (number == INT_MIN)
		return -EINVAL;
	return file_owner_set(t, file,
			      number < 0 ? (struct f_owner_ex){F_OWNER_PGRP, -number}
					 : (struct f_owner_ex){F_OWNER_PID, number});
}

int file_owner_number(const struct file *file)
{
	struct f_owner_ex who = file_owner_get(file);
	return who.type == F_OWNER_PGRP ? -who.pid : who.pid;
}

int file_owner_set_signal(struct file *file, unsigned signal)
{
	if (signal > SIGNAL_COUNT)
		return -EINVAL;
	struct owner *owner = make_owner(file);
	if (!owner)
		return -ENOMEM;
	owner->signal = (int)signal;
	return 0;
}

int file_owner_signal(const struct file *file)
{
	return file->owner ? owner_of(file)->signal : 0;
}

int file_owner_claim(struct task *t, struct file *file, int fd)
{
	int error = file_owner_number(file) ? 0 : file_owner_set_number(t, file, t->process->pid);
	if (!error)
		owner_of(file)->fd = fd;
	return error;
}

int file_set_async(struct file *file, int fd, bool on)
{
	struct owner *owner = make_owner(file);
	if (!owner)
		return -ENOMEM;
	owner->fd = fd;
	waitq_remove(&owner->waiter);
	if (on && file->readiness)
		waitq_add(file->readiness, &owner->waiter);
	file->flags = on ? file->flags | O_ASYNC : file->flags & ~O_ASYNC;
	return 0;
}

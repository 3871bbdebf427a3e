#include "sentry/pidfd.h"

#include "fs/special.h"
#include "lib/text.h"
#include "sentry/task.h"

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

static void pidfd_release(struct file *file)
{
	task_put(file->state);
}

static const struct file_ops pidfd_ops = {.poll = pidfd_poll, .describe = pidfd_describe, .release = pidfd_release};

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
	return file->flags & PIDFD_THREAD;
}

/* The calling task, as the layers below the sentry see it. */
#include "kernel/caller.h"

#include "fs/vfs/vfs.h"
#include "sentry/mm/mm.h"
#include "sentry/task/acting.h"
#include "sentry/task/identity.h"

/* Its first reference is never dropped. */
static struct cred sentry_cred = {
	.refs = 1,
	.cap_effective = ALL_CAPABILITIES,
	.cap_permitted = ALL_CAPABILITIES,
	.cap_bounding = ALL_CAPABILITIES,
};

struct cred *caller_cred(void)
{
	struct task *t = current_task();
	if (t)
		return t->cred;
	const struct acting_credentials *acting = fiber_current_acting();
	return acting ? acting->cred : &sentry_cred;
}

struct fs_context *caller_fs(void)
{
	struct task *t = current_task();
	if (t)
		return t->fs;
	const struct acting_credentials *acting = fiber_current_acting();
	return acting ? acting->fs : NULL;
}

pid_t caller_pid(void)
{
	struct task *t = current_task();
	return t ? t->process->pid : 0;
}

uint64_t caller_rlimit(int resource)
{
	struct task *t = current_task();
	return t ? task_rlimit(t, resource) : RLIM_INFINITY;
}

void caller_raise(int signal)
{
	struct task *t = current_task();
	if (t)
		signal_raise(t, signal);
}

bool caller_is_killed(void)
{
	struct task *t = current_task();
	return t && t->killed;
}

void caller_hold_for_freeze(void)
{
	struct task *t = current_task();
	if (t)
		t->awaits_freeze = true;
}

int caller_copy_in(void *to, gaddr_t from, size_t size)
{
	struct task *t = current_task();
	return t && t->mm ? copy_in(t->mm, to, from, size) : -EFAULT;
}

int caller_copy_out(gaddr_t to, const void *from, size_t size)
{
	struct task *t = current_task();
	return t && t->mm ? copy_out(t->mm, to, from, size) : -EFAULT;
}

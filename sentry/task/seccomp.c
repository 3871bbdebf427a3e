#include "sentry/task/seccomp.h"

#include <linux/audit.h>
#include <linux/capability.h>
#include <string.h>
#include <sys/syscall.h>

#include "kernel/caller.h"
#include "runtime/charge.h"
#include "runtime/refcount.h"
#include "sentry/debug/ptrace.h"
#include "sentry/mm/mm.h"

/* Linux's bound on all of a task's filters together, and what each counts for beyond its instructions. */
#define MAX_INSTRUCTIONS 32768
#define FILTER_OVERHEAD 4
#define MAX_ERRNO 4095
#define SIGSYS_BY_SECCOMP 1
#define SUPPORTED_FLAGS \
	(SECCOMP_FILTER_FLAG_TSYNC | SECCOMP_FILTER_FLAG_TSYNC_ESRCH | SECCOMP_FILTER_FLAG_LOG | \
	 SECCOMP_FILTER_FLAG_SPEC_ALLOW)

struct seccomp_filter {
	refcount_t refs;
	uint32_t cost; /* of this and the earlier ones */
	struct seccomp_filter *earlier;
	struct sock_filter program[];
};

int seccomp_filter_create(const struct sock_filter *program, size_t count, struct seccomp_filter **filter)
{
	if (!count || count > BPF_MAXINSNS || !filter_program_is_valid(program, count))
		return -EINVAL;
	if (!(*filter = heap_alloc(sizeof **filter + count * sizeof *program)))
		return -ENOMEM;
	(*filter)->refs = 1;
	(*filter)->cost = count;
	memcpy((*filter)->program, program, count * sizeof *program);
	return 0;
}

void seccomp_filter_put(struct seccomp_filter *filter)
{
	while (filter && refcount_put(&filter->refs)) {
		struct seccomp_filter *unused = filter;
		filter = unused->earlier;
		heap_free(unused);
	}
}

void seccomp_impose(struct task *t, struct seccomp_filter *filter)
{
	refcount_get(&filter->refs);
	t->seccomp.mode = SECCOMP_MODE_FILTER;
	t->seccomp.filter = filter;
	t->seccomp.filter_count = 1;
}

void seccomp_release(struct task *t)
{
	seccomp_filter_put(t->seccomp.filter);
	t->seccomp.filter = NULL;
}

void seccomp_inherit(struct task *child, const struct task *parent)
{
	if (parent->seccomp.filter)
		refcount_get(&parent->seccomp.filter->refs);
	seccomp_release(child);
	child->seccomp = parent->seccomp;
	child->no_new_privileges |= parent->no_new_privileges;
}

static bool is_among(const struct seccomp_filter *wanted, const struct seccomp_filter *filter)
{
	while (filter && filter != wanted)
		filter = filter->earlier;
	return filter == wanted;
}

/* A thread whose filters are not the start of t's, or NULL. */
static const struct task *find_diverged_thread(const struct task *t)
{
	list_for_each (thread, &t->process->threads, struct task, in_process)
		if (thread->seccomp.mode == SECCOMP_MODE_STRICT || !is_among(thread->seccomp.filter, t->seccomp.filter))
			return thread;
	return NULL;
}

static long attach(struct task *t, unsigned flags, const struct sock_fprog *given)
{
	size_t size = given->len * sizeof(struct sock_filter);
	AUTO_FREE struct seccomp_filter *filter = heap_alloc(sizeof *filter + size);
	if (!filter)
		return -ENOMEM;
	if (copy_in(t->mm, filter->program, gaddr((uintptr_t)given->filter), size))
		return given->filter ? -EFAULT : -EINVAL;
	if (!filter_program_is_valid(filter->program, given->len))
		return -EINVAL;
	filter->refs = 1;
	filter->earlier = t->seccomp.filter;
	filter->cost = given->len + (filter->earlier ? filter->earlier->cost + FILTER_OVERHEAD : 0);
	if (filter->cost > MAX_INSTRUCTIONS)
		return -ENOMEM;
	const struct task *diverged = flags & SECCOMP_FILTER_FLAG_TSYNC ? find_diverged_thread(t) : NULL;
	if (diverged)
		return flags & SECCOMP_FILTER_FLAG_TSYNC_ESRCH ? -ESRCH : diverged->tid;

	t->seccomp.mode = SECCOMP_MODE_FILTER;
	t->seccomp.filter = filter;
	t->seccomp.filter_count++;
	filter = NULL;
	if (flags & SECCOMP_FILTER_FLAG_TSYNC)
		list_for_each (thread, &t->process->threads, struct task, in_process)
			if (thread != t)
				seccomp_inherit(thread, t);
	return 0;
}

static long add_filter(struct task *t, unsigned flags, gaddr_t description)
{
	struct sock_fprog given;
	if (flags & ~SUPPORTED_FLAGS)
		return -EINVAL;
	if (copy_in(t->mm, &given, description, sizeof given))
		return -EFAULT;
	if (given.len == 0 || given.len > BPF_MAXINSNS)
		return -EINVAL;
	if (!t->no_new_privileges && !cred_capable(t->cred, CAP_SYS_ADMIN))
		return -EACCES;
	return attach(t, flags, &given);
}

static int check_action(struct task *t, gaddr_t from)
{
	uint32_t action;
	if (copy_in(t->mm, &action, from, sizeof action))
		return -EFAULT;
	bool is_known = action == SECCOMP_RET_KILL_PROCESS || action == SECCOMP_RET_KILL_THREAD ||
			action == SECCOMP_RET_TRAP || action == SECCOMP_RET_ERRNO || action == SECCOMP_RET_TRACE ||
			action == SECCOMP_RET_LOG || action == SECCOMP_RET_ALLOW;
	return is_known ? 0 : -EOPNOTSUPP;
}

long seccomp_control(struct task *t, unsigned operation, unsigned flags, gaddr_t argument)
{
	if (operation == SECCOMP_SET_MODE_FILTER) {
		if ((flags & SECCOMP_FILTER_FLAG_NEW_LISTENER) && argument.va)
			note_unsupported("seccomp listeners");
		return add_filter(t, flags, argument);
	}
	if (operation == SECCOMP_GET_ACTION_AVAIL && !flags)
		return check_action(t, argument);
	if (operation != SECCOMP_SET_MODE_STRICT || flags || argument.va || t->seccomp.mode)
		return -EINVAL;
	t->seccomp.mode = SECCOMP_MODE_STRICT;
	return 0;
}

/* The strictest answer wins, and among equals the newest filter's. */
static uint32_t judge(struct task *t, const struct stop *stop, long number, struct seccomp_data *data)
{
	*data = (struct seccomp_data){
		.nr = (int)number,
		.arch = stop->syscall.foreign ? AUDIT_ARCH_I386 : AUDIT_ARCH_X86_64,
		.instruction_pointer = context_regs(t->context)->rip,
	};
	memcpy(data->args, stop->syscall.args, sizeof data->args);
	uint32_t verdict = SECCOMP_RET_ALLOW;
	for (const struct seccomp_filter *filter = t->seccomp.filter; filter; filter = filter->earlier) {
		uint32_t answer = filter_program_run(filter->program, data);
		if ((int32_t)(answer & SECCOMP_RET_ACTION_FULL) < (int32_t)(verdict & SECCOMP_RET_ACTION_FULL))
			verdict = answer;
	}
	return verdict;
}

static void punish(struct task *t, uint32_t verdict, const struct seccomp_data *data)
{
	uint32_t action = verdict & SECCOMP_RET_ACTION_FULL;
	siginfo_t info = {.si_signo = SIGSYS, .si_code = SIGSYS_BY_SECCOMP, .si_errno = verdict & SECCOMP_RET_DATA};
	info.si_call_addr = (void *)data->instruction_pointer;
	info.si_syscall = data->nr;
	info.si_arch = data->arch;
	if (action == SECCOMP_RET_TRAP) {
		signal_force(t, &info);
	} else if (action == SECCOMP_RET_KILL_THREAD && t->process->thread_count > 1) {
		task_kill(t, SIGSYS);
	} else {
		process_kill(t->process, SIGSYS);
		task_dump_core(t, &info);
	}
}

static bool strict_mode_allows(struct task *t, long number)
{
	if (number != SYS_read && number != SYS_write && number != SYS_exit && number != SYS_rt_sigreturn)
		task_kill(t, SIGKILL);
	return !t->killed;
}

bool seccomp_allows(struct task *t, struct stop *stop, long *number, long *result)
{
	*result = -ENOSYS;
	if (t->seccomp.mode == SECCOMP_MODE_STRICT)
		return strict_mode_allows(t, *number);
	struct seccomp_data data;
	uint32_t verdict = judge(t, stop, *number, &data);
	if ((verdict & SECCOMP_RET_ACTION_FULL) == SECCOMP_RET_TRACE) {
		if (!ptrace_seccomp_stop(t, verdict & SECCOMP_RET_DATA, stop, number, result))
			return false;
		verdict = judge(t, stop, *number, &data);
	}
	switch (verdict & SECCOMP_RET_ACTION_FULL) {
	case SECCOMP_RET_ALLOW:
	case SECCOMP_RET_LOG:
	case SECCOMP_RET_TRACE:
		return true;
	case SECCOMP_RET_ERRNO:
		*result = -(long)MIN(verdict & SECCOMP_RET_DATA, MAX_ERRNO);
		return false;
	case SECCOMP_RET_USER_NOTIF: /* nobody listens */
		return false;
	default:
		*result = *number;
		punish(t, verdict, &data);
		return false;
	}
}

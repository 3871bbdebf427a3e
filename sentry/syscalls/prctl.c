/* Settings of the calling thread or process: prctl, seccomp, arch_prctl and personality. */
#include <linux/prctl.h>
#include <string.h>
#include <sys/personality.h>

#include "kernel/caller.h"
#include "sentry/mm/mm.h"
#include "sentry/syscalls/syscall.h"
#include "sentry/task/identity.h"
#include "sentry/task/seccomp.h"
#include "sentry/x86/x86.h"

#ifndef PR_GET_AUXV
#define PR_GET_AUXV 0x41555856
#endif
/* Linux has no option above this but a few with magic numbers. */
#define LAST_PLAIN_OPTION 78
#define QUERY_PERSONALITY UINT32_MAX

static int int_out(struct task *t, uint64_t to, int value)
{
	return copy_out(t->mm, gaddr(to), &value, sizeof value);
}

static int set_name(struct task *t, gaddr_t from)
{
	char name[TASK_NAME_BYTES] = {0};
	for (size_t i = 0; i < sizeof name - 1 && (i == 0 || name[i - 1]); i++)
		if (copy_in(t->mm, &name[i], gaddr_add(from, i), 1))
			return -EFAULT;
	memcpy(t->name, name, sizeof name);
	return 0;
}

static long get_auxiliary_vector(struct task *t, gaddr_t to, size_t room)
{
	const struct mm_image *image = mm_image(t->mm);
	return copy_out(t->mm, to, image->auxv, MIN(room, sizeof image->auxv)) ? -EFAULT : (long)sizeof image->auxv;
}

static int set_machine_check_policy(struct task *t, const uint64_t args[4])
{
	bool clears = args[0] == PR_MCE_KILL_CLEAR && !args[1];
	bool sets = args[0] == PR_MCE_KILL_SET && args[1] <= PR_MCE_KILL_DEFAULT;
	if (args[2] || args[3] || !(clears || sets))
		return -EINVAL;
	t->machine_check_policy = clears ? PR_MCE_KILL_DEFAULT : args[1];
	return 0;
}

static long set_seccomp_mode(struct task *t, uint64_t mode, gaddr_t filter)
{
	if (mode == SECCOMP_MODE_STRICT)
		return seccomp_control(t, SECCOMP_SET_MODE_STRICT, 0, gaddr(0));
	return mode == SECCOMP_MODE_FILTER ? seccomp_control(t, SECCOMP_SET_MODE_FILTER, 0, filter) : -EINVAL;
}

/* This and the next return -ENOSYS for an option that is not theirs. */
static long get_option(struct task *t, int option, const uint64_t args[4])
{
	bool has_arguments = args[0] || args[1] || args[2] || args[3];
	switch (option) {
	case PR_GET_PDEATHSIG:
		return int_out(t, args[0], t->parent_death_signal);
	case PR_GET_CHILD_SUBREAPER:
		return int_out(t, args[0], t->process->is_subreaper);
	case PR_GET_TSC:
		return int_out(t, args[0], PR_TSC_ENABLE);
	case PR_GET_NAME:
		return copy_out(t->mm, gaddr(args[0]), t->name, sizeof t->name);
	case PR_GET_TID_ADDRESS:
		return copy_out(t->mm, gaddr(args[0]), &t->clear_tid, sizeof t->clear_tid);
	case PR_GET_AUXV:
		return args[2] || args[3] ? -EINVAL : get_auxiliary_vector(t, gaddr(args[0]), args[1]);
	case PR_GET_SECCOMP:
		return t->seccomp.mode;
	case PR_GET_DUMPABLE:
		return mm_image(t->mm)->dumpable;
	case PR_GET_TIMERSLACK:
		return (long)t->scheduling.timer_slack;
	case PR_GET_TIMING:
		return PR_TIMING_STATISTICAL;
	case PR_GET_NO_NEW_PRIVS:
		return has_arguments ? -EINVAL : t->no_new_privileges;
	case PR_GET_THP_DISABLE:
		return has_arguments ? -EINVAL : t->process->huge_pages_disabled;
	case PR_MCE_KILL_GET:
		return has_arguments ? -EINVAL : t->machine_check_policy;
	default:
		return -ENOSYS;
	}
}

static long set_option(struct task *t, int option, const uint64_t args[4])
{
	bool has_more_arguments = args[1] || args[2] || args[3];
	switch (option) {
	case PR_SET_PDEATHSIG:
		if (args[0] > SIGNAL_COUNT)
			return -EINVAL;
		t->parent_death_signal = (int)args[0];
		return 0;
	case PR_SET_DUMPABLE:
		if (args[0] > 1)
			return -EINVAL;
		mm_image(t->mm)->dumpable = (int)args[0];
		return 0;
	case PR_SET_NO_NEW_PRIVS:
		if (args[0] != 1 || has_more_arguments)
			return -EINVAL;
		t->no_new_privileges = true;
		return 0;
	case PR_SET_THP_DISABLE:
		if (has_more_arguments)
			return -EINVAL;
		t->process->huge_pages_disabled = args[0];
		return 0;
	case PR_SET_CHILD_SUBREAPER:
		t->process->is_subreaper = args[0];
		return 0;
	case PR_SET_TIMERSLACK:
		t->scheduling.timer_slack = args[0] ? args[0] : t->scheduling.default_timer_slack;
		return 0;
	case PR_SET_TIMING:
		return args[0] == PR_TIMING_STATISTICAL ? 0 : -EINVAL;
	case PR_SET_SECCOMP:
		return set_seccomp_mode(t, args[0], gaddr(args[1]));
	case PR_SET_NAME:
		return set_name(t, gaddr(args[0]));
	case PR_MCE_KILL:
		return set_machine_check_policy(t, args);
	case PR_SET_TSC:
		return args[0] == PR_TSC_ENABLE ? 0 : -ENOSYS;
	default:
		return task_control_capabilities(t, option, args);
	}
}

SYSCALL(prctl, int, option, uint64_t, first, uint64_t, second, uint64_t, third, uint64_t, fourth)
{
	const uint64_t args[4] = {first, second, third, fourth};
	long result = get_option(t, option, args);
	if (result == -ENOSYS)
		result = set_option(t, option, args);
	if (result != -ENOSYS)
		return result;
	if (option == PR_SET_VMA)
		note_unsupported("prctl PR_SET_VMA");
	else if (option > 0 && option <= LAST_PLAIN_OPTION)
		note_unsupported("prctl %d", option);
	return -EINVAL;
}

SYSCALL(seccomp, unsigned, operation, unsigned, flags, gaddr_t, argument)
{
	return seccomp_control(t, operation, flags, argument);
}

SYSCALL(arch_prctl, int, option, uint64_t, argument)
{
	return x86_arch_prctl(t, option, argument);
}

SYSCALL(personality, uint32_t, personality)
{
	uint32_t old = t->personality;
	if (personality == QUERY_PERSONALITY)
		return old;
	if (personality & ADDR_COMPAT_LAYOUT) {
		note_unsupported("personality ADDR_COMPAT_LAYOUT");
		return -EINVAL;
	}
	t->personality = personality;
	mm_image(t->mm)->read_implies_exec = personality & READ_IMPLIES_EXEC;
	return old;
}

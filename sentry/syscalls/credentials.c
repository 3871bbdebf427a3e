/* User and group numbers, and capabilities. */
#include "runtime/charge.h"
#include "sentry/mm/mm.h"
#include "sentry/syscalls/structures.h"
#include "sentry/syscalls/syscall.h"
#include "sentry/task/identity.h"

SYSCALL(getuid)
{
	return t->cred->uid;
}

SYSCALL(geteuid)
{
	return t->cred->euid;
}

SYSCALL(getgid)
{
	return t->cred->gid;
}

SYSCALL(getegid)
{
	return t->cred->egid;
}

static int ids_out(struct task *t, enum id_kind kind, gaddr_t real, gaddr_t effective, gaddr_t saved)
{
	struct ids ids = cred_ids(t->cred, kind);
	if (copy_out(t->mm, real, &ids.real, sizeof ids.real) ||
	    copy_out(t->mm, effective, &ids.effective, sizeof ids.effective))
		return -EFAULT;
	return copy_out(t->mm, saved, &ids.saved, sizeof ids.saved);
}

SYSCALL(getresuid, gaddr_t, real, gaddr_t, effective, gaddr_t, saved)
{
	return ids_out(t, USER_IDS, real, effective, saved);
}

SYSCALL(getresgid, gaddr_t, real, gaddr_t, effective, gaddr_t, saved)
{
	return ids_out(t, GROUP_IDS, real, effective, saved);
}

SYSCALL(setuid, uint32_t, id)
{
	return task_set_id(t, USER_IDS, id);
}

SYSCALL(setgid, uint32_t, id)
{
	return task_set_id(t, GROUP_IDS, id);
}

SYSCALL(setreuid, uint32_t, real, uint32_t, effective)
{
	return task_set_real_and_effective_ids(t, USER_IDS, real, effective);
}

SYSCALL(setregid, uint32_t, real, uint32_t, effective)
{
	return task_set_real_and_effective_ids(t, GROUP_IDS, real, effective);
}

SYSCALL(setresuid, uint32_t, real, uint32_t, effective, uint32_t, saved)
{
	return task_set_all_ids(t, USER_IDS, real, effective, saved);
}

SYSCALL(setresgid, uint32_t, real, uint32_t, effective, uint32_t, saved)
{
	return task_set_all_ids(t, GROUP_IDS, real, effective, saved);
}

SYSCALL(setfsuid, uint32_t, id)
{
	return task_set_filesystem_id(t, USER_IDS, id);
}

SYSCALL(setfsgid, uint32_t, id)
{
	return task_set_filesystem_id(t, GROUP_IDS, id);
}

SYSCALL(getgroups, int, room, gaddr_t, list)
{
	const struct cred *cred = t->cred;
	if (room < 0 || (room && (uint32_t)room < cred->group_count))
		return -EINVAL;
	if (room && copy_out(t->mm, list, cred->groups, cred->group_count * sizeof cred->groups[0]))
		return -EFAULT;
	return cred->group_count;
}

SYSCALL(setgroups, uint32_t, count, gaddr_t, list)
{
	if (!cred_capable(t->cred, CAP_SETGID))
		return -EPERM;
	if (count > MAX_GROUPS)
		return -EINVAL;
	AUTO_FREE uint32_t *groups = heap_array(count + 1, sizeof *groups);
	if (!groups)
		return -ENOMEM;
	if (copy_in(t->mm, groups, list, count * sizeof *groups))
		return -EFAULT;
	for (uint32_t i = 0; i < count; i++)
		if (groups[i] == KEEP_ID)
			return -EINVAL;
	struct cred *cred = cred_with_groups(t->cred, groups, count);
	if (!cred)
		return -ENOMEM;
	task_set_cred(t, cred);
	return 0;
}

/* Returns the size of the data that goes with the header. An unknown version is answered with ours. */
static long capability_header_in(struct task *t, struct __user_cap_header_struct *header, gaddr_t from)
{
	if (copy_in(t->mm, header, from, sizeof *header))
		return -EFAULT;
	if (header->version == _LINUX_CAPABILITY_VERSION_1)
		return sizeof(struct __user_cap_data_struct);
	if (header->version == _LINUX_CAPABILITY_VERSION_2 || header->version == _LINUX_CAPABILITY_VERSION_3)
		return 2 * sizeof(struct __user_cap_data_struct);
	header->version = _LINUX_CAPABILITY_VERSION_3;
	return copy_out(t->mm, from, &header->version, sizeof header->version) ? -EFAULT : -EINVAL;
}

SYSCALL(capget, gaddr_t, header_address, gaddr_t, data)
{
	struct __user_cap_header_struct header;
	long size = capability_header_in(t, &header, header_address);
	if (!data.va && size != -EFAULT)
		return 0;
	if (size < 0)
		return size;
	if (header.pid < 0)
		return -EINVAL;
	const struct task *target = task_or_self(t, header.pid);
	if (!target)
		return -ESRCH;
	const struct cred *cred = target->cred;
	const struct __user_cap_data_struct halves[2] = {
		{cred->cap_effective, cred->cap_permitted, cred->cap_inheritable},
		{cred->cap_effective >> 32, cred->cap_permitted >> 32, cred->cap_inheritable >> 32},
	};
	return copy_out(t->mm, data, halves, size);
}

static uint64_t join_halves(uint32_t low, uint32_t high)
{
	return ((uint64_t)high << 32 | low) & ALL_CAPABILITIES;
}

SYSCALL(capset, gaddr_t, header_address, gaddr_t, data)
{
	struct __user_cap_header_struct header;
	long size = capability_header_in(t, &header, header_address);
	if (size < 0)
		return size;
	if (header.pid && header.pid != t->tid)
		return -EPERM;
	struct __user_cap_data_struct halves[2] = {0};
	if (copy_in(t->mm, halves, data, size))
		return -EFAULT;
	return task_set_capabilities(t, join_halves(halves[0].effective, halves[1].effective),
				     join_halves(halves[0].permitted, halves[1].permitted),
				     join_halves(halves[0].inheritable, halves[1].inheritable));
}

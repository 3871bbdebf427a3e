/* What the guest is told of its machine. */
#include <linux/capability.h>
#include <string.h>
#include <sys/personality.h>
#include <sys/sysinfo.h>
#include <sys/utsname.h>

#include "runtime/charge.h"
#include "runtime/clock.h"
#include "sentry/mm/mm.h"
#include "sentry/procfs/procfs.h"
#include "sentry/syscalls/syscall.h"
#include "sentry/task/task.h"

/* What UNAME26 shows programs that cannot read a version above 2.6. */
#define OLD_STYLE_RELEASE "2.6.78-glovebox"

SYSCALL(uname, gaddr_t, to)
{
	struct utsname names = {
		.sysname = "Linux", .release = KERNEL_RELEASE, .version = KERNEL_VERSION, .machine = "x86_64"};
	memcpy(names.nodename, t->uts->host_name, sizeof names.nodename);
	memcpy(names.domainname, t->uts->domain_name, sizeof names.domainname);
	if ((t->personality & PER_MASK) == PER_LINUX32)
		strncpy(names.machine, "i686", sizeof names.machine);
	if (t->personality & UNAME26)
		strncpy(names.release, OLD_STYLE_RELEASE, sizeof names.release);
	return copy_out(t->mm, to, &names, sizeof names);
}

static int set_name(struct task *t, char name[UTS_NAME_BYTES], gaddr_t from, unsigned length)
{
	char copy[UTS_NAME_BYTES] = {0};
	if (!cred_capable(t->cred, CAP_SYS_ADMIN))
		return -EPERM;
	if (length >= sizeof copy)
		return -EINVAL;
	if (copy_in(t->mm, copy, from, length))
		return -EFAULT;
	memcpy(name, copy, sizeof copy);
	return 0;
}

SYSCALL(sethostname, gaddr_t, name, unsigned, length)
{
	return set_name(t, t->uts->host_name, name, length);
}

SYSCALL(setdomainname, gaddr_t, name, unsigned, length)
{
	return set_name(t, t->uts->domain_name, name, length);
}

SYSCALL(sysinfo, gaddr_t, to)
{
	struct sysinfo info;
	memset(&info, 0, sizeof info); /* padding too */
	info.uptime = (clock_monotonic() + NS_PER_SEC - 1) / NS_PER_SEC;
	info.totalram = charge_usage()->limit;
	info.freeram = charge_room();
	info.procs = MIN(task_totals()->tasks + 1, UINT16_MAX);
	info.mem_unit = 1;
	double loads[ARRAY_SIZE(info.loads)];
	load_averages(loads);
	for (size_t i = 0; i < ARRAY_SIZE(loads); i++)
		info.loads[i] = (unsigned long)(loads[i] * (1 << SI_LOAD_SHIFT));
	return copy_out(t->mm, to, &info, sizeof info);
}

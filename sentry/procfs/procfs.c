/* The top of /proc. */
#include "sentry/procfs/procfs.h"

#include <linux/magic.h>

#include "fs/vfs/locks.h"
#include "sentry/ipc/ipc.h"
#include "sentry/procfs/files.h"

static void show_self(const struct view *view, struct text *out)
{
	const struct task *t = current_task();
	if (t)
		text_printf(out, "%d", t->process->pid);
}

static void show_thread_self(const struct view *view, struct text *out)
{
	const struct task *t = current_task();
	if (t)
		text_printf(out, "%d/task/%d", t->process->pid, t->tid);
}

static void show_filesystems(const struct view *view, struct text *out)
{
	for (size_t i = 0; filesystem_types[i]; i++)
		text_printf(out, "nodev\t%s\n", filesystem_types[i]);
}

static void show_printed(const struct view *view, struct text *out)
{
	view->entry->print(out);
}

#define PRINTED_FILE(file_name, function) \
	{ \
		.name = (file_name), .mode = S_IFREG | 0444, .show = show_printed, .print = (function) \
	}

static const struct entry sysvipc_files[] = {
	PRINTED_FILE("msg", sysv_print_msg),
	PRINTED_FILE("sem", sysv_print_sem),
	PRINTED_FILE("shm", sysv_print_shm),
	{0},
};

static const struct entry top_files[] = {
	FIXED_FILE("cgroups", "#subsys_name\thierarchy\tnum_cgroups\tenabled\n"
			      "cpuset\t0\t1\t1\ncpu\t0\t1\t1\ncpuacct\t0\t1\t1\nmemory\t0\t1\t1\npids\t0\t1\t1\n"),
	FIXED_FILE("cmdline", "\n"),
	{"cpuinfo", S_IFREG | 0444, .show_next = show_next_cpuinfo},
	FIXED_FILE("devices", "Character devices:\n  1 mem\n  5 /dev/tty\n  5 /dev/ptmx\n136 pts\n\nBlock devices:\n"),
	FIXED_FILE("diskstats", ""),
	SHOWN_FILE("filesystems", show_filesystems),
	SHOWN_FILE("loadavg", show_loadavg),
	PRINTED_FILE("locks", locks_print),
	SHOWN_FILE("meminfo", show_meminfo),
	FIXED_FILE("modules", ""),
	FIXED_LINK("mounts", "self/mounts"),
	FIXED_LINK("net", "self/net"),
	FIXED_FILE("partitions", "major minor  #blocks  name\n\n"),
	{"self", S_IFLNK | 0777, .show = show_self},
	SHOWN_FILE("stat", show_system_stat),
	FIXED_FILE("swaps", "Filename\t\t\t\tType\t\tSize\t\tUsed\t\tPriority\n"),
	DIRECTORY("sys", sysctl_directories, NULL),
	DIRECTORY("sysvipc", sysvipc_files, NULL),
	{"thread-self", S_IFLNK | 0777, .show = show_thread_self},
	SHOWN_FILE("uptime", show_uptime),
	FIXED_FILE("version", "Linux version " KERNEL_RELEASE " (glovebox) " KERNEL_VERSION "\n"),
	SHOWN_FILE("vmstat", show_vmstat),
	{0},
};

int procfs_mount(const char *target)
{
	static const struct entry top = DIRECTORY("", top_files, &process_directories);
	return nodes_mount(target, "proc", PROC_SUPER_MAGIC, &top, 0);
}

/* /sys, and below it the sandbox's limits as one read-only cgroup, where runtimes look for them. */
#include <linux/magic.h>
#include <net/if_arp.h>
#include <stdio.h>

#include "net/interface/interface.h"
#include "runtime/charge.h"
#include "sentry/procfs/files.h"
#include "sentry/procfs/procfs.h"
#include "sentry/task/cgroup.h"

enum { CPU_PERIOD_US = 100000 };

/* In a pod, each container sees its own figures in these files. */
static void show_cpu_max(const struct view *view, struct text *out)
{
	const struct cgroup *cgroup = caller_cgroup();
	if (cgroup && cgroup->cpu_quota_us)
		text_printf(out, "%ld %ld\n", cgroup->cpu_quota_us, cgroup->cpu_period_us);
	else
		text_printf(out, "%u %d\n", task_totals()->cpus * CPU_PERIOD_US, CPU_PERIOD_US);
}

static void show_cpu_stat(const struct view *view, struct text *out)
{
	struct usage usage = caller_cgroup() ? cgroup_usage(caller_cgroup()) : usage_totals();
	long user = usage.user_time / NS_PER_US, system = usage.system_time / NS_PER_US;
	text_printf(out, "usage_usec %ld\nuser_usec %ld\nsystem_usec %ld\n", user + system, user, system);
}

static void show_memory_max(const struct view *view, struct text *out)
{
	text_printf(out, "%zu\n",
		    MIN(charge_usage()->limit, caller_cgroup() ? caller_cgroup()->memory->limit : SIZE_MAX));
}

static void show_memory_current(const struct view *view, struct text *out)
{
	text_printf(out, "%zu\n", caller_cgroup() ? caller_cgroup()->memory->used : charge_usage()->used);
}

static void show_memory_peak(const struct view *view, struct text *out)
{
	text_printf(out, "%zu\n", caller_cgroup() ? caller_cgroup()->memory->peak : charge_usage()->peak);
}

static void show_memory_stat(const struct view *view, struct text *out)
{
	struct memory_totals memory = memory_totals();
	text_printf(out, "anon %lu\nfile %lu\nkernel %lu\nshmem %lu\ninactive_file 0\nactive_file 0\n",
		    memory.anonymous, memory.files, memory.kernel, memory.files);
}

static void show_memory_events(const struct view *view, struct text *out)
{
	uint64_t kills = caller_cgroup() ? caller_cgroup()->memory_kills : task_totals()->memory_kills;
	text_printf(out, "low 0\nhigh 0\nmax %lu\noom %lu\noom_kill %lu\n", charge_usage()->refusals, kills, kills);
}

static void show_pids_max(const struct view *view, struct text *out)
{
	text_printf(out, "%lu\n",
		    MIN(task_totals()->task_limit, caller_cgroup() ? caller_cgroup()->task_limit : UINT64_MAX));
}

static void show_pids_current(const struct view *view, struct text *out)
{
	text_printf(out, "%lu\n", caller_cgroup() ? caller_cgroup()->task_count : task_totals()->tasks);
}

static bool show_next_member(const struct view *view, uint64_t *cursor, struct text *out)
{
	struct process *process = current_task() ? process_next(current_task()->pids, *cursor) : NULL;
	if (!process)
		return false;
	*cursor = process->pid;
	text_printf(out, "%d\n", process->pid);
	return true;
}

static const struct entry cgroup_files[] = {
	FIXED_FILE("cgroup.controllers", "cpuset cpu memory pids\n"),
	{"cgroup.procs", S_IFREG | 0444, .show_next = show_next_member},
	FIXED_FILE("cgroup.subtree_control", ""),
	FIXED_FILE("cgroup.type", "domain\n"),
	SHOWN_FILE("cpu.max", show_cpu_max),
	SHOWN_FILE("cpu.stat", show_cpu_stat),
	FIXED_FILE("cpu.weight", "100\n"),
	SHOWN_FILE("cpuset.cpus", show_all_processors),
	SHOWN_FILE("cpuset.cpus.effective", show_all_processors),
	FIXED_FILE("cpuset.mems", "0\n"),
	FIXED_FILE("cpuset.mems.effective", "0\n"),
	SHOWN_FILE("memory.current", show_memory_current),
	SHOWN_FILE("memory.events", show_memory_events),
	FIXED_FILE("memory.high", "max\n"),
	FIXED_FILE("memory.low", "0\n"),
	SHOWN_FILE("memory.max", show_memory_max),
	SHOWN_FILE("memory.peak", show_memory_peak),
	SHOWN_FILE("memory.stat", show_memory_stat),
	FIXED_FILE("memory.swap.current", "0\n"),
	FIXED_FILE("memory.swap.max", "0\n"),
	SHOWN_FILE("pids.current", show_pids_current),
	SHOWN_FILE("pids.max", show_pids_max),
	{0},
};

static long next_interface(const struct view *directory, long from)
{
	long index = MAX(from, LOOPBACK_INDEX);
	return interface_by_index(index) ? index : -1;
}

static const char *interface_name(const struct view *directory, long index)
{
	return interface_by_index(index)->name;
}

static void show_address(const struct view *view, struct text *out)
{
	const uint8_t *mac = interface_by_index(view->number)->mac;
	text_printf(out, "%02x:%02x:%02x:%02x:%02x:%02x\n", mac[0], mac[1], mac[2], mac[3], mac[4], mac[5]);
}

static void show_flags(const struct view *view, struct text *out)
{
	text_printf(out, "%#x\n", interface_flags(interface_by_index(view->number)));
}

static void show_index(const struct view *view, struct text *out)
{
	text_printf(out, "%ld\n", view->number);
}

static void show_mtu(const struct view *view, struct text *out)
{
	text_printf(out, "%u\n", interface_by_index(view->number)->mtu);
}

static void show_link_state(const struct view *view, struct text *out)
{
	text_printf(out, view->number == LOOPBACK_INDEX ? "unknown\n" : "up\n");
}

static void show_link_type(const struct view *view, struct text *out)
{
	text_printf(out, "%d\n", view->number == LOOPBACK_INDEX ? ARPHRD_LOOPBACK : ARPHRD_ETHER);
}

static const struct entry interface_files[] = {
	SHOWN_FILE("address", show_address), FIXED_FILE("carrier", "1\n"),
	SHOWN_FILE("flags", show_flags),     SHOWN_FILE("ifindex", show_index),
	SHOWN_FILE("mtu", show_mtu),	     SHOWN_FILE("operstate", show_link_state),
	SHOWN_FILE("type", show_link_type),  {0},
};

static const struct family interface_directories = {
	.next = next_interface, .name = interface_name, .member = DIRECTORY("", interface_files, NULL)};

static const struct entry class_directories[] = {DIRECTORY("net", NULL, &interface_directories), {0}};

static const struct entry clock_files[] = {
	FIXED_FILE("available_clocksource", "tsc \n"),
	FIXED_FILE("current_clocksource", "tsc\n"),
	{0},
};
static const struct entry clock_directories[] = {DIRECTORY("clocksource0", clock_files, NULL), {0}};
static const struct entry system_directories[] = {
	DIRECTORY("clocksource", clock_directories, NULL),
	DIRECTORY("cpu", processor_files, &processor_directories),
	{0},
};
static const struct entry device_directories[] = {DIRECTORY("system", system_directories, NULL), {0}};

/* The sentry chooses page sizes by itself, so a runtime gains nothing by aligning or advising. */
static const struct entry huge_page_files[] = {
	FIXED_FILE("enabled", "always madvise [never]\n"),
	FIXED_FILE("hpage_pmd_size", "2097152\n"),
	{0},
};
static const struct entry mm_directories[] = {DIRECTORY("transparent_hugepage", huge_page_files, NULL), {0}};
static const struct entry kernel_directories[] = {DIRECTORY("mm", mm_directories, NULL), {0}};
static const struct entry fs_directories[] = {DIRECTORY("cgroup", NULL, NULL), {0}};

static const struct entry top_directories[] = {
	DIRECTORY("block", NULL, NULL),
	DIRECTORY("bus", NULL, NULL),
	DIRECTORY("class", class_directories, NULL),
	DIRECTORY("devices", device_directories, NULL),
	DIRECTORY("fs", fs_directories, NULL),
	DIRECTORY("kernel", kernel_directories, NULL),
	DIRECTORY("module", NULL, NULL),
	{0},
};

int sysfs_mount(const char *target)
{
	static const struct entry top = DIRECTORY("", top_directories, NULL),
				  cgroup = DIRECTORY("", cgroup_files, NULL);
	char cgroup_target[PATH_MAX];
	if (snprintf(cgroup_target, sizeof cgroup_target, "%s/fs/cgroup", target) >= PATH_MAX)
		return -ENAMETOOLONG;
	int error = nodes_mount(target, "sysfs", SYSFS_MAGIC, &top, MOUNT_READ_ONLY);
	return error ? error : nodes_mount(cgroup_target, "cgroup2", CGROUP2_SUPER_MAGIC, &cgroup, MOUNT_READ_ONLY);
}

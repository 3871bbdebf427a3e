/* /proc/sys. A file is writable only if the sentry obeys it; the others state how it behaves. */
#include <ctype.h>
#include <linux/capability.h>
#include <stdlib.h>

#include "fs/anon/aio.h"
#include "fs/anon/pipe.h"
#include "fs/vfs/fdtable.h"
#include "fs/vfs/locks.h"
#include "fs/vfs/notify.h"
#include "kernel/caller.h"
#include "net/config/sysctl.h"
#include "runtime/random.h"
#include "sentry/ipc/ipc.h"
#include "sentry/procfs/files.h"

#define NUMBER_FILE(file_name, value) \
	{ \
		.name = (file_name), .mode = S_IFREG | 0444, .show = show_constant, .constant = (value) \
	}
#define IPC_SETTING(file_name, first, count) \
	{ \
		.name = (file_name), .mode = S_IFREG | 0644, .show = show_variables, .store = store_variables, \
		.variables = &ipc_limits.first, .variable_count = (count) \
	}

enum { MAX_VARIABLES = 4 };

static void show_constant(const struct view *view, struct text *out)
{
	text_printf(out, "%lu\n", view->entry->constant);
}

static void show_variables(const struct view *view, struct text *out)
{
	const struct entry *entry = view->entry;
	for (unsigned i = 0; i < entry->variable_count; i++)
		text_printf(out, "%lu%c", entry->variables[i], i + 1 < entry->variable_count ? '\t' : '\n');
}

/* Changes as many as the text gives, or none. */
static int store_variables(const struct view *view, const char *text)
{
	static const char blanks[] = " \t\n";
	uint64_t values[MAX_VARIABLES];
	unsigned count = 0;
	for (text += strspn(text, blanks); *text; text += strspn(text, blanks)) {
		char *end;
		if (count == view->entry->variable_count || !isdigit((unsigned char)*text))
			return -EINVAL;
		values[count++] = strtoull(text, &end, 0);
		text = end;
	}
	memcpy(view->entry->variables, values, count * sizeof values[0]);
	return count ? 0 : -EINVAL;
}

static void show_pipe_max_size(const struct view *view, struct text *out)
{
	text_printf(out, "%u\n", pipe_max_size);
}

static int store_pipe_max_size(const struct view *view, const char *text)
{
	long size;
	if (parse_integer(text, 0, 1L << 31, &size) < 0)
		return -EINVAL;
	for (pipe_max_size = PAGE_BYTES; pipe_max_size < size;)
		pipe_max_size *= 2;
	return 0;
}

static void show_lease_break_time(const struct view *view, struct text *out)
{
	text_printf(out, "%d\n", lease_break_seconds);
}

static int store_lease_break_time(const struct view *view, const char *text)
{
	long seconds;
	if (parse_integer(text, 0, INT_MAX, &seconds) < 0)
		return -EINVAL;
	lease_break_seconds = seconds;
	return 0;
}

static bool *link_protection(const struct view *view)
{
	return strcmp(view->entry->name, "protected_hardlinks") == 0 ? &protected_hardlinks : &protected_symlinks;
}

static void show_link_protection(const struct view *view, struct text *out)
{
	text_printf(out, "%d\n", *link_protection(view));
}

static int store_link_protection(const struct view *view, const char *text)
{
	long is_on;
	if (parse_integer(text, 0, 1, &is_on) < 0)
		return -EINVAL;
	*link_protection(view) = is_on;
	return 0;
}

static struct uts_namespace *caller_uts(void)
{
	static struct uts_namespace nameless;
	return current_task() ? current_task()->uts : &nameless;
}

static int store_name(char name[UTS_NAME_BYTES], const char *text)
{
	if (!cred_capable(caller_cred(), CAP_SYS_ADMIN))
		return -EPERM;
	size_t length = strcspn(text, "\n");
	memset(name, 0, UTS_NAME_BYTES);
	memcpy(name, text, MIN(length, UTS_NAME_BYTES - 1));
	return 0;
}

static void show_host_name(const struct view *view, struct text *out)
{
	text_printf(out, "%s\n", caller_uts()->host_name);
}

static int store_host_name(const struct view *view, const char *text)
{
	return store_name(caller_uts()->host_name, text);
}

static void show_domain_name(const struct view *view, struct text *out)
{
	text_printf(out, "%s\n", caller_uts()->domain_name);
}

static int store_domain_name(const struct view *view, const char *text)
{
	return store_name(caller_uts()->domain_name, text);
}

static void show_threads_max(const struct view *view, struct text *out)
{
	text_printf(out, "%u\n", task_totals()->task_limit);
}

/* Of version 4: random but for six bits. */
static void print_uuid(uint64_t high, uint64_t low, struct text *out)
{
	text_printf(out, "%08lx-%04lx-4%03lx-%04lx-%012lx\n", high >> 32, high >> 16 & 0xffff, high & 0xfff,
		    0x8000 | low >> 50, low & 0xffffffffffff);
}

static void show_uuid(const struct view *view, struct text *out)
{
	print_uuid(random_u64(), random_u64(), out);
}

static void show_boot_id(const struct view *view, struct text *out)
{
	static uint64_t id[2];
	if (!id[0])
		random_fill(id, sizeof id);
	print_uuid(id[0], id[1], out);
}

static int store_drop_caches(const struct view *view, const char *text)
{
	long which;
	if (parse_integer(text, 1, 4, &which) < 0)
		return -EINVAL;
	if (which & 2)
		vfs_reclaim();
	return 0;
}

static const struct entry random_files[] = {
	SHOWN_FILE("boot_id", show_boot_id),
	NUMBER_FILE("entropy_avail", 256),
	NUMBER_FILE("poolsize", 256),
	SHOWN_FILE("uuid", show_uuid),
	{0},
};

static const struct entry kernel_files[] = {
	NUMBER_FILE("cap_last_cap", 40),
	FIXED_FILE("core_pattern", "core\n"),
	SETTING("domainname", show_domain_name, store_domain_name),
	SETTING("hostname", show_host_name, store_host_name),
	IPC_SETTING("msgmax", msgmax, 1),
	IPC_SETTING("msgmnb", msgmnb, 1),
	IPC_SETTING("msgmni", msgmni, 1),
	NUMBER_FILE("ngroups_max", NGROUPS_MAX),
	FIXED_FILE("osrelease", KERNEL_RELEASE "\n"),
	FIXED_FILE("ostype", "Linux\n"),
	NUMBER_FILE("overflowgid", 65534),
	NUMBER_FILE("overflowuid", 65534),
	NUMBER_FILE("pid_max", PID_LIMIT),
	DIRECTORY("random", random_files, NULL),
	NUMBER_FILE("randomize_va_space", 2),
	NUMBER_FILE("sched_rr_timeslice_ms", 100),
	IPC_SETTING("sem", semmsl, MAX_VARIABLES),
	IPC_SETTING("shmall", shmall, 1),
	IPC_SETTING("shmmax", shmmax, 1),
	IPC_SETTING("shmmni", shmmni, 1),
	NUMBER_FILE("tainted", 0),
	SHOWN_FILE("threads-max", show_threads_max),
	FIXED_FILE("version", KERNEL_VERSION "\n"),
	{0},
};

static const struct entry inotify_files[] = {
	NUMBER_FILE("max_queued_events", INOTIFY_MAX_QUEUED),
	NUMBER_FILE("max_user_instances", INOTIFY_MAX_INSTANCES),
	NUMBER_FILE("max_user_watches", INOTIFY_MAX_WATCHES),
	{0},
};

static const struct entry mqueue_files[] = {
	IPC_SETTING("msg_default", mqueue.msg_default, 1),	   IPC_SETTING("msg_max", mqueue.msg_max, 1),
	IPC_SETTING("msgsize_default", mqueue.msgsize_default, 1), IPC_SETTING("msgsize_max", mqueue.msgsize_max, 1),
	IPC_SETTING("queues_max", mqueue.queues_max, 1),	   {0},
};

static const struct entry fs_files[] = {
	NUMBER_FILE("aio-max-nr", AIO_MAX_REQUESTS),
	NUMBER_FILE("file-max", INT64_MAX), /* only memory limits them */
	DIRECTORY("inotify", inotify_files, NULL),
	SETTING("lease-break-time", show_lease_break_time, store_lease_break_time),
	DIRECTORY("mqueue", mqueue_files, NULL),
	NUMBER_FILE("nr_open", FD_CEILING),
	NUMBER_FILE("overflowgid", 65534),
	NUMBER_FILE("overflowuid", 65534),
	SETTING("pipe-max-size", show_pipe_max_size, store_pipe_max_size),
	NUMBER_FILE("pipe-user-pages-hard", 0),
	NUMBER_FILE("pipe-user-pages-soft", 0),
	NUMBER_FILE("protected_fifos", 0),
	SETTING("protected_hardlinks", show_link_protection, store_link_protection),
	NUMBER_FILE("protected_regular", 0),
	SETTING("protected_symlinks", show_link_protection, store_link_protection),
	NUMBER_FILE("suid_dumpable", 0),
	{0},
};

static const struct entry vm_files[] = {
	{"drop_caches", S_IFREG | 0200, .store = store_drop_caches},
	NUMBER_FILE("max_map_count", INT32_MAX), /* likewise */
	NUMBER_FILE("mmap_min_addr", GUEST_FLOOR),
	NUMBER_FILE("overcommit_memory", 1),
	NUMBER_FILE("overcommit_ratio", 100),
	NUMBER_FILE("swappiness", 0),
	{0},
};

/* A directory below net is numbered as its first setting is. */
static bool share_directory(long a, long b)
{
	return strcmp(net_settings[a].directory, net_settings[b].directory) == 0;
}

static long next_net_directory(const struct view *directory, long from)
{
	for (long i = 0; net_settings[i].name; i++)
		if (i >= from && (i == 0 || !share_directory(i, i - 1)))
			return i;
	return -1;
}

static long next_net_setting(const struct view *directory, long from)
{
	for (long i = directory->number; net_settings[i].name && share_directory(i, directory->number); i++)
		if (i >= from)
			return i;
	return -1;
}

static const char *net_directory_name(const struct view *directory, long number)
{
	return net_settings[number].directory;
}

static const char *net_setting_name(const struct view *directory, long number)
{
	return net_settings[number].name;
}

static void show_net_setting(const struct view *view, struct text *out)
{
	net_setting_show(&net_settings[view->number], out);
}

static int store_net_setting(const struct view *view, const char *text)
{
	return net_setting_store(&net_settings[view->number], text);
}

static const struct family net_setting_files = {
	.next = next_net_setting, .name = net_setting_name, .member = SETTING("", show_net_setting, store_net_setting)};
static const struct family net_directories = {
	.next = next_net_directory, .name = net_directory_name, .member = DIRECTORY("", NULL, &net_setting_files)};

const struct entry sysctl_directories[] = {
	DIRECTORY("fs", fs_files, NULL),
	DIRECTORY("kernel", kernel_files, NULL),
	DIRECTORY("net", NULL, &net_directories),
	DIRECTORY("vm", vm_files, NULL),
	{0},
};

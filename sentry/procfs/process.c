/* The directory of a process or thread: its table, its links and its small files. */
#include <linux/capability.h>
#include <linux/oom.h>

#include "fs/vfs/fdtable.h"
#include "kernel/caller.h"
#include "net/config/proc.h"
#include "runtime/charge.h"
#include "sentry/mm/mm.h"
#include "sentry/procfs/files.h"
#include "sentry/procfs/procfs.h"
#include "sentry/time/timers.h"

#define IDENTITY_MAP "         0          0 4294967295\n"

static int jump_to(const struct path *place, struct path *to)
{
	if (!place)
		return -ENOENT;
	*to = path_get(place);
	return 0;
}

static int jump_to_exe(const struct view *view, struct path *to)
{
	struct file *program = view->task->mm ? mm_image(view->task->mm)->executable : NULL;
	return jump_to(program ? &program->path : NULL, to);
}

static int jump_to_cwd(const struct view *view, struct path *to)
{
	return jump_to(view->task->fs ? &view->task->fs->cwd : NULL, to);
}

/* Pid 1 has no files, and stands at the top of the caller's tree. */
static bool find_root(const struct task *t, struct path *root)
{
	if (t->fs) {
		*root = t->fs->root;
		return true;
	}
	if (!process_is_init(t->process) || !current_task())
		return false;
	struct mount *top = current_task()->mounts->root;
	*root = (struct path){top, top->root};
	return true;
}

static int jump_to_root(const struct view *view, struct path *to)
{
	struct path root;
	return jump_to(find_root(view->task, &root) ? &root : NULL, to);
}

static void print_mounts(const struct view *view, enum mount_table format, struct text *out)
{
	struct path root;
	AUTO_TEXT struct text table = {0}; /* another reader may rewind out while this yields */
	if (find_root(view->task, &root))
		mount_table_print(&root, format, &table);
	text_append(out, table.bytes ?: "", table.size);
	out->failed |= table.failed;
}

static void show_mounts(const struct view *view, struct text *out)
{
	print_mounts(view, MOUNT_TABLE_MOUNTS, out);
}

static void show_mountinfo(const struct view *view, struct text *out)
{
	print_mounts(view, MOUNT_TABLE_MOUNTINFO, out);
}

static long next_descriptor(const struct view *directory, long from)
{
	return directory->task->fds ? fdtable_next(directory->task->fds, from) : -1;
}

static struct file *viewed_file(const struct view *view)
{
	return view->task->fds ? fdtable_peek(view->task->fds, view->number) : NULL;
}

static int jump_to_descriptor(const struct view *view, struct path *to)
{
	struct file *file = viewed_file(view);
	return jump_to(file ? &file->path : NULL, to);
}

static void refresh_descriptor(const struct view *view, struct inode *inode)
{
	struct file *file = viewed_file(view);
	if (file)
		inode->mode = S_IFLNK | (file_is_readable(file) ? 0500 : 0) | (file_is_writable(file) ? 0300 : 0);
	inode->size = 64;
}

static void show_fdinfo(const struct view *view, struct text *out)
{
	struct file *file = viewed_file(view);
	if (!file)
		return;
	int flags = file->flags | (fdtable_is_cloexec(view->task->fds, view->number) ? O_CLOEXEC : 0);
	text_printf(out, "pos:\t%ld\nflags:\t0%o\nmnt_id:\t%u\nino:\t%lu\n", file->position, flags,
		    file->path.mount->id, file->inode->ino);
	if (file->ops->describe)
		file->ops->describe(file, out);
}

static const struct family descriptor_links = {
	.next = next_descriptor,
	.member = {"", S_IFLNK | 0700, NEEDS_INSPECTION, .jump = jump_to_descriptor, .refresh = refresh_descriptor},
};

static const struct family descriptor_infos = {
	.next = next_descriptor,
	.member = {"", S_IFREG | 0444, NEEDS_INSPECTION, .show = show_fdinfo},
};

static long next_net_file(const struct view *directory, long from)
{
	for (long i = 0; net_proc_files[i].name; i++)
		if (i == from)
			return i;
	return -1;
}

static const char *net_file_name(const struct view *directory, long number)
{
	return net_proc_files[number].name;
}

static void show_net_file(const struct view *view, struct text *out)
{
	net_proc_files[view->number].show(out);
}

static const struct family net_files = {
	.next = next_net_file, .name = net_file_name, .member = SHOWN_FILE("", show_net_file)};

static void show_comm(const struct view *view, struct text *out)
{
	text_printf(out, "%s\n", view->task->name);
}

static int store_comm(const struct view *view, const char *text)
{
	struct task *caller = current_task();
	if (!caller || caller->process != view->task->process)
		return -EINVAL;
	memset(view->task->name, 0, TASK_NAME_BYTES);
	memcpy(view->task->name, text, strnlen(text, TASK_NAME_BYTES - 1));
	return 0;
}

static void show_children(const struct view *view, struct text *out)
{
	const struct task *t = view->task;
	list_for_each (child, &t->process->children, struct process, in_parent) {
		if (child->parent_tid == t->tid)
			text_printf(out, "%d ", child->pid);
	}
}

static void show_oom_score(const struct view *view, struct text *out)
{
	int adjust = view->task->process->oom_score_adjust;
	long score = 0;
	if (view->task->mm && adjust != OOM_SCORE_ADJ_MIN) {
		struct mm_usage usage;
		mm_usage(view->task->mm, &usage);
		long share = (usage.anonymous_bytes + usage.shared_bytes) * 1000 / charge_usage()->limit;
		score = (1000 + share + adjust) * 2 / 3;
	}
	text_printf(out, "%ld\n", score);
}

static void show_oom_score_adj(const struct view *view, struct text *out)
{
	text_printf(out, "%d\n", view->task->process->oom_score_adjust);
}

static int store_oom_score_adj(const struct view *view, const char *text)
{
	struct process *process = view->task->process;
	long adjust;
	if (parse_integer(text, OOM_SCORE_ADJ_MIN, OOM_SCORE_ADJ_MAX, &adjust) < 0)
		return -EINVAL;
	if (adjust < MIN(process->oom_score_adjust, 0) && !cred_capable(caller_cred(), CAP_SYS_RESOURCE))
		return -EACCES;
	process->oom_score_adjust = adjust;
	return 0;
}

static void show_coredump_filter(const struct view *view, struct text *out)
{
	text_printf(out, "%08x\n", view->task->process->coredump_filter);
}

static int store_coredump_filter(const struct view *view, const char *text)
{
	long filter;
	if (parse_integer(text, 0, UINT32_MAX, &filter) < 0)
		return -EINVAL;
	view->task->process->coredump_filter = filter & 0x1ff;
	return 0;
}

static void show_timer_slack(const struct view *view, struct text *out)
{
	text_printf(out, "%lu\n", view->task->scheduling.timer_slack);
}

static int store_timer_slack(const struct view *view, const char *text)
{
	struct scheduling *scheduling = &view->task->scheduling;
	long slack;
	if (parse_integer(text, 0, LONG_MAX, &slack) < 0)
		return -EINVAL;
	if (view->task != current_task() && !cred_capable(caller_cred(), CAP_SYS_NICE))
		return -EPERM;
	scheduling->timer_slack = slack ? (uint64_t)slack : scheduling->default_timer_slack;
	return 0;
}

static void show_timers(const struct view *view, struct text *out)
{
	posix_timers_describe(view->task->process, out);
}

static void show_personality(const struct view *view, struct text *out)
{
	text_printf(out, "%08x\n", view->task->personality);
}

static long next_thread(const struct view *directory, long from)
{
	const struct process *process = directory->task->process;
	if (from <= process->pid && process->thread_count <= 1 && process->leader->state == LIFE_RUNNING)
		return process->pid;
	struct task *t = task_next(process->pids, MAX(from, 1) - 1);
	while (t && t->process != process)
		t = task_next(process->pids, t->tid);
	return t ? t->tid : -1;
}

static struct task *find_thread(const struct view *directory, long number)
{
	struct task *t = task_find(directory->task->process->pids, number);
	return t && t->process == directory->task->process ? t : NULL;
}

static void refresh_thread_count(const struct view *view, struct inode *inode)
{
	inode->nlink = 2 + MAX(view->task->process->thread_count, 1);
}

static const struct family thread_directories;

/* A thread's directory holds all but the first. */
static const struct entry task_files[] = {
	{"task", S_IFDIR | 0555, .family = &thread_directories, .refresh = refresh_thread_count},
	{"auxv", S_IFREG | 0400, NEEDS_INSPECTION, .show = show_auxv},
	FIXED_FILE("cgroup", "0::/\n"),
	SHOWN_FILE("children", show_children),
	{"cmdline", S_IFREG | 0444, .move = move_cmdline},
	{"comm", S_IFREG | 0644, OPEN_TO_SELF, .show = show_comm, .store = store_comm},
	SETTING("coredump_filter", show_coredump_filter, store_coredump_filter),
	FIXED_FILE("cpuset", "/\n"),
	{"cwd", S_IFLNK | 0777, NEEDS_INSPECTION, .jump = jump_to_cwd},
	{"environ", S_IFREG | 0400, NEEDS_INSPECTION, .move = move_environ},
	{"exe", S_IFLNK | 0777, NEEDS_INSPECTION, .jump = jump_to_exe},
	{"fd", S_IFDIR | 0500, OPEN_TO_SELF, .family = &descriptor_links},
	{"fdinfo", S_IFDIR | 0555, NEEDS_INSPECTION, .family = &descriptor_infos},
	FIXED_FILE("gid_map", IDENTITY_MAP),
	SHOWN_FILE("limits", show_limits),
	{"maps", S_IFREG | 0444, NEEDS_INSPECTION, .show_next = show_next_map},
	{"mem", S_IFREG | 0600, NEEDS_INSPECTION, .move = move_mem},
	SHOWN_FILE("mountinfo", show_mountinfo),
	SHOWN_FILE("mounts", show_mounts),
	DIRECTORY("net", NULL, &net_files),
	{"ns", S_IFDIR | 0511, .family = &namespace_links},
	SHOWN_FILE("oom_score", show_oom_score),
	SETTING("oom_score_adj", show_oom_score_adj, store_oom_score_adj),
	{"pagemap", S_IFREG | 0400, NEEDS_INSPECTION, .move = move_pagemap},
	{"personality", S_IFREG | 0400, NEEDS_INSPECTION, .show = show_personality},
	{"root", S_IFLNK | 0777, NEEDS_INSPECTION, .jump = jump_to_root},
	SHOWN_FILE("schedstat", show_schedstat),
	FIXED_FILE("setgroups", "allow\n"),
	{"smaps", S_IFREG | 0444, NEEDS_INSPECTION, .show_next = show_next_smap},
	{"smaps_rollup", S_IFREG | 0444, NEEDS_INSPECTION, .show = show_smaps_rollup},
	SHOWN_FILE("stat", show_stat),
	SHOWN_FILE("statm", show_statm),
	SHOWN_FILE("status", show_status),
	{"timers", S_IFREG | 0444, NEEDS_INSPECTION, .show = show_timers},
	{"timerslack_ns", S_IFREG | 0666, .show = show_timer_slack, .store = store_timer_slack},
	FIXED_FILE("uid_map", IDENTITY_MAP),
	FIXED_FILE("wchan", "0"),
	{0},
};

static const struct family thread_directories = {
	.next = next_thread, .find_task = find_thread, .member = DIRECTORY("", task_files + 1, NULL)};

/* Each caller sees the processes of its own pid namespace. */
static long next_process(const struct view *directory, long from)
{
	struct task *caller = current_task();
	struct process *process = caller ? process_next(caller->pids, MAX(from, 1) - 1) : NULL;
	return process ? process->pid : -1;
}

static struct task *find_any_task(const struct view *directory, long number)
{
	struct task *caller = current_task();
	return caller ? task_find(caller->pids, number) : NULL;
}

const struct family process_directories = {
	.next = next_process, .find_task = find_any_task, .member = DIRECTORY("", task_files, NULL)};

int procfs_directory_task(struct file *file, struct task **task)
{
	struct view view;
	if (!file_is_node_directory(file) || node_of(file->inode)->entry != &process_directories.member)
		return -EBADF;
	if (!node_view(node_of(file->inode), &view))
		return -ESRCH;
	*task = view.task;
	return 0;
}

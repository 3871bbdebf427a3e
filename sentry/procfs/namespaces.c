/* /proc/PID/ns. Tasks that can see each other share every namespace but the UTS one, and none has a parent. */
#include <linux/nsfs.h>
#include <linux/sched.h>
#include <stdio.h>

#include "fs/vfs/fdtable.h"
#include "fs/vfs/special.h"
#include "kernel/caller.h"
#include "sentry/procfs/files.h"

/* Where Linux's own numbers begin. */
#define FIRST_INO 0xf0000000UL

enum { CGROUP, IPC, MOUNT, NET, PID, TIME, USER, UTS, KIND_COUNT };

static const struct kind {
	const char *name;
	int clone_flag;
} kinds[KIND_COUNT] = {
	[CGROUP] = {"cgroup", CLONE_NEWCGROUP}, [IPC] = {"ipc", CLONE_NEWIPC}, [MOUNT] = {"mnt", CLONE_NEWNS},
	[NET] = {"net", CLONE_NEWNET},		[PID] = {"pid", CLONE_NEWPID}, [TIME] = {"time", CLONE_NEWTIME},
	[USER] = {"user", CLONE_NEWUSER},	[UTS] = {"uts", CLONE_NEWUTS},
};

/* These links come after one for each kind. */
static const struct {
	const char *name;
	int kind;
} aliases[] = {{"pid_for_children", PID}, {"time_for_children", TIME}};

static struct file *open_namespace(int kind, uint64_t ino);

static long open_user_namespace(void)
{
	struct task *t = current_task();
	AUTO_FILE struct file *file = open_namespace(USER, FIRST_INO + USER);
	return file ? fdtable_install(t->fds, file, 0, task_rlimit(t, RLIMIT_NOFILE), true) : -ENOMEM;
}

static long namespace_ioctl(struct file *file, unsigned request, gaddr_t argument)
{
	const struct kind *kind = file->inode->state;
	bool is_user = kind == &kinds[USER];
	switch (request) {
	case NS_GET_NSTYPE:
		return kind->clone_flag;
	case NS_GET_PARENT:
		return is_user || kind == &kinds[PID] ? -EPERM : -EINVAL;
	case NS_GET_USERNS:
		return is_user ? -EPERM : open_user_namespace();
	case NS_GET_OWNER_UID:
		return is_user ? caller_copy_out(argument, &(uid_t){0}, sizeof(uid_t)) : -EINVAL;
	default:
		return -ENOTTY;
	}
}

static struct file *open_namespace(int kind, uint64_t ino)
{
	static const struct file_ops ops = {.ioctl = namespace_ioctl};
	char name[32];
	snprintf(name, sizeof name, "%s:[%lu]", kinds[kind].name, ino);
	struct file *file = pseudo_file_create(PSEUDO_NAMED, name, O_RDONLY, &ops);
	if (!file)
		return NULL;
	struct inode *inode = file->inode;
	inode->mode = S_IFREG | 0444;
	inode->uid = inode->gid = 0;
	inode->ino = ino;
	inode->file_ops = &ops;
	inode->state = (void *)&kinds[kind];
	return file;
}

static int jump_to_namespace(const struct view *view, struct path *to)
{
	int kind = view->number < KIND_COUNT ? view->number : aliases[view->number - KIND_COUNT].kind;
	if (!view->task->uts)
		return -ENOENT;
	uint64_t instance = kind == UTS ? (uint64_t)view->task->uts->number * KIND_COUNT : 0;
	AUTO_FILE struct file *file = open_namespace(kind, FIRST_INO + kind + instance);
	if (!file)
		return -ENOMEM;
	*to = path_get(&file->path);
	return 0;
}

static long next_link(const struct view *directory, long from)
{
	return from < KIND_COUNT + (long)ARRAY_SIZE(aliases) ? from : -1;
}

static const char *link_name(const struct view *directory, long number)
{
	return number < KIND_COUNT ? kinds[number].name : aliases[number - KIND_COUNT].name;
}

const struct family namespace_links = {
	.next = next_link,
	.name = link_name,
	.member = {"", S_IFLNK | 0777, NEEDS_INSPECTION, .jump = jump_to_namespace},
};

/*
 * A granted tree is a detached mount: unlike a folder's descriptor, it has no ".." that leads out of it.
 * Without namespaces it is a plain descriptor, and only its Landlock rule bounds it.
 */
#include <fcntl.h>
#include <linux/magic.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "host/base/descriptor.h"
#include "host/confine/landlock.h"
#include "host/confine/steps.h"
#include "lib/message.h"

/* Where our own filesystems stand while they are made. Any folder would do that is sure to exist. */
#define WORKBENCH "/proc"

static int detach_copy(const char *path, bool writable)
{
	int tree = open_tree(AT_FDCWD, path, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE);
	struct mount_attr limits = {.attr_set =
					    MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | (writable ? 0 : MOUNT_ATTR_RDONLY)};
	if (tree >= 0 && mount_setattr(tree, "", AT_EMPTY_PATH | AT_RECURSIVE, &limits, sizeof limits) < 0)
		close_fd(&tree);
	return tree;
}

static int open_grant(const struct launch *launch, const char *path, bool writable)
{
	return launch->has_namespaces ? detach_copy(path, writable) : open(path, O_PATH | O_CLOEXEC);
}

static bool send_tree(const struct launch *launch, struct outgoing *message, int tree)
{
	message->fds = &tree;
	message->fd_count = 1;
	errno = -message_send(launch->monitor_end, message);
	message->fds = NULL;
	return errno == 0;
}

/* The sentry has no /proc through which to open a lone file itself. */
static int reopen(int tree, bool writable)
{
	char path[32];
	snprintf(path, sizeof path, "/proc/self/fd/%d", tree);
	return open(path, (writable ? O_RDWR : O_RDONLY) | O_CLOEXEC);
}

/* Returns the descriptor that the sentry is to have, or -1. */
static int open_share(const struct launch *launch, const struct shared_tree *share, int ruleset,
		      struct problem *problem)
{
	struct stat status;
	int tree = open_grant(launch, share->host, share->writable);
	if (tree < 0 || fstat(tree, &status) < 0 ||
	    !landlock_allow(ruleset, tree, S_ISDIR(status.st_mode), share->writable ? LANDLOCK_WRITE : LANDLOCK_READ)) {
		problem_set(problem, "--mount %s: %m", share->host);
		return -1;
	}
	struct statfs filesystem;
	if (fstatfs(tree, &filesystem) == 0 && filesystem.f_type == PROC_SUPER_MAGIC) {
		problem_set(problem,
			    "--mount %s: the host's /proc would lay the sentry open; copy what you need from it",
			    share->host);
		return -1;
	}
	if (S_ISDIR(status.st_mode))
		return tree;
	int file = S_ISREG(status.st_mode) ? reopen(tree, share->writable) : -1;
	if (file < 0)
		problem_set(problem, "--mount %s: %s", share->host,
			    S_ISREG(status.st_mode) ? strerror(errno) : "only a folder or a plain file can be shared");
	return file;
}

static bool send_share(const struct launch *launch, const struct shared_tree *share, int tree, struct problem *problem)
{
	struct control_mount body = {.writable = share->writable};
	struct outgoing message = {.type = CONTROL_MOUNT,
				   .body = &body,
				   .body_size = sizeof body,
				   .tail = share->guest,
				   .tail_size = strlen(share->guest)};
	return send_tree(launch, &message, tree) || problem_set(problem, "--mount %s: %m", share->host);
}

static bool enter_new_tmpfs(unsigned long flags)
{
	return mount("glovebox", WORKBENCH, "tmpfs", flags | MS_NOSUID | MS_NODEV, "mode=755") == 0 &&
	       chdir(WORKBENCH) == 0;
}

static bool send_image(const struct launch *launch, int ruleset, struct problem *problem)
{
	const struct sandbox_config *config = launch->config;
	struct control_root body = {config->root_is_image};
	AUTO_CLOSE int tree = open_grant(launch, config->root, false);
	struct statfs filesystem;
	if (tree >= 0 && fstatfs(tree, &filesystem) == 0 && filesystem.f_type == PROC_SUPER_MAGIC)
		return problem_set(problem, "--image %s: the host's /proc would lay the sentry open", config->root);
	if (tree < 0 || !landlock_allow(ruleset, tree, true, LANDLOCK_READ) ||
	    !send_tree(launch, &(struct outgoing){.type = CONTROL_ROOT, .body = &body, .body_size = sizeof body}, tree))
		return problem_set(problem, "--image: cannot hand the sandbox %s: %m", config->root);
	return world_cover_image(launch, problem);
}

static bool send_world(const struct launch *launch, int ruleset, struct problem *problem)
{
	if (launch->config->is_pod) {
		errno = -message_send(launch->monitor_end, &(struct outgoing){.type = CONTROL_ROOT});
		return !errno || problem_set(problem, "cannot hand the sandbox its files: %m");
	}
	if (launch->config->root)
		return send_image(launch, ruleset, problem);
	if (!launch->has_namespaces)
		return world_describe(launch, ruleset, problem);
	if (!enter_new_tmpfs(0))
		return problem_set(problem, "cannot mount a tmpfs for the sandbox's files: %m");
	if (!world_build(launch, problem))
		return false;
	AUTO_CLOSE int tree = detach_copy(".", false);
	if (tree < 0 && errno == ENOSYS)
		return problem_set(problem, "this kernel is too old: glovebox needs Linux 5.12 or later");
	if (tree < 0 || !landlock_allow(ruleset, tree, true, LANDLOCK_READ) ||
	    !send_tree(launch, &(struct outgoing){.type = CONTROL_ROOT}, tree))
		return problem_set(problem, "cannot hand the sandbox its files: %m");
	return true;
}

static bool enter_empty_root(struct problem *problem)
{
	if (enter_new_tmpfs(MS_RDONLY | MS_NOEXEC) && syscall(SYS_pivot_root, ".", ".") == 0 &&
	    umount2(".", MNT_DETACH) == 0 && chdir("/") == 0)
		return true;
	return problem_set(problem, "cannot give the sentry an empty root: %m");
}

bool grants_send(const struct launch *launch, int ruleset, struct problem *problem)
{
	/* Shares are opened first, while names on the host still mean what the user meant. Exec closes them. */
	const struct sandbox_config *config = launch->config;
	int trees[MAX_MOUNTS];
	for (size_t i = 0; i < config->mount_count; i++)
		if ((trees[i] = open_share(launch, &config->mounts[i], ruleset, problem)) < 0)
			return false;
	bool ok = send_world(launch, ruleset, problem);
	for (size_t i = 0; ok && i < config->mount_count; i++)
		ok = send_share(launch, &config->mounts[i], trees[i], problem);
	return ok && (!launch->has_namespaces || enter_empty_root(problem));
}

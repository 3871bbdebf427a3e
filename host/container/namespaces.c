/*
 * What an engine finds through a proxy process's pid. Podman and nerdctl copy files by entering its mount namespace or
 * by way of /proc/PID/root, as root, so it must hold nothing of the host's but the container's own trees.
 *
 * The proxy process's root is therefore the container's, with the same bind mounts. Nothing on it can be executed,
 * since that would run the image outside the sandbox. What only the sentry has (/proc, /dev, a tmpfs) is covered, so
 * that a copy fails rather than find it empty or fill a folder that the container never sees. Permissions do not stop
 * root, so the cover is the launcher's folder in /proc: once the launcher is reaped, every use of it is ESRCH.
 */
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>

#include "host/base/descriptor.h"
#include "host/container/internal.h"

#define OWN_NAMESPACES (CLONE_NEWNS | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP)

static int copy_tree(int folder, const char *path, unsigned flags)
{
	return detach_copy(folder, path, (flags & (MS_REC | MS_RDONLY)) | MS_NOEXEC);
}

static int make_cover(pid_t launcher)
{
	char path[32];
	snprintf(path, sizeof path, "/proc/%d", launcher);
	return copy_tree(AT_FDCWD, path, MS_RDONLY);
}

static bool attach(int tree, int folder, const char *path)
{
	return tree >= 0 && move_mount(tree, "", folder, path, MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH) == 0;
}

/* Every process of the namespace moves along. */
static bool make_root(int tree)
{
	return fchdir(tree) == 0 && syscall(SYS_pivot_root, ".", ".") == 0 && umount2(".", MNT_DETACH) == 0;
}

/* Such a process can mount filesystems that the host knows nothing of. */
static bool may_mount(const struct process_spec *spec)
{
	return (spec->spawn.bounding | spec->spawn.permitted) >> CAP_SYS_ADMIN & 1;
}

/* The sentry has made the mount points. One that is missing here lies under a cover or in a read-only root. */
static bool repeat_mount(const struct mount_spec *mount, int root, int bundle, pid_t launcher)
{
	AUTO_CLOSE int place =
		open_resolving(root, mount->destination, O_PATH, RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS);
	AUTO_CLOSE int tree = -1;
	struct statfs filesystem;
	struct stat status;
	if (place < 0)
		return errno == ENOENT || errno == ENOTDIR;
	if (fstatfs(place, &filesystem) < 0 || fstat(place, &status) < 0)
		return false;
	if (filesystem.f_type == PROC_SUPER_MAGIC)
		return true;
	if (mount->source)
		tree = copy_tree(bundle, mount->source, mount->settings.flags);
	else if (mount->settings.kind == POD_MOUNT_READ_ONLY)
		tree = copy_tree(place, "", MS_REC | MS_RDONLY);
	else
		tree = S_ISDIR(status.st_mode) ? make_cover(launcher) : copy_tree(AT_FDCWD, "/dev/null", MS_RDONLY);
	return attach(tree, place, "");
}

/* Returns the root, attached at workbench, or -1 if it cannot be made to match the container's. */
static int repeat_mounts(const struct container_config *config, const char *bundle, const char *workbench,
			 pid_t launcher)
{
	AUTO_CLOSE int folder = open(bundle, O_PATH | O_DIRECTORY | O_CLOEXEC);
	int root = copy_tree(folder, config->root, MS_REC | (config->create.read_only_root ? MS_RDONLY : 0));
	bool ok = attach(root, AT_FDCWD, workbench);
	for (size_t i = 0; ok && i < config->mount_count; i++)
		ok = repeat_mount(&config->mounts[i], root, folder, launcher);
	if (!ok)
		close_fd(&root);
	return root;
}

/* The guest's working folder moves without us, so ours is a cover too. */
bool namespaces_create(const struct container_config *config, const char *bundle, const char *workbench, pid_t launcher,
		       struct problem *problem)
{
	const struct pod_create *names = &config->create;
	if (unshare(OWN_NAMESPACES) < 0 || mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) < 0 ||
	    sethostname(names->host_name, strlen(names->host_name)) < 0)
		return problem_set(problem, "cannot make the container's namespaces: %m");
	AUTO_CLOSE int cover = make_cover(launcher);
	AUTO_CLOSE int root = may_mount(&config->process) ? -1 : repeat_mounts(config, bundle, workbench, launcher);
	bool ok = root >= 0 ? make_root(root) : attach(cover, AT_FDCWD, "/") && make_root(cover);
	return (ok && fchdir(cover) == 0) || problem_set(problem, "cannot leave the host's root: %m");
}

bool namespaces_join(int first, const struct process_spec *spec, pid_t launcher, struct problem *problem)
{
	AUTO_CLOSE int cover = make_cover(launcher);
	if (cover < 0)
		return problem_set(problem, "cannot leave the host's root: %m");
	if (first < 0 || setns(first, OWN_NAMESPACES | CLONE_NEWNET) < 0)
		return first < 0 || errno == ESRCH
			       ? fail_as(problem, CONTAINER_NOT_RUNNING, "cannot exec in a stopped container")
			       : problem_set(problem, "cannot enter the container's namespaces: %m");
	struct statfs root;
	bool needs_cover = may_mount(spec) && statfs("/", &root) == 0 && root.f_type != PROC_SUPER_MAGIC;
	return ((!needs_cover || (attach(cover, AT_FDCWD, "/") && make_root(cover))) && fchdir(cover) == 0) ||
	       problem_set(problem, "cannot leave the host's root: %m");
}

/*
 * Linked into the glovebox that starts a sanitized sentry. That sentry is dynamically linked, so its root needs the
 * host's libraries, read-only, and it cannot run under Landlock. It also gets our environment, for its settings.
 */
#include <fcntl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "host/confine/landlock.h"
#include "host/confine/steps.h"
#include "tests/fuzz/wrap.h"

WRAP(grants_send);
WRAP(landlock_enforce);
WRAP(execveat);

static bool enter_root_with(int libraries)
{
	int filesystem = fsopen("tmpfs", FSOPEN_CLOEXEC);
	if (fsconfig(filesystem, FSCONFIG_CMD_CREATE, NULL, NULL, 0) < 0)
		return false;
	int root = fsmount(filesystem, FSMOUNT_CLOEXEC, 0);
	return move_mount(root, "", AT_FDCWD, "/", MOVE_MOUNT_F_EMPTY_PATH) == 0 && fchdir(root) == 0 &&
	       chroot(".") == 0 && mkdir("usr", 0755) == 0 && symlink("usr/lib", "lib") == 0 &&
	       symlink("usr/lib64", "lib64") == 0 &&
	       move_mount(libraries, "", AT_FDCWD, "usr", MOVE_MOUNT_F_EMPTY_PATH) == 0;
}

bool __wrap_grants_send(const struct launch *launch, int ruleset, struct problem *problem)
{
	if (!launch->has_namespaces)
		return problem_set(problem, "the sanitized build needs user namespaces");
	struct mount_attr read_only = {.attr_set = MOUNT_ATTR_RDONLY};
	int libraries = open_tree(AT_FDCWD, "/usr", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE);
	bool ok = mount_setattr(libraries, "", AT_EMPTY_PATH | AT_RECURSIVE, &read_only, sizeof read_only) == 0 &&
		  __real_grants_send(launch, ruleset, problem) && enter_root_with(libraries);
	return ok || problem_set(problem, "cannot show the sanitized sentry its libraries: %m");
}

bool __wrap_landlock_enforce(int ruleset)
{
	return true;
}

int __wrap_execveat(int folder, const char *name, char *const arguments[], char *const environment[], int flags)
{
	return __real_execveat(folder, name, arguments, environ, flags);
}

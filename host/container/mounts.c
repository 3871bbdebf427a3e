/* Hands a container's trees to the sentry as detached mounts, which have no ".." that leads out of them. */
#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/xattr.h>

#include "host/base/descriptor.h"
#include "host/container/internal.h"

int detach_copy(int folder, const char *path, unsigned flags)
{
	int tree = open_tree(folder, path,
			     OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_EMPTY_PATH | (flags & MS_REC ? AT_RECURSIVE : 0));
	struct mount_attr limits = {
		.attr_set = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV | (flags & MS_RDONLY ? MOUNT_ATTR_RDONLY : 0) |
			    (flags & MS_NOEXEC ? MOUNT_ATTR_NOEXEC : 0),
		.propagation = MS_PRIVATE,
	};
	if (tree >= 0 && mount_setattr(tree, "", AT_EMPTY_PATH | AT_RECURSIVE, &limits, sizeof limits) < 0)
		close_fd(&tree);
	return tree;
}

/* Returns the descriptor that the sentry is to have. A tree that the host keeps read-only adds that flag. */
static int open_host_tree(int bundle, const char *path, uint32_t *flags, struct problem *problem)
{
	struct stat status;
	struct statfs filesystem;
	errno = ENOENT;
	AUTO_CLOSE int tree = *path ? detach_copy(bundle, path, *flags & ~MS_NOEXEC) : -1;
	int fd = -1;
	if (tree < 0 || fstat(tree, &status) < 0 || fstatfs(tree, &filesystem) < 0) {
		problem_set(problem, "%m");
	} else if (filesystem.f_type == PROC_SUPER_MAGIC) {
		problem_set(problem, "the host's /proc would lay the sandbox's kernel open");
	} else if (!S_ISDIR(status.st_mode) && !S_ISREG(status.st_mode)) {
		problem_set(problem, "only a folder or a plain file can be shared with a sandbox");
	} else {
		char name[32];
		*flags |= filesystem.f_flags & MS_RDONLY;
		snprintf(name, sizeof name, "/proc/self/fd/%d", tree);
		fd = S_ISDIR(status.st_mode) ? fcntl(tree, F_DUPFD_CLOEXEC, 0)
					     : open(name, (*flags & MS_RDONLY ? O_RDONLY : O_RDWR) | O_CLOEXEC);
		if (fd < 0)
			problem_set(problem, "%m");
	}
	return fd;
}

/* A pod that has gone away is no fault of the step's. */
static bool blame(struct problem *problem, const struct problem *cause, const char *step)
{
	if (cause->exit_code == CONTAINER_NOT_RUNNING)
		return fail_as(problem, CONTAINER_NOT_RUNNING, "the pod is not running");
	return problem_set(problem, "%s: %s", step, cause->line);
}

static bool send_root(struct client *client, const struct container_config *config, int bundle, struct problem *problem)
{
	struct problem cause = {0};
	struct pod_create body = config->create;
	uint32_t flags = MS_REC | (body.read_only_root ? MS_RDONLY : 0);
	AUTO_CLOSE int tree = open_host_tree(bundle, config->root, &flags, &cause);
	struct stat status;
	if (tree < 0 || fstat(tree, &status) < 0 || !S_ISDIR(status.st_mode))
		return problem_set(problem, "root.path: %s: %s", config->root,
				   tree < 0 ? cause.line : "it is not a folder");
	body.read_only_root = flags & MS_RDONLY;
	struct outgoing request = {REQUEST_CREATE, .body = &body, .body_size = sizeof body, .fds = &tree,
				   .fd_count = 1};
	client->owner = client_request(client, &request, &cause);
	return client->owner >= 0 || blame(problem, &cause, "the pod refused the container");
}

static bool send_mount(struct client *client, const struct mount_spec *mount, int bundle, struct problem *problem)
{
	struct problem cause = {0};
	struct pod_mount body = mount->settings;
	AUTO_CLOSE int tree = mount->source ? open_host_tree(bundle, mount->source, &body.flags, &cause) : -1;
	struct outgoing request = {
		REQUEST_MOUNT, 0, &body, mount->destination, sizeof body, strlen(mount->destination), &tree, tree >= 0};
	if (!cause.exit_code && client_call(client, &request, &cause)) {
		/* Docker asks for this unbidden, as for -v /:/host, so it cannot be refused. */
		if (mount->source && body.flags & MS_SLAVE)
			tell_user(
				"%.300s will not show what the host mounts there later; restart the container for that",
				mount->destination);
		return true;
	}
	char step[sizeof cause.line];
	snprintf(step, sizeof step, "error mounting \"%.300s\" to rootfs at \"%.300s\"",
		 mount->source ?: "a filesystem", mount->destination);
	return blame(problem, &cause, step);
}

static bool send_sysctl(struct client *client, const char *name, const char *value, struct problem *problem)
{
	struct problem cause = {0};
	char line[sizeof cause.line];
	if (snprintf(line, sizeof line, "%s=%s", name, value) >= sizeof line)
		return problem_set(problem, "linux.sysctl.%.200s: it is too long", name);
	if (client_call(client, &(struct outgoing){REQUEST_SYSCTL, .tail = line, .tail_size = strlen(line)}, &cause))
		return true;
	snprintf(line, sizeof line, "linux.sysctl.%s", name);
	return blame(problem, &cause, line);
}

static bool send_seccomp(struct client *client, struct fields profile, struct problem *problem)
{
	struct problem cause = {0};
	profile.problem = problem;
	AUTO_CLOSE int program = config_compile_seccomp(&profile);
	return program >= 0 &&
	       (client_call(client, &(struct outgoing){REQUEST_SECCOMP, .fds = &program, .fd_count = 1}, &cause) ||
		blame(problem, &cause, "linux.seccomp"));
}

/* Root has them anyway. Only the first program is looked at, since a search of the whole root would slow each start. */
static void warn_of_file_capabilities(const struct container_config *config, int bundle)
{
	const struct process_spec *process = &config->process;
	if (!process->spawn.uid)
		return;
	const char *program = json_string_value(json_array_get(process->arguments, 0)), *search = "";
	for (size_t i = 0; !strchr(program, '/') && i < json_array_size(process->environment); i++) {
		const char *variable = json_string_value(json_array_get(process->environment, i));
		if (strncmp(variable, "PATH=", 5) == 0)
			search = variable + 5;
	}
	AUTO_CLOSE int root = openat(bundle, config->root, O_PATH | O_DIRECTORY | O_CLOEXEC);
	for (const char *folder = search, *end; folder; folder = *end ? end + 1 : NULL) {
		end = strchrnul(folder, ':');
		char path[PATH_MAX];
		snprintf(path, sizeof path, "%s/%.*s/%s", *program == '/' || *folder == '/' ? "" : process->workdir,
			 (int)(end - folder), folder, program);
		AUTO_CLOSE int file = open_resolving(root, path, O_PATH, RESOLVE_IN_ROOT | RESOLVE_NO_MAGICLINKS);
		if (file < 0)
			continue;
		snprintf(path, sizeof path, "/proc/self/fd/%d", file);
		if (getxattr(path, "security.capability", NULL, 0) > 0)
			tell_user("%.300s will not get its file capabilities; run it as root if it needs them",
				  program);
		return;
	}
}

bool create_in_sentry(struct client *client, const struct container_config *config, const char *bundle,
		      struct problem *problem)
{
	AUTO_CLOSE int folder = open(bundle, O_PATH | O_DIRECTORY | O_CLOEXEC);
	bool ok = send_root(client, config, folder, problem);
	for (size_t i = 0; ok && i < config->mount_count; i++)
		ok = send_mount(client, &config->mounts[i], folder, problem);
	if (ok)
		warn_of_file_capabilities(config, folder);
	if (ok && config->selinux_label)
		tell_user("the SELinux label %.300s is not applied; turn labels off for this container to silence this",
			  config->selinux_label);
	const char *name;
	json_t *value;
	json_object_foreach(config->sysctls, name, value)
	{
		ok = ok && send_sysctl(client, name, json_string_value(value), problem);
	}
	return ok && (!json_object_size(config->seccomp.object) || send_seccomp(client, config->seccomp, problem));
}

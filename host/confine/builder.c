/* The default world is made of mounts on a tmpfs, or where nothing may be mounted, by the sentry in its memory. */
#include "host/confine/builder.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "host/base/descriptor.h"
#include "host/confine/landlock.h"
#include "host/confine/steps.h"
#include "lib/message.h"

static bool make_leaf(const char *path, bool is_folder)
{
	return (is_folder ? mkdir(path, 0755) : mknod(path, S_IFREG | 0644, 0)) == 0;
}

static bool make_empty(const char *path, bool is_folder)
{
	return make_leaf(path, is_folder) || (make_parent_folders(path, 0755) && make_leaf(path, is_folder));
}

static bool write_file(const struct builder *builder, const char *path, const char *contents)
{
	int flags = O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC;
	AUTO_CLOSE int fd = open(path + 1, flags, 0644);
	if (fd < 0 && make_parent_folders(path + 1, 0755))
		fd = open(path + 1, flags, 0644);
	return fd >= 0 && write_all(fd, contents, strlen(contents));
}

static bool make_link(const struct builder *builder, const char *path, const char *target)
{
	return symlink(target, path + 1) == 0 ||
	       (make_parent_folders(path + 1, 0755) && symlink(target, path + 1) == 0);
}

static bool bind_mount(const struct builder *builder, const char *path, bool is_folder)
{
	return make_empty(path + 1, is_folder) && mount(path, path + 1, NULL, MS_BIND | MS_REC, NULL) == 0;
}

static bool attach(const struct builder *builder, const struct public_tree *tree)
{
	if (tree->target)
		return make_link(builder, tree->path, tree->target);
	if (tree->fd < 0)
		return bind_mount(builder, tree->path, tree->is_folder);
	return make_empty(tree->path + 1, true) &&
	       move_mount(tree->fd, "", AT_FDCWD, tree->path + 1, MOVE_MOUNT_F_EMPTY_PATH) == 0;
}

bool world_build(const struct launch *launch, struct problem *problem)
{
	const struct builder builder = {launch, -1, write_file, make_link, bind_mount};
	if (!world_lay_out_made_up(&builder, problem))
		return false;
	for (const struct public_tree *tree = launch->public_trees; tree; tree = tree->next)
		if (!attach(&builder, tree))
			return problem_set(problem, "cannot show %s in the sandbox: %m", tree->path);
	return launch->public_trees || world_lay_out_host(&builder, problem);
}

static bool send_node(const struct builder *builder, enum node_kind kind, const char *path, const char *text)
{
	struct control_node body = {kind, strlen(path)};
	AUTO_TEXT struct text tail = {0};
	text_printf(&tail, "%s%s", path, text);
	struct outgoing message = {CONTROL_NODE, 0, &body, tail.bytes, sizeof body, tail.size};
	errno = tail.failed ? ENOMEM : -message_send(builder->launch->monitor_end, &message);
	return errno == 0;
}

static bool send_file(const struct builder *builder, const char *path, const char *contents)
{
	return send_node(builder, NODE_FILE, path, contents);
}

static bool send_link(const struct builder *builder, const char *path, const char *target)
{
	return send_node(builder, NODE_LINK, path, target);
}

/* The sentry opens it by name. A user may have only so many descriptors in flight, however many sandboxes start. */
static bool send_host_path(const struct builder *builder, const char *path, bool is_folder)
{
	AUTO_CLOSE int tree = open(path, O_PATH | O_CLOEXEC);
	return tree >= 0 && landlock_allow(builder->ruleset, tree, is_folder, LANDLOCK_READ) &&
	       send_node(builder, is_folder ? NODE_HOST_DIRECTORY : NODE_HOST_FILE, path, "");
}

bool world_describe(const struct launch *launch, int ruleset, struct problem *problem)
{
	int error = message_send(launch->monitor_end, &(struct outgoing){.type = CONTROL_ROOT});
	if (error)
		return problem_set(problem, "cannot hand the sandbox its files: %s", strerror(-error));
	const struct builder builder = {launch, ruleset, send_file, send_link, send_host_path};
	return world_lay_out_made_up(&builder, problem) && world_lay_out_host(&builder, problem);
}

static bool send_cover(const struct builder *builder, const char *path, const char *contents)
{
	return send_node(builder, NODE_COVER, path, contents);
}

bool world_cover_image(const struct launch *launch, struct problem *problem)
{
	return world_lay_out_network(&(struct builder){launch, -1, send_cover}) ||
	       problem_set(problem, "cannot make the sandbox's /etc: %m");
}

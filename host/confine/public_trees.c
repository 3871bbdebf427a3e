/*
 * A sentry that root starts with --mount keeps root's identity and its power over file permissions, which must not
 * extend to the default world. So the world's folders are idmapped mounts in which no file's owner or group has a
 * number. Linux applies only the bits for "other" to such a file, whatever capabilities the caller has.
 *
 * Only the host's root may make these mounts, so the monitor does, and the child inherits them.
 */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <unistd.h>

#include "host/confine/builder.h"
#include "host/confine/steps.h"
#include "host/descriptor.h"
#include "lib/util.h"

struct public_tree {
	struct public_tree *next;
	int fd;
	char path[];
};

struct mapper {
	struct builder builder;
	struct launch *launch;
	int id_map;
};

static bool pass_over(const struct builder *builder, const char *path, const char *text)
{
	return true;
}

/* A lone file needs no map, since it is shown only if everyone may read it. */
static bool map_tree(const struct builder *builder, const char *path, bool is_folder)
{
	if (!is_folder)
		return true;
	const struct mapper *mapper = container_of(builder, const struct mapper, builder);
	struct mount_attr change = {
		.attr_set = MOUNT_ATTR_IDMAP, .propagation = MS_PRIVATE, .userns_fd = mapper->id_map};
	struct public_tree *tree = malloc(sizeof *tree + strlen(path) + 1);
	int fd = tree ? open_tree(AT_FDCWD, path, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE) : -1;
	if (fd < 0 || mount_setattr(fd, "", AT_EMPTY_PATH | AT_RECURSIVE, &change, sizeof change) < 0) {
		close_fd(&fd);
		free(tree);
		mapper->launch->enforces_public_root = false;
		return true;
	}
	*tree = (struct public_tree){mapper->launch->public_trees, fd};
	memcpy(tree->path, path, strlen(path) + 1);
	mapper->launch->public_trees = tree;
	return true;
}

void public_trees_open(struct launch *launch)
{
	AUTO_CLOSE int id_map = identity_open_empty_map();
	struct mapper mapper = {{launch, -1, pass_over, pass_over, map_tree}, launch, id_map};
	launch->enforces_public_root = id_map >= 0;
	if (id_map >= 0 && !world_lay_out(&mapper.builder, &(struct problem){0}))
		launch->enforces_public_root = false;
}

int public_trees_find(const struct launch *launch, const char *path)
{
	const struct public_tree *tree = launch->public_trees;
	while (tree && strcmp(tree->path, path) != 0)
		tree = tree->next;
	return tree ? tree->fd : -1;
}

void public_trees_close(struct launch *launch)
{
	for (struct public_tree *tree; (tree = launch->public_trees); free(tree)) {
		launch->public_trees = tree->next;
		close(tree->fd);
	}
}

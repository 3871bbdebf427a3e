/*
 * A sentry that root starts with --mount keeps root's identity and its power over file permissions, which must not
 * extend to the default world. So the world's folders are idmapped mounts in which no file's owner or group has a
 * number. Linux applies only the bits for "other" to such a file, whatever capabilities the caller has.
 *
 * Only the host's root may make these mounts, so the monitor does, and the child inherits them. It lists the rest of
 * what the world shows as well, so that the child need not search again and cannot find a folder that has no map.
 */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <unistd.h>

#include "host/base/descriptor.h"
#include "host/confine/builder.h"
#include "host/confine/steps.h"
#include "lib/util.h"

struct mapper {
	struct builder builder;
	struct launch *launch;
	struct public_tree **end;
	int id_map;
};

static struct public_tree *add_tree(const struct builder *builder, const char *path, const char *target)
{
	struct mapper *mapper = container_of(builder, struct mapper, builder);
	struct public_tree *tree = malloc(sizeof *tree + strlen(path) + strlen(target ?: "") + 2);
	if (!tree)
		return NULL;
	*tree = (struct public_tree){.fd = -1};
	char *rest = stpcpy(tree->path, path) + 1;
	tree->target = target ? memcpy(rest, target, strlen(target) + 1) : NULL;
	*mapper->end = tree;
	mapper->end = &tree->next;
	return tree;
}

static bool add_link(const struct builder *builder, const char *path, const char *target)
{
	return add_tree(builder, path, target);
}

/* A lone file needs no map, since it is shown only if everyone may read it. */
static bool map_tree(const struct builder *builder, const char *path, bool is_folder)
{
	struct public_tree *tree = add_tree(builder, path, NULL);
	if (!tree || !is_folder)
		return tree;
	const struct mapper *mapper = container_of(builder, const struct mapper, builder);
	struct mount_attr change = {
		.attr_set = MOUNT_ATTR_IDMAP, .propagation = MS_PRIVATE, .userns_fd = mapper->id_map};
	tree->is_folder = true;
	tree->fd = open_tree(AT_FDCWD, path, OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE);
	if (tree->fd < 0 || mount_setattr(tree->fd, "", AT_EMPTY_PATH | AT_RECURSIVE, &change, sizeof change) < 0) {
		close_fd(&tree->fd);
		mapper->launch->enforces_public_root = false;
	}
	return true;
}

bool public_trees_open(struct launch *launch, struct problem *problem)
{
	AUTO_CLOSE int id_map = identity_open_empty_map();
	struct mapper mapper = {{launch, -1, NULL, add_link, map_tree}, launch, &launch->public_trees, id_map};
	launch->enforces_public_root = id_map >= 0;
	return id_map < 0 || world_lay_out_host(&mapper.builder, problem);
}

void public_trees_close(struct launch *launch)
{
	for (struct public_tree *tree; (tree = launch->public_trees); free(tree)) {
		launch->public_trees = tree->next;
		close_fd(&tree->fd);
	}
}

/* Builds a container's tree of mounts. */
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>

#include "fs/dev/devices.h"
#include "fs/hostfs/hostfs.h"
#include "fs/memfs/memfs.h"
#include "fs/root/rootfs.h"
#include "kernel/caller.h"
#include "runtime/charge.h"
#include "sentry/control/container.h"
#include "sentry/procfs/procfs.h"
#include "sentry/task/acting.h"

enum { DIRECTORY_MODE = 0755, SHARED_DIRECTORY_MODE = 01777, MAX_DANGLING_LINKS = 8 };

/* A host directory or file is one filesystem however many containers mount it, so its FIFOs and sockets meet. */
struct shared_tree {
	dev_t device;
	ino_t ino;
	bool is_recursive;
	struct mount *anchor; /* never attached */
	struct list link;
};

static struct list shared_trees = LIST_INIT(shared_trees);

/* From here to leave_root, absolute paths are the container's. */
static int enter_root(struct container *container, struct acting_credentials *acting)
{
	*acting = (struct acting_credentials){caller_cred(), fs_context_create(container->mounts)};
	if (!acting->fs)
		return -ENOMEM;
	acting->fs->umask = 0;
	act_as(acting);
	return 0;
}

static void leave_root(struct acting_credentials *acting)
{
	act_as(NULL);
	fs_context_put(acting->fs);
}

#define AUTO_LEAVE __attribute__((cleanup(leave_root)))

/* As with runc, the host sees the owners and the setuid and setgid bits that a container sets. */
static int share_host_tree(int fd, bool writable, struct mount **mount)
{
	int error = hostfs_create(fd, writable, OWNERS_REAL, mount);
	if (!error)
		(*mount)->sb->keep_set_id_bits = container_keep_set_id_bits;
	return error;
}

/* A read-only root is read-only on the host too, so its mount points are made in a layer of memory above it. */
int root_create(struct container *container, int fd)
{
	struct mount *root = NULL;
	bool is_layered = container->has_read_only_root;
	int error = is_layered ? memfs_create(DIRECTORY_MODE, 0, &root) : share_host_tree(fd, true, &root);
	if (!error) {
		root->flags = 0;
		container->mounts = mount_namespace_create(root);
		mount_put(root);
		error = container->mounts ? 0 : -ENOMEM;
	}
	if (!is_layered)
		return error;
	AUTO_LEAVE struct acting_credentials acting = {0};
	if (error || (error = enter_root(container, &acting))) {
		close(fd);
		return error;
	}
	return rootfs_graft_with_owners("/", fd);
}

static struct shared_tree *find_tree(const struct stat *status, bool is_recursive)
{
	list_for_each (tree, &shared_trees, struct shared_tree, link)
		if (tree->device == status->st_dev && tree->ino == status->st_ino && tree->is_recursive == is_recursive)
			return tree;
	return NULL;
}

static int share_tree(int fd, unsigned flags, struct superblock **sb)
{
	struct stat status;
	bool writable = !(flags & MS_RDONLY);
	int error = fstatat(fd, "", &status, AT_EMPTY_PATH) < 0 ? -errno : 0;
	struct shared_tree *tree = error ? NULL : find_tree(&status, flags & MS_REC);
	if (tree) {
		*sb = tree->anchor->sb;
		if (writable && (*sb)->read_only)
			return hostfs_allow_writing(*sb, fd);
	}
	if (error || tree || !(tree = heap_alloc(sizeof *tree))) {
		close(fd);
		return error ?: tree ? 0 : -ENOMEM;
	}
	*tree = (struct shared_tree){status.st_dev, status.st_ino, flags & MS_REC};
	if ((error = share_host_tree(fd, writable, &tree->anchor))) {
		heap_free(tree);
		return error;
	}
	list_append(&shared_trees, &tree->link);
	*sb = tree->anchor->sb;
	return 0;
}

void root_forget_unused_trees(void)
{
	list_for_each (tree, &shared_trees, struct shared_tree, link) {
		if (tree->anchor->sb->mounts > 1)
			continue;
		list_remove(&tree->link);
		mount_put(tree->anchor);
		heap_free(tree);
	}
}

static int show(const char *path, struct dentry *top, unsigned flags)
{
	struct mount *mount = mount_create(top, flags | (top->inode->sb->read_only ? MOUNT_READ_ONLY : 0));
	return mount ? rootfs_attach(path, mount) : -ENOMEM;
}

static int mount_host(const char *path, int fd, unsigned flags)
{
	struct superblock *sb = NULL;
	return share_tree(fd, flags, &sb) ?: show(path, sb->root, mount_flags_from(flags) | MOUNT_NODEV);
}

/* Shows what the sentry made for itself at boot. */
static int mount_from_world(const char *path, const char *world_path, unsigned flags)
{
	struct mount *root = sandbox_world.mounts->root;
	AUTO_PATH struct path found = {0};
	return vfs_lookup(&(struct path){root, root->root}, world_path, 0, &found) ?: show(path, found.dentry, flags);
}

static int mount_memory(const char *path, const struct pod_mount *settings)
{
	AUTO_PATH struct path covered = {0}, top = {0};
	uint32_t mode =
		vfs_lookup(NULL, path, LOOKUP_FOLLOW, &covered) ? SHARED_DIRECTORY_MODE : path_inode(&covered)->mode;
	int error = rootfs_mount_memory(path, (settings->has_mode ? settings->mode : mode) & ALLPERMS, 0)
			    ?: vfs_lookup(NULL, path, LOOKUP_FOLLOW, &top);
	if (error)
		return error;
	path_inode(&top)->uid = settings->uid;
	path_inode(&top)->gid = settings->gid;
	memfs_set_size(top.mount->sb, settings->size);
	error = strcmp(path, "/dev") == 0 ? devices_populate(&top) : 0;
	top.mount->flags = mount_flags_from(settings->flags);
	return error;
}

static int mount_proc(const char *path, unsigned flags)
{
	AUTO_PATH struct path top = {0};
	int error = procfs_mount(path) ?: vfs_lookup(NULL, path, LOOKUP_FOLLOW, &top);
	if (!error)
		top.mount->flags |= flags;
	return error;
}

static int guard(const char *path, bool masks)
{
	AUTO_PATH struct path place = {0};
	int error = vfs_lookup(NULL, path, LOOKUP_FOLLOW, &place);
	if (error)
		return error == -ENOENT || error == -ENOTDIR ? 0 : error;
	if (masks && S_ISDIR(path_inode(&place)->mode))
		return rootfs_mount_memory(path, DIRECTORY_MODE, MOUNT_READ_ONLY);
	if (masks) /* Every container has this same node, so none may change its mode. */
		return mount_from_world(path, "dev/null", MOUNT_READ_ONLY);
	if (!(error = mount_bind(&place, &place, true)))
		mount_covering(&place)->flags |= MOUNT_READ_ONLY;
	return error;
}

/* Images have links such as /etc/resolv.conf that lead nowhere yet. The mount point is made where they lead. */
static void follow_dangling_links(char path[PATH_MAX])
{
	for (int count = 0; count < MAX_DANGLING_LINKS; count++) {
		AUTO_PATH struct path found = {0};
		AUTO_TEXT struct text target = {0};
		if (vfs_lookup(NULL, path, LOOKUP_FOLLOW, &found) != -ENOENT || vfs_lookup(NULL, path, 0, &found) ||
		    vfs_readlink(&found, &target) || !target.size)
			return;
		const char *slash = strrchr(path, '/');
		size_t kept = target.bytes[0] == '/' || !slash ? 0 : slash + 1 - path;
		if (kept + target.size >= PATH_MAX)
			return;
		memcpy(path + kept, target.bytes, target.size + 1);
	}
}

static int mount_other(const char *path, const struct pod_mount *settings)
{
	unsigned flags = mount_flags_from(settings->flags);
	switch (settings->kind) {
	case POD_MOUNT_TMPFS:
		return mount_memory(path, settings);
	case POD_MOUNT_PROC:
		return mount_proc(path, flags);
	case POD_MOUNT_SYSFS:
		return mount_from_world(path, "sys", flags);
	case POD_MOUNT_CGROUP:
		return mount_from_world(path, "sys/fs/cgroup", flags);
	case POD_MOUNT_DEVPTS:
		return mount_from_world(path, "dev/pts", flags);
	case POD_MOUNT_MQUEUE: /* Queues are in no filesystem, so this one stays empty. */
		return rootfs_mount_memory(path, SHARED_DIRECTORY_MODE, flags | MOUNT_READ_ONLY);
	case POD_MOUNT_MASK:
	case POD_MOUNT_READ_ONLY:
		return guard(path, settings->kind == POD_MOUNT_MASK);
	default:
		return -EINVAL;
	}
}

int root_mount(struct container *container, const struct pod_mount *settings, const char *path, int fd)
{
	AUTO_LEAVE struct acting_credentials acting = {0};
	int error = (fd >= 0) == (settings->kind == POD_MOUNT_HOST) ? enter_root(container, &acting) : -EINVAL;
	if (error) {
		if (fd >= 0)
			close(fd);
		return error;
	}
	char place[PATH_MAX];
	snprintf(place, sizeof place, "%s", path);
	follow_dangling_links(place);
	return fd >= 0 ? mount_host(place, fd, settings->flags) : mount_other(place, settings);
}

int root_show_console(struct container *container, const struct file *terminal)
{
	AUTO_LEAVE struct acting_credentials acting = {0};
	return enter_root(container, &acting)
		       ?: show("/dev/console", terminal->path.dentry, MOUNT_NOSUID | MOUNT_NOEXEC);
}

int root_seal(struct container *container, const char *working_directory)
{
	AUTO_LEAVE struct acting_credentials acting = {0};
	AUTO_PATH struct path found = {0};
	int error = enter_root(container, &acting);
	if (!error && vfs_lookup(NULL, working_directory, LOOKUP_FOLLOW, &found) == -ENOENT)
		error = rootfs_add_directory(working_directory, DIRECTORY_MODE);
	if (container->has_read_only_root) {
		container->mounts->root->flags |= MOUNT_READ_ONLY;
		container->mounts->root->sb->read_only = true;
	}
	return error;
}

#include "fs/root/rootfs.h"

#include <linux/magic.h>
#include <string.h>

#include "fs/hostfs/hostfs.h"
#include "fs/memfs/image.h"
#include "fs/vfs/walk.h"

enum { DIRECTORY_MODE = 0755, FILE_MODE = 0644 };

int rootfs_create(struct mount_namespace **namespace)
{
	struct mount *root;
	int error = memfs_create(DIRECTORY_MODE, 0, &root);
	if (error)
		return error;
	*namespace = mount_namespace_create(root);
	if (*namespace)
		vfs_offer_first_root(root);
	mount_put(root);
	return *namespace ? 0 : -ENOMEM;
}

void rootfs_set_owners(uint32_t host_uid, uint32_t host_gid, uint32_t guest_uid, uint32_t guest_gid)
{
	host_tree_set_owners(host_uid, host_gid, guest_uid, guest_gid);
}

void rootfs_set_descriptor_budget(uint32_t count)
{
	host_node_set_budget(count);
}

int rootfs_make_parents(const char *path)
{
	char prefix[PATH_MAX];
	if (strlen(path) >= sizeof prefix)
		return -ENAMETOOLONG;
	for (size_t i = 0; path[i]; i++) {
		prefix[i] = '\0';
		bool ends_parent = i && path[i] == '/' && path[i + strspn(path + i, "/")];
		int error = ends_parent ? vfs_mkdir(NULL, prefix, DIRECTORY_MODE) : 0;
		if (error && error != -EEXIST)
			return error;
		prefix[i] = path[i];
	}
	return 0;
}

/* Finds path, making an empty directory or file there if need be. */
static int provide(const char *path, bool is_directory, struct path *found)
{
	int error = vfs_lookup(NULL, path, LOOKUP_FOLLOW, found);
	if (error != -ENOENT)
		return error;
	error = rootfs_make_parents(path);
	if (!error)
		error = is_directory ? vfs_mkdir(NULL, path, DIRECTORY_MODE)
				     : vfs_mknod(NULL, path, S_IFREG | FILE_MODE, 0, NULL);
	return error ?: vfs_lookup(NULL, path, LOOKUP_FOLLOW, found);
}

static int graft(const char *path, bool is_directory, int host_fd, enum host_owners owners)
{
	AUTO_PATH struct path place = {0};
	int error = provide(path, is_directory, &place);
	if (error)
		close(host_fd);
	return error ?: lower_graft(place.dentry, host_fd, owners);
}

int rootfs_graft(const char *path, int host_fd)
{
	return graft(path, true, host_fd, OWNERS_ROOT);
}

int rootfs_graft_with_owners(const char *path, int host_fd)
{
	return graft(path, true, host_fd, OWNERS_REAL);
}

int rootfs_graft_public(const char *path, bool is_directory, int host_fd)
{
	AUTO_PATH struct path place = {0};
	int error = graft(path, is_directory, host_fd, OWNERS_ROOT) ?: provide(path, is_directory, &place);
	if (!error)
		memfs_inode(path_inode(&place))->origin->node->is_public_only = true;
	return error;
}

int rootfs_graft_image(const char *path, int host_fd)
{
	AUTO_PATH struct path place = {0};
	int error = graft(path, true, host_fd, OWNERS_ROOT) ?: provide(path, true, &place);
	return error ?: image_layer_adopt(memfs_inode(path_inode(&place)));
}

static int cover(const struct path *place, struct mount *holder, const char *name, const char *contents)
{
	AUTO_FILE struct file *file = NULL;
	int error = vfs_open(&(struct path){holder, holder->root}, name, O_WRONLY | O_CREAT, FILE_MODE, &file);
	ssize_t size = (ssize_t)strlen(contents);
	if (error || file_write_at(file, contents, size, 0) != size)
		return error ?: -ENOSPC;
	struct mount *mount = mount_create(file->path.dentry, MOUNT_NOSUID | MOUNT_NODEV);
	error = mount ? mount_attach(mount, place) : -ENOMEM;
	mount_put(mount);
	return error;
}

int rootfs_cover_file(const char *path, const char *contents)
{
	AUTO_PATH struct path place = {0};
	struct mount *holder = NULL;
	int error = vfs_lookup(NULL, path, 0, &place) ? provide(path, false, &place) : 0;
	error = error ?: memfs_create(DIRECTORY_MODE, 0, &holder) ?: cover(&place, holder, basename(path), contents);
	mount_put(holder);
	return error;
}

int rootfs_attach(const char *path, struct mount *mount)
{
	AUTO_PATH struct path place = {0};
	int error = provide(path, S_ISDIR(mount->root->inode->mode), &place);
	if (!error)
		error = path_equal(&place, &vfs_context()->root) ? -EBUSY : mount_attach(mount, &place);
	if (!error)
		mount->is_locked = place.mount->sb->magic == HOSTFS_SUPER_MAGIC;
	mount_put(mount);
	return error;
}

int rootfs_mount_host(const char *path, int host_fd, bool writable)
{
	struct mount *mount = NULL;
	return hostfs_create(host_fd, writable, OWNERS_GUEST, &mount) ?: rootfs_attach(path, mount);
}

int rootfs_mount_memory(const char *path, uint32_t mode, unsigned mount_flags)
{
	struct mount *mount = NULL;
	return memfs_create(mode, mount_flags, &mount) ?: rootfs_attach(path, mount);
}

int rootfs_mount(const char *path, struct superblock *sb, unsigned mount_flags)
{
	refcount_get_from_zero(&sb->mounts); /* Its maker keeps it, whatever the guest unmounts. */
	sb->read_only = mount_flags & MOUNT_READ_ONLY;
	struct mount *mount = mount_create(sb->root, mount_flags);
	return mount ? rootfs_attach(path, mount) : -ENOMEM;
}

int rootfs_add_directory(const char *path, uint32_t mode)
{
	AUTO_PATH struct path place = {0};
	int error = provide(path, true, &place);
	if (error)
		return error;
	if (!S_ISDIR(path_inode(&place)->mode))
		return -ENOTDIR;
	return vfs_setattr(&place, &(struct attributes){.set = ATTR_MODE, .mode = mode});
}

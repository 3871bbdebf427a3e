#include "fs/rootfs.h"

#include <linux/magic.h>
#include <string.h>

#include "fs/hostfs/hostfs.h"
#include "fs/memfs/internal.h"
#include "fs/vfs/walk.h"

enum { FOLDER_MODE = 0755, FILE_MODE = 0644 };

int rootfs_create(struct mount_namespace **namespace)
{
	struct mount *root;
	int error = memfs_create(FOLDER_MODE, 0, &root);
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

static int make_parents(const char *path)
{
	char prefix[PATH_MAX];
	if (strlen(path) >= sizeof prefix)
		return -ENAMETOOLONG;
	for (size_t i = 0; path[i]; i++) {
		prefix[i] = '\0';
		bool ends_parent = i && path[i] == '/' && path[i + strspn(path + i, "/")];
		int error = ends_parent ? vfs_mkdir(NULL, prefix, FOLDER_MODE) : 0;
		if (error && error != -EEXIST)
			return error;
		prefix[i] = path[i];
	}
	return 0;
}

/* Finds path, making an empty folder or file there if need be. */
static int provide(const char *path, bool is_folder, struct path *found)
{
	int error = vfs_lookup(NULL, path, LOOKUP_FOLLOW, found);
	if (error != -ENOENT)
		return error;
	error = make_parents(path);
	if (!error)
		error = is_folder ? vfs_mkdir(NULL, path, FOLDER_MODE)
				  : vfs_mknod(NULL, path, S_IFREG | FILE_MODE, 0, NULL);
	return error ?: vfs_lookup(NULL, path, LOOKUP_FOLLOW, found);
}

/* Makes way for a new file, since an image may have one of that name. */
static int vacate(const char *path)
{
	int error = vfs_unlink(NULL, path);
	return error == -ENOENT ? make_parents(path) : error;
}

static int set_mode(const struct path *path, uint32_t mode)
{
	if ((path_inode(path)->mode & ALLPERMS) == mode)
		return 0;
	return vfs_setattr(path, &(struct attributes){.set = ATTR_MODE, .mode = mode});
}

int rootfs_graft(const char *path, int host_fd, enum graft_owner owner)
{
	struct stat status;
	AUTO_PATH struct path place = {0};
	int error = (int)host_result(fstatat(host_fd, "", &status, AT_EMPTY_PATH));
	if (!error && !S_ISDIR(status.st_mode))
		error = vacate(path);
	error = error ?: provide(path, S_ISDIR(status.st_mode), &place);
	if (error) {
		close(host_fd);
		return error;
	}
	return lower_graft(place.dentry, host_fd, owner == GRAFT_GUEST_OWNS ? OWNERS_ALL_GUEST : OWNERS_AS_ON_HOST);
}

/* Takes the mount over. */
static int attach(const char *path, struct mount *mount)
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
	return hostfs_create(host_fd, writable, &mount) ?: attach(path, mount);
}

int rootfs_mount_memory(const char *path, uint32_t mode, unsigned mount_flags)
{
	struct mount *mount = NULL;
	return memfs_create(mode, mount_flags, &mount) ?: attach(path, mount);
}

int rootfs_mount(const char *path, struct superblock *sb, unsigned mount_flags)
{
	sb->mounts++; /* Its maker keeps it, whatever the guest unmounts. */
	sb->read_only = mount_flags & MOUNT_READ_ONLY;
	struct mount *mount = mount_create(sb->root, mount_flags);
	return mount ? attach(path, mount) : -ENOMEM;
}

int rootfs_add_folder(const char *path, uint32_t mode)
{
	AUTO_PATH struct path place = {0};
	int error = provide(path, true, &place);
	if (error)
		return error;
	return S_ISDIR(path_inode(&place)->mode) ? set_mode(&place, mode) : -ENOTDIR;
}

int rootfs_add_file(const char *path, uint32_t mode, const void *bytes, size_t size)
{
	AUTO_FILE struct file *file = NULL;
	int error = vacate(path) ?: vfs_open(NULL, path, O_WRONLY | O_CREAT | O_EXCL, mode, &file);
	if (error)
		return error;
	ssize_t written = file_write_at(file, bytes, size, 0);
	return written < 0 ? (int)written : written < size ? -ENOSPC : set_mode(&file->path, mode);
}

int rootfs_add_symlink(const char *path, const char *target)
{
	return vacate(path) ?: vfs_symlink(NULL, path, target);
}

int rootfs_add_device(const char *path, uint32_t mode, dev_t device)
{
	AUTO_PATH struct path made = {0};
	return vacate(path) ?: vfs_mknod(NULL, path, S_IFCHR | mode, device, &made) ?: set_mode(&made, mode);
}

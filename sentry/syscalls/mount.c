/* Mounting and unmounting within the sandbox: new in-memory filesystems, and further views of what it has. */
#include <linux/capability.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>

#include "fs/memfs/memfs.h"
#include "kernel/caller.h"
#include "lib/mount_options.h"
#include "lib/units.h"
#include "runtime/charge.h"
#include "sentry/mm/mm.h"
#include "sentry/syscalls/paths.h"
#include "sentry/syscalls/syscall.h"
#include "sentry/task/task.h"

enum { TYPE_BYTES = 64, OPTION_BYTES = 512 };

struct memory_options {
	uint64_t size, mode, uid, gid;
};

static bool parse_number(const char *text, int base, uint64_t most, uint64_t *number)
{
	char *end;
	*number = strtoull(text, &end, base);
	return end != text && !*end && *number <= most;
}

static bool parse_memory_option(char *option, struct memory_options *options)
{
	const char *name = strsep(&option, "="), *value = option ?: "";
	if (strcmp(name, "size") == 0)
		return parse_tmpfs_size(value, charge_usage()->limit, &options->size);
	if (strcmp(name, "mode") == 0)
		return parse_number(value, 8, ALLPERMS, &options->mode);
	if (strcmp(name, "uid") == 0 || strcmp(name, "gid") == 0)
		return parse_number(value, 10, UINT32_MAX - 1, *name == 'u' ? &options->uid : &options->gid);
	if (*name)
		note_unsupported("tmpfs option %.32s", name);
	return !*name;
}

static int import_options(struct task *t, const char *type, gaddr_t address, struct memory_options *options)
{
	char text[OPTION_BYTES] = "";
	ssize_t length = address.va ? copy_string_in(t->mm, text, address, sizeof text) : 0;
	if (length < 0)
		return length == -EFAULT ? -EFAULT : -EINVAL;
	for (char *rest = text; rest;) {
		char *option = strsep(&rest, ",");
		if (strcmp(type, "tmpfs") == 0) {
			if (!parse_memory_option(option, options))
				return -EINVAL;
		} else if (*option && !mount_option_holds(type, option)) {
			note_unsupported("%.16s option %.32s", type, option);
			return -EINVAL;
		}
	}
	return 0;
}

static int create_memory(struct task *t, unsigned flags, gaddr_t data, struct mount **mount)
{
	struct memory_options options = {.mode = S_ISVTX | ACCESSPERMS, .uid = t->cred->fsuid, .gid = t->cred->fsgid};
	int error = import_options(t, "tmpfs", data, &options) ?: memfs_create(options.mode, flags, mount);
	if (error)
		return error;
	(*mount)->root->inode->uid = options.uid;
	(*mount)->root->inode->gid = options.gid;
	memfs_set_size((*mount)->sb, options.size);
	return 0;
}

/* A sandbox has one of each of the kernel's own filesystems, so mounting one shows that again. */
static int create_view(struct task *t, const char *type, unsigned flags, gaddr_t data, struct mount **mount)
{
	for (const char *const *known = filesystem_types; *known; known++) {
		list_for_each (other, &t->mounts->mounts, struct mount, link) {
			if (strcmp(*known, type) != 0 || strcmp(other->sb->type, type) != 0)
				continue;
			int error = import_options(t, type, data, NULL);
			if (error)
				return error;
			*mount = mount_create(other->sb->root, flags | (other->sb->read_only ? MOUNT_READ_ONLY : 0));
			return *mount ? 0 : -ENOMEM;
		}
	}
	note_unsupported("mount of type %s", type);
	return -ENODEV;
}

static int mount_new(struct task *t, const struct path *point, gaddr_t type_address, unsigned flags, gaddr_t data)
{
	char type[TYPE_BYTES];
	ssize_t length = type_address.va ? copy_string_in(t->mm, type, type_address, sizeof type) : -EINVAL;
	if (length < 0)
		return length == -ENAMETOOLONG ? -ENODEV : (int)length;
	struct mount *mount = NULL;
	int error = strcmp(type, "tmpfs") == 0 ? create_memory(t, flags, data, &mount)
					       : create_view(t, type, flags, data, &mount);
	error = error ?: mount_attach(mount, point);
	mount_put(mount);
	return error;
}

/* Without MS_BIND a remount is meant for the whole filesystem, and here only mounts have flags. */
static int check_whole_remount(const struct mount *mount, uint64_t flags)
{
	if (flags & (MS_SYNCHRONOUS | MS_DIRSYNC) && mount->sb->sync) {
		note_unsupported("remount with MS_SYNCHRONOUS or MS_DIRSYNC");
		return -EINVAL;
	}
	list_for_each (other, &mount->namespace->mounts, struct mount, link) {
		if (flags & MS_RDONLY && other != mount && other->sb == mount->sb &&
		    !(other->flags & MOUNT_READ_ONLY)) {
			note_unsupported("read-only remount of several mounts; add MS_BIND");
			return -EBUSY;
		}
	}
	return 0;
}

static int remount(struct task *t, struct mount *mount, uint64_t flags, gaddr_t data)
{
	struct memory_options options = {.size = UINT64_MAX};
	int error = flags & MS_BIND ? 0 : check_whole_remount(mount, flags) ?: import_options(t, mount->sb->type, data, &options);
	error = error ?: mount_set_flags(mount, mount_flags_from(flags));
	if (!error && options.size != UINT64_MAX)
		memfs_set_size(mount->sb, options.size);
	return error;
}

static bool is_mounted_root(const struct path *path)
{
	return path->dentry == path->mount->root && path->mount->namespace;
}

SYSCALL(mount, gaddr_t, source, gaddr_t, target, gaddr_t, type, uint64_t, flags, gaddr_t, data)
{
	if ((flags & MS_MGC_MSK) == MS_MGC_VAL)
		flags &= ~MS_MGC_MSK;
	AUTO_PATH struct path point = {0};
	int error = lookup_at(t, AT_FDCWD, target, LOOKUP_FOLLOW, &point);
	if (error)
		return error;
	if (!cred_capable(t->cred, CAP_SYS_ADMIN))
		return -EPERM;
	if (flags & MS_NOSYMFOLLOW) {
		note_unsupported("mount MS_NOSYMFOLLOW");
		return -EINVAL;
	}
	if (flags & MS_REMOUNT)
		return is_mounted_root(&point) ? remount(t, point.mount, flags, data) : -EINVAL;
	if (flags & MS_BIND) {
		AUTO_PATH struct path from = {0};
		error = source.va ? lookup_at(t, AT_FDCWD, source, LOOKUP_FOLLOW, &from) : -EINVAL;
		return error ?: mount_bind(&from, &point, flags & MS_REC);
	}
	if (flags & (MS_SHARED | MS_UNBINDABLE | MS_MOVE)) {
		note_unsupported("mount %s", flags & MS_MOVE ? "MS_MOVE" : "propagation");
		return -EINVAL;
	}
	if (flags & (MS_PRIVATE | MS_SLAVE)) /* Every mount is private, and stays so as a slave. */
		return is_mounted_root(&point) ? 0 : -EINVAL;
	return mount_new(t, &point, type, mount_flags_from(flags), data);
}

SYSCALL(umount2, gaddr_t, target, int, flags)
{
	if (flags & MNT_EXPIRE)
		note_unsupported("umount2 MNT_EXPIRE");
	if (flags & ~(MNT_FORCE | MNT_DETACH | UMOUNT_NOFOLLOW))
		return -EINVAL;
	AUTO_PATH struct path path = {0};
	int error = lookup_at(t, AT_FDCWD, target, flags & UMOUNT_NOFOLLOW ? 0 : LOOKUP_FOLLOW, &path);
	if (error)
		return error;
	if (!cred_capable(t->cred, CAP_SYS_ADMIN))
		return -EPERM;
	if (!is_mounted_root(&path) || mount_holds_locked(path.mount))
		return -EINVAL;
	struct mount *mount = path.mount;
	bool is_busy = mount->refs - mount->watches > 2; /* the namespace's reference, and path's */
	if (!mount->point.mount || (is_busy && !(flags & MNT_DETACH)))
		return -EBUSY;
	mount_detach(mount);
	return 0;
}

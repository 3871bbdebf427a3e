/* Opening files. */
#include "abi/fs.h"
#include "fs/vfs/locks.h"
#include "fs/vfs/notify.h"
#include "fs/vfs/special.h"
#include "fs/vfs/walk.h"
#include "kernel/caller.h"

#define FLAGS_OF_THE_CALL (O_CREAT | O_EXCL | O_NOCTTY | O_TRUNC | O_CLOEXEC)

/* How often an open starts again because the host made, replaced or removed the file after the look-up. */
enum { MAX_RACES = 100 };

static const struct file_ops no_file_ops;

static int access_for(int flags)
{
	int mode = flags & O_ACCMODE;
	return (mode != O_WRONLY ? R_OK : 0) | (mode != O_RDONLY || (flags & O_TRUNC) ? W_OK : 0);
}

static int may_open(const struct path *path, int flags)
{
	struct inode *inode = path_inode(path);
	int access = access_for(flags);
	if (S_ISLNK(inode->mode))
		return -ELOOP;
	if (S_ISDIR(inode->mode) && (access & W_OK))
		return -EISDIR;
	if ((S_ISCHR(inode->mode) || S_ISBLK(inode->mode)) && (path->mount->flags & MOUNT_NODEV))
		return -EACCES;
	if (S_ISREG(inode->mode) && (access & W_OK) && path_is_read_only(path))
		return -EROFS;
	const struct cred *cred = caller_cred();
	int error = inode_permission(inode, cred, access);
	if (error)
		return error;
	return (flags & O_NOATIME) && !inode_is_owner(inode, cred) ? -EPERM : 0;
}

static void count_open(struct file *file, int change)
{
	if (!S_ISREG(file->inode->mode))
		return;
	if (file_is_writable(file)) {
		file->inode->writers += change;
		file->path.mount->writers += change;
	} else {
		file->inode->readers += change;
	}
}

static int open_by_type(struct file *file)
{
	struct inode *inode = file->inode;
	if (inode->ops->open)
		return inode->ops->open(file);
	if (S_ISCHR(inode->mode))
		return char_device_open(file);
	if (S_ISFIFO(inode->mode))
		return fifo_open(file);
	return S_ISREG(inode->mode) || S_ISDIR(inode->mode) ? 0 : -ENXIO;
}

int vfs_open_unchecked(const struct path *path, int flags, struct file **file)
{
	if (flags & O_PATH) {
		*file = file_create(path, flags & (O_PATH | O_DIRECTORY | O_NOFOLLOW), &no_file_ops);
		return *file ? 0 : -ENOMEM;
	}
	struct inode *inode = path_inode(path);
	int error = S_ISREG(inode->mode) && inode->locks ? lease_break(inode, flags) : 0;
	if (error)
		return error;
	/* The mount may have changed while a lease was waited for. */
	if (S_ISREG(inode->mode) && (access_for(flags) & W_OK) && path_is_read_only(path))
		return -EROFS;
	if (inode->writers < 0 && (access_for(flags) & W_OK))
		return -ETXTBSY;
	struct file *opened = file_create(path, flags | LINUX_O_LARGEFILE, inode->file_ops ?: &no_file_ops);
	if (!opened)
		return -ENOMEM;
	/* Counted first, since the filesystem may sleep: neither an exec nor a read-only remount may come between. */
	count_open(opened, 1);
	error = open_by_type(opened);
	if (error) {
		count_open(opened, -1);
		opened->ops = &no_file_ops;
		file_put(opened);
		return error;
	}
	opened->flags &= ~FLAGS_OF_THE_CALL;
	opened->opened_by_vfs = true;
	notify_file(opened, IN_OPEN);
	*file = opened;
	return 0;
}

void vfs_file_closed(struct file *file)
{
	count_open(file, -1);
	if (notify_watch_count && S_ISDIR(file->inode->mode))
		dnotify_clear(file);
	notify_file(file, file_is_writable(file) ? IN_CLOSE_WRITE : IN_CLOSE_NOWRITE);
}

int vfs_open_path(const struct path *path, int flags, struct file **file)
{
	if (flags & O_PATH)
		return vfs_open_unchecked(path, flags, file);
	struct file *opened = NULL;
	int error = may_open(path, flags) ?: vfs_open_unchecked(path, flags, &opened);
	if (!error && (flags & O_TRUNC) && S_ISREG(path_inode(path)->mode))
		error = vfs_setattr(path, &(struct attributes){.set = ATTR_SIZE});
	if (error)
		file_put(opened);
	else
		*file = opened;
	return error;
}

/* name is NULL for O_TMPFILE. */
static int open_new(const struct path *directory, const struct name *name, int flags, uint32_t mode, struct file **file)
{
	AUTO_PATH struct path made = {0};
	int error = vfs_create_in(directory, name, (struct inode_spec){.mode = S_IFREG | (mode & ALLPERMS)}, &made);
	if (error)
		return error;
	path_inode(&made)->linkable = !name && !(flags & O_EXCL);
	error = vfs_open_unchecked(&made, flags, file);
	if (!error)
		(*file)->created = name;
	return error;
}

static int open_or_create(struct walk *walk, int flags, uint32_t mode, struct file **file)
{
	for (int races = 0;;) {
		if (walk->kind == COMPONENT_NAME && walk->trailing_slash)
			return -EISDIR;
		unsigned links = walk->links;
		int result = walk_last(walk);
		if (result == -ENOENT && walk->kind == COMPONENT_NAME && walk->links == links) {
			result = open_new(&walk->at, &walk->name, flags, mode, file);
			/* The host or another task may have made the file first, and may remove it again. */
			if (result != -EEXIST || (flags & O_EXCL) || ++races == MAX_RACES)
				return result;
			continue;
		}
		if (!result)
			break;
		int error = result == WALK_AGAIN ? walk_to_parent(walk) : result;
		if (error)
			return error;
	}
	if (flags & O_EXCL)
		return -EEXIST;
	return S_ISDIR(path_inode(&walk->at)->mode) ? -EISDIR : vfs_open_path(&walk->at, flags, file);
}

static bool flags_conflict(int flags)
{
	if ((flags & O_CREAT) && (flags & O_DIRECTORY))
		return true;
	return (flags & LINUX_O_TMPFILE) && (!(flags & O_DIRECTORY) || (flags & O_ACCMODE) == O_RDONLY);
}

static int open_by_name(const struct path *start, const char *name, int flags, uint32_t mode, unsigned lookup_flags,
			struct file **file)
{
	if (flags & O_PATH)
		flags &= O_PATH | O_DIRECTORY | O_NOFOLLOW;
	if (flags_conflict(flags))
		return -EINVAL;
	if (!(flags & O_NOFOLLOW) && !((flags & O_CREAT) && (flags & O_EXCL)))
		lookup_flags |= LOOKUP_FOLLOW;
	if (flags & O_DIRECTORY)
		lookup_flags |= LOOKUP_DIRECTORY;
	if (flags & O_CREAT) {
		WALK(walk);
		return walk_begin(&walk, caller_cred(), start, name, lookup_flags)
			       ?: open_or_create(&walk, flags, mode, file);
	}
	AUTO_PATH struct path path = {0};
	int error = vfs_lookup(start, name, lookup_flags, &path);
	if (error)
		return error;
	return flags & LINUX_O_TMPFILE ? open_new(&path, NULL, flags, mode, file) : vfs_open_path(&path, flags, file);
}

int vfs_open_resolving(const struct path *start, const char *name, int flags, uint32_t mode, unsigned lookup_flags,
		       struct file **file)
{
	AUTO_PATH struct path held = path_get(start ?: &vfs_context()->cwd); /* a try may sleep */
	int error = -ESTALE;
	for (int tries = 0; error == -ESTALE && tries < MAX_RACES; tries++)
		error = open_by_name(&held, name, flags, mode, lookup_flags, file);
	return error;
}

int vfs_open(const struct path *start, const char *name, int flags, uint32_t mode, struct file **file)
{
	return vfs_open_resolving(start, name, flags, mode, 0, file);
}

static int open_program(const struct path *start, const char *name, unsigned lookup_flags, struct file **file)
{
	AUTO_PATH struct path path = {0};
	int error = vfs_lookup(start, name, lookup_flags, &path);
	if (error)
		return error;
	struct inode *inode = path_inode(&path);
	if (S_ISLNK(inode->mode))
		return -ELOOP;
	if (!S_ISREG(inode->mode))
		return -EACCES;
	error = vfs_access(&path, caller_cred(), X_OK);
	if (error)
		return error;
	return inode->writers > 0 ? -ETXTBSY : vfs_open_unchecked(&path, O_RDONLY, file);
}

int vfs_open_exec(const struct path *start, const char *name, unsigned lookup_flags, struct file **file)
{
	AUTO_PATH struct path held = path_get(start ?: &vfs_context()->cwd); /* a try may sleep */
	int error = -ESTALE;
	for (int tries = 0; error == -ESTALE && tries < MAX_RACES; tries++)
		error = open_program(&held, name, lookup_flags, file);
	return error;
}

void vfs_exec_ids(const struct file *program, uint32_t *uid, uint32_t *gid)
{
	const struct inode *inode = program->inode;
	if (program->path.mount->flags & MOUNT_NOSUID)
		return;
	if (inode->mode & S_ISUID)
		*uid = inode->uid;
	if ((inode->mode & S_ISGID) && (inode->mode & S_IXGRP))
		*gid = inode->gid;
}

/* Reading and changing what is known about a file. */
#include <linux/capability.h>
#include <signal.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/statvfs.h>

#include "abi/fs.h"
#include "fs/vfs/locks.h"
#include "fs/vfs/notify.h"
#include "fs/vfs/regular.h"
#include "fs/vfs/walk.h"
#include "kernel/caller.h"

enum { SECONDS_PER_DAY = 24 * 60 * 60 };

int vfs_stat(const struct path *path, struct stat *status)
{
	struct inode *inode = path_inode(path);
	int error = inode->ops->refresh ? inode->ops->refresh(inode) : 0;
	if (error)
		return error;
	*status = (struct stat){
		.st_dev = inode->sb->device,
		.st_ino = inode->ino,
		.st_nlink = inode->nlink,
		.st_mode = inode->mode,
		.st_uid = inode->uid,
		.st_gid = inode->gid,
		.st_rdev = inode->rdev,
		.st_size = inode->size,
		.st_blksize = PAGE_BYTES,
		.st_blocks = inode->blocks,
		.st_atim = inode->atime,
		.st_mtim = inode->mtime,
		.st_ctim = inode->ctime,
	};
	return 0;
}

int vfs_statfs(const struct path *path, struct statfs *usage)
{
	struct superblock *sb = path->mount->sb;
	*usage = (struct statfs){
		.f_type = sb->magic,
		.f_bsize = PAGE_BYTES,
		.f_fsid = {{(int)sb->device}},
		.f_namelen = NAME_MAX,
		.f_frsize = PAGE_BYTES,
		.f_flags = LINUX_ST_VALID | (path->mount->flags & ~MOUNT_STRICTATIME) |
			   (path->mount->flags & (MOUNT_NOATIME | MOUNT_STRICTATIME) ? 0 : ST_RELATIME),
	};
	return sb->statfs ? sb->statfs(sb, usage) : 0;
}

int vfs_access(const struct path *path, const struct cred *cred, int access)
{
	struct inode *inode = path_inode(path);
	if ((access & X_OK) && S_ISREG(inode->mode) && path_is_noexec(path))
		return -EACCES;
	bool is_stored = S_ISREG(inode->mode) || S_ISDIR(inode->mode) || S_ISLNK(inode->mode);
	if ((access & W_OK) && is_stored && path_is_read_only(path))
		return -EROFS;
	return inode_permission(inode, cred, access);
}

int vfs_readlink(const struct path *path, struct text *target)
{
	struct inode *inode = path_inode(path);
	int error = 0;
	if (!S_ISLNK(inode->mode))
		return -EINVAL;
	if (inode->target) {
		text_append(target, inode->target, strlen(inode->target));
	} else if (inode->ops->readlink) {
		error = inode->ops->readlink(inode, target);
	} else {
		AUTO_PATH struct path place = {0};
		error = inode->ops->jump ? inode->ops->jump(inode, &place) : -EINVAL;
		if (!error)
			path_print(&place, target);
	}
	return !error && target->failed ? -ENOMEM : error;
}

static bool may_keep_setgid(const struct cred *cred, uint32_t gid)
{
	return cred_in_group(cred, gid) || cred_capable(cred, CAP_FSETID);
}

static uint32_t mode_without_privilege(const struct inode *inode, const struct cred *cred)
{
	bool drops_setgid = (inode->mode & S_IXGRP) || !may_keep_setgid(cred, inode->gid);
	return inode->mode & ~(S_ISUID | (drops_setgid ? S_ISGID : 0));
}

uint32_t regular_mode_after_write(const struct inode *inode)
{
	if (likely(!(inode->mode & (S_ISUID | S_ISGID))) || cred_capable(caller_cred(), CAP_FSETID))
		return inode->mode;
	return mode_without_privilege(inode, caller_cred());
}

static void imply_mode(struct attributes *change, const struct inode *inode, uint32_t mode)
{
	if (mode == inode->mode)
		return;
	change->set |= ATTR_MODE;
	change->mode = mode;
}

static int may_change(struct inode *inode, const struct cred *cred, const struct attributes *change)
{
	bool owns = inode->uid == cred->fsuid, may_chown = cred_capable(cred, CAP_CHOWN);
	if ((change->set & ATTR_UID) && !may_chown && !(owns && change->uid == inode->uid))
		return -EPERM;
	if ((change->set & ATTR_GID) && !may_chown &&
	    !(owns && (change->gid == inode->gid || cred_in_group(cred, change->gid))))
		return -EPERM;
	if (!(change->set & (ATTR_MODE | ATTR_ATIME | ATTR_MTIME)) || inode_is_owner(inode, cred))
		return 0;
	return change->set & ATTR_TOUCH ? inode_permission(inode, cred, W_OK) : -EPERM;
}

static uint32_t event_for(unsigned set)
{
	unsigned times = set & (ATTR_ATIME | ATTR_MTIME);
	if (set & ATTR_SIZE)
		return IN_MODIFY;
	if (times == ATTR_ATIME || times == ATTR_MTIME)
		return times == ATTR_ATIME ? IN_ACCESS : IN_MODIFY;
	return set & ~ATTR_CHOWN ? IN_ATTRIB : 0;
}

int vfs_setattr(const struct path *path, const struct attributes *request)
{
	struct inode *inode = path_inode(path);
	const struct cred *cred = caller_cred();
	struct attributes change = *request;
	if (path_is_read_only(path))
		return -EROFS;
	if ((change.set & ATTR_MODE) && S_ISLNK(inode->mode))
		return -EOPNOTSUPP;
	if ((change.set & ATTR_MODE) && !may_keep_setgid(cred, inode->gid))
		change.mode &= ~S_ISGID;
	if ((change.set & ATTR_CHOWN) && !S_ISDIR(inode->mode))
		imply_mode(&change, inode, mode_without_privilege(inode, cred));
	int error = may_change(inode, cred, &change);
	if (!error && (change.set & ATTR_SIZE)) {
		error = change.size > inode->size ? regular_may_grow(change.size) : 0;
		imply_mode(&change, inode, regular_mode_after_write(inode));
	}
	if (!error && inode->ops->setattr)
		error = inode->ops->setattr(path->dentry, &change);
	else if (!error)
		inode_apply(inode, &change);
	if (error)
		return error;
	path_changed_mode(path);
	notify_entry(path->dentry, event_for(change.set));
	return 0;
}

int vfs_truncate(const struct path *path, int64_t size)
{
	struct inode *inode = path_inode(path);
	if (!S_ISREG(inode->mode))
		return S_ISDIR(inode->mode) ? -EISDIR : -EINVAL;
	int error = vfs_access(path, caller_cred(), W_OK);
	if (!error && inode->locks)
		error = lease_break(inode, O_WRONLY);
	if (!error && inode->writers < 0)
		error = -ETXTBSY;
	return error ?: vfs_setattr(path, &(struct attributes){.set = ATTR_SIZE, .size = size});
}

int regular_may_grow(int64_t size)
{
	if ((uint64_t)size <= caller_rlimit(RLIMIT_FSIZE))
		return 0;
	caller_raise(SIGXFSZ);
	return -EFBIG;
}

int regular_limit_write(struct iter *from, int64_t position)
{
	uint64_t limit = caller_rlimit(RLIMIT_FSIZE);
	if (unlikely((uint64_t)position >= limit))
		caller_raise(SIGXFSZ);
	limit = MIN(limit, INT64_MAX);
	if (unlikely((uint64_t)position >= limit))
		return -EFBIG;
	from->left = MIN(from->left, limit - position);
	return 0;
}

static bool is_after(struct timespec a, struct timespec b)
{
	return a.tv_sec != b.tv_sec ? a.tv_sec > b.tv_sec : a.tv_nsec > b.tv_nsec;
}

void regular_note_access(struct file *file)
{
	struct inode *inode = file->inode;
	if ((file->flags & O_NOATIME) || (file->path.mount->flags & (MOUNT_READ_ONLY | MOUNT_NOATIME)))
		return;
	struct timespec now = inode_now();
	if (file->path.mount->flags & MOUNT_STRICTATIME || !is_after(inode->atime, inode->mtime) ||
	    !is_after(inode->atime, inode->ctime) || inode->atime.tv_sec <= now.tv_sec - SECONDS_PER_DAY)
		inode->atime = now;
}

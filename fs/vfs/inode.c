#include "fs/vfs/inode.h"

#include <dirent.h>
#include <linux/capability.h>
#include <unistd.h>

#include "fs/vfs/dentry.h"
#include "fs/vfs/xattr.h"
#include "runtime/charge.h"
#include "runtime/clock.h"

void superblock_init(struct superblock *sb, const char *type, uint32_t magic)
{
	static uint32_t last_minor = 15;
	sb->type = type;
	sb->magic = magic;
	mutex_init(&sb->names);
	list_init(&sb->link);
	sb->device = makedev(0, ++last_minor);
}

int superblock_set_root(struct superblock *sb, struct inode *root)
{
	sb->root = dentry_create(NULL, (struct name){"", 0});
	if (!sb->root) {
		inode_put(root);
		return -ENOMEM;
	}
	sb->root->linked = sb->root->pinned = true;
	dentry_attach(sb->root, root);
	return 0;
}

void inode_init(struct inode *inode, struct superblock *sb, uint32_t mode, const struct inode_ops *ops)
{
	static const struct inode_ops no_ops;
	static uint64_t last_number;
	inode->refs = 1;
	inode->mode = mode;
	inode->ops = ops ? ops : &no_ops;
	inode->sb = sb;
	mutex_init(&inode->writing);
	inode->nlink = S_ISDIR(mode) ? 2 : 1;
	inode->ino = ++last_number;
	inode->atime = inode->mtime = inode->ctime = inode->btime = inode_now();
}

struct inode *inode_create(struct superblock *sb, uint32_t mode, const struct inode_ops *ops)
{
	struct inode *inode = heap_alloc(sizeof *inode);
	if (inode)
		inode_init(inode, sb, mode, ops);
	return inode;
}

void inode_put(struct inode *inode)
{
	if (!inode || !refcount_put(&inode->refs))
		return;
	if (inode->xattrs)
		xattr_free_all(inode);
	if (inode->ops->destroy)
		inode->ops->destroy(inode);
	else
		heap_free(inode);
}

struct timespec inode_now(void)
{
	ktime_t now = clock_realtime();
	return (struct timespec){now / NS_PER_SEC, now % NS_PER_SEC};
}

void inode_touch(struct inode *inode)
{
	inode->mtime = inode->ctime = inode_now();
}

void inode_apply(struct inode *inode, const struct attributes *change)
{
	if (change->set & ATTR_MODE)
		inode->mode = (inode->mode & S_IFMT) | (change->mode & ALLPERMS);
	if (change->set & ATTR_UID)
		inode->uid = change->uid;
	if (change->set & ATTR_GID)
		inode->gid = change->gid;
	inode->ctime = inode_now();
	if (change->set & ATTR_ATIME)
		inode->atime = change->set & ATTR_TOUCH ? inode->ctime : change->atime;
	if (change->set & ATTR_MTIME)
		inode->mtime = change->set & ATTR_TOUCH ? inode->ctime : change->mtime;
}

int inode_mode_permission(const struct inode *inode, const struct cred *cred, int access)
{
	uint32_t granted = inode->mode;
	if (inode->uid == cred->fsuid)
		granted >>= 6;
	else if ((access & (granted ^ granted >> 3)) && cred_in_group(cred, inode->gid))
		granted >>= 3;
	if (likely(!(access & ~granted)))
		return 0;
	bool is_directory = S_ISDIR(inode->mode);
	if (cred_capable(cred, CAP_DAC_READ_SEARCH) && (is_directory ? !(access & W_OK) : access == R_OK))
		return 0;
	bool can_override = is_directory || !(access & X_OK) || (inode->mode & (S_IXUSR | S_IXGRP | S_IXOTH));
	return can_override && cred_capable(cred, CAP_DAC_OVERRIDE) ? 0 : -EACCES;
}

int inode_permission(struct inode *inode, const struct cred *cred, int access)
{
	if (inode->ops->permission)
		return inode->ops->permission(inode, cred, access);
	return inode_mode_permission(inode, cred, access);
}

bool inode_is_owner(const struct inode *inode, const struct cred *cred)
{
	return inode->uid == cred->fsuid || cred_capable(cred, CAP_FOWNER);
}

int inode_deny_write(struct inode *inode)
{
	if (inode->writers > 0)
		return -ETXTBSY;
	inode->writers--;
	return 0;
}

void inode_allow_write(struct inode *inode)
{
	inode->writers++;
}

bool dir_list_dots(struct file *file, struct dir_sink *sink)
{
	const struct dentry *self = file->path.dentry;
	for (; file->position < 2; file->position++) {
		const struct dentry *entry = file->position && self->parent ? self->parent : self;
		if (!sink->add(sink, file->position ? ".." : ".", file->position + 1, entry->inode->ino, DT_DIR,
			       file->position + 1))
			return false;
	}
	return true;
}

int64_t dir_seek(struct file *file, int64_t offset, int whence)
{
	if (whence == SEEK_CUR && __builtin_add_overflow(offset, file->position, &offset))
		return -EINVAL;
	if ((whence != SEEK_SET && whence != SEEK_CUR) || offset < 0)
		return -EINVAL;
	return file->position = offset;
}

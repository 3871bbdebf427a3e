/* Making, linking, removing and renaming. */
#include <linux/capability.h>
#include <stdio.h>

#include "fs/vfs/notify.h"
#include "fs/vfs/walk.h"
#include "kernel/caller.h"

static int may_add(struct dentry *directory)
{
	return directory->inode->nlink ? inode_permission(directory->inode, caller_cred(), W_OK | X_OK) : -ENOENT;
}

static int may_remove(struct dentry *entry, bool as_directory)
{
	const struct cred *cred = caller_cred();
	struct inode *dir = entry->parent->inode;
	int error = inode_permission(dir, cred, W_OK | X_OK);
	if (error)
		return error;
	if ((dir->mode & S_ISVTX) && dir->uid != cred->fsuid && !inode_is_owner(entry->inode, cred))
		return -EPERM;
	if (as_directory != S_ISDIR(entry->inode->mode))
		return as_directory ? -ENOTDIR : -EISDIR;
	return 0;
}

static void choose_owner_and_mode(const struct inode *dir, struct inode_spec *spec)
{
	const struct cred *cred = caller_cred();
	spec->uid = cred->fsuid;
	spec->gid = dir->mode & S_ISGID ? dir->gid : cred->fsgid;
	if (S_ISDIR(spec->mode))
		spec->mode |= dir->mode & S_ISGID;
	else if ((spec->mode & S_ISGID) && (spec->mode & S_IXGRP) && !cred_in_group(cred, spec->gid) &&
		 !cred_capable(cred, CAP_FSETID))
		spec->mode &= ~S_ISGID;
	if (!S_ISLNK(spec->mode))
		spec->mode &= ~vfs_context()->umask;
}

static int may_create(const struct path *directory, const struct inode_spec *spec, bool is_named)
{
	if (path_is_read_only(directory))
		return -EROFS;
	int error = may_add(directory->dentry);
	if (error)
		return error;
	bool is_whiteout = S_ISCHR(spec->mode) && !spec->rdev;
	if ((S_ISCHR(spec->mode) || S_ISBLK(spec->mode)) && !is_whiteout && !cred_capable(caller_cred(), CAP_MKNOD))
		return -EPERM;
	if (path_inode(directory)->ops->create)
		return 0;
	return !is_named ? -EOPNOTSUPP : S_ISREG(spec->mode) ? -EACCES : -EPERM;
}

static struct dentry *create_nameless(struct dentry *parent)
{
	static uint64_t last_number;
	char name[24];
	return dentry_create(parent, (struct name){name, snprintf(name, sizeof name, "#%lu", ++last_number)});
}

int vfs_create_in(const struct path *directory, const struct name *name, struct inode_spec spec, struct path *made)
{
	AUTO_UNLOCK struct mutex *names = mutex_lock(&directory->mount->sb->names);
	int error = may_create(directory, &spec, name);
	if (error)
		return error;
	struct inode *dir = path_inode(directory);
	choose_owner_and_mode(dir, &spec);
	AUTO_DENTRY struct dentry *entry =
		name ? dentry_reserve(directory->dentry, *name) : create_nameless(directory->dentry);
	if (!entry)
		return -ENOMEM;
	error = entry->inode ? -EEXIST : dir->ops->create(dir, entry, &spec);
	dentry_end_reservation(entry);
	if (error)
		return error;
	path_changed_mode(&(struct path){directory->mount, entry});
	if (name)
		notify_directory(entry, IN_CREATE, 0);
	if (made)
		*made = path_get(&(struct path){directory->mount, entry});
	return 0;
}

/* Walks to the directory of a name that must not exist. */
static int walk_to_new(struct walk *walk, const struct path *start, const char *name, bool is_directory)
{
	int error = walk_begin(walk, caller_cred(), start, name, 0);
	if (error)
		return error;
	struct dentry *existing;
	error = walk->kind == COMPONENT_NAME ? dentry_lookup(walk->at.dentry, walk->name, &existing) : 0;
	if (error != -ENOENT)
		return error ?: -EEXIST;
	return walk->trailing_slash && !is_directory ? -ENOENT : 0;
}

static int create(const struct path *start, const char *name, struct inode_spec spec, struct path *made)
{
	WALK(walk);
	return walk_to_new(&walk, start, name, S_ISDIR(spec.mode)) ?: vfs_create_in(&walk.at, &walk.name, spec, made);
}

int vfs_mkdir(const struct path *start, const char *name, uint32_t mode)
{
	return create(start, name, (struct inode_spec){.mode = S_IFDIR | (mode & (ACCESSPERMS | S_ISVTX))}, NULL);
}

int vfs_mknod(const struct path *start, const char *name, uint32_t mode, dev_t device, struct path *made)
{
	bool is_device = S_ISCHR(mode) || S_ISBLK(mode);
	return create(start, name, (struct inode_spec){.mode = mode, .rdev = is_device ? device : 0}, made);
}

int vfs_symlink(const struct path *start, const char *name, const char *target)
{
	if (!*target)
		return -ENOENT;
	return create(start, name, (struct inode_spec){.mode = S_IFLNK | ACCESSPERMS, .target = target}, NULL);
}

bool protected_hardlinks = true;

/* Others may link only to a plain file that they can read and write, and that gives no privilege. */
static bool is_protected(struct inode *inode)
{
	const struct cred *cred = caller_cred();
	bool gives_privilege = inode->mode & S_ISUID || (inode->mode & (S_ISGID | S_IXGRP)) == (S_ISGID | S_IXGRP);
	return protected_hardlinks && !inode_is_owner(inode, cred) &&
	       (!S_ISREG(inode->mode) || gives_privilege || inode_permission(inode, cred, R_OK | W_OK));
}

static int may_link(const struct path *directory, const struct path *existing)
{
	struct inode *inode = path_inode(existing);
	if (path_is_read_only(directory))
		return -EROFS;
	if (directory->mount != existing->mount)
		return -EXDEV;
	if (is_protected(inode))
		return -EPERM;
	int error = may_add(directory->dentry);
	if (error)
		return error;
	if (!path_inode(directory)->ops->link || S_ISDIR(inode->mode))
		return -EPERM;
	return inode->nlink || inode->linkable ? 0 : -ENOENT;
}

int vfs_link(const struct path *start, const char *name, const struct path *existing)
{
	WALK(walk);
	int error = walk_to_new(&walk, start, name, false);
	if (error)
		return error;
	AUTO_UNLOCK struct mutex *names = mutex_lock(&walk.at.mount->sb->names);
	error = may_link(&walk.at, existing);
	if (error)
		return error;
	AUTO_DENTRY struct dentry *entry = dentry_reserve(walk.at.dentry, walk.name);
	if (!entry)
		return -ENOMEM;
	struct inode *dir = path_inode(&walk.at);
	error = entry->inode ? -EEXIST : dir->ops->link(dir, entry, existing->dentry);
	dentry_end_reservation(entry);
	if (error)
		return error;
	entry->inode->linkable = false;
	notify_inode(entry->inode, IN_ATTRIB);
	notify_directory(entry, IN_CREATE, 0);
	return 0;
}

/* A file's watchers hear of its end when its last user lets go; a directory's watchers are among its users. */
static void notify_unlinked(struct inode *inode)
{
	notify_inode(inode, S_ISDIR(inode->mode) ? IN_DELETE_SELF : IN_ATTRIB);
}

static int remove_entry(struct dentry *found, bool as_directory)
{
	AUTO_DENTRY struct dentry *entry = dentry_get(found);
	struct inode *dir = entry->parent->inode;
	int error = may_remove(entry, as_directory);
	if (error)
		return error;
	if (!dir->ops->remove)
		return -EPERM;
	if (entry->mounts)
		return -EBUSY;
	AUTO_DENTRY_CHANGE struct dentry_change change = {0};
	error = dentry_change_prepare(&change, entry, NULL, false) ?: dir->ops->remove(dir, entry);
	if (error)
		return error;
	dentry_remove(&change, entry);
	notify_unlinked(entry->inode);
	if (!entry->inode->nlink && entry->refs == 1)
		notify_inode(entry->inode, IN_DELETE_SELF);
	notify_directory(entry, IN_DELETE, 0);
	return 0;
}

static int remove_name(const struct path *start, const char *name, bool as_directory)
{
	static const int rmdir_errors[] = {
		[COMPONENT_DOT] = -EINVAL, [COMPONENT_DOT_DOT] = -ENOTEMPTY, [COMPONENT_NONE] = -EBUSY};
	WALK(walk);
	int error = walk_begin(&walk, caller_cred(), start, name, 0);
	if (error)
		return error;
	if (walk.kind != COMPONENT_NAME)
		return as_directory ? rmdir_errors[walk.kind] : -EISDIR;
	if (path_is_read_only(&walk.at))
		return -EROFS;
	AUTO_UNLOCK struct mutex *names = mutex_lock(&walk.at.mount->sb->names);
	struct dentry *entry;
	error = dentry_lookup_locked(walk.at.dentry, walk.name, &entry);
	if (error)
		return error;
	if (walk.trailing_slash && !as_directory)
		return S_ISDIR(entry->inode->mode) ? -EISDIR : -ENOTDIR;
	return remove_entry(entry, as_directory);
}

int vfs_unlink(const struct path *start, const char *name)
{
	return remove_name(start, name, false);
}

int vfs_rmdir(const struct path *start, const char *name)
{
	return remove_name(start, name, true);
}

/* A directory that changes its parent has its ".." rewritten. */
static int may_reparent(struct dentry *entry, const struct dentry *other)
{
	bool rewrites = S_ISDIR(entry->inode->mode) && entry->parent != other->parent;
	return rewrites ? inode_permission(entry->inode, caller_cred(), W_OK) : 0;
}

/* Moving a locked mount away would free its host path for the guest to fill. */
static bool is_fixed(const struct dentry *entry)
{
	return entry->mounts || (entry->inode && S_ISDIR(entry->inode->mode) && mount_locked_within(entry));
}

static int may_rename(struct dentry *from, struct dentry *to, bool exchange)
{
	bool is_directory = S_ISDIR(from->inode->mode);
	int error = may_remove(from, is_directory);
	if (!error && to->inode)
		error = may_remove(to, exchange ? S_ISDIR(to->inode->mode) : is_directory);
	else if (!error)
		error = may_add(to->parent);
	if (error)
		return error;
	if (!from->parent->inode->ops->rename || !to->parent->inode->ops->rename)
		return -EPERM;
	error = may_reparent(from, to) ?: exchange ? may_reparent(to, from) : 0;
	return !error && (is_fixed(from) || is_fixed(to)) ? -EBUSY : error;
}

static void notify_moved(struct dentry *from, struct dentry *to)
{
	static uint32_t last_cookie;
	if (likely(!notify_watch_count))
		return;
	last_cookie = last_cookie + 1 ?: 1;
	if (from->parent == to->parent)
		notify_directory(from, NOTIFY_RENAME, 0);
	notify_directory(from, IN_MOVED_FROM, last_cookie);
	notify_directory(&(struct dentry){.parent = to->parent, .inode = from->inode, .name = to->name}, IN_MOVED_TO,
			 last_cookie);
	notify_inode(from->inode, IN_MOVE_SELF);
}

static int rename_entry(struct dentry *from, struct dentry *to, unsigned flags)
{
	bool exchange = flags & RENAME_EXCHANGE;
	if (S_ISDIR(from->inode->mode) && dentry_is_within(to->parent, from))
		return -EINVAL;
	if (to->inode && S_ISDIR(to->inode->mode) && dentry_is_within(from->parent, to))
		return exchange ? -EINVAL : -ENOTEMPTY;
	if (from->inode == to->inode)
		return 0;
	AUTO_DENTRY_CHANGE struct dentry_change change = {0};
	int error = may_rename(from, to, exchange) ?: dentry_change_prepare(&change, from, to, exchange);
	if (!error)
		error = from->parent->inode->ops->rename(from, to, flags);
	if (error)
		return error;
	notify_moved(from, to);
	if (exchange) {
		notify_moved(to, from);
		dentry_exchange(&change, from, to);
		return 0;
	}
	dentry_move(&change, from, to);
	if (to->inode)
		notify_unlinked(to->inode);
	return 0;
}

static int check_slashes(const struct walk *from, const struct walk *to, const struct inode *moved,
			 const struct inode *exchanged)
{
	if (from->trailing_slash && !S_ISDIR(moved->mode))
		return -ENOTDIR;
	return to->trailing_slash && !S_ISDIR((exchanged ?: moved)->mode) ? -ENOTDIR : 0;
}

static int rename_within_mount(const struct walk *from, const struct walk *to, unsigned flags)
{
	AUTO_UNLOCK struct mutex *names = mutex_lock(&from->at.mount->sb->names);
	struct dentry *found;
	int error = dentry_lookup_locked(from->at.dentry, from->name, &found);
	if (error)
		return error;
	AUTO_DENTRY struct dentry *source = dentry_get(found);
	error = dentry_lookup_locked(to->at.dentry, to->name, &found);
	if (error && (error != -ENOENT || (flags & RENAME_EXCHANGE)))
		return error;
	if (!error && (flags & RENAME_NOREPLACE))
		return -EEXIST;
	AUTO_DENTRY struct dentry *target = error ? dentry_reserve(to->at.dentry, to->name) : dentry_get(found);
	if (!target)
		return -ENOMEM;
	error = check_slashes(from, to, source->inode, flags & RENAME_EXCHANGE ? target->inode : NULL)
			?: rename_entry(source, target, flags);
	dentry_end_reservation(target);
	return error;
}

int vfs_rename(const struct path *from_start, const char *from, const struct path *to_start, const char *to,
	       unsigned flags)
{
	AUTO_PATH struct path held = path_get(to_start ?: &vfs_context()->cwd); /* the first walk may sleep */
	WALK(source);
	WALK(target);
	int error = walk_begin(&source, caller_cred(), from_start, from, 0)
			    ?: walk_begin(&target, caller_cred(), &held, to, 0);
	if (error)
		return error;
	if (source.at.mount != target.at.mount)
		return -EXDEV;
	if (source.kind != COMPONENT_NAME)
		return -EBUSY;
	if (target.kind != COMPONENT_NAME)
		return flags & RENAME_NOREPLACE ? -EEXIST : -EBUSY;
	return path_is_read_only(&source.at) ? -EROFS : rename_within_mount(&source, &target, flags);
}

/* A task's root, working directory and umask. */
#include <linux/capability.h>

#include "fs/vfs/walk.h"
#include "kernel/caller.h"
#include "runtime/charge.h"

static struct fs_context first_context;

void vfs_offer_first_root(struct mount *root)
{
	if (first_context.refs)
		return;
	struct path top = {root, root->root};
	first_context = (struct fs_context){.refs = 1, .root = path_get(&top), .cwd = path_get(&top)};
}

struct fs_context *vfs_context(void)
{
	struct fs_context *context = caller_fs();
	return context ? context : &first_context;
}

struct fs_context *fs_context_copy(const struct fs_context *context)
{
	struct fs_context *copy = heap_alloc(sizeof *copy);
	if (copy)
		*copy = (struct fs_context){1, context->umask, path_get(&context->root), path_get(&context->cwd)};
	return copy;
}

struct fs_context *fs_context_create(struct mount_namespace *namespace)
{
	struct path top = {namespace->root, namespace->root->root};
	return fs_context_copy(&(struct fs_context){.umask = S_IWGRP | S_IWOTH, .root = top, .cwd = top});
}

struct fs_context *fs_context_get(struct fs_context *context)
{
	refcount_get(&context->refs);
	return context;
}

void fs_context_put(struct fs_context *context)
{
	if (!context || !refcount_put(&context->refs))
		return;
	path_put(&context->root);
	path_put(&context->cwd);
	heap_free(context);
}

static int may_enter(const struct path *directory)
{
	struct inode *inode = path_inode(directory);
	return S_ISDIR(inode->mode) ? inode_permission(inode, caller_cred(), X_OK) : -ENOTDIR;
}

int fs_context_chdir(struct fs_context *context, const struct path *directory)
{
	int error = may_enter(directory);
	if (!error)
		path_assign(&context->cwd, directory);
	return error;
}

int fs_context_chroot(struct fs_context *context, const struct path *directory)
{
	int error = may_enter(directory);
	if (error)
		return error;
	if (!cred_capable(caller_cred(), CAP_SYS_CHROOT))
		return -EPERM;
	path_assign(&context->root, directory);
	return 0;
}

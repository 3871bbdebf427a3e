#include "fs/vfs/xattr.h"

#include <linux/capability.h>
#include <string.h>
#include <sys/xattr.h>

#include "fs/vfs/notify.h"
#include "fs/vfs/walk.h"
#include "kernel/caller.h"
#include "runtime/charge.h"

enum { MAX_PER_INODE = 1024 }; /* they are searched in turn */

struct xattrs {
	struct xattrs *next;
	size_t size;
	char *value; /* follows the name */
	char name[];
};

static bool has_prefix(const char *name, const char *prefix)
{
	return strncmp(name, prefix, strlen(prefix)) == 0;
}

static int may_use_user_attribute(struct inode *inode, const struct cred *cred, int access)
{
	if (!S_ISREG(inode->mode) && !S_ISDIR(inode->mode))
		return access == W_OK ? -EPERM : -ENODATA;
	if (access == W_OK && S_ISDIR(inode->mode) && (inode->mode & S_ISVTX) && !inode_is_owner(inode, cred))
		return -EPERM;
	return inode_permission(inode, cred, access);
}

static int may_use(const struct path *path, const char *name, int access)
{
	struct inode *inode = path_inode(path);
	const struct cred *cred = caller_cred();
	int error = -EOPNOTSUPP;
	if (access == W_OK && path_is_read_only(path))
		return -EROFS;
	if (has_prefix(name, "user.")) {
		error = may_use_user_attribute(inode, cred, access);
	} else if (has_prefix(name, "trusted.")) {
		error = cred_capable(cred, CAP_SYS_ADMIN) ? 0 : access == W_OK ? -EPERM : -ENODATA;
	} else if (has_prefix(name, "security.")) {
		int needed = strcmp(name, XATTR_CAPABILITIES) == 0 ? CAP_SETFCAP : CAP_SYS_ADMIN;
		error = access == W_OK && !cred_capable(cred, needed) ? -EPERM : 0;
	}
	if (error)
		return error;
	if (!inode->has_xattrs)
		return -EOPNOTSUPP;
	return strchr(name, '.')[1] ? 0 : -EINVAL;
}

/* The link that points at the attribute, or the one at the end of the list. */
static struct xattrs **find(struct inode *inode, const char *name, size_t *before)
{
	struct xattrs **link = &inode->xattrs;
	for (*before = 0; *link && strcmp((*link)->name, name) != 0; ++*before)
		link = &(*link)->next;
	return link;
}

/* Puts replacement, which may be NULL, in the place of the attribute. The filesystem may sleep, so that comes first. */
static int replace(const struct path *path, const char *name, struct xattrs *replacement, int flags)
{
	struct inode *inode = path_inode(path);
	int error = inode->ops->setattr(path->dentry, &(struct attributes){0});
	if (!error && inode->ops->store_xattr)
		error = inode->ops->store_xattr(inode, name, replacement ? replacement->value : NULL,
						replacement ? replacement->size : 0, flags);
	if (error) {
		heap_free(replacement);
		return error;
	}
	size_t before;
	struct xattrs **link = find(inode, name, &before);
	struct xattrs *old = *link, *rest = old ? old->next : NULL;
	if (replacement)
		replacement->next = rest;
	*link = replacement ?: rest;
	heap_free(old);
	notify_entry(path->dentry, IN_ATTRIB);
	return 0;
}

int xattr_get(const struct path *path, const char *name, const void **value, size_t *size)
{
	int error = may_use(path, name, R_OK);
	if (error)
		return error;
	size_t before;
	const struct xattrs *found = *find(path_inode(path), name, &before);
	if (!found)
		return -ENODATA;
	*value = found->value;
	*size = found->size;
	return 0;
}

static struct xattrs *create(const char *name, const void *value, size_t size)
{
	size_t name_size = strlen(name) + 1;
	struct xattrs *attribute = heap_alloc(sizeof *attribute + name_size + size);
	if (!attribute)
		return NULL;
	attribute->size = size;
	attribute->value = mempcpy(attribute->name, name, name_size);
	memcpy(attribute->value, value, size);
	return attribute;
}

int xattr_set(const struct path *path, const char *name, const void *value, size_t size, int flags)
{
	int error = may_use(path, name, W_OK);
	if (error)
		return error;
	size_t before;
	struct xattrs **link = find(path_inode(path), name, &before);
	if (flags & (*link ? XATTR_CREATE : XATTR_REPLACE))
		return *link ? -EEXIST : -ENODATA;
	struct xattrs *attribute = before < MAX_PER_INODE ? create(name, value, size) : NULL;
	return attribute ? replace(path, name, attribute, flags) : -ENOSPC;
}

int xattr_remove(const struct path *path, const char *name)
{
	int error = may_use(path, name, W_OK);
	if (error)
		return error;
	size_t before;
	struct xattrs **link = find(path_inode(path), name, &before);
	return *link ? replace(path, name, NULL, XATTR_REPLACE) : -ENODATA;
}

int xattr_list(const struct path *path, struct text *names)
{
	bool sees_trusted = cred_capable(caller_cred(), CAP_SYS_ADMIN);
	for (const struct xattrs *at = path_inode(path)->xattrs; at; at = at->next) {
		if (sees_trusted || !has_prefix(at->name, "trusted."))
			text_append(names, at->name, strlen(at->name) + 1);
	}
	return names->failed ? -ENOMEM : 0;
}

bool xattr_has_capabilities(struct inode *inode)
{
	size_t before;
	return *find(inode, XATTR_CAPABILITIES, &before);
}

void xattr_drop_capabilities(struct inode *inode)
{
	size_t before;
	struct xattrs **link = find(inode, XATTR_CAPABILITIES, &before), *found = *link;
	if (found)
		*link = found->next;
	heap_free(found);
}

int xattr_restore(struct inode *inode, const char *name, const void *value, size_t size)
{
	size_t before;
	struct xattrs **link = find(inode, name, &before);
	if (before >= MAX_PER_INODE)
		return -E2BIG;
	*link = *link ?: create(name, value, size);
	return *link ? 0 : -ENOMEM;
}

void xattr_for_each(const struct inode *inode,
		    void (*visit)(void *context, const char *name, const void *value, size_t size), void *context)
{
	for (const struct xattrs *at = inode->xattrs; at; at = at->next)
		visit(context, at->name, at->value, at->size);
}

void xattr_free_all(struct inode *inode)
{
	for (struct xattrs *at; (at = inode->xattrs);) {
		inode->xattrs = at->next;
		heap_free(at);
	}
}

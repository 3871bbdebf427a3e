/*
 * xattr: extended attributes, which live in the sentry's memory. A filesystem may store them as well.
 *
 * Names are shorter than XATTR_NAME_MAX + 1 and not empty. Access control lists are not supported.
 * Functions check permissions and return 0 or a negative errno. Sleeping: only setting and removing.
 */
#pragma once
#include "fs/vfs/inode.h"

#define XATTR_CAPABILITIES "security.capability"

/* *value is borrowed until the attribute changes. */
MUST_CHECK int xattr_get(const struct path *path, const char *name, const void **value, size_t *size);
/* flags are XATTR_CREATE or XATTR_REPLACE. */
MUST_CHECK int xattr_set(const struct path *path, const char *name, const void *value, size_t size, int flags);
MUST_CHECK int xattr_remove(const struct path *path, const char *name);
/* Appends the names that the caller may see, each with its NUL. */
MUST_CHECK int xattr_list(const struct path *path, struct text *names);

/* A change of contents or owner takes a program's capabilities away. */
bool xattr_has_capabilities(struct inode *inode);
void xattr_drop_capabilities(struct inode *inode);
/* For a filesystem that stores them. These check no permission and tell nobody. The first of a name stays. */
MUST_CHECK int xattr_restore(struct inode *inode, const char *name, const void *value, size_t size);
void xattr_for_each(const struct inode *inode,
		    void (*visit)(void *context, const char *name, const void *value, size_t size), void *context);

/* For inode_put. */
void xattr_free_all(struct inode *inode);

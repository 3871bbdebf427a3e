/* A node's extended attributes are stored together. They come with its status, and go to the monitor at each change. */
#include <sys/xattr.h>

#include "fs/vfs/xattr.h"
#include "fs/workspace/internal.h"
#include "lib/cursor.h"

struct packer {
	struct text stored;
	const char *left_out;
	bool had_it;
};

int remote_xattrs_load(struct inode *inode, const struct text *stored)
{
	int error = 0;
	for (struct cursor rest = cursor_over(stored->bytes, stored->size); !error && rest.left;) {
		struct workspace_xattr head;
		cursor_copy(&rest, &head, sizeof head);
		struct cursor name = cursor_take(&rest, head.name_length + 1);
		struct cursor value = cursor_take(&rest, head.value_size);
		error = rest.bad || name.at[head.name_length]
				? -EIO
				: xattr_restore(inode, (const char *)name.at, value.at, value.left);
	}
	inode->has_xattrs = !error;
	return error == -ENOMEM ? error : 0;
}

static void pack(struct text *stored, const char *name, const void *value, size_t size)
{
	struct workspace_xattr head = {strlen(name), size};
	text_append(stored, &head, sizeof head);
	text_append(stored, name, head.name_length + 1);
	text_append(stored, value, size);
}

static void pack_other(void *context, const char *name, const void *value, size_t size)
{
	struct packer *packer = context;
	if (strcmp(name, packer->left_out) == 0)
		packer->had_it = true;
	else
		pack(&packer->stored, name, value, size);
}

static int store(struct inode *inode, const char *name, const void *value, size_t size, int flags)
{
	struct packer packer = {.left_out = name};
	xattr_for_each(inode, pack_other, &packer);
	if (value)
		pack(&packer.stored, name, value, size);
	AUTO_TEXT struct text stored = packer.stored;
	if (flags & (packer.had_it ? XATTR_CREATE : XATTR_REPLACE))
		return packer.had_it ? -EEXIST : -ENODATA;
	if (stored.failed || stored.size > CHUNK_BYTES)
		return stored.failed ? -ENOMEM : -ENOSPC;
	struct call call = call_about(WORKSPACE_SET_XATTRS, inode);
	call.data = &stored;
	return call_change(remote_fs(inode), &call);
}

int remote_store_xattr(struct inode *inode, const char *name, const void *value, size_t size, int flags)
{
	AUTO_UNLOCK struct mutex *held = mutex_lock(&inode->writing);
	return store(inode, name, value, size, flags);
}

int remote_drop_capabilities(struct inode *inode)
{
	if (!inode->xattrs || !xattr_has_capabilities(inode))
		return 0;
	int error = store(inode, XATTR_CAPABILITIES, NULL, 0, 0);
	if (!error)
		xattr_drop_capabilities(inode);
	return error;
}

#include "fs/vfs/special.h"

#include <limits.h>
#include <linux/magic.h>
#include <string.h>

#include "fs/vfs/dentry.h"
#include "fs/vfs/mount.h"
#include "kernel/caller.h"

static struct char_driver *drivers;

void char_driver_register(struct char_driver *driver)
{
	driver->next = drivers;
	drivers = driver;
}

int char_device_open(struct file *file)
{
	dev_t device = file->inode->rdev;
	for (const struct char_driver *driver = drivers; driver; driver = driver->next) {
		if (driver->major == major(device) && minor(device) - driver->first_minor < driver->minor_count)
			return driver->open(file);
	}
	return -ENXIO;
}

/* A filesystem with no directories, and its one mount, which is in no namespace and never ends. */
static struct pseudo_filesystem {
	const char *type, *prefix;
	uint32_t magic, mode;
	struct superblock sb;
	struct mount mount;
} filesystems[] = {
	[PSEUDO_PIPE] = {"pipefs", "pipe:", PIPEFS_MAGIC, S_IFIFO | S_IRUSR | S_IWUSR},
	[PSEUDO_SOCKET] = {"sockfs", "socket:", SOCKFS_MAGIC, S_IFSOCK | ACCESSPERMS},
	[PSEUDO_ANON] = {"anon_inodefs", "anon_inode:", ANON_INODE_FS_MAGIC, S_IRUSR | S_IWUSR},
	[PSEUDO_NAMED] = {"anon_inodefs", "", ANON_INODE_FS_MAGIC, S_IRUSR | S_IWUSR},
};

static void print_name(const struct dentry *entry, struct text *out)
{
	const char *prefix = container_of(entry->inode->sb, struct pseudo_filesystem, sb)->prefix;
	if (entry->length)
		text_printf(out, "%s%s", prefix, entry->name);
	else
		text_printf(out, "%s[%lu]", prefix, entry->inode->ino);
}

struct file *pseudo_file_create(enum pseudo_kind kind, const char *name, int flags, const struct file_ops *ops)
{
	struct pseudo_filesystem *fs = &filesystems[kind];
	if (!fs->mount.refs) {
		superblock_init(&fs->sb, fs->type, fs->magic);
		fs->sb.print_name = print_name;
		fs->mount = (struct mount){.refs = 1, .id = kind + 2, .sb = &fs->sb};
	}
	name = name ?: "";
	AUTO_DENTRY struct dentry *entry = dentry_create(NULL, (struct name){name, strnlen(name, NAME_MAX)});
	struct inode *inode = entry ? inode_create(&fs->sb, fs->mode, NULL) : NULL;
	if (!inode)
		return NULL;
	inode->uid = caller_cred()->fsuid;
	inode->gid = caller_cred()->fsgid;
	dentry_attach(entry, inode);
	return file_create(&(struct path){&fs->mount, entry}, flags, ops);
}

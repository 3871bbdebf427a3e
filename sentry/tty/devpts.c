/* /dev/pts, which lists the ptys by number, and the devices that open them. A sentry has one set of ptys. */
#include <dirent.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>

#include "fs/root/rootfs.h"
#include "fs/vfs/special.h"
#include "sentry/task/cgroup.h"
#include "sentry/tty/console.h"
#include "sentry/tty/tty.h"

enum { TTY_AUX_MAJOR = 5, TTY_MINOR = 0, PTMX_MINOR = 2, TTY_GROUP = 5, NAME_BYTES = 24 };
/* Inode numbers, which also serve as positions in the directory. */
enum { ROOT_INO = 1, PTMX_INO, FIRST_SLAVE_INO };

static struct superblock devpts;
static struct path first_mount;
static struct tree ptys;

static struct tty *find_pty(uint64_t number)
{
	return tree_entry(tree_find(&ptys, number), struct tty, listed);
}

static bool is_foreign(const struct tty *tty)
{
	return caller_cgroup() && caller_cgroup() != tty->cgroup;
}

static void name_pty(uint64_t number, char name[NAME_BYTES])
{
	snprintf(name, NAME_BYTES, "%lu", number);
}

/* A pod's containers share this filesystem, so each may change only its own terminals. */
static int set_attributes(struct dentry *entry, const struct attributes *change)
{
	struct inode *inode = entry->inode;
	struct tty *tty = inode->ino >= FIRST_SLAVE_INO ? find_pty(inode->ino - FIRST_SLAVE_INO) : NULL;
	if (caller_cgroup() && (!tty || is_foreign(tty)))
		return -EPERM;
	inode_apply(inode, change);
	return 0;
}

static struct inode *create_device(uint32_t permissions, dev_t device, uint64_t ino)
{
	static const struct inode_ops ops = {.setattr = set_attributes};
	struct inode *inode = inode_create(&devpts, S_IFCHR | permissions, &ops);
	if (inode) {
		inode->rdev = device;
		inode->ino = ino;
	}
	return inode;
}

int devpts_add(struct tty *tty, uint32_t owner)
{
	uint64_t number = 0;
	for (struct tree_node *taken = tree_first(&ptys); taken && taken->key == number; taken = tree_next(taken))
		number++;
	if (number >= MAX_PTYS || !devpts.root)
		return -ENOSPC;
	tty->inode = create_device(0620, makedev(PTY_SLAVE_MAJOR, number), FIRST_SLAVE_INO + number);
	if (!tty->inode)
		return -ENOMEM;
	tty->cgroup = cgroup_get(caller_cgroup());
	tty->inode->uid = owner;
	tty->inode->gid = TTY_GROUP;
	tree_insert(&ptys, &tty->listed, number);
	return 0;
}

void devpts_remove(struct tty *tty)
{
	cgroup_put(tty->cgroup);
	tty->cgroup = NULL;
	tty->inode->nlink = 0;
	tree_remove(&ptys, &tty->listed);
}

int devpts_open_slave(struct tty *tty, int flags, struct file **file)
{
	char name[NAME_BYTES];
	name_pty(tty->listed.key, name);
	AUTO_PATH struct path path = {0};
	int error = vfs_lookup(&first_mount, name, 0, &path);
	return error ? error : vfs_open_unchecked(&path, flags, file);
}

static int lookup(struct inode *dir, const char *name, struct inode **found)
{
	if (strcmp(name, "ptmx") == 0) {
		*found = create_device(0666, makedev(TTY_AUX_MAJOR, PTMX_MINOR), PTMX_INO);
		return *found ? 0 : -ENOMEM;
	}
	uint64_t number = strtoul(name, NULL, 10);
	char proper_name[NAME_BYTES];
	name_pty(number, proper_name);
	struct tty *tty = find_pty(number);
	if (!tty || strcmp(name, proper_name) != 0)
		return -ENOENT;
	*found = inode_get(tty->inode);
	return 0;
}

static bool revalidate(struct inode *dir, struct dentry *entry)
{
	return entry->inode->nlink > 0;
}

static bool list_one(struct file *file, struct dir_sink *sink, const char *name, int64_t ino)
{
	if (!sink->add(sink, name, strlen(name), ino, DT_CHR, ino + 1))
		return false;
	file->position = ino + 1;
	return true;
}

static int list(struct file *file, struct dir_sink *sink)
{
	if (!dir_list_dots(file, sink) || (file->position == PTMX_INO && !list_one(file, sink, "ptmx", PTMX_INO)))
		return 0;
	for (struct tree_node *pty = tree_at_or_after(&ptys, file->position - FIRST_SLAVE_INO); pty;
	     pty = tree_next(pty)) {
		char name[NAME_BYTES];
		name_pty(pty->key, name);
		if (!is_foreign(container_of(pty, struct tty, listed)) &&
		    !list_one(file, sink, name, FIRST_SLAVE_INO + pty->key))
			break;
	}
	return 0;
}

/* Only through its own inode: another with the same number is a copy, or an earlier pty's. */
static int open_slave(struct file *file)
{
	struct tty *tty = find_pty(minor(file->inode->rdev));
	if (!tty || tty->inode != file->inode)
		return -EIO;
	return is_foreign(tty) ? -EACCES : tty_open_slave(tty, file);
}

static int open_controlling(struct file *file)
{
	struct tty *tty = current_task() ? controlling_tty(current_task()->process) : NULL;
	return tty ? tty_open_slave(tty, file) : -ENXIO;
}

static int create_filesystem(void)
{
	static const struct inode_ops directory_ops = {
		.lookup = lookup, .revalidate = revalidate, .setattr = set_attributes};
	static const struct file_ops directory_file_ops = {.list = list, .seek = dir_seek};
	static struct char_driver drivers[] = {
		{TTY_AUX_MAJOR, TTY_MINOR, 1, open_controlling},
		{TTY_AUX_MAJOR, PTMX_MINOR, 1, tty_open_master},
		{PTY_SLAVE_MAJOR, 0, MAX_PTYS, open_slave},
	};
	superblock_init(&devpts, "devpts", DEVPTS_SUPER_MAGIC);
	struct inode *root = inode_create(&devpts, S_IFDIR | 0755, &directory_ops);
	if (!root)
		return -ENOMEM;
	root->ino = ROOT_INO;
	root->file_ops = &directory_file_ops;
	int error = superblock_set_root(&devpts, root);
	for (size_t i = 0; i < ARRAY_SIZE(drivers) && !error; i++)
		char_driver_register(&drivers[i]);
	return error;
}

int devpts_mount(const char *target)
{
	int error = devpts.root ? 0 : create_filesystem();
	if (error || (error = rootfs_mount(target, &devpts, MOUNT_NOSUID | MOUNT_NOEXEC)))
		return error;
	return first_mount.mount ? 0 : vfs_lookup(NULL, target, LOOKUP_DIRECTORY, &first_mount);
}

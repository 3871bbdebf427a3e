/* Mounting what the monitor serves. */
#include <limits.h>
#include <linux/magic.h>
#include <unistd.h>

#include "fs/root/rootfs.h"
#include "fs/workspace/internal.h"
#include "fs/workspace/workspace.h"
#include "runtime/charge.h"

enum { BYTES_PER_FILE = 256 }; /* about what a name and its node take */

static struct list filesystems = LIST_INIT(filesystems);

static int remote_statfs(struct superblock *sb, struct statfs *usage)
{
	struct call call = call_about(WORKSPACE_SPACE, NULL);
	int error = call_make(container_of(sb, struct remote_fs, sb), &call);
	if (error)
		return error;
	usage->f_bfree = usage->f_bavail = call.reply.value / PAGE_BYTES;
	usage->f_blocks = usage->f_bfree + call.reply.status.size / PAGE_BYTES;
	usage->f_ffree = usage->f_bfree * (PAGE_BYTES / BYTES_PER_FILE);
	usage->f_files = usage->f_blocks * (PAGE_BYTES / BYTES_PER_FILE);
	return 0;
}

static int remote_syncfs(struct superblock *sb)
{
	struct remote_fs *fs = container_of(sb, struct remote_fs, sb);
	int error = commit_now(fs) ?: fs->lost_write;
	fs->lost_write = 0;
	return error;
}

int workspace_attach(int channel, struct cursor settings, uint32_t uid, uint32_t gid)
{
	struct workspace_settings body;
	char path[PATH_MAX] = "";
	cursor_copy(&settings, &body, sizeof body);
	cursor_copy(&settings, path, MIN(settings.left, sizeof path - 1));
	int error = settings.bad || settings.left ? -EINVAL : 0;
	struct remote_fs *fs = error ? NULL : heap_alloc(sizeof *fs);
	if (!fs) {
		close(channel);
		return error ?: -ENOMEM;
	}
	*fs = (struct remote_fs){.sb.statfs = remote_statfs, .sb.sync = remote_syncfs, .uid = uid, .gid = gid};
	superblock_init(&fs->sb, "workspace", V9FS_MAGIC);
	list_append(&filesystems, &fs->link);
	struct inode *root = NULL;
	struct call call = call_about(WORKSPACE_STAT, NULL);
	error = channel_open(&fs->channel, channel) ?: commits_start(fs) ?: remote_inode_ask(fs, &call, &root);
	unsigned flags = MOUNT_NOSUID | MOUNT_NODEV | MOUNT_NOATIME | (body.writable ? 0 : MOUNT_READ_ONLY);
	return error ?: superblock_set_root(&fs->sb, root) ?: rootfs_mount(path, &fs->sb, flags);
}

void workspaces_await_freezes(void)
{
	list_for_each (fs, &filesystems, struct remote_fs, link)
		while (fs->is_freezing)
			channel_wait(&fs->channel, MAY_SLEEP);
}

void workspaces_settle(void)
{
	list_for_each (fs, &filesystems, struct remote_fs, link)
		commit_last(fs);
}

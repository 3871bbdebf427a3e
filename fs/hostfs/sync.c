/* Flushing shared host files. The sentry keeps no writes back, so the work is all the host's, on a worker. */
#include "fs/hostfs/hostfs.h"
#include "fs/hostfs/syscall.h"
#include "lib/charge.h"

struct submount {
	struct list link;
	struct host_node *node;
};

static int flush(struct host_node *node, long call)
{
	struct host_file *file;
	int error = host_node_get_file(node, false, &file);
	if (error)
		return error;
	error = (int)host_syscall(node, HOST_WAIT_ALWAYS, call, HOST_ARGUMENTS(host_file_fd(file), 0, 0, 0, 0, 0));
	host_file_put(file);
	return error;
}

int hostfs_sync(struct file *file, bool data_only)
{
	return flush(hostfs_inode(file->inode)->node, SYS_fsync);
}

int hostfs_sync_filesystem(struct superblock *sb)
{
	/* One at a time: each can take long, and the workers have other jobs. */
	static struct mutex syncing = {WAITQ_INIT(syncing.waiters)};
	if (sb->read_only)
		return 0;
	AUTO_UNLOCK struct mutex *held = mutex_lock(&syncing);
	int error = flush(hostfs_inode(sb->root->inode)->node, SYS_syncfs);
	list_for_each (submount, &container_of(sb, struct hostfs, sb)->submounts, struct submount, link) {
		AUTO_HOST_NODE struct host_node *node = host_node_get(submount->node);
		int result = flush(node, SYS_syncfs);
		if (result != -ENOENT && result != -ESTALE) /* The host flushed it when it unmounted it. */
			error = error ?: result;
	}
	return error;
}

int hostfs_add_submount(struct hostfs *fs, struct host_node *node)
{
	if (!node->is_folder || !node->parent || node->parent->device == node->device)
		return 0;
	list_for_each (known, &fs->submounts, struct submount, link) {
		if (known->node->device == node->device) {
			host_node_put(known->node);
			known->node = host_node_get(node);
			return 0;
		}
	}
	struct submount *submount = heap_alloc(sizeof *submount);
	if (!submount)
		return -ENOMEM;
	submount->node = host_node_get(node);
	list_append(&fs->submounts, &submount->link);
	return 0;
}

void hostfs_forget_submounts(struct hostfs *fs)
{
	list_for_each (submount, &fs->submounts, struct submount, link) {
		host_node_put(submount->node);
		heap_free(submount);
	}
}

/*
 * Flushing shared host files. The sentry keeps no writes back, so the work is all the host's, on a worker.
 *
 * A flush can take minutes, and a sandbox that has run out of time must still stop and give up its files. So a fiber of
 * its own waits for the worker, and a task that is killed leaves that behind.
 */
#include "fs/hostfs/hostfs.h"
#include "fs/hostfs/syscall.h"
#include "kernel/caller.h"
#include "runtime/charge.h"

#define KILL_CHECK_INTERVAL (20 * NS_PER_MS)

struct submount {
	struct list link;
	struct host_node *node;
};

struct flush {
	struct host_node *node;
	struct host_file *file;
	long call;
	struct fiber *waiter; /* NULL once it has left */
	bool is_done;
	int error;
};

static void run_flush(void *argument)
{
	/* One syncfs at a time: each can take long, and the workers have other jobs. */
	static struct mutex syncing = {WAITQ_INIT(syncing.waiters)};
	struct flush *job = argument;
	if (job->call == SYS_syncfs)
		mutex_lock(&syncing);
	if (job->waiter)
		job->error = (int)host_syscall(job->node, HOST_WAIT_ALWAYS, job->call,
					       HOST_ARGUMENTS(host_file_fd(job->file), 0, 0, 0, 0, 0));
	if (job->call == SYS_syncfs)
		mutex_unlock(&syncing);
	host_file_put(job->file);
	host_node_put(job->node);
	job->is_done = true;
	if (job->waiter)
		fiber_wake(job->waiter);
	else
		heap_free(job);
}

static int flush(struct host_node *node, long call)
{
	struct flush *job = heap_alloc(sizeof *job);
	int error = job ? host_node_get_file(node, false, &job->file) : -ENOMEM;
	if (!error) {
		*job = (struct flush){host_node_get(node), job->file, call, fiber_current()};
		if (!fiber_start(run_flush, job))
			run_flush(job);
		while (!job->is_done && !caller_is_killed())
			fiber_pause(KILL_CHECK_INTERVAL);
		if (!job->is_done) {
			job->waiter = NULL;
			return -EINTR;
		}
		error = job->error;
	}
	heap_free(job);
	return error;
}

int hostfs_sync(struct file *file, bool data_only)
{
	return flush(hostfs_inode(file->inode)->node, SYS_fsync);
}

int hostfs_sync_filesystem(struct superblock *sb)
{
	if (sb->read_only)
		return 0;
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
	if (!node->is_directory || !node->parent || node->parent->device == node->device)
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

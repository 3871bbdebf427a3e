/*
 * Shows the guest's locks on a shared file to the host, and so to other sandboxes.
 *
 * fs/vfs/locks.c decides among guest processes. To the host the whole sandbox is one owner, which holds the union of
 * their locks. Record locks are open file description locks there, because the host would drop POSIX locks whenever the
 * sentry closed any descriptor of the file. Each kind keeps a reference to the description that it was taken through,
 * so the cache of descriptors can close and reopen its own. The host releases them all when the sentry dies.
 */
#include "fs/vfs/locks.h"

#include <sys/file.h>

#include "fs/hostfs/hostfs.h"
#include "fs/hostfs/syscall.h"
#include "runtime/charge.h"

struct host_locks {
	struct host_node *node;
	struct host_file *records, *whole; /* for fcntl and for flock; NULL until needed */
};

static uint32_t descriptor_count;

static struct flock host_range(int type, int64_t start, int64_t end)
{
	return (struct flock){
		.l_type = (short)type, .l_start = start, .l_len = end == LOCK_TO_END ? 0 : end - start + 1};
}

static int set_range(struct host_locks *host, struct host_file *file, struct flock range)
{
	return (int)HOST_SYSCALL(host->node, fcntl, host_file_fd(file), F_OFD_SETLK, &range);
}

/* A description that is not open for writing holds only read locks, so both can hold them for a moment. */
static int move_records(struct host_locks *host, struct host_file *to, const struct list *held)
{
	int error = 0;
	list_for_each (one, held, struct held_lock, link) {
		if (!error && one->lock.kind != LOCK_KIND_FLOCK)
			error = set_range(host, to, host_range(F_RDLCK, one->lock.start, one->lock.end));
	}
	set_range(host, error ? to : host->records, host_range(F_UNLCK, 0, LOCK_TO_END));
	return error;
}

static int prepare(struct host_locks **state, struct file *file, const struct list *held, const struct lock *request)
{
	struct host_locks *host = *state = *state ?: heap_alloc(sizeof *host);
	if (!host)
		return -ENOLCK;
	host->node = host->node ?: host_node_get(hostfs_inode(file->inode)->node);
	bool is_flock = request->kind == LOCK_KIND_FLOCK, must_write = !is_flock && request->type == F_WRLCK;
	struct host_file **slot = is_flock ? &host->whole : &host->records, *old = *slot, *opened;
	if (old && (!must_write || host_file_is_writable(old)))
		return 0;
	int error = host_node_get_file(hostfs_inode(file->inode)->node, must_write, &opened);
	if (error)
		return error == -ENOMEM || error == -ENFILE ? -ENOLCK : error;
	if (old)
		error = move_records(host, opened, held);
	else if (descriptor_count >= host_node_budget() / 2)
		error = -ENOLCK;
	if (!error) {
		descriptor_count += !old;
		*slot = opened;
	}
	host_file_put(error ? opened : old);
	return error;
}

static int test(struct host_locks *host, const struct lock *request, struct lock *found)
{
	struct flock range = host_range(request->type, request->start, request->end);
	int error = (int)HOST_SYSCALL(host->node, fcntl, host_file_fd(host->records), F_OFD_GETLK, &range);
	if (error)
		return error;
	/* The pid stays 0, as Linux reports a holder in another pid namespace. */
	*found = (struct lock){.type = range.l_type,
			       .start = range.l_start,
			       .end = range.l_len ? range.l_start + (range.l_len - 1) : LOCK_TO_END};
	return 0;
}

static int take(struct host_locks *host, const struct lock *request)
{
	int operation = (request->type == F_WRLCK ? LOCK_EX : LOCK_SH) | LOCK_NB;
	int error = request->kind == LOCK_KIND_FLOCK
			    ? (int)HOST_SYSCALL(host->node, flock, host_file_fd(host->whole), operation)
			    : set_range(host, host->records, host_range(request->type, request->start, request->end));
	return error == -EACCES ? -EAGAIN : error;
}

/* The lock of range's family that starts first among those that overlap range from start on, or NULL. */
static const struct lock *first_within(const struct list *held, const struct lock *range, int64_t start)
{
	const struct lock *first = NULL;
	list_for_each (one, held, struct held_lock, link) {
		const struct lock *lock = &one->lock;
		if ((lock->kind == LOCK_KIND_FLOCK) == (range->kind == LOCK_KIND_FLOCK) && lock->end >= start &&
		    lock->start <= range->end && (!first || lock->start < first->start))
			first = lock;
	}
	return first;
}

/* If the host has no memory to split a lock, it holds too much until the next unlock there, which is safe. */
static void release(struct host_locks *host, const struct list *held, const struct lock *range)
{
	for (int64_t start = range->start;;) {
		const struct lock *kept = first_within(held, range, start);
		if (!kept && range->kind == LOCK_KIND_FLOCK)
			HOST_SYSCALL(host->node, flock, host_file_fd(host->whole), LOCK_UN | LOCK_NB);
		else if (!kept || kept->start > start)
			set_range(host, host->records, host_range(F_UNLCK, start, kept ? kept->start - 1 : range->end));
		if (!kept || kept->end >= range->end)
			return;
		start = kept->end + 1;
	}
}

static void destroy(struct host_locks *host)
{
	descriptor_count -= !!host->records + !!host->whole;
	host_file_put(host->records);
	host_file_put(host->whole);
	host_node_put(host->node);
	heap_free(host);
}

const struct lock_ops hostfs_lock_ops = {prepare, test, take, release, destroy};

#include "fs/locks.h"

#include <inttypes.h>
#include <linux/capability.h>
#include <signal.h>

#include "kernel/caller.h"
#include "lib/charge.h"
#include "lib/clock.h"
#include "lib/refcount.h"

#define MAX_LOCKS_PER_FILE 65536 /* each request scans them */
#define MAX_DEADLOCK_CHAIN 12	 /* longer cycles go unnoticed, as on Linux */

int lease_break_seconds = 45;

struct inode_locks {
	struct inode *inode;
	struct list held, leases;
	uint32_t count;	  /* of held */
	refcount_t users; /* calls in progress, which keep it */
	struct waitq changes;
	struct list link;
};

struct held_lock {
	struct lock lock;
	struct list link;
};

/* A POSIX request that sleeps. */
struct blocked_request {
	const struct lock *request;
	const struct inode *inode;
	struct list link;
};

struct lease {
	struct file *file;
	pid_t pid;
	int type, target; /* they differ while it is being broken */
	ktime_t deadline; /* then it is taken away */
	struct list link;
};

static struct list locked_inodes = LIST_INIT(locked_inodes);
static struct list blocked_requests = LIST_INIT(blocked_requests);

static struct inode_locks *locks_enter(struct inode *inode)
{
	struct inode_locks *locks = inode->locks;
	if (!locks) {
		locks = inode->locks = heap_alloc(sizeof *locks);
		if (!locks)
			return NULL;
		locks->inode = inode;
		list_init(&locks->held);
		list_init(&locks->leases);
		waitq_init(&locks->changes);
		list_append(&locked_inodes, &locks->link);
	}
	refcount_get_from_zero(&locks->users);
	return locks;
}

static void locks_leave(struct inode_locks **entered)
{
	struct inode_locks *locks = *entered;
	if (!locks || !refcount_put(&locks->users) || locks->count || !list_empty(&locks->leases))
		return;
	locks->inode->locks = NULL;
	list_remove(&locks->link);
	heap_free(locks);
}
#define AUTO_LOCKS __attribute__((cleanup(locks_leave)))

/* flock and record locks know nothing of each other. */
static bool same_family(const struct lock *a, const struct lock *b)
{
	return (a->kind == LOCK_KIND_FLOCK) == (b->kind == LOCK_KIND_FLOCK);
}

static bool overlap(const struct lock *a, const struct lock *b)
{
	return same_family(a, b) && a->start <= b->end && b->start <= a->end;
}

static bool answers_test(const struct lock *held, const struct lock *request)
{
	if (!overlap(held, request))
		return false;
	if (request->type == F_UNLCK)
		return held->owner == request->owner;
	return held->owner != request->owner && (held->type == F_WRLCK || request->type == F_WRLCK);
}

const struct lock *lock_test(const struct inode *inode, const struct lock *request)
{
	const struct lock *first = NULL;
	if (!inode->locks)
		return NULL;
	list_for_each (held, &inode->locks->held, struct held_lock, link) {
		if (answers_test(&held->lock, request) && (!first || held->lock.start < first->start))
			first = &held->lock;
	}
	return first;
}

/* What the owner of lock is itself waiting for, or NULL. */
static const struct lock *next_in_chain(const struct lock *lock)
{
	list_for_each (blocked, &blocked_requests, struct blocked_request, link) {
		if (blocked->request->owner == lock->owner)
			return lock_test(blocked->inode, blocked->request);
	}
	return NULL;
}

static bool would_deadlock(const struct lock *request, const struct lock *obstacle)
{
	for (int i = 0; i < MAX_DEADLOCK_CHAIN && (obstacle = next_in_chain(obstacle)); i++) {
		if (obstacle->owner == request->owner)
			return true;
	}
	return false;
}

static int await_free(struct inode_locks *locks, const struct lock *request, bool wait)
{
	for (const struct lock *obstacle; (obstacle = lock_test(locks->inode, request));) {
		if (!wait)
			return -EAGAIN;
		struct blocked_request blocked = {request, locks->inode, LIST_INIT(blocked.link)};
		if (request->kind == LOCK_KIND_POSIX) {
			if (would_deadlock(request, obstacle))
				return -EDEADLK;
			list_append(&blocked_requests, &blocked.link);
		}
		int error = waitq_sleep(&locks->changes, WAKE_ANY, NO_DEADLINE);
		list_remove(&blocked.link);
		if (error)
			return error;
	}
	return 0;
}

static struct held_lock *add_lock(struct inode_locks *locks, struct lock lock)
{
	struct held_lock *held = locks->count < MAX_LOCKS_PER_FILE ? heap_alloc(sizeof *held) : NULL;
	if (held) {
		held->lock = lock;
		list_append(&locks->held, &held->link);
		locks->count++;
	}
	return held;
}

static void remove_lock(struct inode_locks *locks, struct held_lock *held)
{
	list_remove(&held->link);
	heap_free(held);
	locks->count--;
}

/* Takes the range of request out of held. It fails only on a lock that surrounds request, so before any change. */
static bool cut_out(struct inode_locks *locks, struct held_lock *held, const struct lock *request)
{
	struct lock *lock = &held->lock;
	bool keeps_front = lock->start < request->start;
	bool keeps_back = lock->end > request->end;
	if (keeps_front && keeps_back) {
		struct held_lock *back = add_lock(locks, *lock);
		if (!back)
			return false;
		back->lock.start = request->end + 1;
	}
	if (keeps_front)
		lock->end = request->start - 1;
	else if (keeps_back)
		lock->start = request->end + 1;
	else
		remove_lock(locks, held);
	return true;
}

static bool can_merge(const struct lock *a, const struct lock *b)
{
	return same_family(a, b) && a->type == b->type && a->start - 1 <= b->end && b->start - 1 <= a->end;
}

/* Makes request the truth for its owner and range. */
static int apply(struct inode_locks *locks, const struct lock *request)
{
	struct held_lock *added = NULL;
	if (request->type != F_UNLCK && !(added = add_lock(locks, *request)))
		return -ENOLCK;
	list_for_each (held, &locks->held, struct held_lock, link) {
		if (held == added || held->lock.owner != request->owner)
			continue;
		if (added && can_merge(&held->lock, request)) {
			added->lock.start = MIN(added->lock.start, held->lock.start);
			added->lock.end = MAX(added->lock.end, held->lock.end);
			remove_lock(locks, held);
		} else if (overlap(&held->lock, request) && !cut_out(locks, held, request)) {
			if (added)
				remove_lock(locks, added);
			return -ENOLCK;
		}
	}
	if (request->type != F_WRLCK)
		waitq_wake(&locks->changes, WAKE_ANY);
	return 0;
}

/* flock changes a lock's type by letting go first, so two holders that both upgrade do not wait for ever. */
static void drop_flock_of_other_type(struct inode_locks *locks, const struct lock *request)
{
	struct lock unlock = *request;
	unlock.type = F_UNLCK;
	const struct lock *own = lock_test(locks->inode, &unlock);
	if (own && own->type != request->type)
		apply(locks, &unlock);
}

int lock_set(struct inode *inode, const struct lock *request, bool wait)
{
	if (request->type == F_UNLCK && !inode->locks)
		return 0;
	AUTO_LOCKS struct inode_locks *locks = locks_enter(inode);
	if (!locks)
		return -ENOLCK;
	if (request->kind == LOCK_KIND_FLOCK)
		drop_flock_of_other_type(locks, request);
	int error = request->type == F_UNLCK ? 0 : await_free(locks, request, wait);
	return error ? error : apply(locks, request);
}

static void change_lease(struct inode_locks *locks, struct lease *lease, int type)
{
	waitq_wake(&locks->changes, WAKE_ANY);
	if (type == F_UNLCK) {
		list_remove(&lease->link);
		heap_free(lease);
		return;
	}
	lease->type = type;
	if (lease->target != F_UNLCK) {
		lease->target = type;
		lease->deadline = NO_DEADLINE;
	}
}

void locks_drop(struct inode *inode, const void *owner)
{
	AUTO_LOCKS struct inode_locks *locks = locks_enter(inode);
	list_for_each (held, &locks->held, struct held_lock, link) {
		if (held->lock.owner == owner) {
			remove_lock(locks, held);
			waitq_wake(&locks->changes, WAKE_ANY);
		}
	}
	list_for_each (lease, &locks->leases, struct lease, link) {
		if (lease->file == owner)
			change_lease(locks, lease, F_UNLCK);
	}
}

static struct lease *find_lease(const struct file *file)
{
	if (!file->inode->locks)
		return NULL;
	list_for_each (lease, &file->inode->locks->leases, struct lease, link) {
		if (lease->file == file)
			return lease;
	}
	return NULL;
}

int lease_get(const struct file *file)
{
	const struct lease *lease = find_lease(file);
	return lease ? lease->target : F_UNLCK;
}

static bool may_lease(const struct inode_locks *locks, const struct file *file, int type)
{
	const struct inode *inode = file->inode;
	if (type == F_WRLCK ? inode->readers + MAX(inode->writers, 0) > file->opened_by_vfs : inode->writers > 0)
		return false;
	list_for_each (other, &locks->leases, struct lease, link) {
		if (other->file != file && (type == F_WRLCK || other->target == F_UNLCK))
			return false;
	}
	return true;
}

int lease_set(struct file *file, int type)
{
	const struct cred *cred = caller_cred();
	if (!S_ISREG(file->inode->mode))
		return -EINVAL;
	if (cred->fsuid != file->inode->uid && !cred_capable(cred, CAP_LEASE))
		return -EACCES;
	if (type != F_RDLCK && type != F_WRLCK && type != F_UNLCK)
		return -EINVAL;
	AUTO_LOCKS struct inode_locks *locks = locks_enter(file->inode);
	if (!locks)
		return -ENOMEM;
	struct lease *lease = find_lease(file);
	if (type == F_UNLCK ? !lease : !may_lease(locks, file, type))
		return -EAGAIN;
	if (!lease) {
		if (!(lease = heap_alloc(sizeof *lease)))
			return -ENOMEM;
		*lease = (struct lease){.file = file, .pid = caller_pid(), .target = type};
		list_append(&locks->leases, &lease->link);
	}
	change_lease(locks, lease, type);
	return 0;
}

/* Tells each holder in the way, and overrules those whose time is up. Returns whether to wait, and until when. */
static bool press_holders(struct inode_locks *locks, int target, ktime_t *deadline)
{
	bool blocked = false;
	*deadline = NO_DEADLINE;
	list_for_each (lease, &locks->leases, struct lease, link) {
		if (lease->type == target)
			continue;
		if (lease->target != target && lease->target != F_UNLCK) {
			lease->target = target;
			if (lease_break_seconds > 0)
				lease->deadline = deadline_after(lease_break_seconds * NS_PER_SEC);
			file_signal_owner(lease->file, POLL_MSG);
		}
		if (clock_monotonic() >= lease->deadline) {
			change_lease(locks, lease, lease->target);
			continue;
		}
		blocked = true;
		*deadline = MIN(*deadline, lease->deadline);
	}
	return blocked;
}

int lease_break(struct inode *inode, int open_flags)
{
	if (!inode->locks || list_empty(&inode->locks->leases))
		return 0;
	AUTO_LOCKS struct inode_locks *locks = locks_enter(inode);
	int target = (open_flags & O_ACCMODE) == O_RDONLY && !(open_flags & O_TRUNC) ? F_RDLCK : F_UNLCK;
	for (ktime_t deadline; press_holders(locks, target, &deadline);) {
		if (open_flags & O_NONBLOCK)
			return -EAGAIN;
		if (waitq_sleep(&locks->changes, WAKE_ANY, deadline) == -ERESTARTSYS)
			return -ERESTARTSYS;
	}
	return 0;
}

static void print_lock(struct text *out, int number, const char *kind, const struct inode *inode,
		       const struct lock *lock)
{
	static const char *const types[] = {[F_RDLCK] = "READ", [F_WRLCK] = "WRITE", [F_UNLCK] = "UNLCK"};
	text_printf(out, "%d: %s %s %d %02x:%02x:%" PRIu64 " %" PRId64, number, kind, types[lock->type], lock->pid,
		    major(inode->sb->device), minor(inode->sb->device), inode->ino, lock->start);
	if (lock->end == LOCK_TO_END)
		text_printf(out, " EOF\n");
	else
		text_printf(out, " %" PRId64 "\n", lock->end);
}

void locks_print(struct text *out)
{
	static const char *const kinds[] = {"POSIX  ADVISORY ", "OFDLCK ADVISORY ", "FLOCK  ADVISORY "};
	int number = 0;
	list_for_each (locks, &locked_inodes, struct inode_locks, link) {
		list_for_each (held, &locks->held, struct held_lock, link)
			print_lock(out, ++number, kinds[held->lock.kind], locks->inode, &held->lock);
		list_for_each (lease, &locks->leases, struct lease, link)
			print_lock(out, ++number,
				   lease->type == lease->target ? "LEASE  ACTIVE   " : "LEASE  BREAKING ", locks->inode,
				   &(struct lock){.type = lease->target, .pid = lease->pid, .end = LOCK_TO_END});
	}
}

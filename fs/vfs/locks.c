#include "fs/vfs/locks.h"

#include <inttypes.h>
#include <linux/capability.h>
#include <signal.h>

#include "kernel/caller.h"
#include "runtime/charge.h"
#include "runtime/clock.h"
#include "runtime/refcount.h"

#define MAX_LOCKS_PER_FILE 65536     /* each request scans them */
#define MAX_LOCKS_PER_HOST_FILE 1024 /* an unlock scans them once for each */
#define MAX_DEADLOCK_CHAIN 12	     /* longer cycles go unnoticed, as on Linux */
#define HOST_LOCK_BYTES 256	     /* charged for the host's copy of a lock */
/* The host has no wait for a lock that an event loop could use, so a waiter asks again, less and less often. */
#define FIRST_HOST_RETRY (100 * NS_PER_US)
#define MAX_HOST_RETRY (20 * NS_PER_MS)

int lease_break_seconds = 45;

struct inode_locks {
	struct inode *inode; /* NULL for a host file, which has an inode in each mount that shows it */
	dev_t device;
	uint64_t ino;
	struct list held, leases;
	uint32_t count;	  /* of held */
	refcount_t users; /* calls in progress, which keep it */
	struct waitq changes;
	struct list link;

	/* For a host file. */
	const struct lock_ops *ops;
	struct host_locks *host;
	struct mutex asking; /* held while `held` is read or changed, since a call to the host may sleep */
	struct tree_node by_number;
};

/* A POSIX request that sleeps. */
struct blocked_request {
	const struct lock *request;
	const struct inode_locks *locks;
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
static struct tree locked_host_files; /* by inode number, which no two host files share */
static struct list blocked_requests = LIST_INIT(blocked_requests);

static struct inode_locks *locks_of(const struct file *file)
{
	if (!file->ops->locks)
		return file->inode->locks;
	return tree_entry(tree_find(&locked_host_files, file->inode->ino), struct inode_locks, by_number);
}

static struct inode_locks *locks_enter(const struct file *file)
{
	struct inode_locks *locks = locks_of(file);
	if (!locks) {
		locks = heap_alloc(sizeof *locks);
		if (!locks)
			return NULL;
		locks->device = file->inode->sb->device;
		locks->ino = file->inode->ino;
		locks->ops = file->ops->locks;
		list_init(&locks->held);
		list_init(&locks->leases);
		waitq_init(&locks->changes);
		mutex_init(&locks->asking);
		list_append(&locked_inodes, &locks->link);
		if (locks->ops) {
			tree_insert(&locked_host_files, &locks->by_number, locks->ino);
		} else {
			locks->inode = file->inode;
			locks->inode->locks = locks;
		}
	}
	refcount_get_from_zero(&locks->users);
	return locks;
}

static void locks_leave(struct inode_locks **entered)
{
	struct inode_locks *locks = *entered;
	if (!locks || !refcount_put(&locks->users) || locks->count || !list_empty(&locks->leases))
		return;
	if (locks->ops)
		tree_remove(&locked_host_files, &locks->by_number);
	else
		locks->inode->locks = NULL;
	if (locks->ops && locks->host)
		locks->ops->destroy(locks->host);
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

static const struct lock *find_lock(const struct inode_locks *locks, const struct lock *request)
{
	const struct lock *first = NULL;
	list_for_each (held, &locks->held, struct held_lock, link) {
		if (answers_test(&held->lock, request) && (!first || held->lock.start < first->start))
			first = &held->lock;
	}
	return first;
}

int lock_test(struct file *file, const struct lock *request, struct lock *found)
{
	found->type = F_UNLCK;
	bool asks_host = file->ops->locks && request->type != F_UNLCK;
	if (!asks_host && !locks_of(file))
		return 0;
	AUTO_LOCKS struct inode_locks *locks = locks_enter(file);
	if (!locks)
		return -ENOLCK;
	AUTO_UNLOCK struct mutex *asking = mutex_lock(&locks->asking);
	/* A test needs no descriptor that is open for writing. */
	struct lock reading = {.kind = request->kind, .type = F_RDLCK};
	int error = asks_host ? locks->ops->prepare(&locks->host, file, &locks->held, &reading) : 0;
	if (error)
		return error;
	const struct lock *guests = find_lock(locks, request);
	if (guests)
		*found = *guests;
	return asks_host && !guests ? locks->ops->test(locks->host, request, found) : 0;
}

/* What the owner of lock is itself waiting for, or NULL. */
static const struct lock *next_in_chain(const struct lock *lock)
{
	list_for_each (blocked, &blocked_requests, struct blocked_request, link) {
		if (blocked->request->owner == lock->owner)
			return find_lock(blocked->locks, blocked->request);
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

/* Returns as waitq_sleep does. */
static int await_change(struct inode_locks *locks, ktime_t deadline)
{
	mutex_unlock(&locks->asking);
	int error = waitq_sleep(&locks->changes, WAKE_ANY, deadline);
	mutex_lock(&locks->asking);
	return error;
}

static int await_free(struct inode_locks *locks, const struct lock *request, bool wait)
{
	for (const struct lock *obstacle; (obstacle = find_lock(locks, request));) {
		if (!wait)
			return -EAGAIN;
		struct blocked_request blocked = {request, locks, LIST_INIT(blocked.link)};
		if (request->kind == LOCK_KIND_POSIX) {
			if (would_deadlock(request, obstacle))
				return -EDEADLK;
			list_append(&blocked_requests, &blocked.link);
		}
		int error = await_change(locks, NO_DEADLINE);
		list_remove(&blocked.link);
		if (error)
			return error;
	}
	return 0;
}

static struct held_lock *add_lock(struct inode_locks *locks, struct lock lock)
{
	size_t host_bytes = locks->ops ? HOST_LOCK_BYTES : 0;
	if (locks->count >= (locks->ops ? MAX_LOCKS_PER_HOST_FILE : MAX_LOCKS_PER_FILE) || !charge(host_bytes))
		return NULL;
	struct held_lock *held = heap_alloc(sizeof *held);
	if (!held) {
		uncharge(host_bytes);
		return NULL;
	}
	held->lock = lock;
	list_append(&locks->held, &held->link);
	locks->count++;
	return held;
}

static void remove_lock(struct inode_locks *locks, struct held_lock *held)
{
	if (!held)
		return;
	list_remove(&held->link);
	heap_free(held);
	uncharge(locks->ops ? HOST_LOCK_BYTES : 0);
	locks->count--;
}

/* The owner's lock that request cuts in two, or NULL. */
static struct lock *find_split(struct inode_locks *locks, const struct lock *request)
{
	list_for_each (held, &locks->held, struct held_lock, link) {
		struct lock *lock = &held->lock;
		if (lock->owner == request->owner && same_family(lock, request) && lock->type != request->type &&
		    lock->start < request->start && lock->end > request->end)
			return lock;
	}
	return NULL;
}

static bool can_merge(const struct lock *a, const struct lock *b)
{
	return same_family(a, b) && a->type == b->type && a->start - 1 <= b->end && b->start - 1 <= a->end;
}

/* Makes request the truth for its owner and range. All that can fail comes first, and the host last of that. */
static int apply(struct inode_locks *locks, const struct lock *request)
{
	struct lock *front = find_split(locks, request);
	struct held_lock *added = request->type != F_UNLCK ? add_lock(locks, *request) : NULL;
	struct held_lock *back = front ? add_lock(locks, *front) : NULL;
	int error = (request->type != F_UNLCK && !added) || (front && !back) ? -ENOLCK : 0;
	if (!error && added && locks->ops)
		error = locks->ops->take(locks->host, request);
	if (error) {
		remove_lock(locks, added);
		remove_lock(locks, back);
		return error;
	}
	if (front) {
		front->end = request->start - 1;
		back->lock.start = request->end + 1;
	}
	bool was_held = front;
	list_for_each (held, &locks->held, struct held_lock, link) {
		struct lock *lock = &held->lock;
		if (held == added || lock->owner != request->owner)
			continue;
		if (added && can_merge(lock, request)) {
			added->lock.start = MIN(added->lock.start, lock->start);
			added->lock.end = MAX(added->lock.end, lock->end);
			remove_lock(locks, held);
		} else if (overlap(lock, request)) {
			was_held = true;
			if (lock->start < request->start)
				lock->end = request->start - 1;
			else if (lock->end > request->end)
				lock->start = request->end + 1;
			else
				remove_lock(locks, held);
		}
	}
	if (!added && was_held && locks->ops)
		locks->ops->release(locks->host, &locks->held, request);
	if (was_held)
		waitq_wake(&locks->changes, WAKE_ANY);
	return 0;
}

/* flock lets a shared lock go before it takes an exclusive one, so two holders that upgrade do not wait for ever. */
static void drop_shared_flock(struct inode_locks *locks, const struct lock *request)
{
	struct lock unlock = *request;
	unlock.type = F_UNLCK;
	const struct lock *own = find_lock(locks, &unlock);
	if (own && own->type == F_RDLCK)
		apply(locks, &unlock);
}

int lock_set(struct file *file, const struct lock *request, bool wait)
{
	if (request->type == F_UNLCK && !locks_of(file))
		return 0;
	AUTO_LOCKS struct inode_locks *locks = locks_enter(file);
	if (!locks)
		return -ENOLCK;
	AUTO_UNLOCK struct mutex *asking = mutex_lock(&locks->asking);
	if (request->type == F_UNLCK)
		return apply(locks, request);
	int error = locks->ops ? locks->ops->prepare(&locks->host, file, &locks->held, request) : 0;
	if (error)
		return error;
	for (ktime_t pause = FIRST_HOST_RETRY;; pause = MIN(pause * 2, MAX_HOST_RETRY)) {
		if (request->kind == LOCK_KIND_FLOCK && request->type == F_WRLCK)
			drop_shared_flock(locks, request);
		error = await_free(locks, request, wait) ?: apply(locks, request);
		if (error != -EAGAIN || !wait)
			return error;
		if (await_change(locks, deadline_after(pause)) == -ERESTARTSYS)
			return -ERESTARTSYS;
	}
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

void locks_drop(struct file *file, const void *owner)
{
	if (!locks_of(file))
		return;
	AUTO_LOCKS struct inode_locks *locks = locks_enter(file);
	AUTO_UNLOCK struct mutex *asking = mutex_lock(&locks->asking);
	/* Neither unlock can split a lock, so neither fails. */
	apply(locks, &(struct lock){LOCK_KIND_POSIX, F_UNLCK, owner, .end = LOCK_TO_END});
	if (owner == file)
		apply(locks, &(struct lock){LOCK_KIND_FLOCK, F_UNLCK, owner, .end = LOCK_TO_END});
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
	if (file->ops->locks) { /* An open on the host or in another sandbox would not break it. */
		note_unsupported("fcntl F_SETLEASE on a host file");
		return -EINVAL;
	}
	if (cred->fsuid != file->inode->uid && !cred_capable(cred, CAP_LEASE))
		return -EACCES;
	if (type != F_RDLCK && type != F_WRLCK && type != F_UNLCK)
		return -EINVAL;
	AUTO_LOCKS struct inode_locks *locks = locks_enter(file);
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
	AUTO_LOCKS struct inode_locks *locks = inode->locks;
	refcount_get_from_zero(&locks->users);
	int target = (open_flags & O_ACCMODE) == O_RDONLY && !(open_flags & O_TRUNC) ? F_RDLCK : F_UNLCK;
	for (ktime_t deadline; press_holders(locks, target, &deadline);) {
		if (open_flags & O_NONBLOCK)
			return -EAGAIN;
		if (waitq_sleep(&locks->changes, WAKE_ANY, deadline) == -ERESTARTSYS)
			return -ERESTARTSYS;
	}
	return 0;
}

static void print_lock(struct text *out, int number, const char *kind, const struct inode_locks *locks,
		       const struct lock *lock)
{
	static const char *const types[] = {[F_RDLCK] = "READ", [F_WRLCK] = "WRITE", [F_UNLCK] = "UNLCK"};
	text_printf(out, "%d: %s %s %d %02x:%02x:%" PRIu64 " %" PRId64, number, kind, types[lock->type], lock->pid,
		    major(locks->device), minor(locks->device), locks->ino, lock->start);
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
			print_lock(out, ++number, kinds[held->lock.kind], locks, &held->lock);
		list_for_each (lease, &locks->leases, struct lease, link)
			print_lock(out, ++number,
				   lease->type == lease->target ? "LEASE  ACTIVE   " : "LEASE  BREAKING ", locks,
				   &(struct lock){.type = lease->target, .pid = lease->pid, .end = LOCK_TO_END});
	}
}

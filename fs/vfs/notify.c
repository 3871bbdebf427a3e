#include "fs/vfs/notify.h"

#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>

#include "control/host_watch.h"
#include "fs/vfs/dentry.h"
#include "fs/vfs/special.h"
#include "fs/vfs/vfs.h"
#include "kernel/caller.h"
#include "runtime/charge.h"

struct inotify {
	struct tree watches; /* by number */
	int last_number;
	struct list events;
	size_t event_count, event_bytes;
	bool overflowed; /* an IN_Q_OVERFLOW follows the queued events, and no more are queued until it is read */
	struct waitq readiness;
};

struct inode_watch {
	struct tree_node by_number;
	struct list on_inode;
	struct inotify *owner;
	struct file *directory; /* for F_NOTIFY, in the place of owner */
	struct inode_watches *among;
	struct inode *inode;
	struct path
		held; /* the mount, and for a directory its entry: one that left the cache would return as another */
	uint32_t mask;
};

struct inode_watches {
	struct list all;
	/* A host file has an inode in each mount, and a directory a new one when the host moves it. They share these.
	 */
	struct host_watch *host;
	struct tree_node by_number;
};

struct queued_event {
	struct list link;
	struct inotify_event event; /* the name follows, padded with zeros */
};

uint32_t notify_watch_count;
static uint32_t instance_count;
static struct tree watched_host_files;	  /* of inode_watches, by inode number */
static const struct notify_ops *host_ops; /* set by the first watch of a host file */

static struct inode_watches *host_file_watches(uint64_t ino)
{
	return tree_entry(tree_find(&watched_host_files, ino), struct inode_watches, by_number);
}

static struct inode_watches *watches_of(const struct inode *inode)
{
	return inode->watches ?: inode->sb->notify ? host_file_watches(inode->ino) : NULL;
}

/* Comes before whatever the guest could notice to be out of order with an earlier change on the host. */
static void collect_from_host(void)
{
	if (watched_host_files.root)
		host_ops->collect();
}

static size_t size_of(const struct inotify_event *event)
{
	return sizeof *event + event->len;
}

static bool repeats_last(struct inotify *inotify, const struct inotify_event *event, const char *name)
{
	const struct queued_event *last = list_last(&inotify->events, struct queued_event, link);
	return last && memcmp(&last->event, event, sizeof *event) == 0 &&
	       (!name || strcmp(last->event.name, name) == 0);
}

static void enqueue(struct inode_watch *watch, uint32_t mask, uint32_t cookie, const char *name)
{
	struct inotify *inotify = watch->owner;
	struct inotify_event event = {.wd = (int)watch->by_number.key, .mask = mask, .cookie = cookie};
	event.len = name ? align_up(strlen(name) + 1, sizeof event) : 0;
	if (inotify->overflowed || repeats_last(inotify, &event, name))
		return;
	bool has_room = inotify->event_count < INOTIFY_MAX_QUEUED;
	struct queued_event *queued = has_room ? heap_alloc(sizeof *queued + event.len) : NULL;
	if (queued) {
		queued->event = event;
		if (name)
			memcpy(queued + 1, name, strlen(name));
		list_append(&inotify->events, &queued->link);
		inotify->event_count++;
		inotify->event_bytes += size_of(&event);
	}
	inotify->overflowed = !queued;
	waitq_wake(&inotify->readiness, POLL_READABLE);
}

static void detach(struct inode_watch *watch)
{
	struct inode *inode = watch->inode;
	if (watch->owner)
		tree_remove(&watch->owner->watches, &watch->by_number);
	list_remove(&watch->on_inode);
	struct inode_watches *watches = watch->among;
	if (list_empty(&watches->all)) {
		if (watches->host) {
			tree_remove(&watched_host_files, &watches->by_number);
			host_ops->unwatch(watches->host);
		}
		inode->watches = NULL;
		heap_free(watches);
	}
	notify_watch_count--;
	inode_put(inode);
	watch->held.mount->watches--;
	path_put(&watch->held);
	heap_free(watch);
}

static void end_watch(struct inode_watch *watch)
{
	if (watch->owner)
		enqueue(watch, IN_IGNORED, 0, NULL);
	detach(watch);
}

/* Watches that have a bit of `unless` are passed over. */
static void deliver(struct inode_watches *watches, uint32_t event, uint32_t cookie, const char *name, uint32_t unless)
{
	list_for_each (watch, &watches->all, struct inode_watch, on_inode) {
		bool wanted = (watch->mask & event) && !(watch->mask & unless);
		if (wanted && watch->owner)
			enqueue(watch, event, cookie, name);
		else if (wanted)
			file_signal_owner(watch->directory, POLL_MSG);
		if (event == IN_DELETE_SELF || event == IN_IGNORED || (wanted && (watch->mask & IN_ONESHOT)))
			end_watch(watch);
	}
}

void notify_from_host(const struct host_watch *source, uint64_t ino, uint32_t event, uint32_t cookie, const char *name)
{
	struct inode_watches *watches = host_file_watches(ino);
	if (watches && watches->host == source)
		deliver(watches, event, cookie, name, 0);
}

void notify_host_overflowed(void)
{
	for (struct tree_node *node = tree_first(&watched_host_files); node; node = tree_next(node)) {
		list_for_each (watch, &container_of(node, struct inode_watches, by_number)->all, struct inode_watch,
			       on_inode) {
			if (watch->owner) {
				watch->owner->overflowed = true;
				waitq_wake(&watch->owner->readiness, POLL_READABLE);
			} else {
				file_signal_owner(watch->directory, POLL_MSG);
			}
		}
	}
}

/* Announces what the guest did, unless the host does. The caller holds the inode. */
static void broadcast(struct inode *inode, uint32_t event, uint32_t cookie, const char *name, uint32_t unless)
{
	struct inode_watches *watches = watches_of(inode);
	if (watches && watches->host) {
		/* The host tells of this at the last close, and our caller may be in the middle of freeing dentries. */
		if (event == IN_DELETE_SELF && !S_ISDIR(inode->mode))
			return;
		collect_from_host();
		/* fs/hostfs/watch.c drops the host's IN_CLOSE_WRITE, and our descriptor of a directory delays its
		 * IN_DELETE_SELF.
		 */
		uint32_t left_to_host = (HOST_WATCH_EVENTS | NOTIFY_RENAME) & ~(IN_CLOSE_WRITE | IN_DELETE_SELF);
		bool is_ours = (event & NOTIFY_UNSEEN_BY_HOST) || !(event & left_to_host);
		watches = is_ours ? watches_of(inode) : NULL;
	}
	if (watches)
		deliver(watches, event & ~NOTIFY_UNSEEN_BY_HOST, cookie, name, unless);
}

static uint32_t with_type(const struct dentry *entry, uint32_t event)
{
	return event | (S_ISDIR(entry->inode->mode) ? IN_ISDIR : 0);
}

void notify_watchers(struct dentry *entry, uint32_t event, bool by_open_file)
{
	uint32_t unless = by_open_file && !entry->linked ? IN_EXCL_UNLINK : 0;
	/* Data never passes through the host's end of a FIFO, and its watch on a directory skips unlinked files. */
	event = with_type(entry, event) | (by_open_file && S_ISFIFO(entry->inode->mode) ? NOTIFY_UNSEEN_BY_HOST : 0);
	if (entry->parent)
		broadcast(entry->parent->inode, event | (unless ? NOTIFY_UNSEEN_BY_HOST : 0), 0, entry->name, unless);
	broadcast(entry->inode, event, 0, NULL, unless);
}

void notify_directory(struct dentry *entry, uint32_t event, uint32_t cookie)
{
	broadcast(entry->parent->inode, with_type(entry, event), cookie, entry->name, 0);
}

void notify_inode(struct inode *inode, uint32_t event)
{
	broadcast(inode, event, 0, NULL, 0);
}

static const struct inotify_event *next_event(struct inotify *inotify)
{
	static const struct inotify_event overflow = {.wd = -1, .mask = IN_Q_OVERFLOW};
	const struct queued_event *first = list_first(&inotify->events, struct queued_event, link);
	return first ? &first->event : inotify->overflowed ? &overflow : NULL;
}

static void drop_event(struct inotify *inotify)
{
	struct queued_event *first = list_first(&inotify->events, struct queued_event, link);
	if (!first) {
		inotify->overflowed = false;
		return;
	}
	inotify->event_count--;
	inotify->event_bytes -= size_of(&first->event);
	list_remove(&first->link);
	heap_free(first);
}

static ssize_t inotify_read(struct file *file, struct iter *to, int64_t *position, unsigned io_flags)
{
	struct inotify *inotify = file->state;
	collect_from_host();
	while (!next_event(inotify)) {
		int error = io_flags & IO_NONBLOCK ? -EAGAIN : file_wait(file, POLLIN, NO_DEADLINE);
		if (error)
			return error;
	}
	ssize_t total = 0;
	for (const struct inotify_event *event; (event = next_event(inotify)) && size_of(event) <= to->left;) {
		ssize_t size = size_of(event);
		int error = iter_put_record(to, event, size);
		drop_event(inotify);
		if (error)
			return error;
		total += size;
	}
	return total ?: -EINVAL;
}

static uint32_t inotify_poll(struct file *file)
{
	return next_event(file->state) ? POLL_READABLE : 0;
}

static long inotify_ioctl(struct file *file, unsigned request, gaddr_t argument)
{
	const struct inotify *inotify = file->state;
	collect_from_host();
	int size = inotify->event_bytes + (inotify->overflowed ? sizeof(struct inotify_event) : 0);
	return request == FIONREAD ? caller_copy_out(argument, &size, sizeof size) : -ENOTTY;
}

static void inotify_describe(struct file *file, struct text *text)
{
	const struct inotify *inotify = file->state;
	for (struct tree_node *node = tree_first(&inotify->watches); node; node = tree_next(node)) {
		const struct inode_watch *watch = container_of(node, struct inode_watch, by_number);
		text_printf(text, "inotify wd:%lx ino:%lx sdev:%lx mask:%x ignored_mask:0\n", node->key,
			    watch->inode->ino, watch->inode->sb->device, watch->mask);
	}
}

static void inotify_release(struct file *file)
{
	struct inotify *inotify = file->state;
	while (inotify->watches.root)
		detach(container_of(inotify->watches.root, struct inode_watch, by_number));
	while (next_event(inotify))
		drop_event(inotify);
	heap_free(inotify);
	instance_count--;
}

static const struct file_ops inotify_ops = {
	.read = inotify_read,
	.seek = file_seek_nowhere,
	.poll = inotify_poll,
	.ioctl = inotify_ioctl,
	.describe = inotify_describe,
	.release = inotify_release,
	.signals_io = true,
};

int inotify_create(int flags, struct file **file)
{
	if (instance_count >= INOTIFY_MAX_INSTANCES)
		return -EMFILE;
	struct inotify *inotify = heap_alloc(sizeof *inotify);
	*file = inotify ? pseudo_file_create(PSEUDO_ANON, "inotify", O_RDONLY | flags, &inotify_ops) : NULL;
	if (!*file) {
		heap_free(inotify);
		return -ENOMEM;
	}
	list_init(&inotify->events);
	waitq_init(&inotify->readiness);
	(*file)->state = inotify;
	(*file)->readiness = &inotify->readiness;
	instance_count++;
	return 0;
}

bool file_is_inotify(const struct file *file)
{
	return file->ops == &inotify_ops;
}

static struct inode_watch *find_watch(struct inode *inode, const struct inotify *owner, const struct file *directory)
{
	struct inode_watches *watches = watches_of(inode);
	if (!watches)
		return NULL;
	list_for_each (watch, &watches->all, struct inode_watch, on_inode) {
		if (watch->owner == owner && watch->directory == directory)
			return watch;
	}
	return NULL;
}

static void host_watch_putp(struct host_watch **host)
{
	if (*host)
		host_ops->unwatch(*host);
}
#define AUTO_HOST_WATCH __attribute__((cleanup(host_watch_putp)))

/* Sleeps. Gives NULL for a file that is the sandbox's own. */
static int watch_on_host(struct inode *inode, struct host_watch **host)
{
	if (!inode->sb->notify)
		return 0;
	host_ops = inode->sb->notify;
	int error = host_ops->watch(inode, host);
	if (error || !*host)
		return error;
	/* These watched a file that had the same number before. The news of its end was lost in an overflow. */
	struct inode_watches *earlier = host_file_watches(inode->ino);
	if (earlier && earlier->host != *host)
		deliver(earlier, IN_IGNORED, 0, NULL, 0);
	return 0;
}

/* Gives a watch with no events and no owner yet. The file's first takes *host over. */
static int add_watch(const struct path *path, struct host_watch **host, struct inode_watch **added)
{
	struct inode *inode = path_inode(path);
	if (notify_watch_count >= INOTIFY_MAX_WATCHES)
		return -ENOSPC;
	struct inode_watch *watch = heap_alloc(sizeof *watch);
	if (!watch)
		return -ENOMEM;
	struct inode_watches *watches = watches_of(inode);
	if (!watches) {
		watches = heap_alloc(sizeof *watches);
		if (!watches) {
			heap_free(watch);
			return -ENOMEM;
		}
		list_init(&watches->all);
		watches->host = *host;
		*host = NULL;
		if (watches->host)
			tree_insert(&watched_host_files, &watches->by_number, inode->ino);
		else
			inode->watches = watches;
	}
	watch->among = watches;
	watch->inode = inode_get(inode);
	watch->held = (struct path){path->mount, S_ISDIR(inode->mode) ? dentry_get(path->dentry) : NULL};
	path->dentry->pinned |= path->dentry->hides; /* Nothing else leads back to a file of the lower layer. */
	refcount_get(&path->mount->refs);
	path->mount->watches++;
	list_append(&watches->all, &watch->on_inode);
	notify_watch_count++;
	*added = watch;
	return 0;
}

int inotify_watch(struct file *file, const struct path *path, uint32_t mask)
{
	AUTO_HOST_WATCH struct host_watch *host = NULL;
	int error = inode_permission(path_inode(path), caller_cred(), R_OK) ?: watch_on_host(path_inode(path), &host);
	if (error)
		return error;
	uint32_t kept = mask & (IN_ALL_EVENTS | IN_ONESHOT | IN_EXCL_UNLINK);
	struct inotify *inotify = file->state;
	struct inode_watch *watch = find_watch(path_inode(path), inotify, NULL);
	if (watch && (mask & IN_MASK_CREATE))
		return -EEXIST;
	if (!watch) {
		error = inotify->last_number == INT_MAX ? -ENOSPC : add_watch(path, &host, &watch);
		if (error)
			return error;
		watch->owner = inotify;
		tree_insert(&inotify->watches, &watch->by_number, ++inotify->last_number);
	}
	watch->mask = kept | (mask & IN_MASK_ADD ? watch->mask : 0);
	return (int)watch->by_number.key;
}

int inotify_unwatch(struct file *file, int number)
{
	struct inotify *inotify = file->state;
	collect_from_host();
	struct inode_watch *watch = tree_entry(tree_find(&inotify->watches, number), struct inode_watch, by_number);
	if (!watch)
		return -EINVAL;
	end_watch(watch);
	return 0;
}

void dnotify_clear(struct file *directory)
{
	struct inode_watch *watch = find_watch(directory->inode, NULL, directory);
	if (watch)
		detach(watch);
}

int dnotify_set(struct file *directory, uint32_t events, bool multishot)
{
	if (!events) {
		dnotify_clear(directory);
		return 0;
	}
	if (!S_ISDIR(directory->inode->mode) || !directory->opened_by_vfs)
		return -ENOTDIR;
	AUTO_HOST_WATCH struct host_watch *host = NULL;
	int error = watch_on_host(directory->inode, &host);
	if (error)
		return error;
	struct inode_watch *watch = find_watch(directory->inode, NULL, directory);
	if (!watch) {
		error = add_watch(&directory->path, &host, &watch);
		if (error)
			return error;
		watch->directory = directory;
		watch->mask = IN_ONESHOT;
	}
	watch->mask = (watch->mask | events) & ~(multishot ? IN_ONESHOT : 0);
	return 0;
}

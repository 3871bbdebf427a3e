#include "fs/notify.h"

#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>

#include "fs/special.h"
#include "fs/vfs.h"
#include "fs/vfs/dentry.h"
#include "kernel/caller.h"
#include "lib/charge.h"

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
	struct file *folder; /* for F_NOTIFY, in the place of owner */
	struct inode *inode;
	struct path held; /* the mount, and for a folder its entry: one that left the cache would return as another */
	uint32_t mask;
};

struct inode_watches {
	struct list all;
};

struct queued_event {
	struct list link;
	struct inotify_event event; /* the name follows, padded with zeros */
};

uint32_t notify_watch_count;
static uint32_t instance_count;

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
	if (list_empty(&inode->watches->all)) {
		heap_free(inode->watches);
		inode->watches = NULL;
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

/* Watches that have a bit of `unless` are passed over. The caller holds the inode. */
static void broadcast(struct inode *inode, uint32_t event, uint32_t cookie, const char *name, uint32_t unless)
{
	if (!inode->watches)
		return;
	list_for_each (watch, &inode->watches->all, struct inode_watch, on_inode) {
		bool wanted = (watch->mask & event) && !(watch->mask & unless);
		if (wanted && watch->owner)
			enqueue(watch, event, cookie, name);
		else if (wanted)
			file_signal_owner(watch->folder, POLL_MSG);
		if (event == IN_DELETE_SELF || (wanted && (watch->mask & IN_ONESHOT)))
			end_watch(watch);
	}
}

static uint32_t with_type(const struct dentry *entry, uint32_t event)
{
	return event | (S_ISDIR(entry->inode->mode) ? IN_ISDIR : 0);
}

void notify_watchers(struct dentry *entry, uint32_t event, bool by_open_file)
{
	uint32_t unless = by_open_file && !entry->linked ? IN_EXCL_UNLINK : 0;
	if (entry->parent)
		broadcast(entry->parent->inode, with_type(entry, event), 0, entry->name, unless);
	broadcast(entry->inode, with_type(entry, event), 0, NULL, unless);
}

void notify_folder(struct dentry *entry, uint32_t event, uint32_t cookie)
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
	while (!next_event(inotify)) {
		int error = io_flags & IO_NONBLOCK ? -EAGAIN : file_wait(file, POLLIN, NO_DEADLINE);
		if (error)
			return error;
	}
	ssize_t total = 0;
	for (const struct inotify_event *event; (event = next_event(inotify)) && size_of(event) <= to->left;) {
		ssize_t size = size_of(event), copied = iter_put(to, event, size);
		drop_event(inotify);
		if (copied != size)
			return -EFAULT;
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

static struct inode_watch *find_watch(struct inode *inode, const struct inotify *owner, const struct file *folder)
{
	if (!inode->watches)
		return NULL;
	list_for_each (watch, &inode->watches->all, struct inode_watch, on_inode) {
		if (watch->owner == owner && watch->folder == folder)
			return watch;
	}
	return NULL;
}

/* Gives a watch with no events and no owner yet. */
static int add_watch(const struct path *path, struct inode_watch **added)
{
	struct inode *inode = path_inode(path);
	if (notify_watch_count >= INOTIFY_MAX_WATCHES)
		return -ENOSPC;
	struct inode_watch *watch = heap_alloc(sizeof *watch);
	if (!watch)
		return -ENOMEM;
	if (!inode->watches) {
		inode->watches = heap_alloc(sizeof *inode->watches);
		if (!inode->watches) {
			heap_free(watch);
			return -ENOMEM;
		}
		list_init(&inode->watches->all);
	}
	watch->inode = inode_get(inode);
	watch->held = (struct path){path->mount, S_ISDIR(inode->mode) ? dentry_get(path->dentry) : NULL};
	path->dentry->pinned |= path->dentry->hides; /* Nothing else leads back to a file of the lower layer. */
	refcount_get(&path->mount->refs);
	path->mount->watches++;
	list_append(&inode->watches->all, &watch->on_inode);
	notify_watch_count++;
	*added = watch;
	return 0;
}

int inotify_watch(struct file *file, const struct path *path, uint32_t mask)
{
	int error = inode_permission(path_inode(path), caller_cred(), R_OK);
	if (error)
		return error;
	uint32_t kept = mask & (IN_ALL_EVENTS | IN_ONESHOT | IN_EXCL_UNLINK);
	struct inotify *inotify = file->state;
	struct inode_watch *watch = find_watch(path_inode(path), inotify, NULL);
	if (watch && (mask & IN_MASK_CREATE))
		return -EEXIST;
	if (!watch) {
		error = inotify->last_number == INT_MAX ? -ENOSPC : add_watch(path, &watch);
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
	struct inode_watch *watch = tree_entry(tree_find(&inotify->watches, number), struct inode_watch, by_number);
	if (!watch)
		return -EINVAL;
	end_watch(watch);
	return 0;
}

void dnotify_clear(struct file *folder)
{
	struct inode_watch *watch = find_watch(folder->inode, NULL, folder);
	if (watch)
		detach(watch);
}

int dnotify_set(struct file *folder, uint32_t events, bool multishot)
{
	if (!events) {
		dnotify_clear(folder);
		return 0;
	}
	if (!S_ISDIR(folder->inode->mode) || !folder->opened_by_vfs)
		return -ENOTDIR;
	struct inode_watch *watch = find_watch(folder->inode, NULL, folder);
	if (!watch) {
		int error = add_watch(&folder->path, &watch);
		if (error)
			return error;
		watch->folder = folder;
		watch->mask = IN_ONESHOT;
	}
	watch->mask = (watch->mask | events) & ~(multishot ? IN_ONESHOT : 0);
	return 0;
}

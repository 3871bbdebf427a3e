/*
 * The sentry has one inotify file on the host, which the monitor makes and adds watches to (control/host_watch.h). Each
 * watch there asks for every kind of change, and serves all the guest's watches on that file. The host queues an event
 * before the call that caused it returns, so reading the queue gives all that has happened so far.
 *
 * A watch can lose its last user where nothing may sleep. A fiber, which lives while there are watches, removes those.
 * It also closes cached descriptors of removed directories, since the host holds IN_DELETE_SELF back until then.
 */
#include "fs/hostfs/watch.h"

#include <unistd.h>

#include "control/host_watch.h"
#include "fs/hostfs/hostfs.h"
#include "fs/vfs/notify.h"
#include "lib/message.h"
#include "runtime/charge.h"
#include "runtime/clock.h"
#include "runtime/loop.h"

#define HOST_WATCH_BYTES 1024	  /* charged for the host's watch, and the inode that it keeps in memory */
#define HOST_COOKIE (1U << 31)	  /* keeps the host's cookies apart from the sentry's */
#define SWEEP_INTERVAL NS_PER_SEC /* between searches for removed directories */
#define MIN_SWEEP_INTERVAL (20 * NS_PER_MS)
enum { EVENT_BATCH_BYTES = 16 << 10, MAX_BATCHES = 64, MAX_REMOVALS = 256 };

struct host_watch {
	struct tree_node by_number; /* the host's. A file that the guest knows by two inode numbers is here twice */
	refcount_t users;
	struct list unused;
	uint64_t ino; /* as the guest sees it */
	dev_t host_device;
	uint64_t host_ino;
	bool has_ended;
};

static struct watch channel = {.fd = -1}, inotify = {.fd = -1};
static struct waitq answers = WAITQ_INIT(answers);
static struct mutex asking = {WAITQ_INIT(asking.waiters)};
static struct tree watches;
static struct list unused_watches = LIST_INIT(unused_watches), own_closes = LIST_INIT(own_closes);
static struct fiber *cleaner;
static bool has_more_events;
static ktime_t swept_at, sweep_at;

void host_watch_attach(int fd)
{
	channel.fd = fd;
}

static bool is_node(const struct host_watch *watch, const struct host_node *node)
{
	return node && watch->host_device == node->device && watch->host_ino == node->ino;
}

static bool is_own_close(const struct host_watch *watch, const char *name)
{
	list_for_each (closing, &own_closes, struct own_close, link) {
		const struct host_node *node = closing->node;
		bool *was_told = name ? &closing->was_told_to_directory : &closing->was_told_to_file;
		if (!*was_told &&
		    (name ? is_node(watch, node->parent) && !strcmp(name, node->name) : is_node(watch, node)))
			return *was_told = true;
	}
	return false;
}

static void pass_on(const struct inotify_event *event)
{
	static struct inotify_event last_move;
	if (event->mask & IN_Q_OVERFLOW)
		notify_host_overflowed();
	bool is_rename = (event->mask & IN_MOVED_TO) && event->cookie == last_move.cookie && event->wd == last_move.wd;
	if (event->mask & IN_MOVED_FROM)
		last_move = *event;
	if (event->mask == (IN_DELETE | IN_ISDIR) && sweep_at > swept_at + MIN_SWEEP_INTERVAL && cleaner) {
		sweep_at = swept_at + MIN_SWEEP_INTERVAL;
		fiber_wake(cleaner);
	}
	const char *name = event->len ? event->name : NULL;
	struct tree_node *node = tree_find(&watches, event->wd);
	if (node && event->mask == IN_CLOSE_WRITE &&
	    is_own_close(container_of(node, struct host_watch, by_number), name))
		return;
	for (; node && node->key == event->wd; node = tree_next(node)) {
		struct host_watch *watch = container_of(node, struct host_watch, by_number);
		watch->has_ended |= event->mask & IN_IGNORED;
		notify_from_host(watch, watch->ino, event->mask, event->cookie ? event->cookie | HOST_COOKIE : 0, name);
		if (is_rename)
			notify_from_host(watch, watch->ino, NOTIFY_RENAME, 0, name);
	}
}

/* A watch that ends can close files, which brings us here again. */
static void collect(void)
{
	static _Alignas(struct inotify_event) char batch[EVENT_BATCH_BYTES];
	static bool is_collecting;
	if (inotify.fd < 0 || is_collecting)
		return;
	is_collecting = true;
	ssize_t size = 0;
	for (int count = 0; count < MAX_BATCHES && (size = read(inotify.fd, batch, sizeof batch)) > 0; count++) {
		const struct inotify_event *event;
		for (const char *at = batch; at < batch + size; at += sizeof *event + event->len)
			pass_on(event = (const void *)at);
	}
	is_collecting = false;
	has_more_events = size > 0;
	if (has_more_events && cleaner)
		fiber_wake(cleaner);
}

void own_close_begin(struct own_close *closing, const struct host_node *node)
{
	*closing = (struct own_close){LIST_INIT(closing->link), node};
	if (likely(!watches.root) || !node->file || !host_file_is_writable(node->file))
		return;
	collect();
	list_append(&own_closes, &closing->link);
}

void own_close_end(struct own_close *closing)
{
	if (likely(list_empty(&closing->link)))
		return;
	collect();
	list_remove(&closing->link);
}

static void events_came(struct watch *watch, uint32_t epoll_events)
{
	has_more_events = true;
	if (cleaner)
		fiber_wake(cleaner);
}

static void answer_came(struct watch *watch, uint32_t epoll_events)
{
	waitq_wake(&answers, WAKE_ANY);
}

/* With `asking` held. Returns the monitor's answer. */
static int ask(enum host_watch_type type, const void *body, size_t size)
{
	struct message message = {.header = {CONTROL_VERSION, type}};
	if (!channel.ready) {
		channel.ready = answer_came;
		if (loop_watch_input(&channel)) {
			channel.ready = NULL;
			return -ENOMEM;
		}
	}
	memcpy(message.bytes, body, size);
	_Static_assert(offsetof(struct message, bytes) == sizeof message.header, "a message is sent as it lies");
	if (write(channel.fd, &message, sizeof message.header + size) < 0)
		return -EIO;
	int error;
	while ((error = message_receive(channel.fd, &message, 1)) == -EAGAIN)
		waitq_park(&answers);
	if (error)
		return -EIO;
	int32_t result;
	cursor_copy(&message.rest, &result, sizeof result);
	if (message.fd_count && inotify.fd < 0) {
		inotify = (struct watch){message_take_fd(&message), events_came};
		if (loop_watch_input(&inotify))
			inotify.ready = NULL;
	}
	message_release(&message);
	bool is_deaf = result > 0 && !inotify.ready;
	return message.rest.bad || result <= -ERESTARTSYS || is_deaf ? -EIO : result;
}

int host_setgid_directory(struct host_node *node, uint32_t mode)
{
	const int32_t request[] = {channel.fd < 0 ? -ENOTCONN : host_node_open(node, false), (int32_t)mode};
	if (request[0] < 0)
		return request[0];
	struct host_file *file = host_file_get(node->file);
	AUTO_UNLOCK struct mutex *held = mutex_lock(&asking);
	int error = ask(HOST_WATCH_SETGID_DIRECTORY, request, sizeof request);
	host_file_put(file);
	return error;
}

/* With `asking` held, so that no watch is removed between the monitor's adding it and our hearing of that. */
static void remove_unused(void)
{
	while (!list_empty(&unused_watches)) {
		int32_t numbers[MAX_REMOVALS];
		size_t count = 0;
		list_for_each (watch, &unused_watches, struct host_watch, unused) {
			if (count == MAX_REMOVALS)
				break;
			int32_t number = (int32_t)watch->by_number.key;
			tree_remove(&watches, &watch->by_number);
			list_remove(&watch->unused);
			heap_free(watch);
			uncharge(HOST_WATCH_BYTES);
			if (!tree_find(&watches, number))
				numbers[count++] = number;
		}
		ask(HOST_WATCH_REMOVE, numbers, count * sizeof *numbers);
	}
}

static void clean(void *unused)
{
	while (watches.root || asking.held) {
		if (has_more_events) {
			collect();
			fiber_yield();
		}
		if (clock_monotonic() >= sweep_at) {
			swept_at = clock_monotonic();
			sweep_at = swept_at + SWEEP_INTERVAL;
			host_nodes_close_removed();
		}
		if (!list_empty(&unused_watches)) {
			AUTO_UNLOCK struct mutex *held = mutex_lock(&asking);
			remove_unused();
		} else if (!has_more_events) {
			(void)!fiber_sleep(sweep_at);
		}
	}
	cleaner = NULL;
}

/* With `asking` held. Returns the host's number for the watch. */
static int ask_for_watch(struct inode *inode)
{
	struct host_node *node = hostfs_inode(inode)->node;
	bool can_open = S_ISREG(inode->mode) || S_ISDIR(inode->mode);
	HOST_PLACE(place, node);
	struct host_file *file;
	int result = host_node_get_file(can_open ? node : place.directory, false, &file);
	if (result)
		return result == -ESTALE ? -ENOENT : result;
	struct {
		int32_t fd;
		char name[NAME_MAX];
	} request = {host_file_fd(file)};
	size_t length = can_open ? 0 : strlen(place.name);
	memcpy(request.name, place.name, length);
	result = ask(HOST_WATCH_ADD, &request, sizeof request.fd + length);
	host_file_put(file);
	return result ?: -EIO;
}

static int watch(struct inode *inode, struct host_watch **found)
{
	if (channel.fd < 0)
		return 0;
	AUTO_UNLOCK struct mutex *held = mutex_lock(&asking);
	remove_unused();
	cleaner = cleaner ?: fiber_start(clean, NULL);
	AUTO_FREE struct host_watch *fresh = cleaner ? heap_alloc(sizeof *fresh) : NULL;
	if (!fresh || !charge(HOST_WATCH_BYTES))
		return -ENOMEM;
	int number = ask_for_watch(inode);
	for (struct tree_node *at = tree_find(&watches, number); at && at->key == number && !*found;
	     at = tree_next(at)) {
		struct host_watch *known = container_of(at, struct host_watch, by_number);
		if (known->ino == inode->ino)
			*found = known;
	}
	if (number < 0 || *found) {
		uncharge(HOST_WATCH_BYTES);
	} else {
		const struct host_node *node = hostfs_inode(inode)->node;
		*fresh = (struct host_watch){.unused = LIST_INIT(fresh->unused), inode->ino, node->device, node->ino};
		tree_insert(&watches, &fresh->by_number, number);
		*found = fresh;
		fresh = NULL;
	}
	if (*found) {
		refcount_get_from_zero(&(*found)->users);
		list_remove(&(*found)->unused);
	}
	if (S_ISREG(inode->mode))
		hostfs_close_if_unused(hostfs_inode(inode));
	collect();
	return number < 0 ? number : (*found)->has_ended ? -ENOENT : 0;
}

static void unwatch(struct host_watch *watch)
{
	if (!refcount_put(&watch->users))
		return;
	list_append(&unused_watches, &watch->unused);
	fiber_wake(cleaner);
}

const struct notify_ops hostfs_notify_ops = {watch, unwatch, collect};

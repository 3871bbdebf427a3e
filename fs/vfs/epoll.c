#include "fs/vfs/epoll.h"

#include <inttypes.h>

#include "fs/vfs/poll.h"
#include "fs/vfs/special.h"
#include "runtime/charge.h"

#define MAX_NESTING 4 /* links in a chain of sets, which also bounds every recursion here */
#define MODE_BITS (EPOLLET | EPOLLONESHOT | EPOLLEXCLUSIVE | EPOLLWAKEUP)
#define EXCLUSIVE_COMPANIONS (EPOLLIN | EPOLLOUT | EPOLLERR | EPOLLHUP | EPOLLET | EPOLLEXCLUSIVE)

struct epoll {
	struct file *file;
	struct hash_table index;
	struct list files, sets; /* the items, by whether they watch another set */
	struct list ready;	 /* the items that may have events */
	struct list sleepers;	 /* newest first: its cache is the warmest */
	struct waitq readiness;
	uint64_t told_at;   /* looks, when its watchers last heard of a change */
	uint64_t last_walk; /* the walk that found depth */
	int depth;
};

struct item {
	struct waiter waiter;
	struct list in_ready;
	struct epoll *epoll;
	struct file *file;
	int fd;
	uint32_t events;
	uint64_t data;
	bool wake_taken; /* its latest wake went to a sleeper, through it or an exclusive item before it */
	struct hash_node node;
	struct list in_set, in_file;
};

struct sleeper {
	struct list link;
	struct fiber *fiber;
};

static const struct file_ops epoll_ops;
static uint64_t looks = 1; /* at the ready list of any set */

static struct epoll *as_epoll(const struct file *file)
{
	return file->ops == &epoll_ops ? file->state : NULL;
}

static uint32_t item_events(const struct item *item)
{
	return file_poll(item->file) & item->events & ~MODE_BITS;
}

static bool wake_one_sleeper(struct epoll *epoll)
{
	struct sleeper *sleeper = list_first(&epoll->sleepers, struct sleeper, link);
	if (sleeper) {
		list_remove(&sleeper->link);
		fiber_wake(sleeper->fiber);
	}
	return sleeper;
}

/*
 * Watchers that were told need not be told again until somebody has looked at a set. So a change passes through
 * each set once, however many paths lead there.
 */
static void wake_watchers(struct epoll *epoll)
{
	if (epoll->told_at == looks)
		return;
	epoll->told_at = looks;
	waitq_wake(&epoll->readiness, POLL_READABLE);
}

/* Returns whether that woke a sleeper. */
static bool make_ready(struct item *item)
{
	struct epoll *epoll = item->epoll;
	if (list_empty(&item->in_ready))
		list_append(&epoll->ready, &item->in_ready);
	if (!list_empty(&epoll->readiness.waiters))
		wake_watchers(epoll);
	return wake_one_sleeper(epoll);
}

/* A file's items hear a wake in the order of its list, so the nearest exclusive one before item knows. */
static bool wake_was_taken(const struct item *item, uint32_t events)
{
	for (struct list *link = item->in_file.prev; link != &item->file->epoll_items; link = link->prev) {
		const struct item *earlier = container_of(link, struct item, in_file);
		if ((earlier->events & EPOLLEXCLUSIVE) && (earlier->waiter.events & events))
			return earlier->wake_taken;
	}
	return false;
}

static void item_woken(struct waiter *waiter, uint32_t events)
{
	struct item *item = container_of(waiter, struct item, waiter);
	bool for_one = (item->events & EPOLLEXCLUSIVE) && !(events & (POLLERR | POLLHUP));
	item->wake_taken = (for_one && wake_was_taken(item, events)) || make_ready(item);
}

static void set_events(struct item *item, struct epoll_event event)
{
	item->events = event.events | EPOLLERR | EPOLLHUP;
	item->data = event.data.u64;
	item->waiter.events = poll_interest(item->events & UINT16_MAX);
	if (item_events(item))
		make_ready(item);
}

static uint64_t item_hash(const struct file *file, int fd)
{
	return hash_word((uintptr_t)file, fd);
}

static struct item *find_item(const struct epoll *epoll, const struct file *file, int fd)
{
	for (struct hash_node *node = hash_first(&epoll->index, item_hash(file, fd)); node; node = hash_next(node)) {
		struct item *item = container_of(node, struct item, node);
		if (item->file == file && item->fd == fd)
			return item;
	}
	return NULL;
}

static int add_item(struct epoll *epoll, struct file *file, int fd, struct epoll_event event)
{
	struct item *item = heap_alloc(sizeof *item);
	if (!item)
		return -ENOMEM;
	item->waiter.notify = item_woken;
	item->epoll = epoll;
	item->file = file;
	item->fd = fd;
	list_init(&item->in_ready);
	hash_insert(&epoll->index, &item->node, item_hash(file, fd));
	list_append(as_epoll(file) ? &epoll->sets : &epoll->files, &item->in_set);
	list_append(&file->epoll_items, &item->in_file);
	waitq_add(file->readiness, &item->waiter);
	set_events(item, event);
	return 0;
}

static void remove_item(struct item *item)
{
	waitq_remove(&item->waiter);
	hash_remove(&item->epoll->index, &item->node);
	list_remove(&item->in_ready);
	list_remove(&item->in_set);
	list_remove(&item->in_file);
	heap_free(item);
}

void epoll_forget_file(struct file *file)
{
	list_for_each (item, &file->epoll_items, struct item, in_file)
		remove_item(item);
}

/* The longest chain of sets below epoll, or too long a one if it reaches `outer`. A walk visits each set once. */
static int depth_below(struct epoll *epoll, const struct epoll *outer, uint64_t walk) // NOLINT(misc-no-recursion)
{
	if (epoll == outer)
		return MAX_NESTING;
	if (epoll->last_walk != walk) {
		epoll->last_walk = walk;
		epoll->depth = 0;
		list_for_each (item, &epoll->sets, struct item, in_set) {
			int depth = 1 + depth_below(item->file->state, outer, walk);
			epoll->depth = MAX(epoll->depth, depth);
		}
	}
	return epoll->depth;
}

static int depth_above(struct epoll *epoll, uint64_t walk) // NOLINT(misc-no-recursion)
{
	if (epoll->last_walk != walk) {
		epoll->last_walk = walk;
		epoll->depth = 0;
		list_for_each (item, &epoll->file->epoll_items, struct item, in_file) {
			int depth = 1 + depth_above(item->epoll, walk);
			epoll->depth = MAX(epoll->depth, depth);
		}
	}
	return epoll->depth;
}

static bool may_nest(struct epoll *outer, struct epoll *inner)
{
	static uint64_t walks;
	int below = depth_below(inner, outer, ++walks);
	return below + 1 + depth_above(outer, ++walks) <= MAX_NESTING;
}

int epoll_control(struct file *set, int operation, struct file *file, int fd, struct epoll_event event)
{
	struct epoll *epoll = as_epoll(set), *inner = as_epoll(file);
	if (!file->ops->poll || !file->readiness)
		return -EPERM;
	if (!epoll || set == file)
		return -EINVAL;
	event.events &= ~EPOLLWAKEUP;
	if ((event.events & EPOLLEXCLUSIVE) &&
	    (operation == EPOLL_CTL_MOD || inner || (event.events & ~EXCLUSIVE_COMPANIONS)))
		return -EINVAL;
	struct item *item = find_item(epoll, file, fd);
	switch (operation) {
	case EPOLL_CTL_ADD:
		if (inner && !may_nest(epoll, inner))
			return -ELOOP;
		return item ? -EEXIST : add_item(epoll, file, fd, event);
	case EPOLL_CTL_DEL:
		if (!item)
			return -ENOENT;
		remove_item(item);
		return 0;
	case EPOLL_CTL_MOD:
		if (!item)
			return -ENOENT;
		if (item->events & EPOLLEXCLUSIVE)
			return -EINVAL;
		set_events(item, event);
		return 0;
	default:
		return -EINVAL;
	}
}

/* Level-triggered items go to the back of the list, so a small buffer starves none. */
static int harvest(struct epoll *epoll, struct iter *to)
{
	struct list reported = LIST_INIT(reported);
	int count = 0;
	looks++;
	for (struct item *item; to->left && (item = list_first(&epoll->ready, struct item, in_ready));) {
		struct epoll_event event = {item_events(item), {.u64 = item->data}};
		if (event.events && iter_put(to, &event, sizeof event) != sizeof event) {
			count = count ? count : -EFAULT;
			break;
		}
		list_remove(&item->in_ready);
		if (!event.events)
			continue;
		count++;
		if (item->events & EPOLLONESHOT) {
			item->events &= MODE_BITS;
			item->waiter.events = 0;
		} else if (!(item->events & EPOLLET)) {
			list_append(&reported, &item->in_ready);
		}
	}
	list_splice(&epoll->ready, &reported);
	if (!list_empty(&epoll->ready))
		wake_one_sleeper(epoll);
	return count;
}

int epoll_collect(struct file *set, struct iter *to, ktime_t deadline)
{
	struct epoll *epoll = as_epoll(set);
	if (!epoll)
		return -EINVAL;
	for (int why = deadline == DO_NOT_WAIT ? -ETIMEDOUT : 0;;) {
		int count = harvest(epoll, to);
		if (count || why == -ETIMEDOUT)
			return count;
		if (why)
			return -EINTR;
		struct sleeper sleeper = {.fiber = fiber_current()};
		list_prepend(&epoll->sleepers, &sleeper.link);
		why = fiber_sleep(deadline);
		list_remove(&sleeper.link);
	}
}

static uint32_t epoll_poll(struct file *file)
{
	struct epoll *epoll = file->state;
	looks++;
	for (struct item *item; (item = list_first(&epoll->ready, struct item, in_ready));) {
		if (item_events(item))
			return POLL_READABLE;
		list_remove(&item->in_ready);
	}
	return 0;
}

struct item_description {
	int fd;
	uint32_t events;
	uint64_t data, ino;
	int64_t position;
	dev_t device;
};

static void note_items(struct list *items, struct text *notes)
{
	list_for_each (item, items, struct item, in_set) {
		const struct file *file = item->file;
		struct item_description note = {item->fd,	  item->events,	  item->data,
						file->inode->ino, file->position, file->inode->sb->device};
		text_append(notes, &note, sizeof note);
	}
}

/* Formatting is the slow part, so it works from a copy and yields. */
static void epoll_describe(struct file *file, struct text *text)
{
	struct epoll *epoll = file->state;
	AUTO_TEXT struct text notes = {0};
	note_items(&epoll->files, &notes);
	note_items(&epoll->sets, &notes);
	text->failed |= notes.failed;
	const struct item_description *item = (const void *)notes.bytes;
	for (size_t left = notes.size / sizeof *item; left && !text->failed; left--, item++) {
		text_printf(text, "tfd: %8d events: %8x data: %16" PRIx64 "  pos:%" PRId64 " ino:%" PRIx64 " sdev:%x\n",
			    item->fd, item->events, item->data, item->position, item->ino,
			    major(item->device) << 20 | minor(item->device));
		fiber_yield_if_due();
	}
}

static void epoll_release(struct file *file)
{
	struct epoll *epoll = file->state;
	list_splice(&epoll->files, &epoll->sets);
	for (struct item *item; (item = list_first(&epoll->files, struct item, in_set)); fiber_yield_if_due())
		remove_item(item);
	hash_destroy(&epoll->index);
	heap_free(epoll);
}

static const struct file_ops epoll_ops = {
	.seek = file_seek_nowhere,
	.poll = epoll_poll,
	.describe = epoll_describe,
	.release = epoll_release,
};

struct file *epoll_file_create(void)
{
	struct epoll *epoll = heap_alloc(sizeof *epoll);
	struct file *file = epoll ? pseudo_file_create(PSEUDO_ANON, "[eventpoll]", O_RDWR, &epoll_ops) : NULL;
	if (!file) {
		heap_free(epoll);
		return NULL;
	}
	epoll->file = file;
	list_init(&epoll->files);
	list_init(&epoll->sets);
	list_init(&epoll->ready);
	list_init(&epoll->sleepers);
	waitq_init(&epoll->readiness);
	file->state = epoll;
	file->readiness = &epoll->readiness;
	return file;
}

#include "fs/vfs/poll.h"

#include "runtime/charge.h"

#define FEW_WATCHERS 16
#define ENTRIES_PER_TURN 1024

struct poller {
	struct fdtable *table;
	struct pollfd *entries;
	size_t count;
	uint32_t implied;
	struct fiber *fiber;
	bool woken; /* since the scan began: a long scan yields */
};

struct watcher {
	struct waiter waiter;
	struct poller *poller;
	struct file *file; /* a reference, which keeps the queue alive */
};

struct few_watchers {
	struct watcher watchers[FEW_WATCHERS];
};

static struct file *pollable_file(const struct fdtable *table, int fd)
{
	struct file *file = fdtable_peek(table, fd);
	return file && !(file->flags & O_PATH) ? file : NULL;
}

static int scan(struct poller *poller)
{
	int ready = 0;
	for (size_t i = 0; i < poller->count; i++) {
		struct pollfd *entry = &poller->entries[i];
		struct file *file = pollable_file(poller->table, entry->fd);
		if (file)
			entry->revents = (short)(file_poll(file) & ((uint16_t)entry->events | poller->implied));
		else
			entry->revents = entry->fd < 0 ? 0 : POLLNVAL;
		ready += entry->revents != 0;
		if ((i + 1) % ENTRIES_PER_TURN == 0)
			fiber_yield_if_due();
	}
	return ready;
}

static void wake_poller(struct waiter *waiter, uint32_t events)
{
	struct poller *poller = container_of(waiter, struct watcher, waiter)->poller;
	poller->woken = true;
	fiber_wake(poller->fiber);
}

/* Returns how many watchers it used. */
static size_t watch_all(struct poller *poller, struct watcher *watchers)
{
	size_t used = 0;
	for (size_t i = 0; i < poller->count; i++) {
		struct file *file = pollable_file(poller->table, poller->entries[i].fd);
		if (!file || !file->readiness)
			continue;
		struct watcher *watcher = &watchers[used++];
		watcher->waiter.events = poll_interest((uint16_t)poller->entries[i].events);
		watcher->waiter.notify = wake_poller;
		watcher->poller = poller;
		watcher->file = file_get(file);
		waitq_add(file->readiness, &watcher->waiter);
	}
	return used;
}

static int sleep_until_ready(struct poller *poller, ktime_t deadline)
{
	for (;;) {
		int why = poller->woken ? 0 : fiber_sleep(deadline);
		poller->woken = false;
		int ready = scan(poller);
		if (ready)
			return ready;
		if (fiber_interrupted())
			return -ERESTARTNOHAND;
		if (why == -ETIMEDOUT)
			return 0;
	}
}

int poll_descriptors(struct fdtable *table, struct pollfd *entries, size_t count, uint32_t implied, ktime_t deadline)
{
	struct poller poller = {table, entries, count, implied, fiber_current(), .woken = count >= ENTRIES_PER_TURN};
	int ready = scan(&poller);
	if (ready)
		return ready;
	if (fiber_interrupted())
		return -ERESTARTNOHAND;
	if (deadline == DO_NOT_WAIT)
		return 0;

	FIBER_LOCAL(struct few_watchers, few);
	AUTO_FREE struct watcher *many = count > FEW_WATCHERS ? heap_alloc_raw(count * sizeof *many) : NULL;
	if (count > FEW_WATCHERS && !many)
		return -ENOMEM;
	struct watcher *watchers = many ? many : few->watchers;
	size_t used = watch_all(&poller, watchers);
	ready = sleep_until_ready(&poller, deadline);
	for (size_t i = 0; i < used; i++) {
		waitq_remove(&watchers[i].waiter);
		file_put(watchers[i].file);
	}
	return ready;
}

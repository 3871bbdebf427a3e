#include "runtime/wait.h"

struct sleeper {
	struct waiter waiter;
	struct fiber *fiber;
};

void waitq_add(struct waitq *queue, struct waiter *waiter)
{
	list_append(&queue->waiters, &waiter->link);
}

void waitq_remove(struct waiter *waiter)
{
	list_remove(&waiter->link);
}

void waitq_wake(struct waitq *queue, uint32_t events)
{
	list_for_each (waiter, &queue->waiters, struct waiter, link)
		if (waiter->events & events)
			waiter->notify(waiter, events);
}

/* Leaves the queue at once, so the queue may be freed before the sleeper runs. */
static void wake_sleeper(struct waiter *waiter, uint32_t events)
{
	waitq_remove(waiter);
	fiber_wake(container_of(waiter, struct sleeper, waiter)->fiber);
}

int waitq_sleep(struct waitq *queue, uint32_t events, ktime_t deadline)
{
	FIBER_LOCAL(struct sleeper, sleeper);
	*sleeper = (struct sleeper){.waiter = {.events = events, .notify = wake_sleeper}, .fiber = fiber_current()};
	waitq_add(queue, &sleeper->waiter);
	int result = fiber_sleep(deadline);
	waitq_remove(&sleeper->waiter);
	return result;
}

void waitq_park(struct waitq *queue)
{
	FIBER_LOCAL(struct sleeper, sleeper);
	*sleeper = (struct sleeper){.waiter = {.events = WAKE_ANY, .notify = wake_sleeper}, .fiber = fiber_current()};
	waitq_add(queue, &sleeper->waiter);
	fiber_park();
	waitq_remove(&sleeper->waiter);
}

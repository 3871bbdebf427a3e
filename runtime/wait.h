/*
 * wait: queues of parties that want to hear of a change, and a lock for state that spans a sleep.
 *
 * A waiter's callback runs inside waitq_wake. It must not sleep, and may remove itself but no other waiter.
 * Events are POLL* bits where the queue is a file's; other users pass WAKE_ANY.
 */
#pragma once
#include "lib/list.h"
#include "runtime/fiber.h"

#define WAKE_ANY UINT32_MAX

struct waitq {
	struct list waiters;
};

#define WAITQ_INIT(queue) \
	{ \
		LIST_INIT((queue).waiters) \
	}

struct waiter {
	struct list link;
	uint32_t events; /* the callback runs when a wake names one of these */
	void (*notify)(struct waiter *waiter, uint32_t events);
};

static inline void waitq_init(struct waitq *queue)
{
	list_init(&queue->waiters);
}

void waitq_add(struct waitq *queue, struct waiter *waiter);
void waitq_remove(struct waiter *waiter);
void waitq_wake(struct waitq *queue, uint32_t events);

/* Sleeps for one wake. Returns as fiber_sleep does. Keep the queue alive meanwhile. */
MUST_CHECK int waitq_sleep(struct waitq *queue, uint32_t events, ktime_t deadline);
/* The same, deaf to interrupts: only for waits that the guest cannot prolong. */
void waitq_park(struct waitq *queue);

/*
 * Guards state across sleeps that end by themselves, such as a wait for the host's disk, so waiting for it is deaf to
 * interrupts. A zeroed mutex is not ready: call mutex_init.
 */
struct mutex {
	struct waitq waiters;
	bool held;
};

static inline void mutex_init(struct mutex *mutex)
{
	waitq_init(&mutex->waiters);
	mutex->held = false;
}

/* Sleeps if it is held. Returns it, so that an AUTO_UNLOCK variable can hold it to the end of a scope. */
static inline struct mutex *mutex_lock(struct mutex *mutex)
{
	while (unlikely(mutex->held))
		waitq_park(&mutex->waiters);
	mutex->held = true;
	return mutex;
}

static inline void mutex_unlock(struct mutex *mutex)
{
	mutex->held = false;
	if (unlikely(!list_empty(&mutex->waiters.waiters)))
		waitq_wake(&mutex->waiters, WAKE_ANY);
}

static inline void mutex_unlockp(struct mutex **mutex)
{
	mutex_unlock(*mutex);
}
#define AUTO_UNLOCK __attribute__((cleanup(mutex_unlockp), unused))

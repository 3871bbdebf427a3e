/*
 * fiber: the kernel's threads of control. One runs at a time, until it sleeps, so there are no locks.
 *
 * State may change wherever a fiber sleeps: hold references across it. Waking never runs the woken fiber
 * at once. A sleep may end early, so sleep in a loop on the condition. Stacks are 128 KiB: no guest-sized
 * arrays, no guest-driven recursion.
 */
#pragma once
#include "kernel/types.h"

struct charge_share;
struct fiber;

/* The fiber is runnable at once and freed when run returns. NULL without memory. */
MUST_CHECK struct fiber *fiber_start(void (*run)(void *argument), void *argument);
/* NULL on the event loop. */
struct fiber *fiber_current(void);

/* A slot for the task that a fiber serves; NULL at first. */
void fiber_set_owner(struct fiber *fiber, void *owner);
void *fiber_current_owner(void);
/* The same for the share that pays for the pages which the fiber allocates. Borrowed. */
void fiber_set_payer(struct fiber *fiber, struct charge_share *payer);
struct charge_share *fiber_current_payer(void);
/* The same for the acting credentials of a fiber that has no task. */
void fiber_set_acting(struct fiber *fiber, void *acting);
void *fiber_current_acting(void);

/* Sleeps until fiber_wake, whatever interrupts are pending. */
void fiber_park(void);
/* The same, for at most duration. */
void fiber_pause(ktime_t duration);
/* Sleeps. Returns 0 when woken, -ETIMEDOUT at the deadline, -ERESTARTSYS while an interrupt is pending. */
MUST_CHECK int fiber_sleep(ktime_t deadline);
/* fiber_sleep and fiber_await_release then return only once must_wait is false for the fiber. NULL ends that. */
void fiber_hold_wakeups(bool (*must_wait)(void));
void fiber_await_release(void);
/* Does nothing to a fiber that is not asleep. */
void fiber_wake(struct fiber *fiber);
/* Whether it is running or waits only for its turn. */
bool fiber_is_runnable(const struct fiber *fiber);

/* An interrupt stays pending until it is cleared. Setting it ends a fiber_sleep. */
void fiber_set_interrupted(struct fiber *fiber, bool pending);
bool fiber_interrupted(void);

/* Sleeps until others had a turn. */
void fiber_yield(void);
/* For long loops: yields if this fiber has used up its turn. Cheap otherwise. */
void fiber_yield_if_due(void);

/* The processor time that a fiber has used. It may cost a host call. */
ktime_t fiber_run_time(struct fiber *fiber);
/* Counts what another thread used on its behalf. */
void fiber_add_run_time(struct fiber *fiber, ktime_t time);
/* How often it really slept in fiber_sleep. */
uint64_t fiber_sleep_count(const struct fiber *fiber);

/*
 * Declares name as a pointer to a zeroed type that lasts to the end of the scope, but is not on the stack. A struct
 * that holds a function pointer goes here: on the stack, an overflow could redirect it before any canary is checked.
 * Keep buffers out of it. It never fails, and works on the event loop too, but not in a worker's job.
 */
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments form a declaration.
#define FIBER_LOCAL(type, name) \
	_Static_assert(sizeof(type) <= MAX_FIBER_LOCAL_BYTES, "too large for FIBER_LOCAL"); \
	__attribute__((cleanup(fiber_local_pop))) type *name = fiber_local_push(sizeof(type))
// NOLINTEND(bugprone-macro-parentheses)
enum { MAX_FIBER_LOCAL_BYTES = 768 };
void *fiber_local_push(size_t size);
void fiber_local_pop(void *variable);

/* For the event loop: runs the fibers that are runnable now. Returns whether any ran. */
bool fibers_run(void);
bool fibers_are_runnable(void);

/*
 * timer: calls a function at a deadline. Arming never allocates or fails. A zeroed timer is disarmed.
 *
 * The function runs on the event loop, on no fiber: it must not sleep. It may re-arm or free its timer.
 */
#pragma once
#include "lib/tree.h"

struct timer {
	struct tree_node node;
	void (*fire)(struct timer *timer);
};

/* Moves the timer if it is armed. NO_DEADLINE disarms it. */
void timer_arm(struct timer *timer, ktime_t deadline, void (*fire)(struct timer *timer));
void timer_cancel(struct timer *timer);

static inline bool timer_is_armed(const struct timer *timer)
{
	return timer->node.height != 0;
}

/* For the event loop: fires what is due at now, and returns the next deadline. */
ktime_t timers_fire(ktime_t now);

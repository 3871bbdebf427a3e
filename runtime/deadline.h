/*
 * deadline: a time on the monotonic clock or on the wall clock, which the host may step.
 *
 * Nothing tells the sentry of a step. So whoever waits for a wall-clock time looks at that clock each second. All look
 * at the same moments, which costs one wake-up, and none while nobody waits for such a time.
 */
#pragma once
#include "lib/util.h"
#include "runtime/clock.h"
#include "runtime/fiber.h"

struct deadline {
	ktime_t time; /* or NO_DEADLINE */
	bool is_wall;
};

static inline ktime_t wall_clock_next_look(void)
{
	return (clock_monotonic() / NS_PER_SEC + 1) * NS_PER_SEC;
}

/* When, on the monotonic clock, to see whether it has passed. */
static inline ktime_t deadline_next_look(struct deadline deadline)
{
	if (!deadline.is_wall || deadline.time == NO_DEADLINE)
		return deadline.time;
	ktime_t left = deadline.time - clock_realtime();
	ktime_t due = deadline_after(MAX(left, 0)), look = wall_clock_next_look();
	return MIN(due, look);
}

static inline bool deadline_has_passed(struct deadline deadline)
{
	return deadline.time <= (deadline.is_wall ? clock_realtime() : clock_monotonic());
}

/* As fiber_sleep, so call it in a loop. */
MUST_CHECK static inline int deadline_sleep(struct deadline deadline)
{
	int error = fiber_sleep(deadline_next_look(deadline));
	return error == -ETIMEDOUT && !deadline_has_passed(deadline) ? 0 : error;
}

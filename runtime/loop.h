/*
 * loop: the kernel thread's event loop, and its one place to sleep.
 *
 * It runs fibers, fires timers, watches host descriptors and asks the platform for stopped threads.
 * Callbacks run on no fiber and must not sleep.
 */
#pragma once
#include "kernel/types.h"

/* Returns 0 or a negative errno. */
MUST_CHECK int loop_init(void);
/* Runs until loop_stop. */
void loop_run(void);
void loop_stop(void);

/* Edge-triggered: ready hears of each change, so use the descriptor until EAGAIN before waiting again. */
struct watch {
	int fd;
	void (*ready)(struct watch *watch, uint32_t epoll_events);
};

/* Watches for input, output and hang-up. Returns 0 or a negative errno. */
MUST_CHECK int loop_watch(struct watch *watch);
MUST_CHECK int loop_watch_input(struct watch *watch);
/* Call it before closing the descriptor. The watch may be freed at once, even from a callback. */
void loop_unwatch(struct watch *watch);

/* Adds to the count of answers that some descriptor will bring soon. While there are any, an idle loop polls. */
void loop_expect_answers(int more);

/* Work that arrives through shared memory, which no descriptor announces. Only poll is required. */
struct loop_source {
	/* Wakes the fibers that have work. Returns true to be called again before any sleep. */
	bool (*poll)(void);
	/* Nothing has run for idle_for. Pauses briefly and returns true, or returns false to let the loop sleep. */
	bool (*spin)(ktime_t idle_for);
	/* Called around a sleep. After set_asleep(true) the loop polls once more. */
	void (*set_asleep)(bool asleep);
};

void loop_set_source(const struct loop_source *source);

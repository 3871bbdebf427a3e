#include "runtime/timer.h"

/* So that timers which re-arm themselves in the past cannot hold the loop. */
enum { MAX_FIRED_AT_ONCE = 256 };

static struct tree timers;
static ktime_t earliest = NO_DEADLINE; /* never later than the first timer */

void timer_arm(struct timer *timer, ktime_t deadline, void (*fire)(struct timer *timer))
{
	timer_cancel(timer);
	timer->fire = fire;
	if (deadline == NO_DEADLINE)
		return;
	tree_insert(&timers, &timer->node, MAX(deadline, 0));
	earliest = MIN(earliest, deadline);
}

static void find_earliest(void)
{
	struct tree_node *first = tree_first(&timers);
	earliest = first ? (ktime_t)first->key : NO_DEADLINE;
}

void timer_cancel(struct timer *timer)
{
	if (!timer_is_armed(timer))
		return;
	tree_remove(&timers, &timer->node);
	if ((ktime_t)timer->node.key <= MAX(earliest, 0))
		find_earliest();
}

ktime_t timers_fire(ktime_t now)
{
	for (int fired = 0; earliest <= now && fired < MAX_FIRED_AT_ONCE; fired++) {
		struct timer *timer = container_of(tree_first(&timers), struct timer, node);
		timer_cancel(timer);
		timer->fire(timer);
	}
	return earliest;
}

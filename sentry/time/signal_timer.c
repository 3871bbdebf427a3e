#include "sentry/time/signal_timer.h"

#include <limits.h>

#include "sentry/signal/pending.h"

/* How often, at most, a timer whose signal is ignored tries again. */
#define IGNORED_RETRY (10 * NS_PER_MS)

static void look_at_clock(struct timer *wakeup);

static void arm(struct signal_timer *timer, ktime_t left)
{
	timer_arm(&timer->wakeup, guest_clock_next_look(&timer->clock, left), look_at_clock);
}

/* The time from now to the first expiry after it, for a periodic timer that is due. */
static ktime_t until_next_period(const struct signal_timer *timer, ktime_t now)
{
	return timer->interval - (now - timer->expiry) % timer->interval;
}

static void skip_to_next_period(struct signal_timer *timer, ktime_t shortest_wait)
{
	ktime_t now = guest_clock_read(&timer->clock);
	now = MAX(now, timer->expiry); /* the wall clock may have stepped back */
	ktime_t left = until_next_period(timer, now);
	timer->expiry = ktime_add(now, left);
	arm(timer, MAX(left, shortest_wait));
}

static void signal_left_queue(struct queued_signal *entry)
{
	struct signal_timer *timer = container_of(entry, struct signal_timer, entry);
	timer->overrun = 0;
	if (timer->dormant) {
		ktime_t sent_for = timer->expiry;
		timer->dormant = false;
		skip_to_next_period(timer, 0);
		int64_t missed = (timer->expiry - sent_for - 1) / timer->interval;
		timer->overrun = (int)MIN(missed, INT_MAX);
	}
	if (entry->info.si_code == SI_TIMER)
		entry->info.si_overrun = timer->overrun;
}

static void expire(struct signal_timer *timer)
{
	timer->entry.left_queue = signal_left_queue;
	bool queued = timer->entry.queue;
	if (!queued) {
		struct task *user = timer->thread ? NULL : guest_clock_user(&timer->clock);
		queued = signal_send_lent(timer->process, timer->thread, user, &timer->entry);
	}
	if (!timer->interval)
		timer->expiry = 0;
	else if (queued)
		timer->dormant = true;
	else
		skip_to_next_period(timer, IGNORED_RETRY);
}

static void look_at_clock(struct timer *wakeup)
{
	struct signal_timer *timer = container_of(wakeup, struct signal_timer, wakeup);
	ktime_t now = guest_clock_read(&timer->clock);
	if (now < timer->expiry)
		arm(timer, timer->expiry - now);
	else
		expire(timer);
}

struct timer_setting signal_timer_get(const struct signal_timer *timer)
{
	struct timer_setting setting = {.interval = timer->interval};
	if (!timer->expiry)
		return setting;
	ktime_t now = guest_clock_read(&timer->clock);
	if (now < timer->expiry)
		setting.value = timer->expiry - now;
	else if (timer_is_armed(&timer->wakeup))
		setting.value = 1; /* about to fire, which must not read as disarmed */
	else if (timer->interval)
		setting.value = until_next_period(timer, now);
	return setting;
}

void signal_timer_set(struct signal_timer *timer, struct timer_setting setting, bool absolute)
{
	timer_cancel(&timer->wakeup);
	timer->dormant = false;
	timer->overrun = 0;
	timer->expiry = timer->interval = 0;
	if (!setting.value)
		return;
	timer->interval = setting.interval;
	timer->expiry = absolute ? setting.value : ktime_add(guest_clock_read(&timer->clock), setting.value);
	if (timer->entry.info.si_signo)
		look_at_clock(&timer->wakeup);
}

void signal_timer_stop(struct signal_timer *timer)
{
	signal_timer_set(timer, (struct timer_setting){0}, false);
	signal_queue_withdraw(&timer->entry);
}

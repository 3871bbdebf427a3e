/*
 * signal_timer: sends a signal when a guest clock reaches a time, and again at an interval.
 *
 * A timer lies dormant while its signal waits in a queue, and counts the periods it missed when the signal is
 * taken. So it costs the sentry no more than the guest spends on handling it, however short the interval.
 * Ownership: the embedder keeps the clock, process and thread alive. Sleeping: never.
 */
#pragma once
#include "runtime/timer.h"
#include "sentry/signal/queue.h"
#include "sentry/time/clocks.h"

/* A value of 0 is a disarmed timer. */
struct timer_setting {
	ktime_t value, interval;
};

struct signal_timer {
	/* The embedder sets these, and the rest to zero. */
	struct guest_clock clock;
	struct process *process;
	struct task *thread;	    /* NULL: the signal is the process's */
	struct queued_signal entry; /* only its info. Without si_signo the timer sends nothing */

	struct timer wakeup;
	ktime_t expiry, interval; /* on the clock; an expiry of 0 is none */
	bool dormant;
	int overrun; /* as of the signal taken last */
};

/* The value is the time left. */
struct timer_setting signal_timer_get(const struct signal_timer *timer);
/* A signal that is queued already stays. */
void signal_timer_set(struct signal_timer *timer, struct timer_setting setting, bool absolute);
/* Disarms the timer and takes its signal back. */
void signal_timer_stop(struct signal_timer *timer);

/*
 * clocks: what a guest's clock number names.
 *
 * Ownership: a clock borrows its task or process. Hold it to keep it across a sleep. Sleeping: never.
 */
#pragma once
#include "sentry/time/time.h"

enum clock_source { SOURCE_MONOTONIC, SOURCE_REALTIME, SOURCE_CPU, SOURCE_USER_CPU };

struct guest_clock {
	enum clock_source source;
	bool only_reads;   /* it takes no timers or sleeps */
	bool wakes_system; /* timers on it need CAP_WAKE_ALARM */
	ktime_t resolution;
	/* A processor-time clock has one of these. */
	struct task *thread;
	struct process *process;
};

/* Returns 0 or -EINVAL. */
MUST_CHECK int guest_clock_find(struct task *t, clockid_t id, struct guest_clock *clock);
/* Whether t may sleep on the clock or set a timer on it. Returns 0, -EOPNOTSUPP or -EPERM. */
MUST_CHECK int guest_clock_check_timers(const struct task *t, const struct guest_clock *clock);
void guest_clock_hold(const struct guest_clock *clock);
void guest_clock_release(const struct guest_clock *clock);

static inline bool guest_clock_is_cpu(const struct guest_clock *clock)
{
	return clock->source == SOURCE_CPU || clock->source == SOURCE_USER_CPU;
}

ktime_t guest_clock_read(const struct guest_clock *clock);
/* The thread that is advancing a processor-time clock, and so should take its signal now. NULL for other clocks. */
struct task *guest_clock_user(const struct guest_clock *clock);
/* When to look again whether the clock has advanced by `left`. Never, for the clock of a task that has ended. */
ktime_t guest_clock_next_look(const struct guest_clock *clock, ktime_t left);

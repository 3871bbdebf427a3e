/*
 * time: the guest's clocks, and its times as nanoseconds.
 *
 * Trust:    any clock number and any time may arrive. Times too far to hold become NO_DEADLINE.
 * Sleeping: never.
 */
#pragma once
#include <sys/time.h>
#include <time.h>

#include "runtime/deadline.h"

struct process;
struct task;

#define USER_HZ 100 /* the unit of clock_t */

/* These return 0, or -EINVAL for a negative time or a fraction out of range. */
MUST_CHECK int ktime_from_timespec(const struct timespec *from, ktime_t *time);
MUST_CHECK int ktime_from_timeval(const struct timeval *from, ktime_t *time);

static inline struct timespec timespec_from_ktime(ktime_t time)
{
	return (struct timespec){time / NS_PER_SEC, time % NS_PER_SEC};
}

static inline struct timeval timeval_from_ktime(ktime_t time)
{
	return (struct timeval){time / NS_PER_SEC, time % NS_PER_SEC / NS_PER_US};
}

static inline clock_t ticks_from_ktime(ktime_t time)
{
	return time / (NS_PER_SEC / USER_HZ);
}

/* These return 0, -EFAULT or -EINVAL. */
MUST_CHECK int timespec_in(struct task *t, ktime_t *time, gaddr_t from);
MUST_CHECK int timespec_out(struct task *t, gaddr_t to, ktime_t time);
MUST_CHECK int timeval_out(struct task *t, gaddr_t to, ktime_t time);
/* Reads a relative timespec as a deadline. NULL gives NO_DEADLINE. */
MUST_CHECK int timeout_in(struct task *t, ktime_t *deadline, gaddr_t from);
/* The same for an absolute one, on CLOCK_REALTIME or CLOCK_MONOTONIC. */
MUST_CHECK int deadline_in(struct task *t, struct deadline *deadline, clockid_t clock, gaddr_t from);

/* Reads any clock, processor-time ones included. Returns 0 or -EINVAL. */
MUST_CHECK int time_read(struct task *t, clockid_t id, ktime_t *now);
/* What remains until a deadline; 0 once it has passed. */
ktime_t time_until(ktime_t deadline);

/* Call after a process gets a finite RLIMIT_CPU, by inheritance too, or changes it. Returns 0 or -ENOMEM. */
MUST_CHECK int time_apply_cpu_limit(struct process *process);

/*
 * timers: a process's interval timers, POSIX timers and limit on processor time.
 *
 * Ownership: made on first use, and destroyed when the process exits. Sleeping: never.
 */
#pragma once
#include "abi/signal.h"
#include "sentry/time/signal_timer.h"

struct text;

struct posix_timer {
	struct tree_node by_id;
	clockid_t clock_id;
	int notify;
	struct signal_quota *quota;
	struct signal_timer timer;
};

void timers_destroy(struct process *process);

/* which is an ITIMER_* number. Setting returns 0 or -ENOMEM. */
struct timer_setting itimer_get(const struct process *process, int which);
MUST_CHECK int itimer_set(struct process *process, int which, struct timer_setting setting);

/* event may be NULL. Returns the timer's number or a negative errno. */
MUST_CHECK int posix_timer_create(struct task *t, clockid_t clock_id, const struct abi_sigevent *event);
/* Borrowed; NULL if there is none. */
struct posix_timer *posix_timer_find(const struct process *process, int id);
void posix_timer_set(struct posix_timer *timer, struct timer_setting setting, bool absolute);
void posix_timer_delete(struct posix_timer *timer);
void posix_timers_delete_all(struct process *process);
/* The text of /proc/PID/timers. */
void posix_timers_describe(const struct process *process, struct text *text);

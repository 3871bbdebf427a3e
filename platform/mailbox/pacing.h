/*
 * pacing: who spins, and on which of the host's processors. Private to platform/.
 *
 * A syscall is fastest when the guest and the sentry spin on two processors. It is slowest when one of them spins on
 * the processor where the other is waiting to run. The host's scheduler cannot know that, so we tell three cases apart.
 * While the guests leave a processor free, the sentry spins on it, and guest threads are moved off it. While they keep
 * all processors busy, the host is saturated: the sentry sleeps, and wakes on the processor of whoever calls. While
 * other programs compete, or our guests outnumber the processors, the host is contended: nobody spins or yields, since
 * each yield would lose a whole time slice.
 *
 * We learn of other programs when a yield loses a slice. One loss is ignored. If another follows soon, the host counts
 * as contended for a backoff, which grows each time that this recurs. Each platform's pacing.c measures the load and
 * moves threads in its own way.
 */
#pragma once
#include <sched.h>
#include <x86intrin.h>

#include "lib/util.h"
#include "runtime/clock.h"

/* Ticks are the time-stamp counter's, of which a microsecond has two to four thousand. */
struct tuning {
	/* The sentry pauses this long, then yields until the next limit, or the last if no guest is running. */
	ktime_t pure_spin, sentry_spin, sentry_linger;
	/* A host thread that waits for the sentry pauses until the first, then yields until the second, then sleeps. */
	uint32_t spin_ticks, yield_ticks;
	/* How long a ready context waits for another to block and hand over its thread, when no processor is free. */
	ktime_t hand_over_timeout;
	/* The length of a turn, while more contexts are ready than there may be threads to run them. */
	ktime_t time_slice;
};

/* kvm waits longer for everything, because leaving and entering the machine costs more than a futex does. */
static const struct tuning trap_tuning = {
	.pure_spin = 5 * NS_PER_US,
	.sentry_spin = 200 * NS_PER_US,
	.sentry_linger = 20 * NS_PER_US,
	.spin_ticks = 15000,
	.yield_ticks = 400000,
	.hand_over_timeout = 6 * NS_PER_US,
	.time_slice = 2 * NS_PER_MS,
};
static const struct tuning kvm_tuning = {
	.pure_spin = 20 * NS_PER_US,
	.sentry_spin = 400 * NS_PER_US,
	.sentry_linger = 60 * NS_PER_US,
	.spin_ticks = 50000,
	.yield_ticks = 800000,
	.hand_over_timeout = 80 * NS_PER_US,
	.time_slice = 3 * NS_PER_MS,
};

#define SHORTEST_BACKOFF (4 * NS_PER_MS)
#define LONGEST_BACKOFF (256 * NS_PER_MS)

/* For how long, and until when, we leave the processors to other programs. */
struct backoff {
	ktime_t length, until;
};

static inline void backoff_note_lost_slice(struct backoff *backoff, ktime_t now)
{
	if (now < backoff->until)
		return;
	bool recurs = now - backoff->until < 8 * SHORTEST_BACKOFF;
	backoff->length = recurs ? MIN(MAX(4 * backoff->length, SHORTEST_BACKOFF), LONGEST_BACKOFF) : 0;
	backoff->until = now + backoff->length;
}

/* One step of the sentry's wait, as struct loop_source asks. in_the_way: a guest thread is on its processor. */
static inline __attribute__((always_inline)) bool sentry_spins(const struct tuning *tuning, ktime_t idle_for,
							       bool any_running, bool in_the_way,
							       void (*give_way)(bool to_our_own))
{
	if (idle_for > (any_running ? tuning->sentry_spin : tuning->sentry_linger))
		return false;
	if (in_the_way || idle_for > tuning->pure_spin)
		give_way(in_the_way);
	else
		_mm_pause();
	return true;
}

/*
 * The host takes many milliseconds to part two threads that share a processor. This moves a runnable thread to one of
 * the targets at once, and then leaves it free to use them all again. Returns whether it did.
 */
static inline bool move_host_thread(pid_t tid, const cpu_set_t *targets, const cpu_set_t *all)
{
	if (!CPU_COUNT(targets) || sched_setaffinity(tid, sizeof *targets, targets) < 0)
		return false;
	sched_setaffinity(tid, sizeof *all, all);
	return true;
}

/*
 * poll: waiting for any of a list of descriptors, as poll and select do.
 *
 * Trust:    the list is the sentry's copy; any number may be in it.
 * Sleeping: poll_descriptors sleeps, and can be interrupted.
 */
#pragma once
#include "fs/vfs/fdtable.h"
#include "runtime/clock.h"

/* A deadline that needs no look at the clock. */
#define DO_NOT_WAIT 0

static inline ktime_t poll_deadline(ktime_t timeout)
{
	if (timeout == 0)
		return DO_NOT_WAIT;
	return timeout == NO_DEADLINE ? NO_DEADLINE : deadline_after(timeout);
}

/*
 * Sets each revents to those of its events, and of implied, that hold. Waits until there is one.
 * Returns how many entries have any, 0 at the deadline, -ERESTARTNOHAND or -ENOMEM.
 */
MUST_CHECK int poll_descriptors(struct fdtable *table, struct pollfd *entries, size_t count, uint32_t implied,
				ktime_t deadline);

/* The wakes to listen for, given the events that are wanted. */
static inline uint32_t poll_interest(uint32_t events)
{
	if (events & POLL_READABLE)
		events |= POLL_READABLE;
	if (events & (POLL_WRITABLE | POLLWRBAND))
		events |= POLL_WRITABLE;
	return events | POLLERR | POLLHUP;
}

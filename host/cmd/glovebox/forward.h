/*
 * forward: passes the signals that glovebox gets on to the guest.
 *
 * Before the guest has started, and after it has ended, one that would have killed it interrupts the run instead.
 */
#pragma once
#include "host/monitor/monitor.h"

struct forwarder {
	struct monitor *monitor;
	const struct guest_process *process; /* set it once there is one */
	int interrupted_by;		     /* a signal, or 0 */
	struct event_watch watch;
};

/* Blocks those signals for good. Returns false with errno set. */
MUST_CHECK bool forwarder_start(struct forwarder *forwarder, struct monitor *monitor);
void forwarder_stop(struct forwarder *forwarder);

/* The parts of that, for a front end that is no monitor. */

/* Blocks those signals for good, and returns a signalfd for them, or -1. */
MUST_CHECK int forward_catch_signals(void);
/* What a terminal sends goes to the whole job, as it would without us. */
bool forward_is_for_group(int signal);
/* Acts on a SIGTSTP that was caught. Returns once we are continued. */
void forward_stop_ourselves(void);

/*
 * machine: a sentry with no platform, inside a fuzzer.
 *
 * Each run starts from the state that a new sentry has, with simulated time and fixed random numbers, so an input
 * always does the same. No guest instruction runs: a function stands in for all guest code.
 * mk/fuzz.mk links a fuzzer that includes this header with what it needs.
 */
#pragma once
#include "platform/platform.h"

/* On the task's own fiber: decides why its guest code stops next. */
typedef void guest_code(struct context *context, struct stop *stop);

/* Runs director on a fiber until it returns or the sentry exits. Then frees whatever the sentry held. */
void machine_run(void (*director)(void *unused), guest_code *guest);
/* Sleeps until everything else has run dry, and at least this much time has passed. */
void machine_pause(ktime_t duration);

/* The second fails unless all that was charged since the first is given back, or is a cache's spare block. */
void machine_mark_baseline(void);
void machine_check_baseline(void);

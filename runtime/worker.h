/*
 * worker: runs a slow host call (fsync, a large read) on another thread while the calling fiber sleeps.
 *
 * The job touches no kernel state and no heap_* function: only memory that its caller keeps alive.
 */
#pragma once
#include "kernel/types.h"

/* After loop_init. Returns 0 or a negative errno. Threads start when first needed. */
MUST_CHECK int worker_init(void);

/* Sleeps, deaf to interrupts. Runs the job in place if there is no fiber or no thread is to be had. */
void worker_run(void (*job)(void *argument), void *argument);

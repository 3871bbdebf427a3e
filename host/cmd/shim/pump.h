/*
 * pump: copies from a pipe to a pipe or a file without blocking, and closes both when either ends.
 */
#pragma once
#include "host/base/events.h"

struct pump;

/* Takes both descriptors, even if it fails. *owner points to the pump until that ends, and is NULL afterwards. */
MUST_CHECK bool pump_start(struct events *events, int from, int to, struct pump **owner);
/* These two accept NULL, and clear the owner's pointer. */
void pump_stop(struct pump *pump);
/* Lets it run for so long, and then only until it has delivered what was written by that time. */
void pump_wind_down(struct pump *pump, ktime_t grace);

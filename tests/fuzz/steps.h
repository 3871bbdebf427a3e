/*
 * steps: guest code that does what a fuzzer's input says: syscalls, faults, and set-ups that chance would rarely find.
 *
 * All tasks read from the one input, so whichever runs takes the next step.
 */
#pragma once
#include "tests/fuzz/guest.h"

/* calls lists the syscalls to choose from; NULL allows all. Returns the cursor that the steps use up. */
const struct cursor *steps_begin(const uint8_t *data, size_t size, const uint16_t *calls, size_t call_count);
guest_code steps_take;

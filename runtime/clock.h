/*
 * clock: the sandbox's monotonic and wall clocks. The guest's vDSO computes the same values.
 *
 * The monotonic clock starts near zero when the sandbox does. Sleeping: never. Kernel thread only.
 */
#pragma once
#include "abi/vdso.h"
#include "kernel/types.h"

/* Keeps the scale in *shared from now on, for the vDSO to read. */
void clock_publish(struct vdso_clock *shared);
ktime_t clock_monotonic(void);
ktime_t clock_realtime(void);
/* The wall clock less the monotonic one, as of the last reading of either. */
ktime_t clock_realtime_offset(void);
/* About what the monotonic clock showed at a past value of the time-stamp counter. 0 if that is unknown. */
ktime_t clock_at_ticks(uint64_t ticks);

static inline ktime_t deadline_after(ktime_t duration)
{
	return ktime_add(clock_monotonic(), duration);
}

/*
 * vdso: the page that the guest's vDSO reads. The sentry writes it and never reads it back.
 */
#pragma once
#include <stdint.h>

/* Turns the time-stamp counter into nanoseconds, for `span` ticks from `base_ticks`. */
struct vdso_clock {
	uint32_t sequence; /* odd while the rest is being changed */
	uint64_t base_ticks;
	uint64_t span;	/* past it, or when 0, ask the sentry */
	uint64_t scale; /* nanoseconds per tick, times 2^32 */
	int64_t base_ns;
	int64_t realtime_offset;
};

static inline int64_t vdso_clock_at(const volatile struct vdso_clock *clock, uint64_t elapsed_ticks)
{
	return clock->base_ns + (int64_t)(elapsed_ticks * clock->scale >> 32);
}

/*
 * Time is the time-stamp counter, scaled. A scale holds only for a span; the first reading past it measures
 * again against the host's clock. So an idle sandbox needs no timer, and no start-up waits for calibration.
 */
#include "runtime/clock.h"

#include <cpuid.h>
#include <time.h>
#include <x86intrin.h>

#include "lib/util.h"

/* Until then too little time has passed to know the counter's rate. */
#define SHORTEST_BASELINE (500 * NS_PER_US)
#define LONGEST_SPAN (250 * NS_PER_MS)

struct sample {
	uint64_t ticks;
	ktime_t ns;
};

static struct vdso_clock current;
static struct vdso_clock *published;
static struct sample baseline;
static ktime_t host_origin, latest;
static bool counter_is_steady;

static ktime_t host_clock(clockid_t clock)
{
	struct timespec now;
	clock_gettime(clock, &now);
	return now.tv_sec * NS_PER_SEC + now.tv_nsec;
}

/* The tightest of a few tries, since preemption between the two readings would skew the rate. */
static struct sample take_sample(ktime_t *realtime_offset)
{
	struct sample best = {0};
	uint64_t best_width = UINT64_MAX;
	for (int try = 0; try < 3; try++) {
		uint64_t before = __rdtsc();
		ktime_t ns = host_clock(CLOCK_MONOTONIC) - host_origin;
		ktime_t wall = host_clock(CLOCK_REALTIME);
		uint64_t width = __rdtsc() - before;
		if (width <= best_width) {
			best_width = width;
			best = (struct sample){before + width / 4, ns};
			*realtime_offset = wall - ns;
		}
	}
	return best;
}

static void start(void)
{
	unsigned eax, ebx, ecx, edx;
	__cpuid(0x80000007, eax, ebx, ecx, edx);
	counter_is_steady = edx & 1 << 8;
	host_origin = host_clock(CLOCK_MONOTONIC) - 1;
	baseline = take_sample(&current.realtime_offset);
}

static void publish(void)
{
	if (!published)
		return;
	struct vdso_clock changing = current;
	changing.sequence = ++current.sequence;
	__atomic_store_n(&published->sequence, changing.sequence, __ATOMIC_SEQ_CST);
	*published = changing;
	__atomic_store_n(&published->sequence, ++current.sequence, __ATOMIC_RELEASE);
}

/* Whether the counter kept the rate we know. It does not across a suspend or a migration. */
static bool kept_rate(struct sample now)
{
	if (now.ticks < baseline.ticks)
		return false;
	ktime_t predicted = (ktime_t)((unsigned __int128)(now.ticks - baseline.ticks) * current.scale >> 32);
	ktime_t elapsed = now.ns - baseline.ns;
	return !current.scale || (predicted > elapsed - elapsed / 100 && predicted < elapsed + elapsed / 100);
}

static ktime_t measure_again(void)
{
	if (!host_origin)
		start();
	ktime_t offset = 0;
	struct sample now = take_sample(&offset);
	/* Small differences are our own jitter, which must not move the wall clock backwards. */
	if (offset > current.realtime_offset + 10 * NS_PER_US || offset < current.realtime_offset - 10 * NS_PER_US)
		current.realtime_offset = offset;
	if (!kept_rate(now)) {
		baseline = now;
		current.scale = 0;
	}
	/* A guest may have read any time up to the end of the last span. */
	latest = MAX(latest, MAX(now.ns, vdso_clock_at(&current, current.span)));
	current.base_ticks = now.ticks;
	current.base_ns = latest;
	current.span = 0;
	ktime_t elapsed = now.ns - baseline.ns;
	if (counter_is_steady && elapsed >= SHORTEST_BASELINE && now.ticks > baseline.ticks) {
		current.scale = MAX((uint64_t)(((unsigned __int128)elapsed << 32) / (now.ticks - baseline.ticks)), 1);
		if (latest - now.ns < 10 * NS_PER_US) /* else let the host's clock catch up first */
			current.span = ((uint64_t)MIN(elapsed, LONGEST_SPAN) << 32) / current.scale;
		if (elapsed > 16 * LONGEST_SPAN) /* follow the host's slewing */
			baseline = (struct sample){now.ticks - (now.ticks - baseline.ticks) / 2, now.ns - elapsed / 2};
	}
	publish();
	return latest;
}

void clock_publish(struct vdso_clock *shared)
{
	published = shared;
	publish();
}

ktime_t clock_monotonic(void)
{
	uint64_t elapsed = __rdtsc() - current.base_ticks;
	if (likely(elapsed < current.span)) {
		ktime_t now = vdso_clock_at(&current, elapsed);
		return latest = MAX(latest, now);
	}
	return measure_again();
}

ktime_t clock_at_ticks(uint64_t ticks)
{
	ktime_t now = clock_monotonic();
	unsigned __int128 age = (unsigned __int128)(__rdtsc() - ticks) * current.scale >> 32;
	return current.scale && age < (uint64_t)now ? now - (ktime_t)age : 0;
}

ktime_t clock_realtime(void)
{
	ktime_t now = clock_monotonic();
	return now + current.realtime_offset;
}

ktime_t clock_realtime_offset(void)
{
	return current.realtime_offset;
}

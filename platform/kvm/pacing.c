/*
 * A syscall is fastest while the guest and the sentry spin on two processors. A vCPU cannot yield without leaving the
 * machine, so it must not spin where the sentry is waiting to run:
 *
 *   - While the guests leave a processor free, the sentry spins on it, and vCPUs move off it.
 *   - While they keep all busy, the sentry sleeps, and a vCPU leaves at once to wake it.
 *   - While other programs compete, nobody spins or yields, since each yield would lose a whole time slice.
 */
#include <sched.h>
#include <x86intrin.h>

#include "platform/kvm/kvm.h"
#include "runtime/clock.h"

/* The sentry pauses this long, then yields until the next limit, or the last if no guest is running. */
#define PURE_SPIN (20 * NS_PER_US)
#define SENTRY_SPIN (400 * NS_PER_US)
#define SENTRY_LINGER (60 * NS_PER_US)
#define SHORTEST_BACKOFF (4 * NS_PER_MS)
#define LONGEST_BACKOFF (256 * NS_PER_MS)
/* In time-stamp ticks, of which a microsecond has two to four thousand. */
#define INSIDE_SPIN_TICKS 250000
#define SATURATED_SPIN_TICKS 10000
#define OUTSIDE_SPIN_TICKS 50000
#define OUTSIDE_YIELD_TICKS 800000
#define MOVE_INTERVAL_TICKS 500000
/* Losing the processor for this long, with no guest of ours on it, means that another program wants it. */
#define LOST_SLICE_TICKS 4000000

static cpu_set_t host_cpus;
static unsigned host_cpu_count;
static ktime_t backoff, contended_until; /* how long, and until when, we leave the processors to others */

/* Shared with the vCPUs' threads. */
static int sentry_cpu;
static bool is_contended, is_saturated, lost_slice;

unsigned vm_pacing_init(void)
{
	host_cpu_count = sched_getaffinity(0, sizeof host_cpus, &host_cpus) == 0 ? CPU_COUNT(&host_cpus) : 1;
	return host_cpu_count;
}

static void note_competition(ktime_t now)
{
	if (now < contended_until)
		return;
	bool recurs = now - contended_until < 8 * SHORTEST_BACKOFF;
	backoff = recurs ? MIN(MAX(4 * backoff, SHORTEST_BACKOFF), LONGEST_BACKOFF) : 0;
	contended_until = now + backoff;
}

void vm_pacing_review(unsigned running_count, ktime_t now)
{
	if (READ_ONCE(lost_slice)) {
		WRITE_ONCE(lost_slice, false);
		note_competition(now);
	}
	bool contended = now < contended_until || running_count > host_cpu_count || host_cpu_count == 1;
	bool saturated = running_count >= host_cpu_count;
	uint32_t ticks = contended ? 0 : saturated ? SATURATED_SPIN_TICKS : INSIDE_SPIN_TICKS;
	if (vm_status->spin_ticks == ticks && is_contended == contended && is_saturated == saturated)
		return;
	WRITE_ONCE(vm_status->spin_ticks, ticks);
	WRITE_ONCE(is_contended, contended);
	WRITE_ONCE(is_saturated, saturated);
}

bool vm_pacing_favours_hand_over(void)
{
	return !is_contended && !is_saturated;
}

static void give_way(bool to_our_own)
{
	uint64_t before = __rdtsc();
	sched_yield();
	if (__rdtsc() - before > LOST_SLICE_TICKS && !to_our_own)
		WRITE_ONCE(lost_slice, true);
}

static void note_sentry_cpu(void)
{
	int cpu = sched_getcpu();
	if (sentry_cpu != cpu)
		WRITE_ONCE(sentry_cpu, cpu);
}

bool vm_pacing_sentry_spins(const struct list *inside, ktime_t idle_for)
{
	note_sentry_cpu();
	unsigned running = 0;
	bool in_the_way = false;
	list_for_each (vcpu, inside, struct vcpu, link) {
		running += vcpu->is_running;
		in_the_way |= READ_ONCE(vcpu->host_cpu) == sentry_cpu;
	}
	if (is_contended || running >= host_cpu_count || idle_for > (running ? SENTRY_SPIN : SENTRY_LINGER))
		return false;
	if (in_the_way || idle_for > PURE_SPIN)
		give_way(in_the_way);
	else
		_mm_pause();
	return true;
}

void vm_pacing_sentry_sleeps(bool asleep)
{
	if (!asleep)
		note_sentry_cpu();
	__atomic_store_n(&vm_status->asleep, asleep, __ATOMIC_SEQ_CST);
}

bool vm_pacing_vcpu_spins(uint64_t since)
{
	uint64_t waited = __rdtsc() - since;
	if (READ_ONCE(is_contended) || waited > OUTSIDE_YIELD_TICKS)
		return false;
	bool in_the_way =
		READ_ONCE(is_saturated) || READ_ONCE(vm_status->asleep) || sched_getcpu() == READ_ONCE(sentry_cpu);
	if (in_the_way || waited > OUTSIDE_SPIN_TICKS)
		give_way(in_the_way);
	else
		_mm_pause();
	return true;
}

/* The host takes many milliseconds to part two threads that share a processor. */
void vm_pacing_place_vcpu(struct vcpu *vcpu)
{
	static __thread uint64_t moved_at;
	int cpu = sched_getcpu();
	if (cpu == READ_ONCE(sentry_cpu) && !READ_ONCE(is_saturated) && !READ_ONCE(is_contended) &&
	    __rdtsc() - moved_at > MOVE_INTERVAL_TICKS) {
		cpu_set_t others = host_cpus;
		CPU_CLR(cpu, &others);
		WRITE_ONCE(vcpu->host_cpu, -1);
		if (sched_setaffinity(0, sizeof others, &others) == 0)
			sched_setaffinity(0, sizeof host_cpus, &host_cpus);
		moved_at = __rdtsc();
		cpu = sched_getcpu();
	}
	WRITE_ONCE(vcpu->host_cpu, cpu);
}

/*
 * A syscall is fastest when the guest and the sentry spin on two processors, and slowest when one of them spins
 * where the other is waiting to run. The host's scheduler cannot know that, so:
 *
 *   - While the guests leave a processor free, the sentry spins on it and pushes them off it.
 *   - While they keep all busy, the sentry sleeps, and wakes on the processor of whoever calls.
 *   - While other programs compete, nobody spins or yields, since each yield would lose a whole time slice.
 */
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <x86intrin.h>

#include "platform/trap/trap.h"
#include "runtime/clock.h"

/* The sentry pauses this long, then yields until the next limit, or the last if no guest is running. */
#define PURE_SPIN (5 * NS_PER_US)
#define SENTRY_SPIN (200 * NS_PER_US)
#define SENTRY_LINGER (20 * NS_PER_US)
/* A guest that has run this long without a stop needs a processor to itself. */
#define COMPUTING (30 * NS_PER_US)
#define PUSH_INTERVAL (200 * NS_PER_US)
/* Losing the processor for this long, with no guest of ours on it, means that another program wants it. */
#define LOST_SLICE (1500 * NS_PER_US)
#define LOAD_WINDOW (3000 * NS_PER_US)
#define SHORTEST_BACKOFF (4 * NS_PER_MS)
#define LONGEST_BACKOFF (256 * NS_PER_MS)
/* In time-stamp ticks, of which a microsecond has two to four thousand. */
#define CARRIER_SPIN_TICKS 15000
#define CARRIER_YIELD_TICKS 400000
#define MAPPER_YIELDS 3
/* Guests crowd the sentry out once they want one part in so many of its processor. */
enum { BECOMES_SATURATED = 5, STAYS_SATURATED = 50 };

static unsigned host_cpus;
static ktime_t moved_at;
static ktime_t window_start, computed; /* time spent in long runs of guest code since then */
static bool is_saturated;
static ktime_t backoff, contended_until; /* how long, and until when, we leave the processors to others */
static bool is_contended;

static uint32_t current_cpu(void)
{
	uint32_t cpu;
	__asm__ volatile("lsl %1, %0" : "=r"(cpu) : "r"(CPU_SEGMENT));
	return cpu;
}

/* The bits above are the memory node. */
static unsigned cpu_number(uint32_t cpu)
{
	return cpu & 0xfff;
}

static void set_contended(bool contended)
{
	is_contended = contended;
	stub_status->mapper_yields = contended ? 0 : MAPPER_YIELDS;
	stub_status->spin_ticks = contended ? 0 : CARRIER_SPIN_TICKS;
	stub_status->yield_ticks = contended ? 0 : CARRIER_YIELD_TICKS;
}

void pacing_start(void)
{
	host_cpus = CPU_COUNT(&stub_status->host_cpus);
	set_contended(false);
}

static void note_competition(ktime_t now)
{
	if (now < contended_until)
		return;
	bool recurs = now - contended_until < 8 * SHORTEST_BACKOFF;
	backoff = recurs ? MIN(MAX(4 * backoff, SHORTEST_BACKOFF), LONGEST_BACKOFF) : 0;
	contended_until = now + backoff;
}

static void count_computing(const struct carrier *carrier, ktime_t now)
{
	ktime_t since = carrier->context->base.running_since;
	if (now - since > COMPUTING)
		computed += now - MAX(since, window_start);
}

void pacing_note_stop(const struct carrier *carrier, ktime_t now)
{
	count_computing(carrier, now);
	if (carrier->lost_slice)
		note_competition(now);
}

static void review_load(const struct list *running, ktime_t now)
{
	list_for_each (carrier, running, struct carrier, link)
		count_computing(carrier, now);
	ktime_t window = now - window_start, excess = computed - (host_cpus - 1) * window;
	is_saturated = excess > window / (is_saturated ? STAYS_SATURATED : BECOMES_SATURATED);
	window_start = now;
	computed = 0;
}

/*
 * The host takes many milliseconds to part two threads that share a processor. This moves a runnable one at once,
 * to a processor that neither a guest nor a spinning sentry has, and leaves it free to move again.
 */
static void move_if_in_the_way(struct carrier *carrier, const struct list *running, ktime_t now)
{
	bool collides = !is_saturated && carrier->cpu == current_cpu();
	if (is_saturated)
		list_for_each (other, running, struct carrier, link)
			collides |= other->cpu == carrier->cpu;
	if (likely(!collides) || carrier->cpu == UNKNOWN_CPU || now - moved_at < PUSH_INTERVAL ||
	    !carrier_is_awake(carrier))
		return;
	cpu_set_t free = stub_status->host_cpus;
	CPU_CLR(cpu_number(carrier->cpu), &free);
	if (is_saturated)
		list_for_each (other, running, struct carrier, link)
			CPU_CLR(cpu_number(other->cpu), &free);
	moved_at = now;
	pid_t tid = CPU_COUNT(&free) ? carrier_host_thread(carrier) : 0;
	if (!tid || sched_setaffinity(tid, sizeof free, &free) < 0)
		return;
	sched_setaffinity(tid, sizeof free, &stub_status->host_cpus);
	carrier->cpu = UNKNOWN_CPU;
}

/* The mapper runs while the carrier waits for it, and on the same processor it needs no interrupt to flush its TLB. */
static void bring_mapper(struct trap_space *space, uint32_t cpu)
{
	if (space->mapper_cpu == cpu + 1 || space->stub.space.lost)
		return;
	space->mapper_cpu = cpu + 1;
	cpu_set_t only = stub_status->host_cpus;
	if (CPU_ISSET(cpu_number(cpu), &only)) {
		CPU_ZERO(&only);
		CPU_SET(cpu_number(cpu), &only);
	}
	sched_setaffinity(space->stub.pid, sizeof only, &only);
}

void pacing_place(struct carrier *carrier, const struct list *running, unsigned running_count, ktime_t now)
{
	/* Our own guests compete too, once they outnumber the processors. */
	bool should_be_contended = now < contended_until || running_count > host_cpus;
	if (is_contended != should_be_contended)
		set_contended(should_be_contended);
	if (host_cpus < 2)
		return;
	if (now - window_start > LOAD_WINDOW)
		review_load(running, now);
	if (!is_contended)
		move_if_in_the_way(carrier, running, now);
	if (stub_seems_behind(&carrier->space->stub))
		bring_mapper(carrier->space, carrier_is_awake(carrier) ? carrier->cpu : UNKNOWN_CPU);
}

bool pacing_favours_hand_over(unsigned running_count)
{
	return running_count + 1 >= host_cpus;
}

static void give_way(bool to_guest)
{
	ktime_t before = clock_monotonic();
	sched_yield();
	ktime_t now = clock_monotonic();
	if (now - before > LOST_SLICE && !to_guest)
		note_competition(now);
}

bool pacing_spin(const struct list *running, ktime_t idle_for)
{
	uint32_t cpu = current_cpu();
	if (stub_status->cpu != cpu)
		stub_status->cpu = cpu;
	if (is_contended)
		return false;
	unsigned count = 0;
	bool in_the_way = false;
	list_for_each (carrier, running, struct carrier, link) {
		count++;
		in_the_way |= carrier->cpu == cpu;
	}
	/* Yielding to one guest would leave the others' calls unseen until it stops. */
	bool is_unwanted = count >= host_cpus && (in_the_way ? count > 1 : idle_for > COMPUTING);
	if (idle_for > (count ? SENTRY_SPIN : SENTRY_LINGER) || is_unwanted)
		return false;
	if (in_the_way || idle_for > PURE_SPIN)
		give_way(in_the_way);
	else
		_mm_pause();
	return true;
}

void pacing_set_asleep(bool asleep)
{
	if (!asleep)
		stub_status->cpu = current_cpu();
	__atomic_store_n(&stub_status->asleep, asleep, __ATOMIC_SEQ_CST);
}

/*
 * How trap follows the rules in platform/mailbox/pacing.h. Carriers read from the status page how long to spin and to
 * yield, and say with each call which processor they are on and whether a yield lost a time slice. The sentry adds up
 * the time that guests spend in long runs without a stop, and calls the host saturated when that leaves it too little
 * of a processor. Before it resumes a carrier, it moves that carrier off a processor that it would have to share.
 */
#include "platform/mailbox/pacing.h"

#include "platform/trap/trap.h"

/* A guest that has run this long without a stop needs a processor to itself. */
#define COMPUTING (30 * NS_PER_US)
#define PUSH_INTERVAL (200 * NS_PER_US)
/* Losing the processor for this long, with no guest of ours on it, means that another program wants it. */
#define LOST_SLICE (1500 * NS_PER_US)
#define LOAD_WINDOW (3000 * NS_PER_US)
#define MAPPER_YIELDS 3
/* The host is saturated once the guests want one part in so many of the sentry's processor. */
enum { BECOMES_SATURATED = 5, STAYS_SATURATED = 50 };

static unsigned host_cpus;
static ktime_t moved_at;
static ktime_t window_start, computed; /* time spent in long runs of guest code since then */
static struct backoff backoff;
static bool is_contended, is_saturated;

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
	stub_status->spin_ticks = contended ? 0 : trap_tuning.spin_ticks;
	stub_status->yield_ticks = contended ? 0 : trap_tuning.yield_ticks;
}

void pacing_start(void)
{
	host_cpus = CPU_COUNT(&stub_status->host_cpus);
	set_contended(false);
}

static void count_computing(const struct carrier *carrier, ktime_t now)
{
	ktime_t since = carrier->context->paged.base.running_since;
	if (now - since > COMPUTING)
		computed += now - MAX(since, window_start);
}

void pacing_note_stop(const struct carrier *carrier, ktime_t now)
{
	count_computing(carrier, now);
	if (carrier->lost_slice)
		backoff_note_lost_slice(&backoff, now);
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

/* Moves a carrier to a processor that neither a guest nor a spinning sentry has. */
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
	if (tid && move_host_thread(tid, &free, &stub_status->host_cpus))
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
	bool contended = now < backoff.until || running_count > host_cpus;
	if (is_contended != contended)
		set_contended(contended);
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
		backoff_note_lost_slice(&backoff, now);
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
	return !is_unwanted && sentry_spins(&trap_tuning, idle_for, count, in_the_way, give_way);
}

void pacing_set_asleep(bool asleep)
{
	if (!asleep)
		stub_status->cpu = current_cpu();
	__atomic_store_n(&stub_status->asleep, asleep, __ATOMIC_SEQ_CST);
}

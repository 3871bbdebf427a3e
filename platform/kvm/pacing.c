/*
 * How kvm follows the rules in platform/mailbox/pacing.h. A vCPU cannot yield without leaving the machine, so inside it
 * only spins, for as long as the status page says: briefly on a saturated host, and not at all on a contended one. The
 * host is saturated when as many contexts run as there are processors. Outside, a vCPU's thread spins, yields and then
 * sleeps. Before it enters again, it moves itself off the sentry's processor.
 */
#include "platform/mailbox/pacing.h"

#include "platform/kvm/kvm.h"

#define INSIDE_SPIN_TICKS 250000
#define SATURATED_SPIN_TICKS 10000
#define MOVE_INTERVAL_TICKS 500000

static cpu_set_t host_cpus;
static unsigned host_cpu_count;
static struct backoff backoff;

/* Shared with the vCPUs' threads. */
static int sentry_cpu;
static bool is_contended, is_saturated, lost_slice;

unsigned vm_pacing_init(void)
{
	host_cpu_count = sched_getaffinity(0, sizeof host_cpus, &host_cpus) == 0 ? CPU_COUNT(&host_cpus) : 1;
	return host_cpu_count;
}

void vm_pacing_review(unsigned running_count, ktime_t now)
{
	if (READ_ONCE(lost_slice)) {
		WRITE_ONCE(lost_slice, false);
		backoff_note_lost_slice(&backoff, now);
	}
	bool contended = now < backoff.until || running_count > host_cpu_count || host_cpu_count == 1;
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
	return !is_contended && running < host_cpu_count &&
	       sentry_spins(&kvm_tuning, idle_for, running, in_the_way, give_way);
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
	if (READ_ONCE(is_contended) || waited > kvm_tuning.yield_ticks)
		return false;
	bool in_the_way =
		READ_ONCE(is_saturated) || READ_ONCE(vm_status->asleep) || sched_getcpu() == READ_ONCE(sentry_cpu);
	if (in_the_way || waited > kvm_tuning.spin_ticks)
		give_way(in_the_way);
	else
		_mm_pause();
	return true;
}

void vm_pacing_place_vcpu(struct vcpu *vcpu)
{
	static __thread uint64_t moved_at;
	int cpu = sched_getcpu();
	if (cpu == READ_ONCE(sentry_cpu) && !READ_ONCE(is_saturated) && !READ_ONCE(is_contended) &&
	    __rdtsc() - moved_at > MOVE_INTERVAL_TICKS) {
		cpu_set_t others = host_cpus;
		CPU_CLR(cpu, &others);
		WRITE_ONCE(vcpu->host_cpu, -1);
		move_host_thread(0, &others, &host_cpus);
		moved_at = __rdtsc();
		cpu = sched_getcpu();
	}
	WRITE_ONCE(vcpu->host_cpu, cpu);
}

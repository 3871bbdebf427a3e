/*
 * Asking the host how much processor time was used costs a host call, which a syscall cannot afford. So a run only
 * notes its wall time, as a claim. When someone wants a figure, the meter reads the host's clock and pays the claims
 * out of what that has gained. No account gets more than it claimed, and together they get no more than was used.
 *
 * Where the gain falls short, the rest was spent waiting for a processor. A short run can hold little of that, so
 * short runs are paid first, then long runs, then time in which the thread was known to be waiting. Claims of one
 * kind share in proportion, as the host's scheduler treats their threads alike.
 *
 * The host brings the clock of another process up to date only at its timer ticks and context switches. A meter with
 * such a lag keeps the unpaid claims of a running account for the next reading, and pays an account that has just
 * stopped in advance, so that a program can time short stretches of its own work. Neither exceeds one tick.
 */
#include "runtime/cpu_time.h"

#include <string.h>

#include "runtime/clock.h"

#define SHORT_RUN (200 * NS_PER_US)
/* Below this, a run is not worth narrowing, and a reading is not worth repeating. */
#define MOMENT (20 * NS_PER_US)

ktime_t host_cpu_time(clockid_t clock)
{
	struct timespec time = {0};
	clock_gettime(clock, &time);
	return time.tv_sec * NS_PER_SEC + time.tv_nsec;
}

static void claim_until(struct cpu_account *account, ktime_t now)
{
	ktime_t from = account->claimed_until, to = now, whole = to - from;
	if (whole > MOMENT && account->meter->narrow)
		account->meter->narrow(account, &from, &to);
	account->claims[to - from < SHORT_RUN ? CLAIM_SHORT_RUNS : CLAIM_LONG_RUNS] += to - from;
	account->claims[CLAIM_WAITING] += whole - (to - from);
	account->claimed_until = now;
}

static void pay(struct cpu_account *account, ktime_t amount)
{
	account->used += amount;
	account->meter->divided += amount;
	if (account->meter->paid)
		*account->meter->paid += amount;
}

static void pay_claims(struct cpu_meter *meter, int kind, ktime_t claimed)
{
	ktime_t available = MIN(meter->reading - meter->divided, claimed);
	if (available <= 0)
		return;
	list_for_each (account, &meter->accounts, struct cpu_account, link) {
		ktime_t share = (ktime_t)((__int128)account->claims[kind] * available / claimed);
		account->claims[kind] -= share;
		pay(account, share);
	}
}

void cpu_meter_settle(struct cpu_meter *meter)
{
	if (meter->clock) {
		ktime_t reading = host_cpu_time(meter->clock);
		meter->reading = MAX(meter->reading, reading);
	}
	ktime_t now = meter->read_at = clock_monotonic(), claimed[CLAIM_KINDS] = {0};
	list_for_each (account, &meter->accounts, struct cpu_account, link) {
		if (account->is_running)
			claim_until(account, now);
		for (int kind = 0; kind < CLAIM_KINDS; kind++)
			claimed[kind] += account->claims[kind];
	}
	for (int kind = 0; kind < CLAIM_KINDS; kind++)
		pay_claims(meter, kind, claimed[kind]);
	if (meter->reading > meter->divided) {
		meter->surplus += meter->reading - meter->divided;
		meter->divided = meter->reading;
	}
	list_for_each (account, &meter->accounts, struct cpu_account, link) {
		ktime_t unpaid = account->claims[CLAIM_SHORT_RUNS] + account->claims[CLAIM_LONG_RUNS];
		ktime_t kept = MIN(unpaid + account->claims[CLAIM_WAITING], meter->lag);
		memset(account->claims, 0, sizeof account->claims);
		if (account->is_running) {
			account->claims[CLAIM_WAITING] = kept;
			continue;
		}
		if (account->may_lag && now - account->claimed_until < SHORT_RUN)
			pay(account, MIN(unpaid, meter->reading + meter->lag - meter->divided));
		list_remove(&account->link);
		account->is_listed = false;
	}
}

void cpu_meter_update(struct cpu_meter *meter)
{
	if (clock_monotonic() - meter->read_at > MOMENT)
		cpu_meter_settle(meter);
}

void cpu_account_move(struct cpu_account *account, struct cpu_meter *meter)
{
	if (account->is_listed)
		cpu_meter_settle(account->meter);
	account->meter = meter;
}

void cpu_account_start(struct cpu_account *account, ktime_t now)
{
	if (!account->is_listed)
		list_append(&account->meter->accounts, &account->link);
	account->is_listed = account->is_running = true;
	account->claimed_until = now;
}

void cpu_account_stop(struct cpu_account *account, ktime_t now)
{
	claim_until(account, MAX(now, account->claimed_until));
	account->is_running = false;
}

ktime_t cpu_account_read(struct cpu_account *account)
{
	if (account->is_running)
		cpu_meter_update(account->meter);
	else if (account->is_listed)
		cpu_meter_settle(account->meter);
	return account->used;
}

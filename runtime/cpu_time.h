/*
 * cpu_time: divides the processor time that the host reports for a thread or process among those who ran on it.
 *
 * A meter is one of the host's processor clocks. An account is one user of it: a fiber or a guest thread.
 * Ownership: an account borrows its meter; move it to NULL before freeing either. Sleeping: never. Kernel thread only.
 */
#pragma once
#include <time.h>

#include "kernel/types.h"
#include "lib/list.h"

/* Wall time, by how likely it is that a processor was really in use. */
enum { CLAIM_SHORT_RUNS, CLAIM_LONG_RUNS, CLAIM_WAITING, CLAIM_KINDS };

struct cpu_account {
	struct cpu_meter *meter;
	ktime_t used;
	ktime_t claims[CLAIM_KINDS];
	ktime_t claimed_until;
	bool is_running;
	bool may_lag; /* set by its owner: it stopped, but its host thread still has a processor */
	bool is_listed;
	struct list link;
};

struct cpu_meter {
	clockid_t clock;      /* 0: there is none now, and `reading` stands */
	ktime_t lag;	      /* how far the clock may be behind for a thread that has a processor */
	ktime_t reading;      /* the clock's latest value */
	ktime_t read_at;      /* on the monotonic clock */
	ktime_t divided;      /* how much has gone to accounts or to the surplus */
	ktime_t surplus;      /* used outside any run, such as by spinning. The meter's owner may take it */
	ktime_t *paid;	      /* optional: grows by what accounts are given */
	struct list accounts; /* those that are running or have claims */
	/* Optional: narrows a stretch of a run to the part in which the host thread was awake and in that run. */
	void (*narrow)(struct cpu_account *account, ktime_t *from, ktime_t *to);
};

/* 0 if the host refuses. */
ktime_t host_cpu_time(clockid_t clock);

/* Reads the clock and settles all claims, unless it did so a moment ago. */
void cpu_meter_update(struct cpu_meter *meter);
void cpu_meter_settle(struct cpu_meter *meter);

/* Settles its claims on the meter that it had. It must not be running. */
void cpu_account_move(struct cpu_account *account, struct cpu_meter *meter);
/* These bracket a run, and make no host call. */
void cpu_account_start(struct cpu_account *account, ktime_t now);
void cpu_account_stop(struct cpu_account *account, ktime_t now);
/* Never falls. */
ktime_t cpu_account_read(struct cpu_account *account);

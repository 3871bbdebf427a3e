/*
 * trap: guest threads run on carriers, host threads of the stub that pass each stop through a shared mailbox.
 * Private to platform/trap/.
 *
 * A stopped context is wholly in its page, so any carrier of its space can take it on. Threads that hand work to
 * each other therefore share one carrier, and never wait for the host's scheduler.
 *
 * Trust: the guest can write every mailbox and context page. What it says there can misdirect only itself.
 */
#pragma once
#include "platform/mailbox/mailbox.h"
#include "platform/stub/stub.h"
#include "runtime/timer.h"

enum { CARRIER_PAGES = STUB_CARRIER_BYTES / PAGE_BYTES };

#define UNKNOWN_CPU UINT32_MAX

struct trap_space {
	struct stub stub;
	struct list carriers, idle_carriers; /* the latter with the most recently used first */
	struct list waiting;		     /* contexts that are ready to run and have no carrier */
	struct list waiting_link;	     /* among the spaces where some do */
	struct context_pool contexts;
	unsigned carrier_count, running_carriers;
	bool is_short_of_carriers; /* then contexts take turns */
	struct timer time_slice;
	uint32_t mapper_cpu; /* 1 + the processor that the mapper is tied to, or 0 */
};

struct carrier {
	struct trap_space *space;
	struct carrier_mailbox *mailbox;
	struct trap_context *context; /* the one it runs, or ran last and still has in its registers */
	struct list space_link, link;
	uint32_t cpu;	   /* where it last posted */
	bool lost_slice;   /* it says that a yield cost it its turn */
	uint64_t woken_at; /* the time-stamp counter when it was last resumed, if it was asleep then; else 0 */
	uint64_t place;
	pfn_t pages[CARRIER_PAGES];
};

struct trap_context {
	struct paged_context paged;
	struct carrier *carrier;
	unsigned interrupts_sent;
	struct timer interrupt_timer;
};

static inline struct trap_space *trap_space_of(struct space *space)
{
	return container_of(space, struct trap_space, stub.space);
}

/* Makes sure that the stub has the context's page. Returns false while the ring is full. */
bool context_map_page(struct trap_space *space, struct paged_context *context);

/* carrier.c: the mailbox protocol. */

/* Needs room for CARRIER_PAGES + 1 entries on the ring. The carrier starts idle. NULL without memory. */
struct carrier *carrier_create(struct trap_space *space);
void carrier_free(struct carrier *carrier);
bool carrier_is_awake(const struct carrier *carrier);
/* Whether it expects an answer at once, and so still has its processor. */
bool carrier_is_spinning(const struct carrier *carrier);
/* The space's changes must be on the ring. */
void carrier_resume(struct carrier *carrier, struct trap_context *context);
/* Returns false while it runs guest code. Otherwise fills in its context's stop. */
bool carrier_collect(struct carrier *carrier);
/* Tells a stopped carrier to give way rather than spin. */
void carrier_stand_by(struct carrier *carrier);
void carrier_interrupt(struct carrier *carrier);
/* For struct cpu_meter. By lying, the guest can only move time between the threads of one space. */
void carrier_narrow_run(struct cpu_account *account, ktime_t *from, ktime_t *to);
/* Its host thread, or 0 if the guest has hidden that. */
pid_t carrier_host_thread(struct carrier *carrier);

/* pacing.c: who gets which of the host's processors, and who spins. `running` lists the carriers in guest code. */

void pacing_start(void);
/* Call just before resuming a carrier. */
void pacing_place(struct carrier *carrier, const struct list *running, unsigned running_count, ktime_t now);
void pacing_note_stop(const struct carrier *carrier, ktime_t now);
/* Whether a ready context does better to wait a moment for a sibling's carrier than to wake another. */
bool pacing_favours_hand_over(unsigned running_count);
/* For struct loop_source. */
bool pacing_spin(const struct list *running, ktime_t idle_for);
void pacing_set_asleep(bool asleep);

/* dispatch.c: which context runs on which carrier. */

void dispatch_start(void);
/* For struct backend. */
void dispatch_run(struct context *base, struct stop *stop);
void dispatch_interrupt(struct context *base);
/* Stops every context of a space whose process is gone or going. */
void dispatch_abandon(struct trap_space *space);

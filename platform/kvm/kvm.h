/*
 * kvm: guest threads run in ring 3 of a virtual machine, on a few vCPUs that all spaces share.
 * Private to platform/kvm/.
 *
 * A vCPU is a host thread of the sentry. Inside the machine it passes each syscall through a mailbox and waits a little
 * for the answer, which may be another thread of the same space. It leaves the machine for an exception, to change
 * spaces, to drop stale translations, and to sleep.
 *
 * Trust: the guest can write its space's mailboxes and context pages, and so pretend that a vCPU is waiting. What it
 *        says there can misdirect only itself. Only leaving the machine is believed, and a signal can force that.
 */
#pragma once
#include "platform/kvm/machine.h"
#include "platform/mailbox/mailbox.h"
#include "runtime/timer.h"

struct vm_space {
	struct space base;
	struct tables tables;
	struct vm_mailbox *mailboxes;
	pfn_t mailbox_page;
	uint32_t mailbox_pages;
	struct context_pool contexts;
	struct list busy_link;		 /* among the spaces with changes to make or retire */
	unsigned vcpus, vcpus_behind;	 /* inside it, and those of them that have yet to drop stale translations */
	uint64_t last_fault, last_epoch; /* the address that was last missed, and when it was last changed */
	bool is_starved;		 /* there was no memory to map that address */
	bool is_destroyed;
};

struct vm_context {
	struct paged_context paged;
	struct vcpu *vcpu;    /* the one that runs it, or ran it last and nothing since */
	uint64_t past_end_at; /* 1 + the instruction that touched a file past its end, or 0 */
};

struct vcpu {
	struct core core;
	unsigned index;
	pid_t tid;
	struct list link;
	struct vm_space *space;	    /* NULL while it is outside the machine */
	struct mailbox *mailbox;    /* in that space */
	struct vm_context *context; /* the one it runs, or ran last */
	bool is_running;	    /* otherwise, if inside, it says that it waits for an answer */
	bool is_recalled;
	unsigned reprieves;
	struct timer recall_timer;
	uint64_t behind_since; /* the first epoch that cannot end until it leaves, or 0 */
	ktime_t taken_at;
	struct cpu_meter meter;
	struct vm_space *payer; /* the space that it last entered, which gets its meter's surplus; or NULL */

	/* Shared with its thread. The state says whose turn it is to use the rest, and core.run. */
	_Alignas(64) uint32_t state;
	int host_cpu;
	int error; /* core_run's */
	bool loads_xstate;
	_Alignas(64) uint8_t xstate[sizeof(struct kvm_xsave)];
};

static inline struct vm_space *vm_space_of(struct space *space)
{
	return container_of(space, struct vm_space, base);
}

static inline uint64_t mailbox_address(const struct vcpu *vcpu)
{
	return own_address(OWN_MAILBOXES + vcpu->index * MAILBOX_BYTES);
}

/* space.c: from queued changes to page tables, and when released pages are free. */

/* For struct backend. */
MUST_CHECK int vm_space_create(struct space **space);
void vm_space_destroy(struct space *space);
void vm_space_changed(struct space *space);
void vm_space_sync(struct space *space);
bool vm_spaces_reclaim(void);
/* Makes all queued changes, starts their flush, and frees what earlier flushes held. */
void vm_spaces_settle(void);
/* Reads guest memory that is mapped now. */
MUST_CHECK bool vm_space_peek(struct vm_space *space, uint64_t address, void *bytes, size_t size);
/* Unmaps the pages that lie past the end of their host files. Returns whether there were any. */
bool vm_space_unmap_past_ends(struct vm_space *space);

/* vcpu.c: the host threads, and the ways of handing them a context. */

/* Before the sentry's filter. Returns false if the host has no descriptors to spare. */
MUST_CHECK bool vcpus_start(void);
/* It starts outside. NULL if memory is short or the host refuses. */
struct vcpu *vcpu_create(unsigned index);
/* For a vCPU that is outside. */
void vcpu_enter(struct vcpu *vcpu, struct vm_context *context);
/* For one that waits in the context's space. same: its registers are still that context's. */
void vcpu_answer(struct vcpu *vcpu, struct vm_context *context, bool same);
/* For one that gave up waiting for this same context: less work than vcpu_enter. */
void vcpu_rejoin(struct vcpu *vcpu, struct vm_context *context);
/* For one that has just left: lets it go on where it was. */
void vcpu_continue(struct vcpu *vcpu);
bool vcpu_has_left(const struct vcpu *vcpu);
/* For one that has left: whether it did so for want of an answer. */
bool vcpu_gave_up(const struct vcpu *vcpu);
bool vcpu_is_asleep(const struct vcpu *vcpu);
/* Makes it leave the machine, whatever it is doing. */
void vcpu_kick(struct vcpu *vcpu);
/* Gives what it has used so far to its payer, and then changes that. Accepts NULL. */
void vcpu_set_payer(struct vcpu *vcpu, struct vm_space *space);
/* Call it before a space is destroyed. */
void vcpus_forget_payer(struct vm_space *space);
/* For struct backend. */
void vcpus_measure(struct space *space);
ktime_t vcpus_measure_all(void);

/* stops.c: why a context stopped. These fill in the stop of the vCPU's context. */

/* Returns false if the mailbox holds no syscall. */
bool stop_from_mailbox(struct vcpu *vcpu);
/* Whether it left in the middle of something of ours, which it had better finish. */
bool exit_is_untimely(const struct vcpu *vcpu);
void stop_from_exit(struct vcpu *vcpu);

/* pacing.c: who spins, and on which of the host's processors. `inside` lists the vCPUs in the machine. */

/* Returns how many processors the host lets us use. */
unsigned vm_pacing_init(void);
/* Call it whenever a context starts. */
void vm_pacing_review(unsigned running_count, ktime_t now);
/* Whether a ready context does better to wait a moment for another's vCPU than to wake one more. */
bool vm_pacing_favours_hand_over(void);
bool vm_pacing_sentry_spins(const struct list *inside, ktime_t idle_for);
void vm_pacing_sentry_sleeps(bool asleep);
/* On a vCPU's thread, waiting since that tick: pauses and returns true, or returns false if it should sleep. */
bool vm_pacing_vcpu_spins(uint64_t since);
/* On a vCPU's thread, before it enters the machine. */
void vm_pacing_place_vcpu(struct vcpu *vcpu);

/* dispatch.c: which context runs on which vCPU. */

/* Returns how many vCPUs there may be. */
unsigned vm_dispatch_start(void);
unsigned vm_max_vcpus(void);
/* Sleeps until the context has stopped again. */
void vm_dispatch_run(struct vm_context *context, struct stop *stop);
void vm_dispatch_interrupt(struct vm_context *context);
/* For struct backend: recalls the vCPUs that say that they wait in the space. */
bool vm_dispatch_enforce_idle(struct space *space);
/* Recalls the vCPUs that may hold stale translations or are in a destroyed space. */
void vm_dispatch_recall_stale(uint64_t epoch);
/* The first epoch that waits for a vCPU, or UINT64_MAX. */
uint64_t vm_dispatch_awaited_epoch(void);

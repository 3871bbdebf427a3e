/*
 * layout: what lies above the guest's ceiling in a stub, for both C and assembly.
 *
 *	code      read-only   stub.S, then its constants and the carriers' seccomp filter
 *	status    read-only   one page for all stubs: what the sentry is doing
 *	ring      read-only   host calls for the mapper thread to make
 *	progress  writable    how far the mapper has got, for carriers to wait on
 *	carriers  writable    for each host thread that runs guest code, a mailbox page and a signal stack
 *	contexts  writable    for each guest thread, a page with its saved registers
 *
 * The guest can write all that is writable here. It harms only itself by that.
 */
#pragma once
#include "platform/mailbox/layout.h"

#define STUB_BASE 0x7fffe0000000
#define STUB_STATUS 0x1000
#define STUB_RING 0x2000
#define STUB_PROGRESS 0x3000
#define STUB_CARRIERS 0x4000
#define STUB_CARRIER_BYTES 0x4000 /* and their alignment */
#define STUB_MAX_CARRIERS 256
#define STUB_CONTEXTS (STUB_CARRIERS + STUB_MAX_CARRIERS * STUB_CARRIER_BYTES)

/* In the code page. */
#define STUB_CONSTANTS 0xb00
#define CONSTANT_XSTATE_FEATURES (STUB_CONSTANTS + 0)
#define CONSTANT_ONE (STUB_CONSTANTS + 8)
#define CONSTANT_HANDLED_SIGNALS (STUB_CONSTANTS + 16)
#define CONSTANT_FILTER (STUB_CONSTANTS + 24)

#define STATUS_ASLEEP 0
#define STATUS_CPU 4
#define STATUS_SPIN_TICKS 8
#define STATUS_YIELD_TICKS 12
#define STATUS_MAPPER_YIELDS 16
#define STATUS_HOST_CPUS 24
#define CPU_SET_BYTES 128

#define RING_ENTRIES 63
#define RING_ENTRY_BYTES 64
#define RING_HEAD (RING_ENTRIES * RING_ENTRY_BYTES)
#define ENTRY_TICKET 56
#define ENTRY_CHILD 60
/* What the child of a clone entry becomes. */
#define CHILD_STUB 1
#define CHILD_CARRIER 2
#define CHILD_TRACEE 3

#define PROGRESS_DONE 0
#define PROGRESS_SLEEPERS 4
#define PROGRESS_GS_TAKEN 64

/* What a carrier adds to its mailbox. */
#define MAILBOX_SELF 72
#define MAILBOX_SIGNAL_STACK 80
#define MAILBOX_LOST_SLICE 128
#define MAILBOX_WOKE_AT 136
#define MAILBOX_POSTED_AT 144
#define MAILBOX_LAST_WOKE_AT 152
#define MAILBOX_STACK_TOP 0x1000

/*
 * The detail of a call holds the host signal or 0, then this bit if a yield since the last call lost a time slice, and
 * above them the processor. The detail of an answer is the ticket to wait for.
 */
#define DETAIL_LOST_SLICE 0x80

#define DOORBELL_FD 0
#define INTERRUPT_SIGNAL 10 /* SIGUSR1 */
#define CPU_SEGMENT 0x7b    /* Linux keeps the processor's number in this segment's limit */

#ifndef __ASSEMBLER__
#include <linux/filter.h>
#include <sched.h>
#include <signal.h>

enum { MAX_FILTER_STEPS = 140 };

struct stub_constants {
	uint64_t xstate_features, one, handled_signals;
	struct sock_fprog filter;
	struct sock_filter steps[MAX_FILTER_STEPS];
};

struct stub_status {
	uint32_t asleep; /* ring the doorbell after posting */
	uint32_t cpu;
	uint32_t spin_ticks, yield_ticks; /* until when a waiting carrier spins, and then yields, before it sleeps */
	uint32_t mapper_yields;
	cpu_set_t host_cpus;
};

struct host_call {
	uint64_t number, args[6];
	uint32_t ticket; /* the count of entries so far, this one included */
	uint32_t child;	 /* CHILD_*, or 0 */
};

struct stub_ring {
	struct host_call entries[RING_ENTRIES];
	uint32_t head; /* the last ticket that is ready */
};

struct stub_progress {
	uint32_t done, sleepers;
	pid_t child;		       /* the last one cloned */
	_Alignas(64) uint8_t gs_taken; /* the guest uses GS, so the fast entry cannot */
};

struct carrier_mailbox {
	struct mailbox common;
	uint64_t self;
	stack_t signal_stack;
	pid_t tid;
	/* The carrier's own cache line. The times are the time-stamp counter's. */
	_Alignas(64) uint8_t lost_slice;
	uint64_t woke_at, posted_at;
	uint64_t last_woke_at; /* as of the post */
};

_Static_assert(STUB_BASE == GUEST_CEILING, "the stub lies just above the guest");
_Static_assert(STUB_CONSTANTS + sizeof(struct stub_constants) <= PAGE_BYTES, "the constants fit");
_Static_assert(offsetof(struct stub_status, host_cpus) == STATUS_HOST_CPUS, "STATUS_HOST_CPUS");
_Static_assert(offsetof(struct stub_ring, head) == RING_HEAD, "RING_HEAD");
_Static_assert(offsetof(struct stub_progress, gs_taken) == PROGRESS_GS_TAKEN, "PROGRESS_GS_TAKEN");
_Static_assert(offsetof(struct carrier_mailbox, signal_stack) == MAILBOX_SIGNAL_STACK, "MAILBOX_SIGNAL_STACK");
_Static_assert(offsetof(struct carrier_mailbox, woke_at) == MAILBOX_WOKE_AT, "MAILBOX_WOKE_AT");

/* Labels in stub.S. */
extern const char stub_code[], stub_code_end[], stub_bootstrap[], stub_mapper[];
extern const char stub_signal_handler[], stub_fast_entry[], stub_slow_entry[];

static inline uint64_t stub_address(const char *label)
{
	return STUB_BASE + (label - stub_code);
}
#endif

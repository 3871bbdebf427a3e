/*
 * stub: the host process behind a space, for the trap and ptrace platforms.
 *
 * Its first thread, the mapper, makes the host calls that the sentry writes to its ring. Each has a ticket. The
 * mapper acknowledges one with a pwrite to a page that no stub maps; only that is believed.
 *
 * Ownership: a stub is freed, and its pages released, once it is both destroyed and reaped.
 * Sleeping:  stub_create, stub_sync and stubs_reclaim.
 */
#pragma once
#include "lib/tree.h"
#include "platform/backend.h"
#include "platform/stub/layout.h"
#include "runtime/wait.h"

/* What the host spends on a thread: its kernel stack, task and filter. */
#define HOST_THREAD_BYTES (32 * 1024UL)

struct stub {
	struct space space;
	pid_t pid; /* 0 until the fork is known to have worked */
	struct stub_progress *progress;
	uint32_t last_ticket;
	struct cpu_meter meter; /* of the whole process: the host shows others no clock of a single thread */

	/* The rest is private to platform/stub/. */
	struct stub_ring *ring;
	uint32_t next_entry;
	uint32_t requested, acknowledged; /* the last receipt asked for, and the last seen */
	uint32_t settled_at;		  /* the last ticket that this receipt leaves no doubt about */
	uint32_t woken_for,
		asked_for; /* the last ticket that anyone, and that ring_ask_for_receipt, woke the mapper for */
	pfn_t ring_page, progress_page, receipt_page;
	bool destroyed, reaped;
	ktime_t checked_user_time, idle_user_time; /* for stub_enforce_idle */
	uint32_t checked_ticket;
	struct list link, busy_link;
	struct tree_node by_pid;
	struct waitq progressed;
};

/* What a platform adds to stubs. */
struct stub_user {
	size_t size; /* of its struct, which begins with a struct stub */
	bool traced;
	/* Readies a new stub that is yet to be forked. Returns false without memory. */
	bool (*prepare)(struct stub *stub);
	/* The process has died. */
	void (*lost)(struct stub *stub);
	/* The stub is about to be freed. */
	void (*dispose)(struct stub *stub);
	/* Optional: wait4 reported on a thread that is no mapper. */
	void (*thread_changed)(pid_t tid, int status);
};

/* Returns NULL, or why stubs cannot be made here. */
MUST_CHECK const char *stubs_start(const struct stub_user *user);
extern struct stub_status *stub_status;

/* For struct backend. */
MUST_CHECK int stub_create(struct space **space);
void stub_destroy(struct space *space);
void stub_changed(struct space *space);
void stub_sync(struct space *space);
bool stubs_reclaim(void);
void stub_measure(struct space *space);
ktime_t stubs_measure(void);
bool stub_enforce_idle(struct space *space);

/* Moves queued changes to the ring, without waking the mapper. Returns false if some did not fit. */
bool stub_flush(struct stub *stub);
/* Says that a carrier will wake the mapper for all that is on the ring. */
void stub_leave_waking_to_carrier(struct stub *stub);
/* Whether count more calls fit on the ring. If not, there will be room later. */
MUST_CHECK bool stub_has_room(struct stub *stub, unsigned count);
/* These take one entry each. place is an offset from STUB_BASE. */
void stub_map_own_pages(struct stub *stub, uint64_t place, pfn_t first, uint32_t count);
void stub_clone_thread(struct stub *stub, uint32_t child, uint64_t tid_place, uint64_t argument);
/* Whether the mapper has yet to say that it did all that is on the ring. The guest can lie about this. */
bool stub_seems_behind(const struct stub *stub);
/* Ends the process. Its contexts will stop as lost. */
void stub_kill(struct stub *stub);

/* For the event loop, in this order: takes the mappers' receipts; hands them new work and wakes them. */
void stubs_collect(void);
void stubs_submit(void);

static inline struct stub *stub_of(struct space *space)
{
	return container_of(space, struct stub, space);
}

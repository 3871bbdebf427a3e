/*
 * mailbox: the sentry's side of the protocol in layout.h, and the contexts that it serves. Private to platform/.
 * What every syscall passes through is inline.
 *
 * Trust:     what the guest writes in a mailbox or a context page can misdirect only itself.
 * Ownership: a context's page stays mapped, for the next thread of the same space, until the space is gone.
 * Sleeping:  only paged_await_stop.
 */
#pragma once
#include "lib/list.h"
#include "platform/backend.h"
#include "platform/mailbox/layout.h"
#include "runtime/clock.h"
#include "runtime/fiber.h"
#include "runtime/loop.h"

#define READ_ONCE(place) __atomic_load_n(&(place), __ATOMIC_RELAXED)
#define WRITE_ONCE(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELAXED)

enum { CONTEXT_STOPPED, CONTEXT_WAITING, CONTEXT_RUNNING };

/* A context that lies wholly in its page while it is stopped. A platform's own context begins with one. */
struct paged_context {
	struct context base;
	struct saved_context *saved;
	uint8_t state;
	bool is_mapped;
	bool needs_load; /* the thread that ran it last may hold other registers than its page does */
	pfn_t page;
	struct fiber *fiber; /* these two while it is not stopped */
	struct stop *stop;
	ktime_t waiting_since;
	struct list link, pool_link; /* the first among the waiting or the spare */
	uint64_t address;	     /* of its page, in its space */
};

struct context_pool {
	struct list all, spare;
	uint64_t next_address, end_address;
};

/* Returns NULL, or why this host cannot use mailboxes. */
const char *mailbox_check_host(void);

/* The pages will lie side by side from this address. */
void context_pool_init(struct context_pool *pool, uint64_t address);
/* Returns a spare context, or a zeroed one of this size whose page is yet to be mapped. NULL without memory. */
struct paged_context *context_pool_take(struct context_pool *pool, size_t size);
void context_pool_put(struct context_pool *pool, struct paged_context *context);
/* The pages are released through the queue, or at once if that is NULL. */
void context_pool_free(struct context_pool *pool, struct changes *queue);

/* For struct backend. */
void paged_load_regs(struct context *context, struct user_regs_struct *regs);
void paged_get_xstate(struct context *context, void *area);
void paged_set_xstate(struct context *context, const void *area);

/* The doorbell is a pipe that wakes a sleeping event loop. Returns false if the host has no descriptors to spare. */
enum { DOORBELL_BYTES = 4096 };
MUST_CHECK bool doorbell_open(int ends[2]);
void doorbell_drain(struct watch *watch, uint32_t events);

/* Makes a posted call the context's stop. The caller fills in how it came. */
static inline void mailbox_read_call(const struct mailbox *mailbox, struct paged_context *context)
{
	struct stop *stop = context->stop;
	stop->kind = STOP_SYSCALL;
	stop->syscall.number = context->base.regs.rax = READ_ONCE(mailbox->rax);
	for (int i = 0; i < 6; i++)
		stop->syscall.args[i] = READ_ONCE(mailbox->args[i]);
}

/* Writes all of an answer but its state, which it returns. same: this mailbox's thread ran the context last. */
static inline uint32_t mailbox_write_answer(struct mailbox *mailbox, struct paged_context *context, bool same,
					    uint32_t detail)
{
	bool returns = same && !context->needs_load && !context->base.regs_loaded;
	if (context->base.regs_loaded)
		context->saved->regs = context->base.regs;
	context->base.regs_loaded = context->needs_load = false;
	if (!same)
		mailbox->context = context->address;
	mailbox->rax = context->base.regs.rax;
	mailbox->detail = detail;
	return returns ? STATE_RETURN : STATE_LOAD;
}

static inline void paged_enqueue(struct paged_context *context, struct list *waiting)
{
	context->state = CONTEXT_WAITING;
	context->waiting_since = clock_monotonic();
	list_append(waiting, &context->link);
}

/* For a context that waits or runs. The event loop fills in the stop, and then calls paged_finish. */
static inline void paged_await_stop(struct paged_context *context, struct stop *stop)
{
	context->fiber = fiber_current();
	context->stop = stop;
	while (context->state != CONTEXT_STOPPED)
		fiber_park();
}

static inline void paged_finish(struct paged_context *context)
{
	list_remove(&context->link);
	context->state = CONTEXT_STOPPED;
	fiber_wake(context->fiber);
}

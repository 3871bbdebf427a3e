/*
 * This file decides which context runs on which carrier. A context is stopped, waiting for a carrier, or running on
 * one. A carrier belongs to one space, and is running, just stopped, or idle. The event loop polls the mailboxes of
 * the running carriers, and wakes the fiber of each context that has stopped.
 *
 * If the fiber answers in the same turn, its carrier is still spinning and takes the context straight back. That is
 * the path of an ordinary syscall. Otherwise the thread has blocked, and the next poll makes its carrier idle. A
 * context that becomes ready prefers an idle carrier that still spins. If no processor is free, it waits a moment for a
 * sibling to block and hand one over. Only then do we wake a carrier or make a new one. When a space may have no more
 * carriers, its contexts take turns.
 *
 * An interrupt is a host signal, which the stub ignores while its own code runs. So we repeat it until the context
 * stops, and kill a stub that never lets it through.
 */
#include "platform/mailbox/pacing.h"
#include "platform/trap/trap.h"

#define FIRST_INTERRUPT_RETRY (50 * NS_PER_US)
#define LAST_INTERRUPT_RETRY (5 * NS_PER_MS)
enum {
	/* Some ten seconds of them. Only a thread that hides in the stub ignores so many. */
	MAX_INTERRUPTS = 2000,
};

static struct list running = LIST_INIT(running);	   /* carriers */
static struct list just_stopped = LIST_INIT(just_stopped); /* carriers whose stop is being served */
static struct list spaces_waiting = LIST_INIT(spaces_waiting);
static unsigned running_count, max_carriers;
static bool hand_over_pending;

static void start(struct carrier *carrier, struct trap_context *context)
{
	ktime_t now = clock_monotonic();
	pacing_place(carrier, &running, running_count, now);
	carrier_resume(carrier, context);
	list_remove(&carrier->link);
	list_append(&running, &carrier->link);
	running_count++;
	carrier->space->running_carriers++;
	context->paged.state = CONTEXT_RUNNING;
	context_started(&context->paged.base, &carrier->space->stub.meter, now);
}

static void finish(struct trap_context *context)
{
	if (context->paged.state == CONTEXT_RUNNING) {
		struct carrier *carrier = context->carrier;
		list_remove(&carrier->link);
		list_append(&just_stopped, &carrier->link);
		running_count--;
		carrier->space->running_carriers--;
		ktime_t now = clock_monotonic();
		pacing_note_stop(carrier, now);
		context->paged.base.account.may_lag = stub_status->spin_ticks && carrier_is_awake(carrier);
		context_stopped(&context->paged.base, now);
	}
	if (context->interrupts_sent)
		timer_cancel(&context->interrupt_timer);
	context->interrupts_sent = 0;
	paged_finish(&context->paged);
}

static void end_time_slice(struct timer *timer)
{
	struct trap_space *space = container_of(timer, struct trap_space, time_slice);
	list_for_each (carrier, &running, struct carrier, link)
		if (carrier->space == space && !list_empty(&space->waiting))
			dispatch_interrupt(&carrier->context->paged.base);
}

/* Returns a carrier for the context, or NULL if it is to wait. */
static struct carrier *find_carrier(struct trap_space *space, struct trap_context *context)
{
	struct carrier *idle = list_first(&space->idle_carriers, struct carrier, link);
	if (idle && carrier_is_spinning(idle))
		return idle;
	if (space->running_carriers && pacing_favours_hand_over(running_count) &&
	    clock_monotonic() - context->paged.waiting_since < trap_tuning.hand_over_timeout) {
		hand_over_pending = true;
		return NULL;
	}
	if (!idle && space->carrier_count < max_carriers && stub_has_room(&space->stub, CARRIER_PAGES + 1))
		idle = carrier_create(space);
	space->is_short_of_carriers = !idle;
	if (!idle && !timer_is_armed(&space->time_slice))
		timer_arm(&space->time_slice, deadline_after(trap_tuning.time_slice), end_time_slice);
	return idle;
}

static void serve_waiting(struct trap_space *space)
{
	list_for_each (context, &space->waiting, struct trap_context, paged.link) {
		bool is_ready = stub_flush(&space->stub) && context_map_page(space, &context->paged);
		struct carrier *carrier = is_ready ? find_carrier(space, context) : NULL;
		if (!carrier)
			return;
		list_remove(&context->paged.link);
		start(carrier, context);
	}
	list_remove(&space->waiting_link);
	space->is_short_of_carriers = false;
	timer_cancel(&space->time_slice);
}

static bool poll_guests(void)
{
	/* Their fibers have had a turn and did not resume them, so they are blocked. */
	list_for_each (carrier, &just_stopped, struct carrier, link) {
		list_remove(&carrier->link);
		list_prepend(&carrier->space->idle_carriers, &carrier->link);
		if (list_empty(&carrier->space->waiting))
			carrier_stand_by(carrier);
	}
	hand_over_pending = false;
	stubs_collect();
	list_for_each (space, &spaces_waiting, struct trap_space, waiting_link)
		serve_waiting(space);
	stubs_submit();
	list_for_each (carrier, &running, struct carrier, link)
		if (carrier_collect(carrier))
			finish(carrier->context);
	return hand_over_pending;
}

static bool spin(ktime_t idle_for)
{
	return pacing_spin(&running, idle_for);
}

void dispatch_start(void)
{
	static const struct loop_source source = {.poll = poll_guests, .spin = spin, .set_asleep = pacing_set_asleep};
	pacing_start();
	max_carriers = MIN(2 * CPU_COUNT(&stub_status->host_cpus) + 6, STUB_MAX_CARRIERS);
	loop_set_source(&source);
}

void dispatch_run(struct context *base, struct stop *stop)
{
	struct trap_context *context = container_of(base, struct trap_context, paged.base);
	struct trap_space *space = trap_space_of(base->space);
	struct carrier *carrier = context->carrier;
	if (base->space->lost) {
		stop->kind = STOP_LOST;
		return;
	}
	if (carrier && !space->is_short_of_carriers && stub_flush(&space->stub) && carrier_is_spinning(carrier)) {
		start(carrier, context);
	} else {
		paged_enqueue(&context->paged, &space->waiting);
		if (list_empty(&space->waiting_link))
			list_append(&spaces_waiting, &space->waiting_link);
	}
	paged_await_stop(&context->paged, stop);
}

static void send_interrupt(struct timer *timer)
{
	struct trap_context *context = container_of(timer, struct trap_context, interrupt_timer);
	if (++context->interrupts_sent > MAX_INTERRUPTS) {
		stub_kill(&context->carrier->space->stub);
		return;
	}
	carrier_interrupt(context->carrier);
	ktime_t delay = MIN(FIRST_INTERRUPT_RETRY * context->interrupts_sent, LAST_INTERRUPT_RETRY);
	timer_arm(timer, deadline_after(delay), send_interrupt);
}

void dispatch_interrupt(struct context *base)
{
	struct trap_context *context = container_of(base, struct trap_context, paged.base);
	if (context->paged.state == CONTEXT_WAITING) {
		context->paged.stop->kind = STOP_INTERRUPTED;
		finish(context);
	} else if (context->paged.state == CONTEXT_RUNNING && !context->interrupts_sent) {
		send_interrupt(&context->interrupt_timer);
	}
}

void dispatch_abandon(struct trap_space *space)
{
	list_for_each (context, &space->contexts.all, struct trap_context, paged.pool_link) {
		if (context->paged.state != CONTEXT_STOPPED) {
			context->paged.stop->kind = STOP_LOST;
			finish(context);
		}
	}
	list_for_each (carrier, &space->carriers, struct carrier, space_link)
		list_remove(&carrier->link);
	list_remove(&space->waiting_link);
	timer_cancel(&space->time_slice);
}

/*
 * This file decides which context runs on which vCPU. A context is stopped, waiting for a vCPU, or running on one. All
 * spaces share the vCPUs. Each is either outside the machine, or inside it in one space, where it runs a context or
 * waits at its mailbox. The event loop polls those inside for a posted call or an exit.
 *
 * Leaving the machine is slow, so a ready context prefers a vCPU that already waits in its space: first its own, which
 * is the path of an ordinary syscall, and then a sibling's. Next it takes one from outside, if a processor is free.
 * If none is, we recall a vCPU that waits in another space, or wait a moment for a context to block. When there may be
 * no more vCPUs, contexts take turns.
 *
 * To recall a vCPU that waits, we ask through its mailbox. The guest can hide that request, so a signal follows after a
 * timeout. A vCPU that runs gets the signal at once. If it lands in the middle of our entry code, the vCPU gets a
 * reprieve to finish. Recalls also make page tables safe to change: a vCPU that may hold stale translations is behind,
 * and until it has left, no context starts in its space and no page that was unmapped meanwhile is used again.
 */
#include "platform/kvm/kvm.h"
#include "platform/mailbox/pacing.h"

/* How long a recalled vCPU has to leave of its own accord. */
#define RECALL_TIMEOUT (200 * NS_PER_US)
/* Only a guest that hides in our code is found there so many times in a row. */
enum { MAX_REPRIEVES = 1000 };

static struct list inside = LIST_INIT(inside), outside = LIST_INIT(outside); /* vCPUs; the latter latest first */
static struct list waiting = LIST_INIT(waiting);			     /* contexts */
static unsigned host_cpus, max_vcpus, vcpu_count, inside_count, running_count;
static bool is_short_of_vcpus, hand_over_pending;
static struct timer time_slice;

static struct vm_space *space_of(const struct vm_context *context)
{
	return vm_space_of(context->paged.base.space);
}

static void kick_late(struct timer *timer)
{
	vcpu_kick(container_of(timer, struct vcpu, recall_timer));
}

/* Makes a vCPU that is inside leave soon. */
static void recall(struct vcpu *vcpu)
{
	if (vcpu->is_recalled)
		return;
	vcpu->is_recalled = true;
	if (vcpu->is_running) {
		vcpu_kick(vcpu);
	} else {
		WRITE_ONCE(vcpu->mailbox->state, STATE_LEAVE);
		timer_arm(&vcpu->recall_timer, deadline_after(RECALL_TIMEOUT), kick_late);
	}
}

static void start(struct vcpu *vcpu, struct vm_context *context)
{
	ktime_t now = clock_monotonic();
	bool same = vcpu->context == context;
	if (!same) {
		if (vcpu->context)
			vcpu->context->vcpu = NULL;
		if (context->vcpu)
			context->vcpu->context = NULL;
		vcpu->context = context;
		context->vcpu = vcpu;
	}
	if (context->paged.state == CONTEXT_WAITING)
		vcpu->taken_at = now;
	context->paged.state = CONTEXT_RUNNING;
	vcpu->is_running = true;
	vm_pacing_review(++running_count, now);
	if (unlikely(vcpu->payer != space_of(context)))
		vcpu_set_payer(vcpu, space_of(context));
	context_started(&context->paged.base, &vcpu->meter, now);
	if (vcpu->space) {
		vcpu_answer(vcpu, context, same);
		return;
	}
	vcpu->space = space_of(context);
	vcpu->space->vcpus++;
	vcpu->mailbox = &vcpu->space->mailboxes[vcpu->index].common;
	list_remove(&vcpu->link);
	list_append(&inside, &vcpu->link);
	inside_count++;
	if (same && vcpu_gave_up(vcpu) && !context->paged.base.regs_loaded)
		vcpu_rejoin(vcpu, context);
	else
		vcpu_enter(vcpu, context);
}

static void finish(struct vm_context *context)
{
	if (context->paged.state == CONTEXT_RUNNING) {
		context->vcpu->is_running = false;
		running_count--;
		context_stopped(&context->paged.base, clock_monotonic());
	}
	paged_finish(&context->paged);
}

static void note_exit(struct vcpu *vcpu)
{
	struct vm_space *space = vcpu->space;
	space->vcpus_behind -= vcpu->behind_since != 0;
	vcpu->behind_since = 0;
	if (vcpu->is_running && exit_is_untimely(vcpu) && vcpu->reprieves++ < MAX_REPRIEVES) {
		if (vcpu->is_recalled)
			timer_arm(&vcpu->recall_timer, deadline_after(RECALL_TIMEOUT), kick_late);
		vcpu_continue(vcpu);
		return;
	}
	if (vcpu->is_running) {
		stop_from_exit(vcpu);
		finish(vcpu->context);
	}
	timer_cancel(&vcpu->recall_timer);
	vcpu->is_recalled = false;
	vcpu->reprieves = 0;
	vcpu->space = NULL;
	list_remove(&vcpu->link);
	list_prepend(&outside, &vcpu->link);
	inside_count--;
	if (!--space->vcpus && space->is_destroyed)
		vm_space_changed(&space->base);
}

static bool has_had_its_slice(const struct vcpu *vcpu)
{
	return is_short_of_vcpus && clock_monotonic() - vcpu->taken_at >= kvm_tuning.time_slice;
}

static void end_time_slice(struct timer *timer)
{
	list_for_each (vcpu, &inside, struct vcpu, link)
		if (has_had_its_slice(vcpu))
			recall(vcpu);
}

static bool awaits_answer(const struct vcpu *vcpu)
{
	return vcpu->space && !vcpu->is_running && !vcpu->is_recalled;
}

static struct vcpu *add_vcpu(void)
{
	struct vcpu *vcpu = vcpu_count < max_vcpus ? vcpu_create(vcpu_count) : NULL;
	vcpu_count += vcpu != NULL;
	return vcpu;
}

/*
 * Returns a vCPU for the context, or NULL if it is to wait. promised counts the vCPUs that are about to leave and
 * already have a next context.
 */
static struct vcpu *find_vcpu(struct vm_context *context, unsigned promised)
{
	if (context->vcpu && awaits_answer(context->vcpu))
		return context->vcpu;
	struct vcpu *elsewhere = NULL, *idle = list_first(&outside, struct vcpu, link);
	unsigned leaving = 0;
	list_for_each (vcpu, &inside, struct vcpu, link) {
		if (awaits_answer(vcpu) && vcpu->space == space_of(context))
			return vcpu;
		if (awaits_answer(vcpu))
			elsewhere = vcpu;
		leaving += vcpu->is_recalled && !vcpu->is_running;
	}
	bool processor_is_free = inside_count + 1 < host_cpus || !inside_count;
	if (idle && (processor_is_free || !vcpu_is_asleep(idle)))
		return idle;
	if (!processor_is_free) {
		if (leaving <= promised && elsewhere)
			recall(elsewhere);
		if (leaving > promised || elsewhere)
			return NULL;
		if (vm_pacing_favours_hand_over() &&
		    clock_monotonic() - context->paged.waiting_since < kvm_tuning.hand_over_timeout) {
			hand_over_pending = true;
			return NULL;
		}
	}
	idle = idle ?: add_vcpu();
	is_short_of_vcpus |= !idle;
	return idle;
}

static void serve_waiting(void)
{
	unsigned promised = 0;
	is_short_of_vcpus = hand_over_pending = false;
	list_for_each (context, &waiting, struct vm_context, paged.link) {
		if (space_of(context)->vcpus_behind)
			continue;
		struct vcpu *vcpu = find_vcpu(context, promised);
		if (vcpu) {
			list_remove(&context->paged.link);
			start(vcpu, context);
		} else if (!vcpu_count) {
			context->paged.stop->kind = STOP_LOST;
			finish(context);
		} else if (is_short_of_vcpus) {
			break;
		} else {
			promised++;
		}
	}
	if (is_short_of_vcpus && !timer_is_armed(&time_slice))
		timer_arm(&time_slice, deadline_after(kvm_tuning.time_slice), end_time_slice);
}

/* The fiber of a context that stops here runs before the waiting are served again, so it can keep its vCPU. */
static bool poll_guests(void)
{
	vm_spaces_settle();
	serve_waiting();
	bool any_left = false;
	list_for_each (vcpu, &inside, struct vcpu, link) {
		if (vcpu_has_left(vcpu)) {
			note_exit(vcpu);
			vm_spaces_settle(); /* it may have changed tables that the next is about to enter again */
			any_left = true;
		} else if (vcpu->is_running && stop_from_mailbox(vcpu)) {
			finish(vcpu->context);
		}
	}
	return any_left || hand_over_pending;
}

static bool spin(ktime_t idle_for)
{
	return vm_pacing_sentry_spins(&inside, idle_for);
}

unsigned vm_dispatch_start(void)
{
	static const struct loop_source source = {
		.poll = poll_guests, .spin = spin, .set_asleep = vm_pacing_sentry_sleeps};
	loop_set_source(&source);
	host_cpus = vm_pacing_init();
	/* With a few to spare, the host's scheduler lets a thread that wakes go ahead of those that compute. */
	return max_vcpus = MIN(host_cpus + 4, MAX_VCPUS);
}

unsigned vm_max_vcpus(void)
{
	return max_vcpus;
}

void vm_dispatch_run(struct vm_context *context, struct stop *stop)
{
	struct vcpu *vcpu = context->vcpu;
	bool is_at_hand = vcpu && (vcpu->space ? awaits_answer(vcpu) : !vcpu_is_asleep(vcpu) || !inside_count);
	if (is_at_hand && !space_of(context)->vcpus_behind && !has_had_its_slice(vcpu))
		start(vcpu, context);
	else
		paged_enqueue(&context->paged, &waiting);
	paged_await_stop(&context->paged, stop);
}

void vm_dispatch_interrupt(struct vm_context *context)
{
	if (context->paged.state == CONTEXT_WAITING) {
		context->paged.stop->kind = STOP_INTERRUPTED;
		finish(context);
	} else if (context->paged.state == CONTEXT_RUNNING) {
		recall(context->vcpu);
	}
}

bool vm_dispatch_enforce_idle(struct space *space)
{
	list_for_each (vcpu, &inside, struct vcpu, link)
		if (vcpu->space == vm_space_of(space) && !vcpu->is_running)
			recall(vcpu);
	return true;
}

void vm_dispatch_recall_stale(uint64_t epoch)
{
	list_for_each (vcpu, &inside, struct vcpu, link) {
		struct vm_space *space = vcpu->space;
		if (vcpu->behind_since || (vcpu->core.generation == space->tables.generation && !space->is_destroyed))
			continue;
		vcpu->behind_since = epoch;
		space->vcpus_behind++;
		recall(vcpu);
	}
}

uint64_t vm_dispatch_awaited_epoch(void)
{
	uint64_t first = UINT64_MAX;
	list_for_each (vcpu, &inside, struct vcpu, link)
		if (vcpu->behind_since)
			first = MIN(first, vcpu->behind_since);
	return first;
}

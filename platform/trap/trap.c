/* The trap platform's spaces and contexts. */
#include "platform/trap/trap.h"

#include <asm/hwcap2.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/prctl.h>

#include "runtime/charge.h"

static struct trap_context *trap_context_of(struct context *context)
{
	return container_of(context, struct trap_context, base);
}

/* A context's page stays mapped, for the next thread of the same space, until the stub is gone. */
static struct trap_context *add_spare_context(struct trap_space *space)
{
	struct trap_context *context = space->context_count < STUB_MAX_CONTEXTS ? heap_alloc(sizeof *context) : NULL;
	pfn_t page = context ? pool_alloc(POOL_ZEROED) : 0;
	if (!page) {
		heap_free(context);
		return NULL;
	}
	context->page = page;
	context->saved = pool_bytes(page);
	context->place = STUB_CONTEXTS + space->context_count++ * PAGE_BYTES;
	list_append(&space->contexts, &context->space_link);
	list_append(&space->spare_contexts, &context->link);
	return context;
}

bool context_map_page(struct trap_space *space, struct trap_context *context)
{
	if (!context->is_mapped && stub_has_room(&space->stub, 1)) {
		stub_map_own_pages(&space->stub, context->place, context->page, 1);
		context->is_mapped = true;
	}
	return context->is_mapped;
}

static bool prepare_space(struct stub *stub)
{
	struct trap_space *space = trap_space_of(&stub->space);
	list_init(&space->carriers);
	list_init(&space->idle_carriers);
	list_init(&space->waiting);
	list_init(&space->waiting_link);
	list_init(&space->contexts);
	list_init(&space->spare_contexts);
	stub->meter.narrow = carrier_narrow_run;
	struct trap_context *context = add_spare_context(space);
	return context && context_map_page(space, context) && carrier_create(space);
}

static void lose_space(struct stub *stub)
{
	dispatch_abandon(trap_space_of(&stub->space));
}

static void dispose_space(struct stub *stub)
{
	struct trap_space *space = trap_space_of(&stub->space);
	if (!space->carriers.next) /* never prepared */
		return;
	list_for_each (carrier, &space->carriers, struct carrier, space_link)
		carrier_free(carrier);
	list_for_each (context, &space->contexts, struct trap_context, space_link) {
		pool_put(context->page);
		heap_free(context);
	}
}

static const char *start(void)
{
	static const struct stub_user user = {
		.size = sizeof(struct trap_space),
		.prepare = prepare_space,
		.lost = lose_space,
		.dispose = dispose_space,
	};
	if (!(getauxval(AT_HWCAP2) & HWCAP2_FSGSBASE))
		return "this host lacks the FSGSBASE instructions; use --platform ptrace";
	if (prctl(PR_SET_SYSCALL_USER_DISPATCH, PR_SYS_DISPATCH_OFF, 0, 0, 0) < 0)
		return "this host lacks Syscall User Dispatch (Linux 5.11); use --platform ptrace";
	const char *problem = stubs_start(&user);
	if (!problem)
		dispatch_start();
	return problem;
}

static void halt(struct space *space)
{
	stub_kill(stub_of(space));
}

static uint64_t fast_entry(void)
{
	return stub_address(stub_fast_entry);
}

static struct context *create_context(struct space *base)
{
	struct trap_space *space = trap_space_of(base);
	if (list_empty(&space->spare_contexts) && !add_spare_context(space))
		return NULL;
	struct trap_context *context = list_first(&space->spare_contexts, struct trap_context, link);
	list_remove(&context->link);
	return &context->base;
}

static void destroy_context(struct context *context)
{
	list_prepend(&trap_space_of(context->space)->spare_contexts, &trap_context_of(context)->link);
}

static void run(struct context *context, struct stop *stop)
{
	if (context->space->lost)
		stop->kind = STOP_LOST;
	else
		dispatch_run(trap_context_of(context), stop);
}

static void interrupt(struct context *context)
{
	dispatch_interrupt(trap_context_of(context));
}

static void load_regs(struct context *context, struct user_regs_struct *regs)
{
	*regs = trap_context_of(context)->saved->regs;
	__asm__ volatile("" ::: "memory"); /* what is checked next is this copy, not the page again */
}

static void get_xstate(struct context *context, void *area)
{
	memcpy(area, trap_context_of(context)->saved->xstate, xstate_size());
}

static void set_xstate(struct context *base, const void *area)
{
	struct trap_context *context = trap_context_of(base);
	memcpy(context->saved->xstate, area, xstate_size());
	context->xstate_changed = true;
}

const struct backend trap_backend = {
	.name = "trap",
	.start = start,
	.fast_entry = fast_entry,
	.create_space = stub_create,
	.destroy_space = stub_destroy,
	.halt = halt,
	.changed = stub_changed,
	.sync = stub_sync,
	.reclaim = stubs_reclaim,
	.measure = stub_measure,
	.measure_all = stubs_measure,
	.enforce_idle = stub_enforce_idle,
	.create_context = create_context,
	.destroy_context = destroy_context,
	.run = run,
	.interrupt = interrupt,
	.load_regs = load_regs,
	.get_xstate = get_xstate,
	.set_xstate = set_xstate,
};

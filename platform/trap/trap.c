/* The trap platform's spaces and contexts. */
#include "platform/trap/trap.h"

#include <sys/prctl.h>

bool context_map_page(struct trap_space *space, struct paged_context *context)
{
	if (!context->is_mapped && stub_has_room(&space->stub, 1)) {
		stub_map_own_pages(&space->stub, context->address - STUB_BASE, context->page, 1);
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
	context_pool_init(&space->contexts, STUB_BASE + STUB_CONTEXTS);
	stub->meter.narrow = carrier_narrow_run;
	struct paged_context *context = context_pool_take(&space->contexts, sizeof(struct trap_context));
	if (context)
		context_pool_put(&space->contexts, context);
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
	context_pool_free(&space->contexts, NULL);
}

static const char *start(void)
{
	static const struct stub_user user = {
		.size = sizeof(struct trap_space),
		.prepare = prepare_space,
		.lost = lose_space,
		.dispose = dispose_space,
	};
	const char *problem = mailbox_check_host();
	if (problem)
		return problem;
	if (prctl(PR_SET_SYSCALL_USER_DISPATCH, PR_SYS_DISPATCH_OFF, 0, 0, 0) < 0)
		return "this host lacks Syscall User Dispatch (Linux 5.11); use --platform ptrace";
	problem = stubs_start(&user);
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

static struct context *create_context(struct space *space)
{
	struct paged_context *context = context_pool_take(&trap_space_of(space)->contexts, sizeof(struct trap_context));
	return context ? &context->base : NULL;
}

static void destroy_context(struct context *context)
{
	context_pool_put(&trap_space_of(context->space)->contexts, container_of(context, struct paged_context, base));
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
	.run = dispatch_run,
	.interrupt = dispatch_interrupt,
	.load_regs = paged_load_regs,
	.get_xstate = paged_get_xstate,
	.set_xstate = paged_set_xstate,
};

/* The kvm platform's start, and its contexts. */
#include "platform/kvm/kvm.h"

#include <signal.h>
#include <sys/mman.h>

#include "platform/kvm/flush.h"

static struct vm_context *vm_context_of(struct context *context)
{
	return container_of(context, struct vm_context, paged.base);
}

static const char *start_on(int device)
{
	const char *problem = mailbox_check_host();
	if (problem)
		return problem;
	if (!vcpus_start())
		return "the host has no descriptors to spare; raise the limit on open files";
	/* One more core makes the flushes. */
	return machine_start(device, vm_dispatch_start() + 1) ?: flush_start();
}

static uint64_t fast_entry(void)
{
	return code_address(vm_fast_entry);
}

static void destroy_space(struct space *space)
{
	vcpus_forget_payer(vm_space_of(space));
	vm_space_destroy(space);
}

static struct context *create_context(struct space *base)
{
	struct vm_space *space = vm_space_of(base);
	struct paged_context *context = context_pool_take(&space->contexts, sizeof(struct vm_context));
	if (!context)
		return NULL;
	uint64_t physical = (uint64_t)context->page << PAGE_SHIFT;
	if (!context->is_mapped && !tables_map(&space->tables, context->address, PAGE_BYTES, physical, PROT_WRITE)) {
		context_pool_put(&space->contexts, context);
		return NULL;
	}
	context->is_mapped = true;
	return &context->base;
}

static void destroy_context(struct context *base)
{
	struct vm_context *context = vm_context_of(base);
	if (context->vcpu)
		context->vcpu->context = NULL;
	context->vcpu = NULL;
	context->past_end_at = 0;
	context_pool_put(&vm_space_of(base->space)->contexts, &context->paged);
}

static void run(struct context *context, struct stop *stop)
{
	struct vm_space *space = vm_space_of(context->space);
	vm_spaces_settle();
	if (unlikely(space->is_starved)) {
		space->is_starved = false;
		stop->kind = STOP_STARVED;
	} else if (context->regs_loaded && !core_can_start_at(&context->regs)) {
		*stop = (struct stop){.kind = STOP_FAULT, .fault = {SIGSEGV, SI_KERNEL, 0, PROTECTION}};
	} else {
		vm_dispatch_run(vm_context_of(context), stop);
		if (stop->kind == STOP_FAULT)
			space->last_fault = stop->fault.address;
	}
}

static void interrupt(struct context *context)
{
	vm_dispatch_interrupt(vm_context_of(context));
}

const struct backend kvm_backend = {
	.name = "kvm",
	.start_on = start_on,
	.fast_entry = fast_entry,
	.create_space = vm_space_create,
	.destroy_space = destroy_space,
	.changed = vm_space_changed,
	.sync = vm_space_sync,
	.reclaim = vm_spaces_reclaim,
	.measure = vcpus_measure,
	.measure_all = vcpus_measure_all,
	.enforce_idle = vm_dispatch_enforce_idle,
	.create_context = create_context,
	.destroy_context = destroy_context,
	.run = run,
	.interrupt = interrupt,
	.load_regs = paged_load_regs,
	.get_xstate = paged_get_xstate,
	.set_xstate = paged_set_xstate,
};

/* The kvm platform's start, and its contexts. */
#include "platform/kvm/kvm.h"

#include <asm/hwcap2.h>
#include <signal.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/mman.h>

#include "platform/kvm/flush.h"
#include "runtime/charge.h"

enum { PROTECTION_FAULT = 13 };

static struct vm_context *vm_context_of(struct context *context)
{
	return container_of(context, struct vm_context, base);
}

static const char *start_on(int device)
{
	if (!(getauxval(AT_HWCAP2) & HWCAP2_FSGSBASE))
		return "this host lacks the FSGSBASE instructions; use --platform ptrace";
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

/* A context's page stays mapped, for the next thread of the same space, until the space is gone. */
static struct vm_context *add_context(struct vm_space *space)
{
	struct vm_context *context = space->context_count < MAX_CONTEXTS ? heap_alloc(sizeof *context) : NULL;
	pfn_t page = context ? pool_alloc(POOL_ZEROED) : 0;
	uint64_t address = own_address(OWN_CONTEXTS + space->context_count * PAGE_BYTES);
	if (!page || !tables_map(&space->tables, address, PAGE_BYTES, (uint64_t)page << PAGE_SHIFT, PROT_WRITE)) {
		if (page)
			pool_put(page);
		heap_free(context);
		return NULL;
	}
	*context = (struct vm_context){.saved = pool_bytes(page), .address = address, .page = page};
	list_init(&context->link);
	list_append(&space->contexts, &context->space_link);
	space->context_count++;
	return context;
}

static struct context *create_context(struct space *base)
{
	struct vm_space *space = vm_space_of(base);
	struct vm_context *context = list_first(&space->spare_contexts, struct vm_context, link) ?: add_context(space);
	if (!context)
		return NULL;
	list_remove(&context->link);
	return &context->base;
}

static void destroy_context(struct context *base)
{
	struct vm_context *context = vm_context_of(base);
	if (context->vcpu)
		context->vcpu->context = NULL;
	context->vcpu = NULL;
	context->past_end_at = 0;
	list_prepend(&vm_space_of(base->space)->spare_contexts, &context->link);
}

static void run(struct context *context, struct stop *stop)
{
	struct vm_space *space = vm_space_of(context->space);
	vm_spaces_settle();
	if (unlikely(space->is_starved)) {
		space->is_starved = false;
		stop->kind = STOP_STARVED;
	} else if (context->regs_loaded && !core_can_start_at(&context->regs)) {
		*stop = (struct stop){.kind = STOP_FAULT, .fault = {SIGSEGV, SI_KERNEL, 0, PROTECTION_FAULT}};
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

static void load_regs(struct context *context, struct user_regs_struct *regs)
{
	*regs = vm_context_of(context)->saved->regs;
	__asm__ volatile("" ::: "memory"); /* what is checked next is this copy, not the page again */
}

static void get_xstate(struct context *context, void *area)
{
	memcpy(area, vm_context_of(context)->saved->xstate, xstate_size());
}

static void set_xstate(struct context *base, const void *area)
{
	struct vm_context *context = vm_context_of(base);
	memcpy(context->saved->xstate, area, xstate_size());
	context->needs_load = true;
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
	.load_regs = load_regs,
	.get_xstate = get_xstate,
	.set_xstate = set_xstate,
};

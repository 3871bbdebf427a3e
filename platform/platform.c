/* The part of the platform interface that is the same for every backend. */
#include <string.h>

#include "lib/util.h"
#include "platform/backend.h"
#include "platform/registers.h"
#include "platform/xstate.h"

/* CF, PF, AF, ZF, SF, TF, DF, OF, RF, AC and ID. */
#define FLAGS_USER 0x250dd5UL

static const struct backend *backend;
static bool rewriting;
static ktime_t guest_cpu_time;

const char *platform_start(const char *name, bool rewrite, int device)
{
	static const struct backend *const backends[] = {&trap_backend, &ptrace_backend, &kvm_backend};
	for (size_t i = 0; i < ARRAY_SIZE(backends); i++)
		if (strcmp(backends[i]->name, name) == 0)
			backend = backends[i];
	if (!backend)
		return "there is no such platform; use trap, ptrace or kvm";
	if (!xstate_init())
		return "this processor lacks XSAVE, which glovebox needs";
	rewriting = rewrite;
	return backend->start_on ? backend->start_on(device) : backend->start();
}

uint64_t platform_fast_entry(void)
{
	return rewriting && backend->fast_entry ? backend->fast_entry() : 0;
}

ktime_t platform_cpu_time(void)
{
	backend->measure_all();
	return guest_cpu_time;
}

ktime_t platform_total_cpu_time(void)
{
	return backend->measure_all() + host_cpu_time(CLOCK_PROCESS_CPUTIME_ID);
}

bool platform_reclaim(void)
{
	return backend->reclaim();
}

int space_create(struct space **space)
{
	return backend->create_space(space);
}

void space_destroy(struct space *space)
{
	backend->destroy_space(space);
}

static void add_change(struct space *space, const struct change *change)
{
	changes_add(&space->changes, change);
	backend->changed(space);
}

void space_map_pool(struct space *space, uint64_t address, uint64_t size, int prot, pfn_t first)
{
	add_change(space, &(struct change){CHANGE_MAP_POOL, prot, address, size, (uint64_t)first << PAGE_SHIFT});
}

void space_map_file(struct space *space, uint64_t address, uint64_t size, int prot, struct host_file *file,
		    uint64_t offset)
{
	add_change(space, &(struct change){CHANGE_MAP_FILE, prot, address, size, offset, file});
}

void space_unmap(struct space *space, uint64_t address, uint64_t size)
{
	add_change(space, &(struct change){.kind = CHANGE_UNMAP, .address = address, .size = size});
}

void space_release(struct space *space, pfn_t first, uint32_t count)
{
	changes_release(&space->changes, first, count);
	backend->changed(space);
}

void space_halt(struct space *space)
{
	if (backend->halt)
		backend->halt(space);
}

void space_sync(struct space *space)
{
	backend->sync(space);
}

bool space_is_running(const struct space *space)
{
	return space->running != 0;
}

ktime_t space_take_surplus_time(struct space *space)
{
	backend->measure(space);
	ktime_t surplus = space->surplus;
	space->surplus = 0;
	return surplus;
}

bool space_enforce_idle(struct space *space)
{
	return !backend->enforce_idle || backend->enforce_idle(space);
}

struct context *context_create(struct space *space)
{
	struct context *context = backend->create_context(space);
	if (!context)
		return NULL;
	*context = (struct context){.space = space, .regs_loaded = true};
	context->regs = (struct user_regs_struct){.cs = USER_CS, .ss = USER_SS, .eflags = FLAGS_ALWAYS, .orig_rax = -1};
	context_set_xstate(context, NULL);
	return context;
}

void context_destroy(struct context *context)
{
	cpu_account_move(&context->account, NULL);
	backend->destroy_context(context);
}

static void make_harmless(struct user_regs_struct *regs)
{
	regs->eflags = (regs->eflags & FLAGS_USER) | FLAGS_ALWAYS;
	regs->cs = regs->cs == USER_CS_32 ? USER_CS_32 : USER_CS;
	regs->ss = USER_SS;
	regs->ds = regs->es = regs->fs = regs->gs = 0;
	if (regs->fs_base >= USER_ADDRESS_END)
		regs->fs_base = 0;
	if (regs->gs_base >= USER_ADDRESS_END)
		regs->gs_base = 0;
}

void context_run(struct context *context, struct stop *stop)
{
	if (context->regs_loaded)
		make_harmless(&context->regs);
	context->space->running++;
	backend->run(context, stop);
	context->space->running--;
}

void guest_meter_init(struct cpu_meter *meter)
{
	*meter = (struct cpu_meter){.paid = &guest_cpu_time};
	list_init(&meter->accounts);
}

void context_started(struct context *context, struct cpu_meter *meter, ktime_t now)
{
	if (unlikely(context->account.meter != meter))
		cpu_account_move(&context->account, meter);
	cpu_account_start(&context->account, now);
	context->space->has_run = true;
	context->running_since = now;
}

void context_stopped(struct context *context, ktime_t now)
{
	cpu_account_stop(&context->account, now);
	context->running_since = 0;
}

void stop_set_syscall(struct stop *stop, const struct user_regs_struct *regs, uint64_t number, bool foreign)
{
	*stop = (struct stop){
		.kind = STOP_SYSCALL,
		.syscall = {number, {regs->rdi, regs->rsi, regs->rdx, regs->r10, regs->r8, regs->r9}, foreign},
	};
}

void context_interrupt(struct context *context)
{
	backend->interrupt(context);
}

void context_set_result(struct context *context, uint64_t result)
{
	context->regs.rax = result;
}

struct user_regs_struct *context_regs(struct context *context)
{
	struct user_regs_struct *regs = &context->regs;
	if (!context->regs_loaded) {
		uint64_t rax = regs->rax, orig_rax = regs->orig_rax;
		backend->load_regs(context, regs);
		regs->rax = rax;
		regs->orig_rax = orig_rax;
		make_harmless(regs);
		context->regs_loaded = true;
	}
	return regs;
}

ktime_t context_cpu_time(struct context *context)
{
	return cpu_account_read(&context->account);
}

void context_get_xstate(struct context *context, void *area)
{
	backend->get_xstate(context, area);
	xstate_tidy(area);
}

int context_set_xstate(struct context *context, const void *area)
{
	UNINITIALIZED uint8_t initial[XSTATE_MAX_BYTES];
	if (!area)
		xstate_set_initial(initial);
	else if (!xstate_is_valid(area))
		return -EINVAL;
	backend->set_xstate(context, area ? area : initial);
	return 0;
}

/*
 * The ptrace platform: each context is a host thread of the stub under PTRACE_SYSEMU, which stops every syscall
 * before the host runs it. The stub's filter catches the vsyscall page, which ptrace does not see.
 */
#include <elf.h>
#include <linux/audit.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "platform/stub/stub.h"
#include "platform/xstate.h"
#include "runtime/charge.h"
#include "runtime/clock.h"
#include "runtime/loop.h"

/* The host's area may hold state that we do not save, such as AMX tiles. */
enum { HOST_XSTATE_BYTES = 16384, SYSCALL_STOP = SIGTRAP | 0x80 };

struct traced_space {
	struct stub stub;
	struct list tracees, spare_tracees;
	bool is_cloning; /* the progress page holds one new tid at a time */
};

/* When its context is destroyed it stays stopped, for the next thread of the same space. */
struct tracee {
	struct context base;
	pid_t tid; /* 0 until it first runs */
	struct fiber *waiter;
	int status;
	bool is_running, interrupt_wanted, xstate_pending;
	struct user_regs_struct host_regs; /* as of the last stop */
	struct tree_node by_tid;
	struct list space_link, link;
	uint8_t xstate[XSTATE_MAX_BYTES]; /* while xstate_pending */
};

static struct tree by_tid;
static uint8_t host_xstate[HOST_XSTATE_BYTES];

static struct traced_space *traced_space_of(struct space *space)
{
	return container_of(space, struct traced_space, stub.space);
}

static struct tracee *tracee_of(struct context *context)
{
	return container_of(context, struct tracee, base);
}

static void note_stop(struct tracee *tracee, int status)
{
	tracee->status = status;
	if (tracee->is_running) {
		tracee->is_running = false;
		fiber_wake(tracee->waiter);
	}
}

static void thread_changed(pid_t tid, int status)
{
	struct tracee *tracee = tree_entry(tree_find(&by_tid, tid), struct tracee, by_tid);
	if (!tracee)
		return;
	if (!WIFSTOPPED(status)) { /* the whole process is going, and this number may be reused */
		tree_remove(&by_tid, &tracee->by_tid);
		tracee->base.space->lost = true;
	}
	note_stop(tracee, status);
}

static bool prepare_space(struct stub *stub)
{
	struct traced_space *space = traced_space_of(&stub->space);
	list_init(&space->tracees);
	list_init(&space->spare_tracees);
	return true;
}

static void lose_space(struct stub *stub)
{
	list_for_each (tracee, &traced_space_of(&stub->space)->tracees, struct tracee, space_link)
		note_stop(tracee, 0);
}

static void dispose_space(struct stub *stub)
{
	struct traced_space *space = traced_space_of(&stub->space);
	if (!space->tracees.next) /* never prepared */
		return;
	list_for_each (tracee, &space->tracees, struct tracee, space_link) {
		uncharge(HOST_THREAD_BYTES);
		heap_free(tracee);
	}
}

static struct context *create_context(struct space *base)
{
	struct traced_space *space = traced_space_of(base);
	struct tracee *tracee = list_first(&space->spare_tracees, struct tracee, link);
	if (tracee) {
		list_remove(&tracee->link);
		return &tracee->base;
	}
	tracee = heap_alloc(sizeof *tracee);
	if (!tracee || !charge(HOST_THREAD_BYTES)) {
		heap_free(tracee);
		return NULL;
	}
	list_append(&space->tracees, &tracee->space_link);
	return &tracee->base;
}

static void destroy_context(struct context *context)
{
	list_prepend(&traced_space_of(context->space)->spare_tracees, &tracee_of(context)->link);
}

static void await_stop(struct tracee *tracee)
{
	tracee->is_running = true;
	while (tracee->is_running)
		fiber_park();
}

static pid_t clone_thread(struct traced_space *space)
{
	struct stub *stub = &space->stub;
	while (space->is_cloning)
		fiber_pause(NS_PER_MS / 10);
	space->is_cloning = true;
	while (!stub->space.lost && !stub_has_room(stub, 1))
		stub_sync(&stub->space);
	if (!stub->space.lost)
		stub_clone_thread(stub, CHILD_TRACEE, STUB_PROGRESS + offsetof(struct stub_progress, child), 0);
	stub_sync(&stub->space);
	space->is_cloning = false;
	return __atomic_load_n(&stub->progress->child, __ATOMIC_RELAXED);
}

static bool attach(struct tracee *tracee)
{
	struct traced_space *space = traced_space_of(tracee->base.space);
	pid_t tid = clone_thread(space);
	/* The guest could have written that number. It must be a thread of this stub, and not the mapper. */
	if (space->stub.space.lost || tid == space->stub.pid || syscall(SYS_tgkill, space->stub.pid, tid, 0) < 0 ||
	    ptrace(PTRACE_SEIZE, tid, 0, PTRACE_O_TRACESYSGOOD | PTRACE_O_EXITKILL) < 0)
		return false;
	tracee->tid = tid;
	tree_insert(&by_tid, &tracee->by_tid, tid);
	ptrace(PTRACE_INTERRUPT, tid, 0, 0);
	await_stop(tracee);
	return true;
}

static bool read_host_xstate(struct tracee *tracee, struct iovec *area)
{
	*area = (struct iovec){host_xstate, sizeof host_xstate};
	return !tracee->base.space->lost && ptrace(PTRACE_GETREGSET, tracee->tid, NT_X86_XSTATE, area) == 0;
}

static bool write_xstate(struct tracee *tracee)
{
	struct iovec area;
	uint64_t host_present, present;
	if (!read_host_xstate(tracee, &area))
		return false;
	memcpy(&host_present, host_xstate + XSTATE_HEADER, sizeof host_present);
	memcpy(host_xstate, tracee->xstate, xstate_size());
	memcpy(&present, host_xstate + XSTATE_HEADER, sizeof present);
	/* Without its x87 and SSE bits the host would ignore MXCSR. */
	present |= (host_present & ~xstate_features()) | 3;
	memcpy(host_xstate + XSTATE_HEADER, &present, sizeof present);
	tracee->xstate_pending = false;
	return ptrace(PTRACE_SETREGSET, tracee->tid, NT_X86_XSTATE, &area) == 0;
}

static bool resume(struct tracee *tracee)
{
	struct context *context = &tracee->base;
	struct user_regs_struct regs = context->regs_loaded ? context->regs : tracee->host_regs;
	regs.rax = context->regs.rax;
	regs.orig_rax = -1; /* or the host would restart a call of its own accord */
	if ((tracee->xstate_pending && !write_xstate(tracee)) || ptrace(PTRACE_SETREGS, tracee->tid, 0, &regs) < 0 ||
	    ptrace(PTRACE_SYSEMU, tracee->tid, 0, 0) < 0)
		return false;
	context->regs_loaded = false;
	return true;
}

/* ptrace tells neither the vector nor the error code, so a page fault's kind is left unknown. */
static void describe_fault(const siginfo_t *info, struct stop *stop)
{
	*stop = (struct stop){.kind = STOP_FAULT, .fault = {info->si_signo, info->si_code, (uintptr_t)info->si_addr}};
	bool from_kernel = info->si_code == SI_KERNEL;
	if (info->si_signo == SIGILL)
		stop->fault.trap = INVALID_OPCODE;
	else if (info->si_signo == SIGFPE)
		stop->fault.trap = info->si_code == FPE_INTDIV ? DIVIDE : SIMD;
	else if (info->si_signo == SIGTRAP)
		stop->fault.trap = from_kernel ? BREAKPOINT : DEBUG;
	else if (info->si_signo == SIGBUS && info->si_code == BUS_ADRALN)
		stop->fault.trap = ALIGNMENT;
	else
		stop->fault.trap = from_kernel ? PROTECTION : TRAP_PAGE_FAULT;
	if (stop->fault.trap == TRAP_PAGE_FAULT)
		stop->fault.error = PAGE_FAULT_UNKNOWN;
}

static bool describe_stop(struct tracee *tracee, struct stop *stop)
{
	struct user_regs_struct *regs = &tracee->host_regs;
	if (tracee->base.space->lost || ptrace(PTRACE_GETREGS, tracee->tid, 0, regs) < 0)
		return false;
	tracee->base.regs.rax = regs->rax;
	int signal = WSTOPSIG(tracee->status);
	siginfo_t info;
	if (signal == SYSCALL_STOP) {
		struct __ptrace_syscall_info call;
		if (ptrace(PTRACE_GET_SYSCALL_INFO, tracee->tid, sizeof call, &call) < 0)
			return false;
		tracee->base.regs.rax = regs->orig_rax;
		stop_set_syscall(stop, regs, regs->orig_rax, call.arch != AUDIT_ARCH_X86_64);
	} else if (tracee->status >> 16 || ptrace(PTRACE_GETSIGINFO, tracee->tid, 0, &info) < 0 || info.si_code <= 0) {
		stop->kind = STOP_INTERRUPTED;
	} else if (signal == SIGSYS) {
		stop_set_syscall(stop, regs, info.si_syscall, false);
	} else {
		describe_fault(&info, stop);
		if (stop->fault.trap == TRAP_PAGE_FAULT && stop->fault.address - regs->rip < 16 &&
		    (stop->fault.address == regs->rip || stop->fault.address % PAGE_BYTES == 0))
			stop->fault.error |= PAGE_FAULT_FETCH;
	}
	return true;
}

static bool run_once(struct tracee *tracee, struct stop *stop)
{
	struct context *context = &tracee->base;
	if (!tracee->tid && !attach(tracee))
		return false;
	stub_sync(context->space);
	if (context->space->lost)
		return false;
	if (tracee->interrupt_wanted) {
		stop->kind = STOP_INTERRUPTED;
		return true;
	}
	ktime_t now = clock_monotonic(); /* the thread may take our processor as it is resumed */
	if (!resume(tracee))
		return false;
	context_started(context, &stub_of(context->space)->meter, now);
	await_stop(tracee);
	context_stopped(context, clock_monotonic());
	return describe_stop(tracee, stop);
}

static void run(struct context *context, struct stop *stop)
{
	struct tracee *tracee = tracee_of(context);
	tracee->waiter = fiber_current();
	tracee->interrupt_wanted = false;
	if (!run_once(tracee, stop)) {
		stub_kill(stub_of(context->space));
		stop->kind = STOP_LOST;
	}
}

static void interrupt(struct context *context)
{
	struct tracee *tracee = tracee_of(context);
	if (tracee->is_running && context->running_since && !tracee->interrupt_wanted)
		ptrace(PTRACE_INTERRUPT, tracee->tid, 0, 0);
	tracee->interrupt_wanted = true;
}

static void load_regs(struct context *context, struct user_regs_struct *regs)
{
	*regs = tracee_of(context)->host_regs;
}

static void get_xstate(struct context *context, void *area)
{
	struct tracee *tracee = tracee_of(context);
	struct iovec host_area;
	bool from_host = !tracee->xstate_pending && read_host_xstate(tracee, &host_area);
	memcpy(area, from_host ? host_xstate : tracee->xstate, xstate_size());
}

static void set_xstate(struct context *context, const void *area)
{
	struct tracee *tracee = tracee_of(context);
	memcpy(tracee->xstate, area, xstate_size());
	tracee->xstate_pending = true;
}

/* Stops arrive by SIGCHLD, and a mapper rings the doorbell whenever it is waited for. */
static bool poll_stubs(void)
{
	stubs_collect();
	stubs_submit();
	return false;
}

static const char *start(void)
{
	static const struct loop_source source = {.poll = poll_stubs};
	static const struct stub_user user = {
		.size = sizeof(struct traced_space),
		.traced = true,
		.prepare = prepare_space,
		.lost = lose_space,
		.dispose = dispose_space,
		.thread_changed = thread_changed,
	};
	loop_set_source(&source);
	return stubs_start(&user);
}

const struct backend ptrace_backend = {
	.name = "ptrace",
	.start = start,
	.create_space = stub_create,
	.destroy_space = stub_destroy,
	.changed = stub_changed,
	.sync = stub_sync,
	.reclaim = stubs_reclaim,
	.measure = stub_measure,
	.measure_all = stubs_measure,
	.create_context = create_context,
	.destroy_context = destroy_context,
	.run = run,
	.interrupt = interrupt,
	.load_regs = load_regs,
	.get_xstate = get_xstate,
	.set_xstate = set_xstate,
};

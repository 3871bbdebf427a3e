#include <linux/audit.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <x86intrin.h>

#include "platform/trap/trap.h"
#include "runtime/charge.h"

void carrier_free(struct carrier *carrier)
{
	for (int i = 0; i < CARRIER_PAGES && carrier->pages[i]; i++)
		pool_put(carrier->pages[i]);
	uncharge(HOST_THREAD_BYTES);
	heap_free(carrier);
}

static bool allocate_pages(struct carrier *carrier)
{
	for (uint32_t have = 0; have < CARRIER_PAGES;) {
		uint32_t count = CARRIER_PAGES - have;
		pfn_t first = pool_alloc_run(&count, POOL_ZEROED);
		if (!first)
			return false;
		while (count--)
			carrier->pages[have++] = first++;
	}
	return true;
}

static void map_pages(struct carrier *carrier)
{
	for (uint32_t first = 0, end = 1; first < CARRIER_PAGES; first = end++) {
		while (end < CARRIER_PAGES && carrier->pages[end] == carrier->pages[end - 1] + 1)
			end++;
		stub_map_own_pages(&carrier->space->stub, carrier->place + first * PAGE_BYTES, carrier->pages[first],
				   end - first);
	}
}

struct carrier *carrier_create(struct trap_space *space)
{
	if (!charge(HOST_THREAD_BYTES))
		return NULL;
	struct carrier *carrier = heap_alloc(sizeof *carrier);
	if (!carrier) {
		uncharge(HOST_THREAD_BYTES);
		return NULL;
	}
	if (!allocate_pages(carrier)) {
		carrier_free(carrier);
		return NULL;
	}
	carrier->space = space;
	carrier->cpu = UNKNOWN_CPU;
	carrier->place = STUB_CARRIERS + (uint64_t)space->carrier_count++ * STUB_CARRIER_BYTES;
	uint64_t address = STUB_BASE + carrier->place;
	carrier->mailbox = pool_bytes(carrier->pages[0]);
	*carrier->mailbox = (struct carrier_mailbox){
		.common.state = STATE_ASLEEP,
		.self = address,
		.signal_stack = {.ss_sp = (void *)(address + PAGE_BYTES), .ss_size = STUB_CARRIER_BYTES - PAGE_BYTES},
	};
	map_pages(carrier);
	stub_clone_thread(&space->stub, CHILD_CARRIER, carrier->place + offsetof(struct carrier_mailbox, tid), address);
	list_append(&space->carriers, &carrier->space_link);
	list_append(&space->idle_carriers, &carrier->link);
	return carrier;
}

bool carrier_is_awake(const struct carrier *carrier)
{
	return READ_ONCE(carrier->mailbox->common.state) != STATE_ASLEEP;
}

bool carrier_is_spinning(const struct carrier *carrier)
{
	return READ_ONCE(carrier->mailbox->common.state) == STATE_POSTED;
}

void carrier_resume(struct carrier *carrier, struct trap_context *context)
{
	struct stub *stub = &carrier->space->stub;
	struct mailbox *mailbox = &carrier->mailbox->common;
	bool same = carrier->context == context;
	if (!same) {
		if (carrier->context)
			carrier->context->carrier = NULL;
		if (context->carrier)
			context->carrier->context = NULL;
		carrier->context = context;
		context->carrier = carrier;
	}
	if (context->paged.base.regs_loaded && context->paged.base.regs.gs_base)
		stub->progress->gs_taken = true;
	uint32_t answer = mailbox_write_answer(mailbox, &context->paged, same, stub->last_ticket);
	carrier->woken_at = carrier_is_awake(carrier) ? 0 : __rdtsc();
	if (__atomic_exchange_n(&mailbox->state, answer, __ATOMIC_ACQ_REL) == STATE_ASLEEP)
		syscall(SYS_futex, &mailbox->state, FUTEX_WAKE, 1, NULL, NULL, 0);
	else
		stub_leave_waking_to_carrier(stub);
}

static void describe_fault(struct paged_context *context, int signal)
{
	struct saved_context *saved = context->saved;
	uint64_t rip = READ_ONCE(saved->regs.rip);
	/* A guest that owns GS, or single-steps, takes a rewritten site this far and no further. */
	if (rip == stub_address(stub_slow_entry) || rip == stub_address(stub_fast_entry)) {
		struct user_regs_struct *regs = context_regs(&context->base);
		regs->rip = regs->rcx;
		regs->r11 = regs->eflags;
		stop_set_syscall(context->stop, regs, regs->rax, false);
		return;
	}
	bool is_exception =
		signal == SIGSEGV || signal == SIGBUS || signal == SIGILL || signal == SIGFPE || signal == SIGTRAP;
	int code = READ_ONCE(saved->siginfo.code);
	*context->stop = (struct stop){
		.kind = is_exception && code > 0 ? STOP_FAULT : STOP_INTERRUPTED,
		.fault = {signal, code & 0xff, READ_ONCE(saved->siginfo.address), READ_ONCE(saved->trap),
			  READ_ONCE(saved->error)},
	};
}

bool carrier_collect(struct carrier *carrier)
{
	const struct mailbox *mailbox = &carrier->mailbox->common;
	if (__atomic_load_n(&mailbox->state, __ATOMIC_ACQUIRE) >= STATE_RETURN)
		return false;
	struct paged_context *context = &carrier->context->paged;
	struct stop *stop = context->stop;
	uint32_t detail = READ_ONCE(mailbox->detail);
	int signal = (int)detail & (DETAIL_LOST_SLICE - 1);
	carrier->lost_slice = detail & DETAIL_LOST_SLICE;
	carrier->cpu = detail >> 8;
	mailbox_read_call(mailbox, context);
	if (signal && signal != SIGSYS) {
		describe_fault(context, signal);
		return true;
	}
	if (signal)
		stop->syscall.number = READ_ONCE(context->saved->siginfo.syscall);
	stop->syscall.foreign = signal && READ_ONCE(context->saved->siginfo.arch) != AUDIT_ARCH_X86_64;
	stop->syscall.trapped =
		signal && !stop->syscall.foreign && READ_ONCE(context->saved->siginfo.address) < VSYSCALL_PAGE;
	return true;
}

void carrier_stand_by(struct carrier *carrier)
{
	uint32_t posted = STATE_POSTED;
	__atomic_compare_exchange_n(&carrier->mailbox->common.state, &posted, STATE_IDLE, false, __ATOMIC_RELAXED,
				    __ATOMIC_RELAXED);
}

/* The tid is the guest's word, but the host checks that it belongs to this stub, whose mapper blocks signals. */
void carrier_interrupt(struct carrier *carrier)
{
	struct stub *stub = &carrier->space->stub;
	pid_t tid = READ_ONCE(carrier->mailbox->tid);
	if (tid > 0 && !stub->space.lost)
		syscall(SYS_tgkill, stub->pid, tid, INTERRUPT_SIGNAL);
}

void carrier_narrow_run(struct cpu_account *account, ktime_t *from, ktime_t *to)
{
	const struct carrier *carrier = container_of(account, struct trap_context, paged.base.account)->carrier;
	const struct carrier_mailbox *mailbox = carrier->mailbox;
	uint64_t woke_at = READ_ONCE(mailbox->woke_at);
	if (READ_ONCE(mailbox->common.state) < STATE_RETURN) {
		uint64_t posted_at = READ_ONCE(mailbox->posted_at);
		ktime_t posted = clock_at_ticks(posted_at);
		if (posted > *from && posted < *to)
			*to = posted;
		woke_at = READ_ONCE(mailbox->last_woke_at);
	}
	ktime_t woke = woke_at < carrier->woken_at ? *to : clock_at_ticks(woke_at);
	*from = MIN(MAX(*from, woke), *to);
}

pid_t carrier_host_thread(struct carrier *carrier)
{
	struct stub *stub = &carrier->space->stub;
	pid_t tid = READ_ONCE(carrier->mailbox->tid);
	return tid > 0 && !stub->space.lost && syscall(SYS_tgkill, stub->pid, tid, 0) == 0 ? tid : 0;
}

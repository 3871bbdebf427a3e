/* Runs bare machine code on each platform, with no kernel above it. */
#include <asm/processor-flags.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "host/base/descriptor.h"
#include "lib/util.h"
#include "platform/platform.h"
#include "platform/stub/ring.h"
#include "platform/trap/trap.h"
#include "runtime/charge.h"
#include "runtime/clock.h"
#include "runtime/fiber.h"
#include "runtime/loop.h"
#include "runtime/timer.h"
#include "tests/support/harness.h"

#define CODE 0x400000UL
#define DATA 0x500000UL

static struct space *space;
static struct context *context;
static struct stop stop;
static pfn_t code_page;

static void start_thread(void)
{
	ASSERT_EQ(space_create(&space), 0);
	context = context_create(space);
	ASSERT(context);
	space_map_pool(space, CODE, PAGE_BYTES, PROT_READ | PROT_EXEC, code_page);
}

static void end_thread(void)
{
	context_destroy(context);
	space_destroy(space);
}

static void run_code(const char *code, size_t size)
{
	memcpy(pool_bytes(code_page), code, size);
	context_regs(context)->rip = CODE;
	context_run(context, &stop);
}

#define RUN(code) run_code(code, sizeof(code) - 1)

static void run_case(void *check)
{
	code_page = pool_alloc(POOL_ZEROED);
	start_thread();
	((void (*)(void))check)();
	end_thread();
	loop_stop();
}

static void run_on(const char *platform, void (*check)(void))
{
	charge_set_limit(64 << 20);
	ASSERT(loop_init() == 0 && pool_init(64 << 20) == 0 && !platform_start(platform, true, -1) &&
	       fiber_start(run_case, check));
	loop_run();
}

#define PLATFORM_TEST(name) \
	static void name(void); \
	TEST(trap_##name) \
	{ \
		run_on("trap", name); \
	} \
	TEST(ptrace_##name) \
	{ \
		run_on("ptrace", name); \
	} \
	static void name(void)

#define TRAP_TEST(name) \
	static void name(void); \
	TEST(trap_##name) \
	{ \
		run_on("trap", name); \
	} \
	static void name(void)

PLATFORM_TEST(stops_every_syscall)
{
	static const uint64_t numbers[] = {SYS_getpid, SYS_exit_group, SYS_futex, 335, 336, 0x40000000 | SYS_getpid};
	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++) {
		context_regs(context)->rax = numbers[i];
		context_regs(context)->r9 = 6;
		RUN("\x0f\x05\x48\x89\xc7\x0f\x05"); /* syscall; mov %rax, %rdi; syscall */
		ASSERT(stop.kind == STOP_SYSCALL && stop.syscall.number == numbers[i] && stop.syscall.args[5] == 6);
		context_set_result(context, 77);
		context_run(context, &stop);
		ASSERT(stop.kind == STOP_SYSCALL && stop.syscall.args[0] == 77 && !stop.syscall.foreign);
		EXPECT_EQ(context_regs(context)->rip, CODE + 7);
	}
	RUN("\xcd\x80"); /* a host without 32-bit calls makes this a fault */
	EXPECT(stop.kind == STOP_FAULT || (stop.kind == STOP_SYSCALL && stop.syscall.foreign));
}

PLATFORM_TEST(frees_a_page_only_after_unmapping_it)
{
	pfn_t page = pool_alloc(POOL_ZEROED);
	pool_get(page);
	space_map_pool(space, DATA, PAGE_BYTES, PROT_READ | PROT_WRITE, page);
	context_regs(context)->rdi = DATA;
	RUN("\xc6\x07\x09\xcc"); /* movb $9, (%rdi); int3 */
	EXPECT(stop.kind == STOP_FAULT && stop.fault.signal == SIGTRAP && *(char *)pool_bytes(page) == 9);
	space_unmap(space, DATA, PAGE_BYTES);
	space_release(space, page, 1);
	EXPECT_EQ(pool_references(page), 2);
	space_sync(space);
	EXPECT_EQ(pool_references(page), 1);
	RUN("\xc6\x07\x09\xcc");
	EXPECT(stop.kind == STOP_FAULT && stop.fault.signal == SIGSEGV && stop.fault.address == DATA);
}

PLATFORM_TEST(holds_more_mappings_than_the_host_allows)
{
	enum { MAPPINGS = 70000 };
	for (uint64_t i = 0; i < MAPPINGS; i++) {
		space_map_pool(space, DATA + 2 * i * PAGE_BYTES, PAGE_BYTES, PROT_READ, code_page);
		if (i % 1000 == 0)
			space_sync(space);
	}
	space_map_pool(space, CODE, PAGE_BYTES, PROT_READ | PROT_EXEC, code_page);
	context_regs(context)->rdi = DATA + 2 * (MAPPINGS - 1) * PAGE_BYTES;
	RUN("\x8a\x07\x0f\x05"); /* mov (%rdi), %al; syscall */
	EXPECT(stop.kind == STOP_SYSCALL && stop.syscall.number == 0x8a);
}

static void interrupt(struct timer *timer)
{
	context_interrupt(context);
}

PLATFORM_TEST(interrupts_a_loop)
{
	struct timer timer = {0};
	timer_arm(&timer, deadline_after(5 * NS_PER_MS), interrupt);
	RUN("\xeb\xfe");
	EXPECT(stop.kind == STOP_INTERRUPTED && context_regs(context)->rip == CODE);
}

/* Were the call let through, the thread would have mapped the whole pool, or made its ring writable. */
PLATFORM_TEST(refuses_host_calls_made_from_the_stub)
{
	const struct user_regs_struct calls[] = {
		{.rax = SYS_mmap,
		 .rdi = DATA,
		 .rsi = 4 << 20,
		 .rdx = PROT_READ,
		 .r10 = MAP_SHARED | MAP_FIXED,
		 .r8 = pool_fd()},
		{.rax = SYS_munmap, .rdi = STUB_BASE + STUB_RING, .rsi = PAGE_BYTES},
		{.rax = SYS_pwrite64, .rdi = pool_fd(), .rsi = CODE, .rdx = 4},
		{.rax = SYS_rt_sigprocmask, .rdi = SIG_BLOCK, .rsi = CODE, .r10 = 8},
		{.rax = SYS_futex, .rdi = CODE, .rsi = 1, .rdx = 1},
		{.rax = SYS_write, .rdi = 2, .rsi = CODE, .rdx = 1},
	};
	int sites = 0;
	for (const char *site = stub_code; (site = memmem(site, stub_code_end - site, "\x0f\x05", 2));
	     site++, sites++) {
		for (size_t i = 0; i < ARRAY_SIZE(calls); i++) {
			*context_regs(context) = calls[i];
			context_regs(context)->rip = stub_address(site);
			context_run(context, &stop);
			ASSERT(stop.kind == STOP_SYSCALL && stop.syscall.number == calls[i].rax);
		}
	}
	EXPECT(sites > 10);
}

PLATFORM_TEST(outlives_a_full_doorbell)
{
	struct stub *stub = stub_of(space);
	while (write(DOORBELL_FD, "", 1) == 1)
		continue;
	/* The loop, which would empty the pipe, does not run until the mapper has tried to ring. */
	ring_ask_for_receipt(stub);
	for (ktime_t deadline = deadline_after(10 * NS_PER_SEC); stub_seems_behind(stub);)
		ASSERT(clock_monotonic() < deadline);
	RUN("\x0f\x05");
	EXPECT_EQ(stop.kind, STOP_SYSCALL);
}

PLATFORM_TEST(keeps_its_code_and_commands_read_only)
{
	static const uint64_t places[] = {0, STUB_STATUS, STUB_RING};
	for (size_t i = 0; i < ARRAY_SIZE(places); i++) {
		context_regs(context)->rdi = STUB_BASE + places[i];
		RUN("\x80\x0f\x00\xcc"); /* orb $0, (%rdi); int3 */
		EXPECT(stop.kind == STOP_FAULT && stop.fault.signal == SIGSEGV && stop.fault.code == SEGV_ACCERR);
	}
}

/* The tests below write the shared pages from outside, to choose the moment. A guest's threads can do the same. */
static struct trap_context *own_context(void)
{
	return container_of(context, struct trap_context, paged.base);
}

TRAP_TEST(checks_what_it_reads_from_a_context_page)
{
	RUN("\x0f\x05");
	memset(own_context()->paged.saved, 0xff, PAGE_BYTES);
	const struct user_regs_struct *regs = context_regs(context);
	EXPECT(regs->rbx == UINT64_MAX && regs->cs == USER_CS && regs->ss == USER_SS);
	EXPECT(!regs->fs_base && !regs->gs_base && !(regs->eflags & X86_EFLAGS_IOPL));
	_Alignas(64) uint8_t area[XSTATE_MAX_BYTES];
	context_get_xstate(context, area);
	EXPECT_EQ(context_set_xstate(context, area), 0);
}

/* A forged call rings no doorbell. */
static void keep_polling(struct timer *timer)
{
	timer_arm(timer, deadline_after(NS_PER_MS), keep_polling);
}

TRAP_TEST(takes_only_an_exception_for_a_fault)
{
	struct timer timer = {0};
	keep_polling(&timer);
	own_context()->paged.saved->siginfo.code = 1;
	RUN("\x65\xc7\x04\x25\x04\0\0\0\x09\0\0\0" /* movl $SIGKILL, %gs:MAILBOX_DETAIL */
	    "\x65\xc7\x04\x25\0\0\0\0\0\0\0\0"	   /* movl $STATE_POSTED, %gs:MAILBOX_STATE */
	    "\xeb\xfe");
	timer_cancel(&timer);
	EXPECT_EQ(stop.kind, STOP_INTERRUPTED);
}

TRAP_TEST(believes_no_thread_id_from_outside_the_stub)
{
	RUN("\x0f\x05");
	struct carrier *carrier = own_context()->carrier;
	EXPECT(carrier_host_thread(carrier) > 0);
	sigset_t signals;
	sigemptyset(&signals);
	sigaddset(&signals, INTERRUPT_SIGNAL);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	carrier->mailbox->tid = getpid();
	EXPECT_EQ(carrier_host_thread(carrier), 0);
	carrier_interrupt(carrier);
	EXPECT(sigpending(&signals) == 0 && !sigismember(&signals, INTERRUPT_SIGNAL));
}

static void run_until_stop(void *finished)
{
	RUN("\x0f\x05");
	*(bool *)finished = true;
}

/* Overwrites the new thread's id after the host has written it and before the sentry reads it. */
static void report_thread_id(pid_t forged)
{
	struct stub *stub = stub_of(space);
	bool finished = false;
	space_sync(space);
	ASSERT(kill(stub->pid, SIGSTOP) == 0 && waitpid(stub->pid, NULL, WUNTRACED) == stub->pid);
	uint32_t ticket = stub->last_ticket;
	ASSERT(!stub->progress->child && fiber_start(run_until_stop, &finished));
	while (stub->last_ticket == ticket)
		fiber_pause(NS_PER_MS);
	stubs_submit();
	kill(stub->pid, SIGCONT);
	while (!__atomic_load_n(&stub->progress->child, __ATOMIC_ACQUIRE))
		usleep(100);
	stub->progress->child = forged;
	while (!finished)
		fiber_pause(NS_PER_MS);
	EXPECT_EQ(stop.kind, STOP_LOST);
}

static void report_a_stranger(void)
{
	pid_t canary = fork();
	ASSERT(canary >= 0);
	if (!canary) {
		sleep(60);
		_exit(0);
	}
	report_thread_id(canary);
	EXPECT_EQ(waitpid(canary, NULL, WNOHANG), 0);
	kill(canary, SIGKILL);
}

TEST(ptrace_believes_no_thread_id_from_outside_the_stub)
{
	run_on("ptrace", report_a_stranger);
}

/* A traced mapper's first stop would be taken for its death, and the stub would live on after its pages are freed. */
static void report_the_mapper(void)
{
	struct stub *stub = stub_of(space);
	space_sync(space);
	report_thread_id(stub->pid);
	while (!stub->reaped)
		fiber_pause(NS_PER_MS);
	EXPECT_ERRNO(kill(stub->pid, 0), ESRCH);
}

TEST(ptrace_never_traces_the_mapper)
{
	run_on("ptrace", report_the_mapper);
}

/* A sentry has it already, so only here does the stub's own setting show. */
PLATFORM_TEST(sets_no_new_privs_in_the_stub)
{
	if (prctl(PR_GET_NO_NEW_PRIVS, 0L, 0L, 0L, 0L))
		test_skip("this process has no_new_privs already");
	RUN("\x0f\x05");
	AUTO_TEXT struct text path = {0}, status = {0};
	text_printf(&path, "/proc/%d/status", stub_of(space)->pid);
	ASSERT(read_file_at(AT_FDCWD, path.bytes, &status, 1 << 20));
	EXPECT(strstr(status.bytes, "NoNewPrivs:\t1\n"));
}

TRAP_TEST(frees_no_page_on_the_word_of_the_progress_page)
{
	struct stub *stub = stub_of(space);
	pfn_t page = pool_alloc(POOL_ZEROED);
	pool_get(page);
	space_map_pool(space, DATA, PAGE_BYTES, PROT_READ | PROT_WRITE, page);
	space_sync(space);
	ASSERT(kill(stub->pid, SIGSTOP) == 0 && waitpid(stub->pid, NULL, WUNTRACED) == stub->pid);
	space_unmap(space, DATA, PAGE_BYTES);
	space_release(space, page, 1);
	ASSERT(stub_flush(stub));
	stub->progress->done = stub->last_ticket;
	stubs_collect();
	EXPECT_EQ(pool_references(page), 2);
	kill(stub->pid, SIGCONT);
	space_sync(space);
	EXPECT_EQ(pool_references(page), 1);
}

PLATFORM_TEST(gives_back_all_that_a_space_took)
{
	size_t settled = 0;
	for (int round = 0; round < 30; round++) {
		RUN("\x0f\x05");
		end_thread();
		platform_reclaim();
		start_thread();
		if (round == 3)
			settled = charge_usage()->used;
	}
	/* A spare or two may be on its way at either moment. */
	EXPECT(charge_usage()->used < settled + (400 << 10));
}

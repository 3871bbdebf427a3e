/* Runs bare machine code on the kvm platform, to try what only it has: its own pages, its code and its tables. */
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include "lib/util.h"
#include "platform/kvm/flush.h"
#include "platform/kvm/kvm.h"
#include "platform/kvm/memory.h"
#include "platform/platform.h"
#include "runtime/charge.h"
#include "runtime/clock.h"
#include "runtime/fiber.h"
#include "runtime/loop.h"
#include "runtime/timer.h"
#include "tests/support/harness.h"

#define CODE 0x400000UL
#define DATA 0x40000000UL
#define LIMIT (64 << 20)
#define LOAD "\x0f\xb6\x07\x0f\x05"  /* movzbl (%rdi), %eax; syscall */
#define STORE "\x80\x0f\x00\x0f\x05" /* orb $0, (%rdi); syscall */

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

static void run_code(const char *code, size_t size, uint64_t rdi)
{
	memcpy(pool_bytes(code_page), code, size);
	*context_regs(context) = (struct user_regs_struct){.rip = CODE, .rdi = rdi};
	do
		context_run(context, &stop);
	while (stop.kind == STOP_INTERRUPTED);
}

#define RUN(code, rdi) run_code(code, sizeof(code) - 1, rdi)

/* The byte, or a negated signal. */
static long load(uint64_t address)
{
	RUN(LOAD, address);
	ASSERT(stop.kind == STOP_SYSCALL || stop.kind == STOP_FAULT);
	return stop.kind == STOP_SYSCALL ? (long)stop.syscall.number : -stop.fault.signal;
}

static void run_case(void *check)
{
	code_page = pool_alloc(POOL_ZEROED);
	start_thread();
	((void (*)(void))check)();
	end_thread();
	loop_stop();
}

static void run_in_machine(void (*check)(void))
{
	int device = open("/dev/kvm", O_RDWR);
	if (device < 0)
		test_skip("this user cannot open /dev/kvm");
	charge_set_limit(LIMIT);
	ASSERT(loop_init() == 0 && pool_init(LIMIT) == 0 && !platform_start("kvm", true, device) &&
	       fiber_start(run_case, check));
	loop_run();
}

#define MACHINE_TEST(name) \
	static void name(void); \
	TEST(kvm_##name) \
	{ \
		run_in_machine(name); \
	} \
	static void name(void)

MACHINE_TEST(stops_every_kind_of_syscall)
{
	RUN("\xb8\x4f\x01\x00\x00\x0f\x05", 6); /* mov $335, %eax; syscall */
	EXPECT(stop.kind == STOP_SYSCALL && stop.syscall.number == 335 && stop.syscall.args[0] == 6);
	EXPECT(stop.syscall.trapped && !stop.syscall.foreign && context_regs(context)->rip == CODE + 7);
	RUN("\xb8\x14\x00\x00\x00\xcd\x80", 0); /* mov $20, %eax; int $0x80 */
	EXPECT(stop.kind == STOP_SYSCALL && stop.syscall.number == 20 && stop.syscall.foreign);
	RUN("\x0f\x34", 0); /* sysenter */
	EXPECT_EQ(stop.kind, STOP_FAULT);
	RUN("\x48\x8d\x0d\x02\x00\x00\x00\xff\xe7", platform_fast_entry()); /* lea 2(%rip), %rcx; jmp *%rdi */
	EXPECT(stop.kind == STOP_SYSCALL && !stop.syscall.trapped && context_regs(context)->rip == CODE + 9);
	RUN("\xf3\x48\x0f\xae\xdf\xf9\x0f\x05", DATA); /* wrgsbase %rdi; stc; syscall */
	struct user_regs_struct *regs = context_regs(context);
	EXPECT(stop.kind == STOP_SYSCALL && regs->gs_base == DATA && regs->rip == CODE + 8 && regs->eflags & 1);
}

MACHINE_TEST(shows_the_guest_only_its_own_few_pages)
{
	enum { MAILBOX_PAGES_END = OWN_MAILBOXES + MAX_VCPUS * MAILBOX_BYTES };
	for (uint64_t place = 0; place < 2UL * OWN_CONTEXTS; place += PAGE_BYTES) {
		if (place > OWN_MAILBOXES && place < MAILBOX_PAGES_END)
			continue; /* there, on a large host */
		bool is_writable = place == OWN_MAILBOXES || place == OWN_CONTEXTS;
		EXPECT_EQ(load(own_address(place)) >= 0, is_writable || place == OWN_CODE || place == OWN_STATUS);
		RUN(STORE, own_address(place));
		EXPECT_EQ(stop.kind, is_writable ? STOP_SYSCALL : STOP_FAULT);
	}
	/* Page tables are in the pool, which the flushing vCPU sees at one of these. */
	for (int bit = 21; bit < 47; bit++)
		EXPECT_EQ(load((1UL << bit) + HUGE_PAGE_BYTES / 2), -SIGSEGV);
}

static void interrupt(struct timer *timer)
{
	context_interrupt(context);
}

MACHINE_TEST(gains_nothing_by_a_jump_into_our_code)
{
	for (const char *label = vm_code; label <= vm_code_end; label++) {
		/* Only the later code can loop. A jump to the rest is run until it can be judged. */
		struct timer timer = {0};
		timer_arm(&timer, deadline_after(20 * NS_PER_MS), interrupt);
		*context_regs(context) = (struct user_regs_struct){.rip = code_address(label), .rcx = CODE};
		do
			context_run(context, &stop);
		while (label < vm_toucher && stop.kind == STOP_INTERRUPTED);
		timer_cancel(&timer);
		ASSERT(stop.kind != STOP_LOST);
		if (label < vm_toucher)
			ASSERT(stop.kind == STOP_FAULT && stop.fault.signal == SIGSEGV && stop.fault.trap == 13);
		ASSERT_EQ(load(own_address(OWN_CORES)), -SIGSEGV);
	}
	EXPECT_EQ(load(CODE), 0x0f);
}

MACHINE_TEST(frees_a_page_only_once_no_vcpu_can_reach_it)
{
	pfn_t page = pool_alloc(POOL_ZEROED);
	pool_get(page);
	space_map_pool(space, DATA, PAGE_BYTES, PROT_READ | PROT_WRITE, page);
	EXPECT_EQ(load(DATA), 0);
	space_unmap(space, DATA, PAGE_BYTES);
	space_release(space, page, 1);
	EXPECT_EQ(pool_references(page), 2);
	space_sync(space);
	EXPECT_EQ(pool_references(page), 1);
	EXPECT_EQ(load(DATA), -SIGSEGV);
}

static struct vm_context *own_context(void)
{
	return container_of(context, struct vm_context, paged.base);
}

static void count_until_fault(void *finished)
{
	RUN("\x48\xff\x07\xeb\xfb", DATA); /* 1: incq (%rdi); jmp 1b */
	*(bool *)finished = true;
}

MACHINE_TEST(takes_a_page_from_under_a_running_thread)
{
	pfn_t page = pool_alloc(POOL_ZEROED), neighbour = pool_alloc(POOL_ZEROED);
	volatile uint64_t *counter = pool_bytes(page);
	space_map_pool(space, DATA + PAGE_BYTES, PAGE_BYTES, PROT_READ, neighbour); /* keeps the table */
	for (int round = 0; round < 10; round++) {
		bool finished = false;
		*counter = 0;
		space_map_pool(space, DATA, PAGE_BYTES, PROT_READ | PROT_WRITE, page);
		ASSERT(fiber_start(count_until_fault, &finished));
		while (!*counter)
			fiber_pause(NS_PER_MS / 10);
		space_unmap(space, DATA, PAGE_BYTES);
		space_sync(space);
		/* A KVM that shadows tables stops the thread even if we do not wait for it, so ask the vCPU too. */
		const struct vcpu *vcpu = own_context()->vcpu;
		ASSERT(!vcpu->space || vcpu->core.generation == vm_space_of(space)->tables.generation);
		uint64_t last = *counter;
		for (; !finished; fiber_pause(NS_PER_MS / 10))
			ASSERT_EQ(*counter, last);
		ASSERT(*counter == last && stop.kind == STOP_FAULT && stop.fault.address == DATA);
	}
}

/* The page of the lowest table on the way to an address that is mapped. */
static pfn_t table_for(uint64_t address)
{
	pfn_t table = vm_space_of(space)->tables.root;
	for (int shift = 39; shift > PAGE_SHIFT; shift -= 9)
		table = ((uint64_t *)pool_bytes(table))[address >> shift & 511] >> PAGE_SHIFT;
	return table;
}

MACHINE_TEST(uses_a_table_again_only_once_no_vcpu_can_reach_it)
{
	space_map_pool(space, DATA, PAGE_BYTES, PROT_READ, code_page);
	EXPECT_EQ(load(DATA), 0x0f);
	pfn_t table = table_for(DATA);
	space_unmap(space, DATA, HUGE_PAGE_BYTES);
	space_map_pool(space, 2 * DATA, PAGE_BYTES, PROT_READ, code_page);
	space_sync(space);
	EXPECT(table_for(2 * DATA) != table);
	space_map_pool(space, 3 * DATA, PAGE_BYTES, PROT_READ, code_page);
	space_sync(space);
	EXPECT_EQ(table_for(3 * DATA), table);
}

/* The file is writable, since the views of such a file are closed at the first chance. */
MACHINE_TEST(closes_a_view_only_once_no_vcpu_can_reach_it)
{
	struct host_file *file = host_file_adopt(open("file", O_RDWR | O_CREAT, 0600), true);
	for (int all = 0; all <= 1; all++) {
		flush_run();
		uint64_t address = view_open(file, 0), epoch = flush_epoch();
		ASSERT(address);
		view_count(address, 1);
		view_count(address, -1);
		EXPECT(!views_trim(epoch - 1, all));
		EXPECT(views_trim(epoch, all));
	}
	host_file_put(file);
}

/* A sibling writes the page of a thread that is in a syscall, and its fault takes the vCPU out of the machine. */
MACHINE_TEST(enters_safely_from_a_scribbled_context_page)
{
	EXPECT_EQ(load(CODE), 0x0f);
	struct context *victim = context;
	memset(own_context()->paged.saved, 0x7f, PAGE_BYTES);
	context = context_create(space);
	ASSERT(context);
	EXPECT_EQ(load(DATA), -SIGSEGV);
	context_destroy(context);
	context = victim;
	do
		context_run(context, &stop);
	while (stop.kind == STOP_INTERRUPTED);
	EXPECT(stop.kind == STOP_FAULT && stop.fault.signal == SIGSEGV);
	/* PVM would survive the bad address, but hardware may refuse the entry. */
	EXPECT_EQ(context_regs(context)->rip, code_address(vm_vectors));
	EXPECT_EQ(load(CODE), 0x0f);
}

MACHINE_TEST(survives_a_truncated_file)
{
	int fd = open("file", O_RDWR | O_CREAT, 0600);
	ASSERT(ftruncate(fd, 2 * HUGE_PAGE_BYTES) == 0 && pwrite(fd, "x", 1, HUGE_PAGE_BYTES) == 1);
	struct host_file *file = host_file_adopt(open("file", O_RDONLY), false);
	space_map_file(space, DATA, 2 * HUGE_PAGE_BYTES, PROT_READ, file, 0);
	EXPECT_EQ(load(DATA + HUGE_PAGE_BYTES), 'x');
	ASSERT_EQ(ftruncate(fd, PAGE_BYTES), 0);
	EXPECT_EQ(load(DATA + HUGE_PAGE_BYTES), -SIGBUS);
	EXPECT_EQ(stop.fault.address, DATA + HUGE_PAGE_BYTES);
	EXPECT_EQ(load(DATA), 0);
	host_file_put(file);
}

MACHINE_TEST(charges_its_tables_and_says_when_it_cannot)
{
	EXPECT_EQ(load(DATA), -SIGSEGV);
	size_t before = charge_usage()->used;
	space_map_pool(space, 1UL << 40, PAGE_BYTES, PROT_READ, code_page);
	space_sync(space);
	EXPECT_EQ(charge_usage()->used, before + 3 * PAGE_BYTES);
	size_t room = charge_room();
	ASSERT(charge(room));
	space_map_pool(space, DATA, PAGE_BYTES, PROT_READ, code_page);
	RUN(LOAD, DATA);
	EXPECT_EQ(stop.kind, STOP_STARVED);
	uncharge(room);
	space_map_pool(space, DATA, PAGE_BYTES, PROT_READ, code_page);
	EXPECT_EQ(load(DATA), 0x0f);
}

MACHINE_TEST(gives_back_all_that_a_space_took)
{
	size_t settled = 0;
	for (int round = 0; round < 10; round++) {
		struct host_file *file = host_file_adopt(open(test_binary(), O_RDONLY), false);
		space_map_file(space, DATA, PAGE_BYTES, PROT_READ, file, 0);
		host_file_put(file);
		EXPECT_EQ(load(DATA + 1), 'E');
		end_thread();
		while (platform_reclaim())
			continue;
		settled = settled ?: charge_usage()->used;
		EXPECT_EQ(charge_usage()->used, settled);
		start_thread();
	}
}

/* Finds the host syscalls that the compiled filters can let through, whatever their tables say. */
#include <fcntl.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/futex.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "platform/stub/filter.h"
#include "sentry/control/control.h"
#include "sentry_filters.h"
#include "tests/support/harness.h"

#define X32_SYSCALL_BIT 0x40000000U
#define NUMBERS 1024

struct search {
	const struct sock_fprog *program;
	uint32_t number;
	bool visited[BPF_MAXINSNS][2];
};

/* A test of anything but the number may go either way. */
static bool can_reach_host(struct search *search, unsigned at, bool holds_number)
{
	ASSERT(at < search->program->len);
	if (search->visited[at][holds_number])
		return false;
	search->visited[at][holds_number] = true;
	struct sock_filter step = search->program->filter[at++];
	uint32_t action = step.k & SECCOMP_RET_ACTION_FULL;
	switch (step.code) {
	case BPF_RET | BPF_K:
		return action != SECCOMP_RET_TRAP && action != SECCOMP_RET_ERRNO &&
		       action != SECCOMP_RET_KILL_PROCESS && action != SECCOMP_RET_KILL_THREAD;
	case BPF_LD | BPF_W | BPF_ABS:
		return can_reach_host(search, at, step.k == offsetof(struct seccomp_data, nr));
	case BPF_ALU | BPF_AND | BPF_K:
		return can_reach_host(search, at, false);
	case BPF_JMP | BPF_JA:
		return can_reach_host(search, at + step.k, holds_number);
	default:
		break;
	}
	unsigned test = BPF_OP(step.code);
	ASSERT(step.code == (BPF_JMP | test) && (test == BPF_JEQ || test == BPF_JGT || test == BPF_JGE));
	bool holds = (search->number == step.k && test != BPF_JGT) || (search->number > step.k && test != BPF_JEQ);
	return ((holds || !holds_number) && can_reach_host(search, at + step.jt, holds_number)) ||
	       ((!holds || !holds_number) && can_reach_host(search, at + step.jf, holds_number));
}

static unsigned count_calls(const struct sock_fprog *program)
{
	unsigned count = 0;
	for (uint32_t number = 0; number < NUMBERS; number++) {
		count += can_reach_host(&(struct search){program, number}, 0, false);
		EXPECT(!can_reach_host(&(struct search){program, number | X32_SYSCALL_BIT}, 0, false));
	}
	ASSERT(count > 0);
	return count;
}

TEST(the_sentry_has_at_most_45_host_calls_by_default)
{
	EXPECT(count_calls(&sentry_filters[0]) <= 45);
}

TEST(the_sentry_has_at_most_60_host_calls_with_every_feature)
{
	EXPECT(count_calls(&sentry_filters[FILTER_COMBINATIONS - 1]) <= 60);
}

TEST(guest_code_reaches_at_most_6_host_calls)
{
	struct sock_filter steps[MAX_FILTER_STEPS];
	EXPECT(count_calls(&(struct sock_fprog){filter_for_carrier(steps), steps}) <= 6);
}

/* Runs a filter on one call, made from a stub's code. */
static bool allows(const struct sock_fprog *program, struct seccomp_data call)
{
	call.arch = AUDIT_ARCH_X86_64;
	call.instruction_pointer = STUB_BASE + 2;
	uint32_t value = 0;
	for (unsigned at = 0;;) {
		ASSERT(at < program->len);
		struct sock_filter step = program->filter[at++];
		unsigned test = BPF_OP(step.code);
		if (step.code == (BPF_RET | BPF_K))
			return step.k == SECCOMP_RET_ALLOW;
		if (step.code == (BPF_LD | BPF_W | BPF_ABS))
			memcpy(&value, (char *)&call + step.k, sizeof value);
		else if (step.code == (BPF_ALU | BPF_AND | BPF_K))
			value &= step.k;
		else if (step.code == (BPF_JMP | BPF_JA))
			at += step.k;
		else
			at += (value == step.k && test != BPF_JGT) || (value > step.k && test != BPF_JEQ) ? step.jt
													  : step.jf;
	}
}

#define ALLOWS(program, name, ...) allows(program, (struct seccomp_data){SYS_##name, .args = {__VA_ARGS__}})

TEST(guest_code_can_ring_the_doorbell_but_not_change_mappings)
{
	struct sock_filter steps[MAX_FILTER_STEPS];
	const struct sock_fprog carrier = {filter_for_carrier(steps), steps};
	for (unsigned fd = 0; fd < 64; fd++)
		EXPECT_EQ(ALLOWS(&carrier, write, fd), fd == DOORBELL_FD);
	for (uint32_t number = 0; number < NUMBERS; number++)
		EXPECT_EQ(can_reach_host(&(struct search){&carrier, number}, 0, false),
			  number == SYS_sched_yield || number == SYS_futex || number == SYS_write ||
				  number == SYS_rt_sigprocmask);
}

TEST(a_mapper_has_only_the_futex_operations_that_it_uses)
{
	struct sock_filter steps[MAX_FILTER_STEPS];
	const struct sock_fprog mapper = {filter_for_mapper(steps), steps};
	for (unsigned op = 0; op < 1024; op++) {
		EXPECT_EQ(ALLOWS(&mapper, futex, STUB_BASE + STUB_PROGRESS, op), op == FUTEX_WAIT || op == FUTEX_WAKE);
		EXPECT_EQ(ALLOWS(&mapper, futex, STUB_BASE + CONSTANT_ONE, op), op == FUTEX_WAIT_PRIVATE);
		EXPECT(!ALLOWS(&mapper, futex, (uint32_t)STUB_BASE + STUB_PROGRESS, op));
		EXPECT(!ALLOWS(&mapper, futex, STUB_BASE - sizeof(int), op));
	}
}

TEST(a_mapper_maps_only_files_at_fixed_addresses)
{
	struct sock_filter steps[MAX_FILTER_STEPS];
	const struct sock_fprog mapper = {filter_for_mapper(steps), steps};
	const uint32_t usual = MAP_SHARED | MAP_FIXED, access = PROT_READ | PROT_WRITE | PROT_EXEC;
	EXPECT(ALLOWS(&mapper, mmap, 0, PAGE_BYTES, access, usual));
	for (uint32_t bit = 1; bit; bit <<= 1) {
		EXPECT_EQ(ALLOWS(&mapper, mmap, 0, PAGE_BYTES, PROT_READ, usual ^ bit), bit == MAP_POPULATE);
		EXPECT_EQ(ALLOWS(&mapper, mmap, 0, PAGE_BYTES, bit, usual), !!(bit & access));
		EXPECT_EQ(ALLOWS(&mapper, mmap, 0, PAGE_BYTES, PROT_READ | bit, MAP_PRIVATE | MAP_FIXED),
			  bit == PROT_READ || bit == PROT_EXEC);
	}
}

TEST(the_sentry_has_only_the_memory_and_futex_operations_that_it_uses)
{
	const struct sock_fprog *sentry = &sentry_filters[FILTER_COMBINATIONS - 1];
	const uint32_t flags = MAP_TYPE | MAP_FIXED | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, collapse = 25;
	for (uint32_t bit = 1; bit; bit <<= 1) {
		EXPECT_EQ(ALLOWS(sentry, mmap, 0, PAGE_BYTES, PROT_READ, MAP_PRIVATE | bit), !!(bit & flags));
		EXPECT_EQ(ALLOWS(sentry, mmap, 0, PAGE_BYTES, bit, MAP_PRIVATE), bit <= PROT_WRITE);
		EXPECT_EQ(ALLOWS(sentry, mprotect, 0, PAGE_BYTES, bit), bit <= PROT_WRITE);
		EXPECT_EQ(ALLOWS(sentry, fallocate, 0, bit), bit == FALLOC_FL_KEEP_SIZE || bit == FALLOC_FL_PUNCH_HOLE);
	}
	for (unsigned op = 0; op < 1024; op++) {
		unsigned command = op & FUTEX_CMD_MASK;
		EXPECT_EQ(ALLOWS(sentry, madvise, 0, PAGE_BYTES, op), op == MADV_DONTNEED || op == collapse);
		EXPECT_EQ(ALLOWS(sentry, futex, 0, op),
			  command == FUTEX_WAIT || command == FUTEX_WAKE || command == FUTEX_WAIT_BITSET);
	}
}

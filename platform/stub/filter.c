#include "platform/stub/filter.h"

#include <linux/audit.h>
#include <linux/close_range.h>
#include <linux/futex.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "lib/log.h"
#include "platform/memory/pool.h"

#define LOW(field) offsetof(struct seccomp_data, field)
#define HIGH(field) (LOW(field) + 4)
#define STUB_HIGH_HALF ((uint32_t)(STUB_BASE >> 32))

/* A 32-bit word of the call lies in [least, most]. Offset 0 ends a rule's list. */
struct condition {
	uint32_t offset, least, most;
};

#define IS(offset, value) \
	{ \
		offset, value, value \
	}

#define WAIT_OR_WAKE_IN_STUB \
	{ \
		{LOW(args[1]), FUTEX_WAIT, FUTEX_WAKE}, IS(HIGH(args[0]), STUB_HIGH_HALF), \
			{LOW(args[0]), (uint32_t)STUB_BASE + STUB_RING, (uint32_t)STUB_BASE + STUB_CONTEXTS - 1}, \
	}

struct rule {
	uint32_t number;
	struct condition conditions[3];
};

static struct sock_filter step(uint16_t code, uint32_t value, uint8_t skip_if_true, uint8_t skip_if_false)
{
	return (struct sock_filter){code, skip_if_true, skip_if_false, value};
}

/* Emits a test that goes on if it holds, and otherwise jumps to `failed`. */
static struct sock_filter *emit_condition(struct sock_filter *at, struct condition condition,
					  struct sock_filter *failed)
{
	at[0] = step(BPF_LD | BPF_W | BPF_ABS, condition.offset, 0, 0);
	if (condition.least == condition.most) {
		at[1] = step(BPF_JMP | BPF_JEQ, condition.least, 0, failed - (at + 2));
		return at + 2;
	}
	at[1] = step(BPF_JMP | BPF_JGE, condition.least, 0, failed - (at + 2));
	at[2] = step(BPF_JMP | BPF_JGT, condition.most, failed - (at + 3), 0);
	return at + 3;
}

/* Emits the conditions, then `verdict` for when all of them hold. A failure goes on after it. */
static struct sock_filter *emit_all(struct sock_filter *at, const struct condition *conditions, size_t count,
				    struct sock_filter verdict)
{
	struct sock_filter *failed = at + 1;
	for (size_t i = 0; i < count; i++)
		failed += conditions[i].least == conditions[i].most ? 2 : 3;
	for (size_t i = 0; i < count; i++)
		at = emit_condition(at, conditions[i], failed);
	*at = verdict;
	return failed;
}

static unsigned short compile(struct sock_filter *steps, const struct rule *rules, size_t count)
{
	/* Only the stub's own code makes host calls. This is what catches the vsyscall page. */
	static const struct condition from_stub[] = {
		IS(LOW(arch), AUDIT_ARCH_X86_64),
		IS(HIGH(instruction_pointer), STUB_HIGH_HALF),
		{LOW(instruction_pointer), (uint32_t)STUB_BASE, (uint32_t)STUB_BASE + STUB_CONSTANTS},
	};
	struct sock_filter trap = step(BPF_RET, SECCOMP_RET_TRAP, 0, 0), allow = step(BPF_RET, SECCOMP_RET_ALLOW, 0, 0);
	struct sock_filter *at = emit_all(steps, from_stub, ARRAY_SIZE(from_stub), step(BPF_JMP | BPF_JA, 1, 0, 0));
	*at++ = trap;
	for (const struct rule *rule = rules; rule < rules + count; rule++) {
		struct condition all[1 + ARRAY_SIZE(rule->conditions)] = {IS(LOW(nr), rule->number)};
		size_t used = 1;
		for (; used < ARRAY_SIZE(all) && rule->conditions[used - 1].offset; used++)
			all[used] = rule->conditions[used - 1];
		INVARIANT(at + 3 * used + 2 <= steps + MAX_FILTER_STEPS);
		at = emit_all(at, all, used, allow);
	}
	*at++ = trap;
	return at - steps;
}

unsigned short filter_for_mapper(struct sock_filter *steps)
{
	const struct condition plain_access = {LOW(args[2]), PROT_NONE, PROT_READ | PROT_WRITE | PROT_EXEC};
	const struct rule rules[] = {
		{SYS_sched_yield},
		{SYS_futex, WAIT_OR_WAKE_IN_STUB},
		/* A new tracee waits here for the sentry. */
		{SYS_futex,
		 {IS(LOW(args[1]), FUTEX_WAIT_PRIVATE), IS(HIGH(args[0]), STUB_HIGH_HALF),
		  IS(LOW(args[0]), (uint32_t)STUB_BASE + CONSTANT_ONE)}},
		{SYS_write, {IS(LOW(args[0]), DOORBELL_FD)}},
		{SYS_mmap, {IS(LOW(args[3]), MAP_SHARED | MAP_FIXED), plain_access}},
		{SYS_mmap, {IS(LOW(args[3]), MAP_SHARED | MAP_FIXED | MAP_POPULATE), plain_access}},
		/* Never writable, or the host would make copies that nobody is charged for. */
		{SYS_mmap, {IS(LOW(args[3]), MAP_PRIVATE | MAP_FIXED), {LOW(args[2]), PROT_NONE, PROT_READ}}},
		{SYS_mmap,
		 {IS(LOW(args[3]), MAP_PRIVATE | MAP_FIXED), {LOW(args[2]), PROT_EXEC, PROT_EXEC | PROT_READ}}},
		{SYS_munmap},
		{SYS_pwrite64, {IS(LOW(args[0]), pool_fd())}}, /* acknowledges changes where the guest cannot */
		{SYS_clone, {IS(LOW(args[0]), CLONE_AS_STUB)}},
		{SYS_clone, {IS(LOW(args[0]), CLONE_AS_THREAD)}},
		/* A new carrier gives up its rights with these. */
		{SYS_close_range, {IS(LOW(args[0]), DOORBELL_FD + 1), IS(LOW(args[2]), CLOSE_RANGE_UNSHARE)}},
		{SYS_sched_setaffinity, {IS(LOW(args[0]), 0)}},
		{SYS_sigaltstack},
		{SYS_prctl, {IS(LOW(args[0]), PR_SET_SYSCALL_USER_DISPATCH)}},
		{SYS_seccomp, {IS(LOW(args[0]), SECCOMP_SET_MODE_FILTER), IS(LOW(args[1]), 0)}},
		{SYS_rt_sigprocmask, {IS(LOW(args[0]), SIG_UNBLOCK)}},
	};
	return compile(steps, rules, ARRAY_SIZE(rules));
}

unsigned short filter_for_carrier(struct sock_filter *steps)
{
	static const struct rule rules[] = {
		/* Lets the sentry or the mapper have the processor. */
		{SYS_sched_yield},
		/* Sleeps for an answer and wakes the mapper, on the stub's own pages only. */
		{SYS_futex, WAIT_OR_WAKE_IN_STUB},
		/* Wakes the sentry. The thread has no other descriptor. */
		{SYS_write, {IS(LOW(args[0]), DOORBELL_FD)}},
		/* Signals stay blocked until this filter is on. */
		{SYS_rt_sigprocmask, {IS(LOW(args[0]), SIG_UNBLOCK)}},
	};
	return compile(steps, rules, ARRAY_SIZE(rules));
}

/* Counts the host syscalls that the compiled filters can let through, whatever their tables say. */
#include <linux/filter.h>
#include <linux/seccomp.h>

#include "platform/stub/filter.h"
#include "sentry/control/control.h"
#include "sentry_filters.h"
#include "tests/harness.h"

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
	struct sock_filter steps[MOST_FILTER_STEPS];
	EXPECT(count_calls(&(struct sock_fprog){filter_for_carrier(steps), steps}) <= 6);
}

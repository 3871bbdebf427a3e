/* The unwinder on random rules, in a guest memory that is one struct. */
#include <stdlib.h>

#include "lib/util.h"
#include "sentry/debug/unwind_table.h"
#include "sentry/mm/mm.h"
#include "tests/support/harness.h"

static struct __attribute__((packed)) memory {
	uint64_t stack[8];
	struct __attribute__((packed)) {
		uint8_t encodings[4];
		uint32_t frames, count;
		int32_t start, rules;
	} index;
	struct __attribute__((packed)) {
		uint32_t length, mark;
		uint8_t head[9], program[5];
	} common;
	struct __attribute__((packed)) {
		uint32_t length, common, start, size;
		uint8_t extra, program[24];
	} own;
} memory;

#define AT(member) offsetof(struct memory, member)
enum { CODE = 0x1000, RETURN_ADDRESS = 0x1234 };

int copy_in(struct mm *mm, void *to, gaddr_t from, size_t size)
{
	if (from.va > sizeof memory || size > sizeof memory - from.va)
		return -EFAULT;
	memcpy(to, (char *)&memory + from.va, size);
	return 0;
}

/* One function, whose return address is on top of the stack. */
static void reset_memory(void)
{
	memory = (struct memory){
		.stack = {RETURN_ADDRESS},
		.index = {{1, 0x1b, 0x03, 0x3b}, 0, 1, CODE - AT(index), AT(own) - AT(index)},
		.common = {sizeof memory.common - 4, 0, {1, 'z', 'R', 0, 1, 0x78, 16, 1, 0x1b}, {0x0c, 7, 8, 0x90, 1}},
		.own = {sizeof memory.own - 4, AT(own.common) - AT(common), CODE - AT(own.start), 0x100},
	};
}

TEST(only_a_function_with_rules_is_left_by_them)
{
	reset_memory();
	struct unwind_frame frame = {.registers[REGISTER_RIP] = CODE + 0x100};
	EXPECT(!unwind_table_step(NULL, AT(index), &frame));
	frame.is_in_call = true;
	ASSERT(unwind_table_step(NULL, AT(index), &frame));
	EXPECT_EQ(frame.registers[REGISTER_RIP], RETURN_ADDRESS);
	EXPECT_EQ(frame.registers[REGISTER_RSP], 8);
}

TEST(random_rules_are_followed_or_change_nothing)
{
	enum { ROUNDS = 100000 };
	static const uint8_t likely_bytes[] = {0,    0,	   0,	 1,    2,    3,	   6,	 7,    9,    0x0a,
					       0x0b, 0x0f, 0x10, 0x13, 0x16, 0x24, 0x30, 0x4f, 0x77, 0xff};
	unsigned seed = 1, followed = 0;
	for (int round = 0; round < ROUNDS; round++) {
		reset_memory();
		for (int i = rand_r(&seed) % sizeof memory.own.program; i >= 0; i--)
			memory.own.program[i] =
				rand_r(&seed) % 8 ? likely_bytes[rand_r(&seed) % sizeof likely_bytes] : rand_r(&seed);
		if (round % 4 == 0)
			((uint8_t *)&memory)[rand_r(&seed) % sizeof memory] = rand_r(&seed);
		struct unwind_frame before = {.registers[REGISTER_RIP] = CODE + 0x80}, frame = before;
		if (unwind_table_step(NULL, AT(index), &frame))
			followed++;
		else
			ASSERT_EQ(memcmp(frame.registers, before.registers, sizeof frame.registers), 0);
	}
	EXPECT(followed > ROUNDS / 100 && followed < ROUNDS);
}

#include <stdlib.h>

#include "platform/rewrite.h"
#include "tests/support/harness.h"

#define TEXT 0x400000UL
#define TRAMPOLINE 0x3ff000UL
enum { AT = 0x100 };

static uint8_t page[PAGE_BYTES];
static struct rewrite change;

/* The code stands at AT, among one-byte instructions. */
static bool rewrite(const char *code, size_t size, size_t site, uint32_t number)
{
	memset(page, 0xf8, sizeof page);
	memcpy(page + AT, code, size);
	return rewrite_site(page, &(struct call_site){TEXT, AT + site, number}, TRAMPOLINE, 0x1234, &change);
}

#define REWRITE(code, site, number) rewrite(code, sizeof(code) - 1, site, number)
#define NOP11 "\x66\x66\x2e\x0f\x1f\x84\0\0\0\0\0"

TEST(rewrite_jumps_through_padding)
{
	ASSERT(REWRITE("\x31\xc0\x0f\x05\xc3" NOP11, 2, 0));
	EXPECT_EQ(memcmp(page + AT, "\x31\xc0\xeb\x01\xc3\xe9", 6), 0);
	EXPECT_EQ(rewrite_jump_target(page + AT + 5, TEXT + AT + 5), TRAMPOLINE);
	EXPECT_EQ(rewrite_resume_address(change.trampoline, TRAMPOLINE, 7), TEXT + AT + 2);
	EXPECT_EQ(page[AT + 16], 0xf8);
}

TEST(rewrite_leaves_filler_that_runs)
{
	EXPECT(!REWRITE("\x0f\x05\x74\x01\xc3" NOP11, 0, 0));	    /* a branch leads there */
	EXPECT(!REWRITE("\x31\xc0\x0f\x05\xf8" NOP11, 2, 0));	    /* the code falls into it */
	EXPECT(!REWRITE("\x0f\x05\xb8\xc3\x90\x90\x90\x90", 0, 0)); /* the return is an operand */
}

TEST(rewrite_replaces_only_a_whole_mov)
{
	ASSERT(REWRITE("\xb8\x27\0\0\0\x0f\x05", 5, 0x27));
	EXPECT_EQ(rewrite_jump_target(page + AT, TEXT + AT), TRAMPOLINE);
	EXPECT_EQ(memcmp(page + AT + 5, "\x0f\x05", 2), 0);
	EXPECT_EQ(rewrite_resume_address(change.trampoline, TRAMPOLINE, 0), TEXT + AT);
	EXPECT_EQ(rewrite_resume_address(change.trampoline, TRAMPOLINE, 5), TEXT + AT + 5);
	EXPECT(!REWRITE("\x41\xb8\x27\0\0\0\x0f\x05", 6, 0x27)); /* mov to r8d */
}

TEST(rewrite_changes_only_what_it_reports)
{
	static const uint8_t common[] = {0x90, 0xc3, 0xcc, 0xeb, 0x66, 0x0f, 0x1f, 0xb8, 0};
	unsigned seed = 3;
	int rewritten = 0;
	for (int round = 0; round < 2000; round++) {
		uint8_t before[PAGE_BYTES];
		for (size_t i = 0; i < sizeof page; i++)
			page[i] = rand_r(&seed) % 8 ? common[rand_r(&seed) % (round % 2 ? 3 : sizeof common)]
						    : rand_r(&seed);
		size_t site = round % 3 ? PAGE_BYTES - 2 - rand_r(&seed) % 64 : rand_r(&seed) % 64;
		memcpy(page + site, (uint8_t[]){0x0f, 0x05}, 2);
		memcpy(before, page, sizeof page);
		if (rewrite_site(page, &(struct call_site){TEXT, site, 0}, TRAMPOLINE, 0x1234, &change)) {
			rewritten++;
			ASSERT(change.start < change.end && change.end <= PAGE_BYTES);
			memcpy(before + change.start, page + change.start, change.end - change.start);
		}
		ASSERT_EQ(memcmp(before, page, sizeof page), 0);
	}
	EXPECT(rewritten > 100);
}

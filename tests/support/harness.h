/*
 * harness: test cases for guest and unit tests.
 *
 * Each case runs in its own process and process group, in a fresh folder, for at most 30 seconds.
 * EXPECT_* notes a failure and goes on; ASSERT_* ends the process. Both count in children and threads too.
 * Usage: BINARY [--list | PREFIX...]. It prints `ok NAME`, `skip NAME: why` or `FAIL NAME` for each case.
 */
#pragma once
#include <errno.h>
#include <stdbool.h>
#include <string.h>

void test_register(const char *name, void (*run)(void));
/*
 * Registers a program for tests of exec: running this binary as `BINARY --helper NAME ARG...` calls it with
 * NAME as argv[0], and exits with its result.
 */
void test_register_helper(const char *name, int (*run)(int argc, char **argv));
/* This binary's absolute path. */
const char *test_binary(void);

__attribute__((noreturn)) void test_skip(const char *why);
__attribute__((format(printf, 3, 4))) void test_fail(const char *file, int line, const char *format, ...);
__attribute__((noreturn)) void test_abandon(void);
/* Waits for a child and returns its exit status, or 128 plus the signal that killed it. */
int test_wait(int pid);

#define TEST(name) \
	static void test_##name(void); \
	__attribute__((constructor)) static void register_##name(void) \
	{ \
		test_register(#name, test_##name); \
	} \
	static void test_##name(void)

#define TEST_HELPER(name) \
	static int helper_##name(int argc, char **argv); \
	__attribute__((constructor)) static void register_helper_##name(void) \
	{ \
		test_register_helper(#name, helper_##name); \
	} \
	static int helper_##name(int argc __attribute__((unused)), char **argv __attribute__((unused)))

bool test_equal(const char *file, int line, const char *what, long long got, long long want);
bool test_equal_text(const char *file, int line, const char *what, const char *got, const char *want);
bool test_errno(const char *file, int line, const char *what, long long result, int want);

#define EXPECT(condition) ((condition) ? (void)0 : test_fail(__FILE__, __LINE__, "%s", #condition))
#define ASSERT(condition) ((condition) ? (void)0 : (test_fail(__FILE__, __LINE__, "%s", #condition), test_abandon()))
#define EXPECT_EQ(got, want) ((void)test_equal(__FILE__, __LINE__, #got, (long long)(got), (long long)(want)))
#define ASSERT_EQ(got, want) \
	(test_equal(__FILE__, __LINE__, #got, (long long)(got), (long long)(want)) ? (void)0 : test_abandon())
#define EXPECT_STREQ(got, want) ((void)test_equal_text(__FILE__, __LINE__, #got, got, want))
/* The call returns -1 with this errno. */
#define EXPECT_ERRNO(call, want) ((void)test_errno(__FILE__, __LINE__, #call, (long long)(call), want))

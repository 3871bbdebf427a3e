/* children: starting and pacing the processes that a test needs. */
#pragma once
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/support/harness.h"

#define NOBODY 65534
#define UNUSED_PID 0x7ffffff0

/* Forks a child that runs these statements and exits 0. Gives its pid. */
#define CHILD(...) \
	({ \
		pid_t forked = fork(); \
		ASSERT(forked >= 0); \
		if (forked == 0) { \
			__VA_ARGS__; \
			_exit(0); \
		} \
		forked; \
	})

/* A pipe on which one process waits for another. */
struct gate {
	int ends[2];
};

static inline struct gate gate_create(void)
{
	struct gate gate;
	ASSERT_EQ(pipe(gate.ends), 0);
	return gate;
}

static inline void gate_open(struct gate gate, int value)
{
	ASSERT_EQ(write(gate.ends[1], &value, sizeof value), sizeof value);
}

static inline int gate_await(struct gate gate)
{
	int value;
	ASSERT_EQ(TEMP_FAILURE_RETRY(read(gate.ends[0], &value, sizeof value)), sizeof value);
	return value;
}

__attribute__((noreturn)) static inline void sleep_forever(void)
{
	for (;;)
		pause();
}

static inline void end_child(pid_t child)
{
	EXPECT_EQ(kill(child, SIGKILL), 0);
	EXPECT_EQ(test_wait(child), 128 + SIGKILL);
}

static inline void require_root(void)
{
	if (geteuid() != 0)
		test_skip("needs root");
}

static inline void give_up_root(void)
{
	if (geteuid() == 0)
		ASSERT(setresgid(NOBODY, NOBODY, NOBODY) == 0 && setresuid(NOBODY, NOBODY, NOBODY) == 0);
}

static inline void exec_helper(const char *name, const char *argument)
{
	execl(test_binary(), "guest-tests", "--helper", name, argument, NULL);
	_exit(127);
}

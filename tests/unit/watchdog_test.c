/* The watchdog of the sanitized sentry and the fuzzers must itself be able to fail. */
#include <fcntl.h>
#include <time.h>
#include <unistd.h>

#include "lib/log.h"
#include "runtime/fiber.h"
#include "runtime/loop.h"
#include "tests/fuzz/watchdog.h"
#include "tests/support/harness.h"

static void compute(void *yields)
{
	for (clock_t end = clock() + CLOCKS_PER_SEC * 3 / 4; clock() < end;)
		if (yields)
			fiber_yield_if_due();
	loop_stop();
}

static int status_of_fiber(bool yields)
{
	pid_t child = fork();
	if (child)
		return test_wait(child);
	dup2(open("log", O_WRONLY | O_CREAT, 0600), STDERR_FILENO);
	ASSERT(loop_init() == 0 && fiber_start(compute, yields ? &yields : NULL));
	watchdog_start();
	loop_run();
	_exit(0);
}

TEST(watchdog_fails_a_fiber_that_does_not_yield)
{
	EXPECT_EQ(status_of_fiber(false), EXIT_GLOVEBOX_FAILED);
	char log[4096] = "";
	ASSERT(read(open("log", O_RDONLY), log, sizeof log - 1) > 0);
	EXPECT(strstr(log, "the watchdog saw no yield"));
}

TEST(watchdog_spares_a_fiber_that_yields)
{
	EXPECT_EQ(status_of_fiber(true), 0);
}

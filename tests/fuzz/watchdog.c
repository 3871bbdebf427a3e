#include "tests/fuzz/watchdog.h"

#include <signal.h>
#include <time.h>
#include <unistd.h>

#include "fs/hostfs/syscall.h"
#include "lib/log.h"
#include "runtime/fiber.h"
#include "tests/fuzz/wrap.h"

void fiber_switch(void **save_stack, void *load_stack);

WRAP(fibers_run);
WRAP(fiber_switch);
WRAP(fiber_yield_if_due);
WRAP(host_syscall);
WRAP(host_file_read_cached);

/* The sanitizers make the kernel several times slower, so this is some tens of milliseconds in the product. */
enum { TICK_MS = 50, MAX_TICKS = 5 };

static volatile sig_atomic_t is_watching, ticks_without_a_turn;

void __wrap_fiber_switch(void **save_stack, void *load_stack)
{
	ticks_without_a_turn = 0;
	__real_fiber_switch(save_stack, load_stack);
}

/* Timers and the loop's other callbacks are watched too. */
bool __wrap_fibers_run(void)
{
	ticks_without_a_turn = 0;
	return __real_fibers_run();
}

/* A fuzzer's clock is simulated, and may say that a yield is never due. */
void __wrap_fiber_yield_if_due(void)
{
	if (fiber_current())
		ticks_without_a_turn = 0;
	__real_fiber_yield_if_due();
}

long __wrap_host_syscall(struct host_node *near, enum host_wait wait, long number, const long arguments[6])
{
	long result = __real_host_syscall(near, wait, number, arguments);
	if (wait != HOST_WAIT_NEVER)
		fiber_yield();
	return result;
}

/* Every third page counts as being on the disk. */
ssize_t __wrap_host_file_read_cached(struct host_file *file, void *to, size_t size, int64_t offset)
{
	return (offset >> PAGE_SHIFT) % 3 == 0 ? -EAGAIN : __real_host_file_read_cached(file, to, size, offset);
}

static void tick(int signal)
{
	if (is_watching && ++ticks_without_a_turn > MAX_TICKS)
		panic("the watchdog saw no yield in %d ms of processor time", MAX_TICKS * TICK_MS);
}

void watchdog_start(void)
{
	static pid_t timed_thread;
	ticks_without_a_turn = 0;
	is_watching = true;
	if (timed_thread == gettid())
		return;
	timed_thread = gettid();
	struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = SIGRTMAX};
	event._sigev_un._tid = timed_thread;
	struct timespec period = {.tv_nsec = TICK_MS * NS_PER_MS};
	timer_t timer;
	INVARIANT(sigaction(SIGRTMAX, &(struct sigaction){.sa_handler = tick, .sa_flags = SA_RESTART}, NULL) == 0 &&
		  timer_create(CLOCK_THREAD_CPUTIME_ID, &event, &timer) == 0 &&
		  timer_settime(timer, 0, &(struct itimerspec){period, period}, NULL) == 0);
}

void watchdog_stop(void)
{
	is_watching = false;
}

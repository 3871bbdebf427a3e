/* glovebox-sentry: the kernel. Its monitor starts it, already confined but for the seccomp filter. */
#include <fcntl.h>
#include <jemalloc/jemalloc.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "control/protocol.h"
#include "lib/log.h"
#include "runtime/charge.h"
#include "runtime/fiber.h"
#include "runtime/hash.h"
#include "runtime/loop.h"
#include "runtime/random.h"
#include "runtime/worker.h"
#include "sentry/control/control.h"

/* jemalloc reads this. One thread allocates, and what it frees should soon stop counting on the host. */
const char *malloc_conf = "narenas:1,background_thread:false,dirty_decay_ms:1000,muzzy_decay_ms:0";

/*
 * With no /proc to tell it that the host overcommits, jemalloc would call mmap for every few pages that it uses. The
 * Makefile wraps the two functions that depend on this. Extent hooks could do the same, but the first mallctl costs a
 * start 40 page faults. Builds with the sanitizers have no jemalloc, hence weak.
 */
// NOLINTBEGIN(bugprone-reserved-identifier): the linker's names
__attribute__((weak)) void *__real_je_pages_map(void *address, size_t size, size_t alignment, bool *commit);
void *__wrap_je_pages_map(void *address, size_t size, size_t alignment, bool *commit);
bool __wrap_je_pages_decommit(void *address, size_t size);

void *__wrap_je_pages_map(void *address, size_t size, size_t alignment, bool *commit)
{
	*commit = true;
	return __real_je_pages_map(address, size, alignment, commit);
}

/* Reports failure, so jemalloc gives the pages back with madvise. */
bool __wrap_je_pages_decommit(void *address, size_t size)
{
	return true;
}
// NOLINTEND(bugprone-reserved-identifier)

static size_t allocator_figure(const char *name)
{
	size_t value = 0, size = sizeof value;
	mallctl(name, &value, &size, NULL, 0);
	return value;
}

static size_t heap_footprint(size_t spare)
{
	uint64_t epoch = 1;
	mallctl("epoch", NULL, NULL, &epoch, sizeof epoch);
	if (allocator_figure("stats.arenas.0.pdirty") * PAGE_BYTES > spare)
		mallctl("arena.0.purge", NULL, NULL, NULL, 0);
	return allocator_figure("stats.active");
}

int main(void)
{
	if (getsid(0) != getpid() || fcntl(SENTRY_CONTROL_FD, F_GETFD) < 0) {
		log_line("glovebox: glovebox-sentry is not run by hand; use 'glovebox run'");
		return EXIT_GLOVEBOX_FAILED;
	}
	prctl(PR_SET_NAME, "glovebox-sentry", 0L, 0L, 0L);
	crash_install_handlers();
	signal(SIGPIPE, SIG_IGN);
	signal(SIGXFSZ, SIG_IGN);
	uint64_t secret[2];
	random_fill(secret, sizeof secret);
	hash_seed(secret);
	charge_audit_heap_with(heap_footprint);

	INVARIANT(loop_init() == 0 && worker_init() == 0);
	boot_machine();
	if (!fiber_start(control_serve, NULL))
		boot_fail("--memory is too small to start in");
	loop_run();
	_exit(EXIT_SUCCESS);
}

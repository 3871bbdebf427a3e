/* glovebox-sentry: the kernel. Its monitor starts it, already confined but for the seccomp filter. */
#include <fcntl.h>
#include <jemalloc/jemalloc.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "control/protocol.h"
#include "lib/charge.h"
#include "lib/fiber.h"
#include "lib/hash.h"
#include "lib/log.h"
#include "lib/loop.h"
#include "lib/random.h"
#include "lib/worker.h"
#include "sentry/control/control.h"

/* jemalloc reads this. One thread allocates, and what it frees should soon stop counting on the host. */
const char *malloc_conf = "narenas:1,background_thread:false,dirty_decay_ms:1000,muzzy_decay_ms:0";

static extent_hooks_t *usual_hooks;

static void *map_usable(extent_hooks_t *hooks, void *address, size_t size, size_t alignment, bool *zero, bool *commit,
			unsigned arena)
{
	*commit = true;
	return usual_hooks->alloc(usual_hooks, address, size, alignment, zero, commit, arena);
}

/* With no /proc to tell it that the host overcommits, jemalloc would call mmap for every few pages that it uses. */
static void keep_heap_mapped(void)
{
	enum { MOST_OF_FIRST_REGION = 1792 << 10 };
	static extent_hooks_t hooks, *ours = &hooks;
	size_t size = sizeof(extent_hooks_t *);
	if (mallctl("arena.0.extent_hooks", (void *)&usual_hooks, &size, NULL, 0) != 0 || !usual_hooks)
		return;
	hooks = *usual_hooks;
	hooks.alloc = map_usable;
	hooks.decommit = NULL;
	mallctl("arena.0.extent_hooks", NULL, NULL, (void *)&ours, size);
	/* It reserved that region before main. */
	void *volatile block = malloc(MOST_OF_FIRST_REGION);
	free(block);
	mallctl("arena.0.purge", NULL, NULL, NULL, 0);
}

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
	keep_heap_mapped();
	charge_audit_heap_with(heap_footprint);

	INVARIANT(loop_init() == 0 && worker_init() == 0);
	boot_machine();
	if (!fiber_start(control_serve, NULL))
		boot_fail("--memory is too small to start in");
	loop_run();
	_exit(EXIT_SUCCESS);
}

#include "tests/fuzz/fake_platform.h"

#include <string.h>

#include "lib/util.h"
#include "platform/backend.h"
#include "runtime/charge.h"
#include "runtime/clock.h"
#include "tests/fuzz/fuzz.h"

struct fake_context {
	struct context context;
	uint8_t xstate[XSTATE_MAX_BYTES];
};

static guest_code *guest;
/* Guest code runs on the kernel's own thread. */
static struct cpu_meter meter = {.clock = CLOCK_THREAD_CPUTIME_ID, .accounts = LIST_INIT(meter.accounts)};

void fake_platform_set_guest(guest_code *new_guest)
{
	guest = new_guest;
}

static const char *start(void)
{
	return NULL;
}

static int create_space(struct space **space)
{
	*space = heap_alloc(sizeof **space);
	return *space ? 0 : -ENOMEM;
}

/* A real host would put these mappings over the stub's own, or show the guest a page that is free. */
static void apply_changes(struct space *space)
{
	for (const struct change *change = space->changes.unsubmitted; change; change = change->next) {
		if (change->kind == CHANGE_RELEASE)
			continue;
		FUZZ_CHECK((change->address | change->size | change->offset) % PAGE_BYTES == 0);
		FUZZ_CHECK(change->address <= GUEST_CEILING && change->size <= GUEST_CEILING - change->address);
		for (uint64_t at = 0; change->kind == CHANGE_MAP_POOL && at < change->size; at += PAGE_BYTES)
			FUZZ_CHECK(pool_references((change->offset + at) >> PAGE_SHIFT));
	}
	changes_retire_all(&space->changes);
}

static void destroy_space(struct space *space)
{
	heap_free(space);
}

static bool reclaim(void)
{
	return false;
}

static void measure(struct space *space)
{
}

static ktime_t measure_all(void)
{
	return 0;
}

static struct context *create_context(struct space *space)
{
	return heap_alloc(sizeof(struct fake_context));
}

static void destroy_context(struct context *context)
{
	heap_free(context);
}

static void run(struct context *context, struct stop *stop)
{
	*stop = (struct stop){.kind = STOP_INTERRUPTED};
	context_started(context, &meter, clock_monotonic());
	guest(context, stop);
	context_stopped(context, clock_monotonic());
}

static void interrupt(struct context *context)
{
}

static void get_xstate(struct context *context, void *area)
{
	memcpy(area, container_of(context, struct fake_context, context)->xstate, xstate_size());
}

static void set_xstate(struct context *context, const void *area)
{
	memcpy(container_of(context, struct fake_context, context)->xstate, area, xstate_size());
}

/* Registers stay loaded, so nothing needs load_regs. */
static const struct backend fake_backend = {
	.name = "trap",
	.start = start,
	.create_space = create_space,
	.destroy_space = destroy_space,
	.changed = apply_changes,
	.sync = apply_changes,
	.reclaim = reclaim,
	.measure = measure,
	.measure_all = measure_all,
	.create_context = create_context,
	.destroy_context = destroy_context,
	.run = run,
	.interrupt = interrupt,
	.get_xstate = get_xstate,
	.set_xstate = set_xstate,
};

/* An alias, because ld 2.40 crashes on debugging information for a __wrap_ variable. */
extern const struct backend __wrap_trap_backend __attribute__((alias("fake_backend")));

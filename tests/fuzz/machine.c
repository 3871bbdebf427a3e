/* The host as the sentry sees it in a fuzzer. The linker sends the sentry's calls to these __wrap_ functions. */
#include "tests/fuzz/machine.h"

#include <fcntl.h>
#include <sanitizer/asan_interface.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "lib/log.h"
#include "runtime/charge.h"
#include "runtime/clock.h"
#include "runtime/fiber.h"
#include "runtime/loop.h"
#include "runtime/random.h"
#include "tests/fuzz/fake_platform.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/watchdog.h"
#include "tests/fuzz/wrap.h"

WRAP(malloc);
WRAP(calloc);
WRAP(realloc);
WRAP(mmap);
WRAP(munmap);
WRAP(madvise);
WRAP(_exit);
WRAP(clock_monotonic);
WRAP(clock_realtime);
WRAP(random_fill);
WRAP(random_u64);
WRAP(log_line);
WRAP(pool_alloc_run);
int __sanitizer_get_ownership(const volatile void *block);

enum { MAX_MAPPINGS = 1024, MAX_DESCRIPTORS = 16, MORE_THAN_SPARE_FIBERS = 20, MADVISE_COLLAPSE = 25 };
#define CLOCK_TICK 200
#define SHORTEST_IDLE_STEP (200 * NS_PER_US) /* longer than the loop goes without polling descriptors */
#define WALL_CLOCK_START (1700000000 * NS_PER_SEC)

extern uintptr_t product_state_start[], product_state_end[];
static uintptr_t *first_state;
static int first_free_fd;

static bool running, verbose;
static ktime_t now, idle_step;
static uint64_t random_state;

/* Every block of this run, freed or not, oldest first. */
static void **blocks;
static size_t block_count, block_capacity;
static struct {
	size_t block_count, beyond_heap;
} baseline;

/* Stacks are kept from run to run, since fresh pages would cost more than the rest of a run. */
static struct mapping {
	void *start;
	size_t size;
	bool is_stack, in_use;
} mappings[MAX_MAPPINGS];

static size_t state_bytes(void)
{
	return (char *)product_state_end - (char *)product_state_start;
}

static void *note_block(void *block)
{
	if (!running || !block)
		return block;
	if (block_count == block_capacity) {
		block_capacity = MAX(2 * block_capacity, 1 << 16);
		blocks = __real_realloc(blocks, block_capacity * sizeof *blocks);
		FUZZ_CHECK(blocks);
	}
	return blocks[block_count++] = block;
}

void *__wrap_malloc(size_t size)
{
	return note_block(__real_malloc(size));
}

void *__wrap_calloc(size_t count, size_t size)
{
	return note_block(__real_calloc(count, size));
}

void *__wrap_realloc(void *block, size_t size)
{
	return note_block(__real_realloc(block, size));
}

void *__wrap_mmap(void *address, size_t size, int prot, int flags, int fd, off_t offset)
{
	if (!running || flags & MAP_FIXED)
		return __real_mmap(address, size, prot, flags, fd, offset);
	bool is_stack = flags & MAP_STACK;
	struct mapping *slot = mappings;
	while (slot->in_use || (slot->start && !(is_stack && slot->size == size)))
		FUZZ_CHECK(++slot < mappings + MAX_MAPPINGS);
	void *start = slot->start ?: __real_mmap(address, size, prot, flags, fd, offset);
	if (start != MAP_FAILED)
		*slot = (struct mapping){start, size, is_stack, true};
	return start;
}

static void release_mapping(struct mapping *mapping)
{
	mapping->in_use = false;
	if (mapping->is_stack) {
		ASAN_UNPOISON_MEMORY_REGION(mapping->start, mapping->size);
		return;
	}
	__real_munmap(mapping->start, mapping->size);
	mapping->start = NULL;
}

int __wrap_munmap(void *address, size_t size)
{
	for (size_t i = 0; running && i < MAX_MAPPINGS; i++) {
		if (mappings[i].start == address) {
			release_mapping(&mappings[i]);
			return 0;
		}
	}
	return __real_munmap(address, size);
}

int __wrap_madvise(void *address, size_t size, int advice)
{
	return advice == MADVISE_COLLAPSE ? 0 : __real_madvise(address, size, advice);
}

/* A run whose length the sentry keeps in a variable is a cache, such as its pages of zeros. */
pfn_t __wrap_pool_alloc_run(uint32_t *count, enum pool_fill fill)
{
	pfn_t first = __real_pool_alloc_run(count, fill);
	if (first && (uintptr_t)count - (uintptr_t)product_state_start < state_bytes())
		baseline.beyond_heap += *count * PAGE_BYTES;
	return first;
}

void __wrap__exit(int status)
{
	if (!running || !fiber_current())
		__real__exit(status);
	for (loop_stop();;)
		fiber_park();
}

ktime_t __wrap_clock_monotonic(void)
{
	return now += CLOCK_TICK;
}

ktime_t __wrap_clock_realtime(void)
{
	return WALL_CLOCK_START + clock_monotonic();
}

uint64_t __wrap_random_u64(void)
{
	random_state = random_state * 6364136223846793005ULL + 1442695040888963407ULL;
	return random_state ^ random_state >> 32;
}

void __wrap_random_fill(void *bytes, size_t size)
{
	memset(bytes, (uint8_t)random_u64(), size);
}

void __wrap_log_line(const char *format, ...)
{
	char line[4096];
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(line, sizeof line, format, arguments);
	va_end(arguments);
	if (verbose)
		__real_log_line("%s", line);
}

static bool poll_nothing(void)
{
	return false;
}

static bool skip_time(ktime_t idle_for)
{
	now += idle_step;
	return true;
}

void machine_pause(ktime_t duration)
{
	idle_step = duration / 3 + SHORTEST_IDLE_STEP;
	fiber_pause(3 * idle_step);
}

static void do_nothing(void *unused)
{
}

/* Spare stacks stay charged, so both measurements are taken with the most that are kept. */
static size_t charged_beyond_heap(void)
{
	for (int i = 0; i < MORE_THAN_SPARE_FIBERS; i++)
		FUZZ_CHECK(fiber_start(do_nothing, NULL));
	fiber_yield();
	return charge_usage()->used - charge_usage()->heap;
}

void machine_mark_baseline(void)
{
	baseline.beyond_heap = charged_beyond_heap();
	baseline.block_count = block_count;
}

/* The variables lie between the sanitizer's red zones. */
__attribute__((no_sanitize("address", "undefined"))) static bool is_held_by_variable(const void *block)
{
	const uintptr_t *word = product_state_start;
	size_t left = product_state_end - product_state_start;
	bool found;
	__asm__("repne scasq" : "+D"(word), "+c"(left), "=@ccz"(found) : "a"(block) : "memory");
	return found;
}

void machine_check_baseline(void)
{
	watchdog_stop();
	for (size_t i = baseline.block_count; i < block_count; i++) {
		if (!__sanitizer_get_ownership(blocks[i]) || is_held_by_variable(blocks[i]))
			continue;
		__asan_describe_address(blocks[i]);
		fuzz_fail("that block has leaked");
	}
	size_t charged = charged_beyond_heap();
	if (charged != baseline.beyond_heap)
		fuzz_fail("%zd bytes beyond the heap stay charged", charged - baseline.beyond_heap);
}

static void copy_past_red_zones(void *to, const void *from, size_t size)
{
	__asm__ volatile("rep movsb" : "+D"(to), "+S"(from), "+c"(size) : : "memory");
}

static void prepare_once(void)
{
	first_state = __real_malloc(state_bytes());
	FUZZ_CHECK(first_state);
	copy_past_red_zones(first_state, product_state_start, state_bytes());
	verbose = getenv("FUZZ_TRACE");
	signal(SIGPIPE, SIG_IGN);
}

static void forget_run(void)
{
	while (block_count)
		if (__sanitizer_get_ownership(blocks[--block_count]))
			free(blocks[block_count]);
	for (size_t i = 0; i < MAX_MAPPINGS; i++)
		if (mappings[i].in_use)
			release_mapping(&mappings[i]);
	close_range(first_free_fd, UINT32_MAX, 0);
	copy_past_red_zones(product_state_start, first_state, state_bytes());
}

static void direct(void *director)
{
	((void (*)(void *))director)(NULL);
	loop_stop();
}

void machine_run(void (*director)(void *unused), guest_code *guest)
{
	static const struct loop_source idle_clock = {.poll = poll_nothing, .spin = skip_time};
	if (!first_state)
		prepare_once();
	first_free_fd = MAX_DESCRIPTORS;
	while (first_free_fd && fcntl(first_free_fd - 1, F_GETFD) < 0)
		first_free_fd--;
	now = NS_PER_MS;
	idle_step = SHORTEST_IDLE_STEP;
	random_state = 0;
	running = true;
	fake_platform_set_guest(guest);
	FUZZ_CHECK(loop_init() == 0 && fiber_start(direct, director));
	loop_set_source(&idle_clock);
	watchdog_start();
	loop_run();
	watchdog_stop();
	running = false;
	forget_run();
}

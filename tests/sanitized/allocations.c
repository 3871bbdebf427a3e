/*
 * Linked into the sanitized sentry, between its code and every way to get memory.
 *
 * A site is the last few calls that lead to an allocation. With LIST_SITES in the environment, each is logged when
 * first reached. FAIL_SITE names one that is refused the first time. When the sandbox ends, it is torn down and
 * whatever stays allocated is logged as a leak.
 */
#include <jemalloc/jemalloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "lib/log.h"
#include "lib/tree.h"
#include "platform/platform.h"
#include "runtime/charge.h"
#include "runtime/hash.h"
#include "runtime/loop.h"
#include "sentry/control/control.h"
#include "tests/fuzz/teardown.h"
#include "tests/fuzz/watchdog.h"
#include "tests/fuzz/wrap.h"

WRAP(heap_alloc);
WRAP(heap_alloc_raw);
WRAP(heap_array);
WRAP(heap_resize);
WRAP(heap_strndup);
WRAP(heap_free);
WRAP(charge);
WRAP(charge_overdrawn);
WRAP(uncharge);
WRAP(pool_alloc);
WRAP(pool_alloc_run);
WRAP(boot_world);
WRAP(loop_stop);
WRAP(filter_install);
WRAP(mallctl);

enum { SITE_DEPTH = 5, SITE_NAME_BYTES = 17 * SITE_DEPTH + 1, MAX_LEAKS_SHOWN = 10 };

struct site {
	struct tree_node node;
	char name[SITE_NAME_BYTES];
	bool keeps_spares, is_to_fail;
};

/* A heap block by its address, or a page by its number. */
struct allocation {
	struct tree_node node;
	const struct site *site;
};

struct stack_frame {
	const struct stack_frame *outer;
	const char *return_address;
};

extern const char __executable_start[], keeps_spares_start[], keeps_spares_end[];
extern uintptr_t __data_start[], _end[];

static struct tree sites, blocks, pages;
static const struct world *world; /* once it is built. What was allocated before is there for good */
static ssize_t other_charges;
static bool ending;

static bool keeps_spares(const char *code)
{
	return code >= keeps_spares_start && code < keeps_spares_end;
}

static struct site *add_site(const uintptr_t calls[SITE_DEPTH], uint64_t key)
{
	struct site *site = calloc(1, sizeof *site);
	INVARIANT(site);
	for (int i = 0, length = 0; i < SITE_DEPTH && calls[i]; i++)
		length +=
			snprintf(site->name + length, sizeof site->name - length, "%s%lx", i ? "," : "", calls[i] - 1);
	site->keeps_spares = keeps_spares((const char *)calls[0]);
	site->is_to_fail = strcmp(getenv("FAIL_SITE") ?: "", site->name) == 0;
	tree_insert(&sites, &site->node, key);
	if (getenv("LIST_SITES"))
		log_line("site %s", site->name);
	return site;
}

/* frame is a wrapper's own. */
static struct site *find_site(const struct stack_frame *frame)
{
	uintptr_t calls[SITE_DEPTH] = {0};
	for (int i = 0; i < SITE_DEPTH && frame; i++, frame = frame->outer) {
		if (frame->return_address < __executable_start || frame->return_address >= keeps_spares_end)
			break;
		calls[i] = (uintptr_t)frame->return_address;
	}
	uint64_t key = hash_bytes(calls, sizeof calls, 0);
	return tree_entry(tree_find(&sites, key), struct site, node) ?: add_site(calls, key);
}

/* Returns NULL if this allocation is to fail. */
static const struct site *admit(const void *frame)
{
	static const struct site teardown = {.name = "teardown"};
	if (ending)
		return &teardown;
	struct site *site = find_site(frame);
	if (!site->is_to_fail)
		return site;
	site->is_to_fail = false;
	log_line("refused %s", site->name);
	return NULL;
}
#define ADMIT() admit(__builtin_frame_address(0))

static void forget(struct tree *tree, uint64_t key)
{
	struct allocation *allocation = tree_entry(tree_find(tree, key), struct allocation, node);
	if (allocation)
		tree_remove(tree, &allocation->node);
	free(allocation);
}

static void remember(struct tree *tree, uint64_t key, const struct site *site)
{
	forget(tree, key);
	if (!key || !world || site->keeps_spares)
		return;
	struct allocation *allocation = calloc(1, sizeof *allocation);
	INVARIANT(allocation);
	allocation->site = site;
	tree_insert(tree, &allocation->node, key);
}

static void *remember_block(void *block, const struct site *site)
{
	remember(&blocks, (uintptr_t)block, site);
	return block;
}

void *__wrap_heap_alloc(size_t size)
{
	const struct site *site = ADMIT();
	return site ? remember_block(__real_heap_alloc(size), site) : NULL;
}

void *__wrap_heap_alloc_raw(size_t size)
{
	const struct site *site = ADMIT();
	return site ? remember_block(__real_heap_alloc_raw(size), site) : NULL;
}

void *__wrap_heap_array(size_t count, size_t size)
{
	const struct site *site = ADMIT();
	return site ? remember_block(__real_heap_array(count, size), site) : NULL;
}

char *__wrap_heap_strndup(const char *text, size_t most)
{
	const struct site *site = ADMIT();
	return site ? remember_block(__real_heap_strndup(text, most), site) : NULL;
}

void *__wrap_heap_resize(void *block, size_t size)
{
	const struct site *site = ADMIT();
	void *resized = site ? __real_heap_resize(block, size) : NULL;
	if (resized)
		forget(&blocks, (uintptr_t)block);
	return remember_block(resized, site);
}

void __wrap_heap_free(void *block)
{
	forget(&blocks, (uintptr_t)block);
	__real_heap_free(block);
}

static void count_charge(const char *caller, ssize_t bytes)
{
	if (!keeps_spares(caller))
		other_charges += bytes;
}

bool __wrap_charge(size_t bytes)
{
	bool charged = ADMIT() && __real_charge(bytes);
	count_charge(__builtin_return_address(0), charged ? (ssize_t)bytes : 0);
	return charged;
}

void __wrap_charge_overdrawn(size_t bytes)
{
	count_charge(__builtin_return_address(0), (ssize_t)bytes);
	__real_charge_overdrawn(bytes);
}

void __wrap_uncharge(size_t bytes)
{
	count_charge(__builtin_return_address(0), -(ssize_t)bytes);
	__real_uncharge(bytes);
}

static bool is_variable(const void *address)
{
	return address >= (void *)__data_start && address < (void *)_end;
}

pfn_t __wrap_pool_alloc_run(uint32_t *count, enum pool_fill fill)
{
	/* A run whose length the sentry keeps in a variable is a cache, such as its pages of zeros. */
	static const struct site cache = {.keeps_spares = true};
	const struct site *site = ADMIT();
	pfn_t first = site ? __real_pool_alloc_run(count, fill) : 0;
	for (uint32_t i = 0; first && i < *count; i++)
		remember(&pages, first + i, is_variable(count) ? &cache : site);
	return first;
}

pfn_t __wrap_pool_alloc(enum pool_fill fill)
{
	const struct site *site = ADMIT();
	pfn_t page = site ? __real_pool_alloc(fill) : 0;
	remember(&pages, page, site);
	return page;
}

const struct world *__wrap_boot_world(void)
{
	world = __real_boot_world();
	other_charges = 0;
	log_line("booted");
	watchdog_start();
	return world;
}

/* Spare buffers and the buckets of hash tables are. The variables lie between the sanitizer's red zones. */
__attribute__((no_sanitize("address", "undefined"))) static bool is_held_by_variable(uintptr_t block)
{
	const uintptr_t *word = __data_start;
	while (word < _end && *word != block)
		word++;
	return word < _end;
}

static bool is_in_use(uintptr_t page)
{
	return pool_references(page);
}

static void log_leaks(struct tree *tree, bool (*test)(uintptr_t key), bool leaked_if, const char *what)
{
	int shown = 0;
	for (struct tree_node *node = tree_first(tree); node && shown < MAX_LEAKS_SHOWN; node = tree_next(node)) {
		if (test(node->key) != leaked_if)
			continue;
		log_line("leaked %s from %s", what, container_of(node, struct allocation, node)->site->name);
		shown++;
	}
}

void __wrap_loop_stop(void)
{
	ending = true;
	watchdog_stop();
	teardown_sandbox(world->mounts, world->pids);
	while (platform_reclaim())
		continue;
	log_leaks(&blocks, is_held_by_variable, false, "a block");
	log_leaks(&pages, is_in_use, true, "a page");
	if (other_charges)
		log_line("leaked %zd charged bytes", other_charges);
	log_line("checked for leaks");
	__real_loop_stop();
}

/* The sanitizers make host calls of their own, and replace jemalloc. */
int __wrap_filter_install(unsigned features)
{
	return 0;
}

// NOLINTNEXTLINE(readability-non-const-parameter): jemalloc sets the type.
int __wrap_mallctl(const char *name, void *old, size_t *old_size, void *new, size_t new_size)
{
	return ENOENT;
}

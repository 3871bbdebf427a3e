#include "lib/charge.h"

#include <malloc.h>
#include <stdlib.h>
#include <string.h>

#include "lib/log.h"

static struct charge_usage usage = {.limit = SIZE_MAX / 2};
static bool is_counting = true;
static void (*on_growth)(void);
struct charge_share *(*charge_find_payer)(void);

#define LEAST_CHURN_PER_AUDIT (128 * 1024UL)
enum { AUDITS_PER_LIMIT = 64 };
static size_t (*heap_footprint)(size_t spare);
static size_t heap_waste;
static size_t heap_churn; /* bytes allocated or freed since the last audit */

void charge_set_limit(size_t bytes)
{
	usage.limit = MIN(bytes, SIZE_MAX / 2);
}

void charge_stop_counting(void)
{
	is_counting = false;
}

const struct charge_usage *charge_usage(void)
{
	return &usage;
}

size_t charge_sandbox_room(void)
{
	return usage.limit > usage.used ? usage.limit - usage.used : 0;
}

size_t charge_room(void)
{
	const struct charge_share *payer = charge_payer();
	return payer ? MIN(charge_sandbox_room(), charge_share_room(payer)) : charge_sandbox_room();
}

void charge_audit_heap_with(size_t (*footprint)(size_t spare))
{
	heap_footprint = footprint;
}

static void audit_heap(void)
{
	heap_churn = 0;
	if (!heap_footprint)
		return;
	size_t footprint = heap_footprint(usage.limit / AUDITS_PER_LIMIT);
	usage.used -= heap_waste;
	heap_waste = footprint - MIN(footprint, usage.heap);
	usage.used += heap_waste;
}

static bool has_room(size_t bytes)
{
	if (heap_churn > LEAST_CHURN_PER_AUDIT &&
	    (heap_churn > usage.limit / AUDITS_PER_LIMIT || bytes > charge_sandbox_room()))
		audit_heap();
	bool fits = bytes <= charge_sandbox_room();
	if (!fits)
		usage.refusals++;
	return fits;
}

static void add(size_t bytes)
{
	usage.used += bytes;
	usage.peak = MAX(usage.peak, usage.used);
	if (on_growth)
		on_growth();
}

void charge_on_growth(void (*relieve)(void))
{
	on_growth = relieve;
}

bool charge(size_t bytes)
{
	if (!has_room(bytes))
		return false;
	add(bytes);
	return true;
}

void charge_overdrawn(size_t bytes)
{
	add(bytes);
}

void uncharge(size_t bytes)
{
	usage.used -= bytes;
}

struct charge_share *charge_share_create(void)
{
	struct charge_share *share = heap_alloc(sizeof *share);
	if (share)
		share->limit = SIZE_MAX;
	return share;
}

void charge_share_abandon(struct charge_share *share)
{
	share->abandoned = true;
	charge_share_remove(share, 0);
}

void charge_share_add(struct charge_share *share, size_t bytes)
{
	share->used += bytes;
	share->peak = MAX(share->peak, share->used);
}

void charge_share_remove(struct charge_share *share, size_t bytes)
{
	share->used -= bytes;
	if (share->abandoned && !share->used)
		heap_free(share);
}

/* The allocator rounds a size up by at most a quarter, and that is what is charged. */
static bool heap_has_room(size_t size)
{
	return has_room(size > SIZE_MAX / 2 ? size : size + size / 4 + 16);
}

static void *account(void *block)
{
	if (!is_counting)
		return block;
	size_t size = block ? malloc_usable_size(block) : 0;
	usage.heap += size;
	heap_churn += size;
	add(size);
	return block;
}

static void forget(size_t size)
{
	if (!is_counting)
		return;
	usage.heap -= size;
	heap_churn += size;
	uncharge(size);
}

void *heap_alloc(size_t size)
{
	return heap_has_room(size) ? account(calloc(1, MAX(size, 1))) : NULL;
}

void *heap_alloc_raw(size_t size)
{
	return heap_has_room(size) ? account(malloc(MAX(size, 1))) : NULL;
}

void *heap_array(size_t count, size_t size)
{
	size_t total;
	return __builtin_mul_overflow(count, size, &total) ? NULL : heap_alloc(total);
}

void *heap_resize(void *block, size_t size)
{
	size_t before = block ? malloc_usable_size(block) : 0;
	if (size > before && !heap_has_room(size))
		return NULL;
	void *resized = realloc(block, MAX(size, 1));
	if (resized)
		forget(before);
	return account(resized);
}

char *heap_strndup(const char *text, size_t most)
{
	size_t length = strnlen(text, most);
	char *copy = heap_alloc_raw(length + 1);
	if (copy) {
		memcpy(copy, text, length);
		copy[length] = '\0';
	}
	return copy;
}

void heap_free(void *block)
{
	if (!block)
		return;
	forget(malloc_usable_size(block));
	free(block);
}

void *heap_alloc_overdrawn(size_t size)
{
	void *block = account(malloc(size));
	INVARIANT(block);
	return block;
}

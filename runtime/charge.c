#include "runtime/charge.h"

#include <malloc.h>
#include <stdlib.h>
#include <string.h>

#include "lib/log.h"
#include "runtime/fiber.h"

static struct charge_usage usage = {.limit = SIZE_MAX / 2};
static void (*on_growth)(void);
static bool (*reserve_admits)(size_t bytes, size_t left, size_t reserve);

/* Enough for a step of a long copy, and as much again for the callers that come next. */
#define USUAL_RESERVE (2UL << 20)
#define MAX_RESERVE (32UL << 20)
#define LEAST_CHURN_PER_AUDIT (128 * 1024UL)
enum { AUDITS_PER_LIMIT = 64 };
static size_t (*heap_footprint)(size_t spare);
static size_t heap_waste;
static size_t heap_churn; /* bytes allocated or freed since the last audit */

void charge_set_limit(size_t bytes)
{
	usage.limit = MIN(bytes, SIZE_MAX / 2);
}

const struct charge_usage *charge_usage(void)
{
	return &usage;
}

void charge_keep_reserve(bool (*admits)(size_t bytes, size_t left, size_t reserve))
{
	reserve_admits = admits;
}

static size_t reserve_of(size_t limit)
{
	return reserve_admits ? MAX(MIN(limit / 16, USUAL_RESERVE), MIN(limit / 256, MAX_RESERVE)) : 0;
}

static size_t room_within(size_t limit, size_t used)
{
	limit -= reserve_of(limit);
	return limit - MIN(limit, used);
}

static bool fits_within(size_t limit, size_t used, size_t bytes)
{
	size_t left = limit - MIN(limit, used);
	return likely(bytes <= room_within(limit, used)) ||
	       (reserve_admits && reserve_admits(bytes, left, reserve_of(limit)) && bytes <= left);
}

static unsigned reserve_use_within(size_t limit, size_t used)
{
	size_t reserve = reserve_of(limit), taken = used - MIN(used, limit - reserve);
	return taken >= reserve ? (taken ? 100 : 0) : (taken * 100 + reserve - 1) / reserve;
}

unsigned charge_reserve_in_use(void)
{
	const struct charge_share *payer = fiber_current_payer();
	unsigned own = payer ? reserve_use_within(payer->limit, payer->used) : 0;
	return MAX(reserve_use_within(usage.limit, usage.used), own);
}

size_t charge_sandbox_room(void)
{
	return room_within(usage.limit, usage.used);
}

size_t charge_share_room(const struct charge_share *share)
{
	return room_within(share->limit, share->used);
}

bool charge_share_admits(struct charge_share *share, size_t bytes)
{
	bool fits = fits_within(share->limit, share->used, bytes);
	share->refusals += !fits;
	return fits;
}

size_t charge_room(void)
{
	const struct charge_share *payer = fiber_current_payer();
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
	bool fits = fits_within(usage.limit, usage.used, bytes);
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
	size_t size = block ? malloc_usable_size(block) : 0;
	usage.heap += size;
	heap_churn += size;
	add(size);
	return block;
}

static void forget(size_t size)
{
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

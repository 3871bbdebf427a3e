/*
 * charge: the sandbox's one memory account. Everything is charged before it is made.
 *
 * The sentry allocates through heap_* and the page pool, never with malloc. lib/heap.h declares the rest
 * of heap_*.
 * Sleeping: never. Kernel thread only.
 */
#pragma once
#include "lib/heap.h"

struct charge_usage {
	size_t limit, used, peak;
	size_t heap;	   /* the part of used that heap_* holds */
	uint64_t refusals; /* how often the limit said no */
};

void charge_set_limit(size_t bytes);
const struct charge_usage *charge_usage(void);
/* Within the sandbox's limit, and the running fiber's payer's if it has one. The reserve is not room. */
size_t charge_room(void);
size_t charge_sandbox_room(void);

/*
 * Sets the top of every limit aside, for callers that must not fail and cannot wait for room to be made. `admits` is
 * asked about each charge that needs it, with how much of it is left and its size. Its yes counts only if they fit.
 */
void charge_keep_reserve(bool (*admits)(size_t bytes, size_t left, size_t reserve));
/* How much of the sandbox's reserve is in use, or of the payer's if that is more, in percent. 0 only if none is. */
unsigned charge_reserve_in_use(void);

/* relieve is called as use grows, so that a cache of uncharged memory can shrink to fit what room is left. */
void charge_on_growth(void (*relieve)(void));

/* For memory that is not on the heap. Returns false, charging nothing, past the limit. */
MUST_CHECK bool charge(size_t bytes);
/* Passes the limit rather than fail. Only for a few pages, beside a charge that can fail. */
void charge_overdrawn(size_t bytes);
void uncharge(size_t bytes);

/* One container's part of the page pool, which has a limit of its own. */
struct charge_share {
	size_t limit, used, peak;
	uint64_t refusals;
	bool abandoned;
};

size_t charge_share_room(const struct charge_share *share);
/* Whether the caller may add so much to the share. */
MUST_CHECK bool charge_share_admits(struct charge_share *share, size_t bytes);

/* With no limit. NULL without memory. Once it is abandoned, it is freed with its last page. */
MUST_CHECK struct charge_share *charge_share_create(void);
void charge_share_abandon(struct charge_share *share);
/* These only count: the bytes are charged to the sandbox as well. */
void charge_share_add(struct charge_share *share, size_t bytes);
void charge_share_remove(struct charge_share *share, size_t bytes);

/*
 * The allocator holds more than its blocks: freed ones leave holes. footprint returns all that it holds, having
 * first given freed pages back to the host if they are more than spare. The difference is charged from time to time.
 */
void charge_audit_heap_with(size_t (*footprint)(size_t spare));

/* These return NULL past the limit. */
MUST_CHECK void *heap_alloc(size_t size);		/* zeroed */
MUST_CHECK void *heap_array(size_t count, size_t size); /* zeroed; checks for overflow */
MUST_CHECK char *heap_strndup(const char *text, size_t most);
/* Passes the limit rather than fail. Only for the short-lived notes that freeing memory itself needs. */
void *heap_alloc_overdrawn(size_t size);

static inline void heap_freep(void *pointer)
{
	heap_free(*(void **)pointer);
}
#define AUTO_FREE __attribute__((cleanup(heap_freep)))

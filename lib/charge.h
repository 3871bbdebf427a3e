/*
 * charge: the sandbox's one memory account. Everything is charged before it is made.
 *
 * The sentry allocates through heap_* and the page pool, never with malloc. Outside the sentry no limit is
 * set, so lib/ serves there too.
 * Sleeping: never. Kernel thread only.
 */
#pragma once
#include "kernel/types.h"

struct charge_usage {
	size_t limit, used, peak;
	size_t heap;	   /* the part of used that heap_* holds */
	uint64_t refusals; /* how often the limit said no */
};

void charge_set_limit(size_t bytes);
const struct charge_usage *charge_usage(void);
size_t charge_room(void);

/* relieve is called as use grows, so that a cache of uncharged memory can shrink to fit what room is left. */
void charge_on_growth(void (*relieve)(void));

/* For memory that is not on the heap. Returns false, charging nothing, past the limit. */
MUST_CHECK bool charge(size_t bytes);
void uncharge(size_t bytes);

/* These return NULL past the limit. */
MUST_CHECK void *heap_alloc(size_t size); /* zeroed */
MUST_CHECK void *heap_alloc_raw(size_t size);
MUST_CHECK void *heap_array(size_t count, size_t size); /* zeroed; checks for overflow */
MUST_CHECK void *heap_resize(void *block, size_t size); /* keeps block on failure; new bytes are not zeroed */
MUST_CHECK char *heap_strndup(const char *text, size_t most);
/* Passes the limit rather than fail. Only for the short-lived notes that freeing memory itself needs. */
void *heap_alloc_overdrawn(size_t size);
void heap_free(void *block); /* accepts NULL */

static inline void heap_freep(void *pointer)
{
	heap_free(*(void **)pointer);
}
#define AUTO_FREE __attribute__((cleanup(heap_freep)))

/*
 * pool: the pages that hold all anonymous guest memory and in-memory file contents.
 *
 * They are one memfd, which the sentry maps whole. Each page is charged and has a reference count.
 * Trust:    a page that a guest may have mapped is hostile. Keep no bookkeeping in one.
 * Sleeping: never.
 */
#pragma once
#include "kernel/types.h"

/* A page's number in the pool. 0 is no page. */
typedef uint32_t pfn_t;

#define POOL_MAX_RUN 512 /* one huge page */

enum pool_fill { POOL_ZEROED, POOL_STALE /* may hold another process's data: overwrite all of it */ };

/* Sizes the pool for a memory limit. Returns 0 or a negative errno. */
MUST_CHECK int pool_init(size_t memory_limit);
int pool_fd(void);
/*
 * The first huge page takes the host a while to make. To have that done on another processor, start small, so that
 * the first few pages need none, and then call pool_warm_up in a forked process.
 */
void pool_start_small(void);
void pool_warm_up(void);

/*
 * Allocates consecutive pages, each with one reference: *count of them, or fewer if that is all there is.
 * Sets *count and returns the first, or 0 at the limit. Long runs map and copy faster.
 */
MUST_CHECK pfn_t pool_alloc_run(uint32_t *count, enum pool_fill fill);
MUST_CHECK pfn_t pool_alloc(enum pool_fill fill);
void pool_get(pfn_t page);
void pool_put(pfn_t page);
void pool_put_run(pfn_t first, uint32_t count);
uint32_t pool_references(pfn_t page);

static inline bool pool_is_shared(pfn_t page)
{
	return pool_references(page) > 1;
}

extern char *pool_base;

static inline void *pool_bytes(pfn_t page)
{
	return pool_base + ((size_t)page << PAGE_SHIFT);
}

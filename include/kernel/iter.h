/*
 * iter: walks the buffers of a read or write, in guest or sentry memory.
 *
 * Trust:    guest bytes may change at any moment. Copy them, then check the copy.
 * Sleeping: only iter_fetch and iter_next_step. A copy may fault a file's page in, so hold no pointer into that file's
 * index across it. Copying a struct iter saves its position.
 */
#pragma once
#include "kernel/types.h"

struct mm;

/* The guest's struct iovec. */
struct gvec {
	uint64_t base, size;
};

struct iter {
	struct mm *mm;		 /* NULL: the addresses are sentry pointers */
	struct gvec current;	 /* what remains of the buffer in use */
	const struct gvec *next; /* the buffers after it; borrowed */
	size_t left;		 /* bytes remaining in all; a caller may lower it */
};

static inline struct iter iter_sentry(void *buffer, size_t size)
{
	return (struct iter){.current = {(uintptr_t)buffer, size}, .left = size};
}

static inline struct iter iter_guest(struct mm *mm, gaddr_t buffer, size_t size)
{
	return (struct iter){.mm = mm, .current = {buffer.va, size}, .left = size};
}

/* total is at most the sum of the sizes in vector. */
static inline struct iter iter_vector(struct mm *mm, const struct gvec *vector, size_t total)
{
	return (struct iter){.mm = mm, .next = vector, .left = total};
}

/*
 * These move up to size bytes and advance. They return the count, which is short at the end of the
 * buffers or at a bad address, or -EFAULT if a bad address came first.
 */
MUST_CHECK ssize_t iter_put(struct iter *to, const void *from, size_t size);
MUST_CHECK ssize_t iter_get(struct iter *from, void *to, size_t size);
MUST_CHECK ssize_t iter_zero(struct iter *to, size_t size);
/* For what has left its queue even if this fails, so that the call cannot be made again. Returns 0 or -EFAULT. */
MUST_CHECK int iter_put_record(struct iter *to, const void *from, size_t size);

/*
 * Points *span at the next contiguous bytes, at most size, for a host call to fill or drain in place.
 * Returns their count, 0 at the end, or -EFAULT. Does not advance. The last 64 spans are valid until the fiber sleeps.
 */
MUST_CHECK ssize_t iter_span(struct iter *it, size_t size, bool for_writing, void **span);
void iter_advance(struct iter *it, size_t size);

/* A long transfer moves about this much at a time. */
#define ITER_STEP_BYTES (1UL << 20)

/* Waits for the pages of mapped files that the next step lies in, for which a copy would hold up the kernel. */
void iter_fetch(const struct iter *it);
/* Between two steps: lets others run, then fetches. Returns false if the caller was killed meanwhile. */
bool iter_next_step(const struct iter *it);

/*
 * refcount: the count of references to an object in the sentry.
 *
 * A count that reaches its maximum stays there, so the object leaks instead of being freed while it is in use.
 * A count may be read, and set when its object is made. Only these functions change it, which scripts/lint checks.
 */
#pragma once
#include "lib/log.h"

#define REFCOUNT_SATURATED UINT32_MAX

/* For an object that stays in a cache or a table while nothing refers to it. */
static inline void refcount_get_from_zero(refcount_t *count)
{
	if (likely(*count != REFCOUNT_SATURATED))
		++*count;
}

static inline void refcount_get(refcount_t *count)
{
	if (unlikely(!*count))
		panic("a reference was taken to a released object");
	refcount_get_from_zero(count);
}

/* Returns whether that was the last reference. */
static inline bool refcount_put(refcount_t *count)
{
	if (unlikely(!*count))
		panic("a reference was dropped twice");
	return likely(*count != REFCOUNT_SATURATED) && !--*count;
}

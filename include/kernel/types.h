/*
 * types: the vocabulary every layer of the sentry shares.
 *
 * Errors are <errno.h> values, negated. `errno` itself stays at the host boundary.
 */
#pragma once
#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#define MUST_CHECK __attribute__((warn_unused_result))

#define PAGE_SHIFT 12
#define PAGE_BYTES (1UL << PAGE_SHIFT)
#define HUGE_PAGE_BYTES (1UL << 21)

/* Guest addresses lie in [GUEST_FLOOR, GUEST_CEILING) on every platform. What is ours lies above. */
#define GUEST_FLOOR 0x10000UL
#define GUEST_CEILING 0x7fffe0000000UL

/* A guest address. A struct, so that *addr, addr + n and a cast to a pointer do not compile. */
typedef struct {
	uint64_t va;
} gaddr_t;

static inline gaddr_t gaddr(uint64_t va)
{
	return (gaddr_t){va};
}

/* May wrap: every copy checks its range. */
static inline gaddr_t gaddr_add(gaddr_t base, uint64_t bytes)
{
	return (gaddr_t){base.va + bytes};
}

/* A count of references. Only runtime/refcount.h changes one. */
typedef uint32_t refcount_t;

/* Nanoseconds. A deadline is a time on the monotonic clock. */
typedef int64_t ktime_t;
#define NO_DEADLINE INT64_MAX
#define NS_PER_US 1000L
#define NS_PER_MS 1000000L
#define NS_PER_SEC 1000000000L

/* Adds without overflow: a far time becomes NO_DEADLINE. */
static inline ktime_t ktime_add(ktime_t time, ktime_t duration)
{
	ktime_t sum;
	if (__builtin_add_overflow(time, duration, &sum))
		return duration > 0 ? NO_DEADLINE : INT64_MIN;
	return sum;
}

/* Results of an interrupted call, with Linux's meanings. The guest never sees them. */
#define ERESTARTSYS 512		  /* restart unless a handler without SA_RESTART runs */
#define ERESTARTNOINTR 513	  /* always restart */
#define ERESTARTNOHAND 514	  /* restart unless a handler runs */
#define ERESTART_RESTARTBLOCK 516 /* the same, through restart_syscall */

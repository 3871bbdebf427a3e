/*
 * host_syscall: makes a call on a host filesystem without holding up the kernel.
 *
 * Most such calls take a microsecond, and handing one to a worker takes thirty. Linux can say ahead only whether a
 * read would wait. So a call runs in place unless it is large, its filesystem is remote, or a call on that device
 * was slow a moment ago. A disk that turns slow thus holds the kernel up for one call, and not again until it has
 * been quick for a while.
 *
 * Ownership: the node's descriptor stays open during the call. The node and other arguments are the caller's to hold.
 * Sleeping:  any call may, unless it is made with HOST_WAIT_NEVER.
 */
#pragma once
#include <sys/syscall.h>

#include "fs/hostfs/node.h"

/* From this size, flushing or freeing a file's contents takes the host a while. */
#define LARGE_FILE_BYTES (16L << 20)

enum host_wait {
	HOST_WAIT_IF_SLOW,
	HOST_WAIT_ALWAYS,
	HOST_WAIT_NEVER, /* does not sleep, so the arguments may point into guest memory */
};

/* Returns the call's result, or a negative errno. */
long host_syscall(struct host_node *near, enum host_wait wait, long number, const long arguments[6]);

#define HOST_ARGUMENTS(a, b, c, d, e, f, ...) \
	((const long[]){(long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f)})
#define HOST_SYSCALL_AS(wait, near, name, ...) \
	host_syscall(near, wait, SYS_##name, HOST_ARGUMENTS(__VA_ARGS__, 0, 0, 0, 0, 0, 0))
#define HOST_SYSCALL(near, name, ...) HOST_SYSCALL_AS(HOST_WAIT_IF_SLOW, near, name, __VA_ARGS__)

/* For a call that frees or flushes the node's contents. */
static inline enum host_wait host_wait_for_contents(const struct host_node *node)
{
	return node->size >= LARGE_FILE_BYTES ? HOST_WAIT_ALWAYS : HOST_WAIT_IF_SLOW;
}

bool host_device_is_slow(dev_t device);
/* A filesystem on a network or in another program can hang without warning, so it always counts as slow. */
void host_device_identify(dev_t device, const struct statfs *filesystem);

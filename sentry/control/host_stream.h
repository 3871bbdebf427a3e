/*
 * endpoint: a non-blocking host descriptor that a fiber reads and writes as if it blocked.
 *
 * Ownership: it owns the descriptor from open on. Sleeping: reads and writes sleep, deaf to interrupts.
 */
#pragma once
#include "runtime/loop.h"
#include "runtime/wait.h"

struct endpoint {
	struct watch watch;
	struct waitq changes;
	bool broken; /* the other side has closed, so writes will fail */
	bool abandoned;
};

/* Closes fd on failure. Returns 0 or a negative errno. */
MUST_CHECK int endpoint_open(struct endpoint *endpoint, int fd);
void endpoint_close(struct endpoint *endpoint);
/* Makes reads and writes give -ECANCELED from now on, also those that are asleep. */
void endpoint_abandon(struct endpoint *endpoint);
/* Returns the count, 0 at the end, or a negative errno. */
MUST_CHECK ssize_t endpoint_read(struct endpoint *endpoint, void *bytes, size_t size);
/* Writes everything. Returns 0 or a negative errno. */
MUST_CHECK int endpoint_write(struct endpoint *endpoint, const void *bytes, size_t size);

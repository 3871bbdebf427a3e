/*
 * host_stream: a non-blocking host descriptor that a fiber reads and writes as if it blocked.
 *
 * Ownership: it owns the descriptor from open on. Sleeping: reads and writes sleep, deaf to interrupts.
 */
#pragma once
#include "runtime/loop.h"
#include "runtime/wait.h"

struct host_stream {
	struct watch watch;
	struct waitq changes;
	bool broken; /* the other side has closed, so writes will fail */
	bool abandoned;
};

/* Closes fd on failure. Returns 0 or a negative errno. */
MUST_CHECK int host_stream_open(struct host_stream *host_stream, int fd);
void host_stream_close(struct host_stream *host_stream);
/* Makes reads and writes give -ECANCELED from now on, also those that are asleep. */
void host_stream_abandon(struct host_stream *host_stream);
/* Returns the count, 0 at the end, or a negative errno. */
MUST_CHECK ssize_t host_stream_read(struct host_stream *host_stream, void *bytes, size_t size);
/* Writes everything. Returns 0 or a negative errno. */
MUST_CHECK int host_stream_write(struct host_stream *host_stream, const void *bytes, size_t size);

/*
 * save_stream: applies to a draft what a sentry says its root has become.
 *
 * Trust: the sentry may have been taken over. It can shape the new image, as its guest could, and nothing else.
 */
#pragma once
#include "host/image/draft.h"

struct save_source {
	/* Returns how many bytes it read; 0 at the end or after a failure. */
	size_t (*receive)(void *context, void *bytes, size_t size);
	void *context;
	uint64_t max_bytes; /* of the whole stream */
};

/* Returns false after setting the draft's problem. */
MUST_CHECK bool save_stream_apply(struct draft *draft, const struct save_source *source);

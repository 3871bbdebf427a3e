/*
 * multipart: reads multipart/form-data part by part, in constant memory.
 *
 * Errors are negative: the source's own, or EBADMSG. Trust: all of the input is hostile.
 */
#pragma once
#include <limits.h>

#include "host/cmd/serve/http/wire.h"

#define MULTIPART_MAX_BOUNDARY 70

struct multipart {
	/* Of the current part; empty if it has none. */
	char name[256], filename[PATH_MAX];

	struct source source;
	char delimiter[sizeof "\r\n--" + MULTIPART_MAX_BOUNDARY];
	size_t start, end;
	char buffer[64 * 1024];
};

/* Fails unless the Content-Type names a boundary. */
MUST_CHECK bool multipart_begin(struct multipart *form, const char *content_type, const struct source *source);
/* Skips to the next part. Returns 1, or 0 after the last. */
MUST_CHECK int multipart_next(struct multipart *form);
/* Returns a count, or 0 at the part's end. */
MUST_CHECK ssize_t multipart_read(struct multipart *form, void *bytes, size_t size);

/* excerpt: the start and the end of a stream of any length, as much as a model can take. A zeroed one is empty. */
#pragma once
#include <jansson.h>

#include "kernel/types.h"

#define EXCERPT_HALF (8 << 10)

struct excerpt {
	uint64_t size; /* of the whole */
	char start[EXCERPT_HALF];
	char end[EXCERPT_HALF]; /* a ring */
};

void excerpt_add(struct excerpt *excerpt, const char *bytes, size_t size);
/* A string that begins with the heading, and says what it leaves out. NULL without memory. */
json_t *excerpt_text(const struct excerpt *excerpt, const char *heading);

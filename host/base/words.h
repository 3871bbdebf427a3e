/* words: a growing list of strings that ends with NULL, as exec wants. A zeroed one is empty. It owns its strings. */
#pragma once
#include <string.h>

#include "host/base/problem.h"

struct words {
	char **all; /* NULL while empty */
	size_t count, capacity;
};

MUST_CHECK __attribute__((format(printf, 3, 4))) bool words_add(struct words *words, struct problem *problem,
								const char *format, ...);
void words_free(struct words *words);

static inline const char *words_last(const struct words *words)
{
	return words->all[words->count - 1];
}

static inline bool starts_with(const char *word, const char *prefix)
{
	return strncmp(word, prefix, strlen(prefix)) == 0;
}

/* Returns the word itself if it does not start so. */
static inline const char *skip_prefix(const char *word, const char *prefix)
{
	return starts_with(word, prefix) ? word + strlen(prefix) : word;
}

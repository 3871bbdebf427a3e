/*
 * text: a growing byte string, in memory from lib/heap.h. A zeroed one is empty.
 *
 * Failure is sticky: once memory runs out, appends do nothing and `failed` is set. Check it at the end.
 */
#pragma once
#include "kernel/types.h"

struct text {
	char *bytes; /* ends in a NUL that size does not count; NULL while empty */
	size_t size, capacity;
	bool failed;
};

/* Makes room for size more bytes and the NUL, which the caller then writes. */
bool text_reserve(struct text *text, size_t size);
void text_append(struct text *text, const void *bytes, size_t size);
__attribute__((format(printf, 2, 3))) void text_printf(struct text *text, const char *format, ...);
/* Appends bytes with C escapes for quotes, backslashes and all that is not printable ASCII. */
void text_append_escaped(struct text *text, const void *bytes, size_t size);
void text_free(struct text *text);
#define AUTO_TEXT __attribute__((cleanup(text_free)))

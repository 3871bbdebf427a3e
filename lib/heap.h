/*
 * heap: how lib/ gets memory. Each program supplies these: the sentry charges the sandbox (runtime/charge.c), and
 * the others call malloc (host/base/panic.c).
 */
#pragma once
#include "kernel/types.h"

/* These return NULL without memory, and do not zero new bytes. */
MUST_CHECK void *heap_alloc_raw(size_t size);
MUST_CHECK void *heap_resize(void *block, size_t size); /* keeps block on failure */
void heap_free(void *block);				/* accepts NULL */

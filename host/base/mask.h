/*
 * mask: keeps secrets out of what this process says: messages, the sentry's log and trace, and the report.
 *
 * Any run of six bytes that a secret has too, in either case, becomes stars, and so does a shorter secret, or the
 * start of one where a trace cuts a string short. Threads: any.
 */
#pragma once
#include "kernel/types.h"

/* The value is hidden for as long as the process lasts. Returns false without memory. */
MUST_CHECK bool mask_add(const char *value);
/* Valid UTF-8 stays valid. */
void mask_apply(char *text, size_t size);

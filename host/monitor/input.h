/*
 * input: offers the user's standard input to the guest, and takes from it only what the guest reads.
 *
 * A chunk is peeked at, sent, and consumed once the sentry says how much was read. What the guest leaves is there for
 * the next program, as in a `while read` loop. Only a device, which cannot be peeked at, loses a chunk.
 */
#pragma once
#include "host/base/events.h"

struct input;

/* Sets *sentry_end, for the caller to send and close. NULL with errno set on failure. */
MUST_CHECK struct input *input_create(struct events *events, int source, int *sentry_end);
/* These accept NULL. Settle once the sentry is gone: it consumes what the guest read last. */
bool input_is_open(const struct input *input);
void input_settle(struct input *input);
void input_destroy(struct input *input);

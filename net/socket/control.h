/*
 * control: control messages (cmsg) in the guest's layout, held in sentry memory.
 *
 * Trust: the bytes that are read may be anything. Sleeping: never.
 */
#pragma once
#include "lib/cursor.h"

struct control {
	uint8_t *bytes;
	size_t size, capacity;
	bool truncated; /* something did not fit */
};

struct control_item {
	int level, type;
	struct cursor data;
};

/* Reads the next message. Returns 1, 0 at the end, or -EINVAL for a length that does not fit. */
MUST_CHECK int control_next(struct cursor *rest, struct control_item *item);
/* Names a message that we do not act on in the report, and returns -EINVAL. */
MUST_CHECK int control_refuse(const struct control_item *item);
/* Appends a message, or as much of it as fits. */
void control_put(struct control *control, int level, int type, const void *data, size_t size);
void control_put_int(struct control *control, int level, int type, int value);

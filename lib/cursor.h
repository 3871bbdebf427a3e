/*
 * cursor: the one way to read hostile bytes, once they are in our own memory.
 *
 * Failure is sticky: after a short read every value is 0 and `bad` is set, so a parser reads straight
 * down and checks once before it uses a value. Make one read per statement: C does not order arguments.
 */
#pragma once
#include <endian.h>
#include <string.h>

#include "kernel/types.h"

struct cursor {
	const uint8_t *at;
	size_t left;
	bool bad;
};

static inline struct cursor cursor_over(const void *bytes, size_t size)
{
	return (struct cursor){.at = bytes, .left = size};
}

/* Splits off the next size bytes. If there are fewer, both cursors turn bad and empty. */
static inline struct cursor cursor_take(struct cursor *c, size_t size)
{
	if (c->bad || size > c->left)
		return *c = (struct cursor){.bad = true};
	struct cursor part = cursor_over(c->at, size);
	if (size)
		c->at += size;
	c->left -= size;
	return part;
}

static inline void cursor_copy(struct cursor *c, void *to, size_t size)
{
	struct cursor part = cursor_take(c, size);
	if (part.bad)
		memset(to, 0, size);
	else if (size)
		memcpy(to, part.at, size);
}

#define CURSOR_READER(name, type, convert) \
	static inline type name(struct cursor *c) \
	{ \
		type value; \
		cursor_copy(c, &value, sizeof value); \
		return convert(value); \
	}

CURSOR_READER(cursor_u8, uint8_t, (uint8_t))
CURSOR_READER(cursor_le16, uint16_t, le16toh)
CURSOR_READER(cursor_le32, uint32_t, le32toh)
CURSOR_READER(cursor_le64, uint64_t, le64toh)
CURSOR_READER(cursor_be16, uint16_t, be16toh)
CURSOR_READER(cursor_be32, uint32_t, be32toh)

/* utf8: finds the characters in bytes of any origin. Overlong forms and surrogates are malformed. */
#pragma once
#include "kernel/types.h"

static inline bool utf8_continues(char byte)
{
	return (byte & 0xc0) == 0x80;
}

/* The length that a character's first byte announces, if that is more than 1. */
static inline size_t utf8_announced(char byte)
{
	return __builtin_clz(~((uint32_t)(uint8_t)byte << 24));
}

/* The length of the first character, or 0 if it is malformed or cut short. size is not 0. */
static inline size_t utf8_decode(const char *bytes, size_t size, uint32_t *point)
{
	static const uint32_t lowest[] = {0, 0, 0x80, 0x800, 0x10000};
	size_t length = utf8_announced(bytes[0]);
	*point = bytes[0] & (0x7f >> length);
	if (!length)
		return 1;
	if (length < 2 || length > 4 || length > size)
		return 0;
	for (size_t i = 1; i < length; i++) {
		if (!utf8_continues(bytes[i]))
			return 0;
		*point = *point << 6 | (bytes[i] & 0x3f);
	}
	return *point >= lowest[length] && *point <= 0x10ffff && (*point < 0xd800 || *point > 0xdfff) ? length : 0;
}

/* How many bytes come before the first malformed one. */
static inline size_t utf8_valid_length(const char *bytes, size_t size)
{
	size_t at = 0;
	uint32_t point;
	for (size_t length; at < size && (length = utf8_decode(bytes + at, size - at, &point));)
		at += length;
	return at;
}

/* How many of the last bytes, up to 3, begin a character that is cut short. */
static inline size_t utf8_unfinished(const char *bytes, size_t size)
{
	for (size_t back = 1; back <= 3 && back <= size; back++) {
		size_t length = utf8_announced(bytes[size - back]);
		if (length != 1)
			return length > back && length <= 4 ? back : 0;
	}
	return 0;
}

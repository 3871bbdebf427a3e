#include "host/interpreter/utf8.h"

#include <stdlib.h>
#include <string.h>

#define REPLACEMENT "\xef\xbf\xbd"

static size_t leading_ones(uint8_t byte)
{
	return __builtin_clz(~((uint32_t)byte << 24));
}

/* 0 if it is malformed. */
static size_t character_length(const uint8_t *bytes, size_t size)
{
	static const uint32_t lowest[] = {0, 0, 0x80, 0x800, 0x10000};
	if (bytes[0] < 0x80)
		return 1;
	size_t length = leading_ones(bytes[0]);
	if (length < 2 || length > 4 || length > size)
		return 0;
	uint32_t point = bytes[0] & (0x7f >> length);
	for (size_t i = 1; i < length; i++) {
		if (leading_ones(bytes[i]) != 1)
			return 0;
		point = point << 6 | (bytes[i] & 0x3f);
	}
	return point >= lowest[length] && point <= 0x10ffff && (point < 0xd800 || point > 0xdfff) ? length : 0;
}

static size_t valid_length(const char *bytes, size_t size)
{
	size_t at = 0;
	for (size_t length; at < size && (length = character_length((const uint8_t *)bytes + at, size - at));)
		at += length;
	return at;
}

bool utf8_is_valid(const char *bytes, size_t size)
{
	return valid_length(bytes, size) == size;
}

json_t *utf8_to_json(const char *bytes, size_t size)
{
	if (utf8_is_valid(bytes, size))
		return json_stringn_nocheck(size ? bytes : "", size);
	char *mended = reallocarray(NULL, size, strlen(REPLACEMENT)), *end = mended;
	if (!mended)
		return NULL;
	for (size_t at = 0; at < size; at++) {
		size_t length = valid_length(bytes + at, size - at);
		end = mempcpy(end, bytes + at, length);
		at += length;
		if (at < size)
			end = mempcpy(end, REPLACEMENT, strlen(REPLACEMENT));
	}
	json_t *text = json_stringn_nocheck(mended, end - mended);
	free(mended);
	return text;
}

size_t utf8_unfinished(const char *bytes, size_t size)
{
	for (size_t back = 1; back <= 3 && back <= size; back++) {
		size_t ones = leading_ones(bytes[size - back]);
		if (ones != 1)
			return ones > back && ones <= 4 ? back : 0;
	}
	return 0;
}

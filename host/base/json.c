#include "host/base/json.h"

#include <stdlib.h>
#include <string.h>

#include "lib/utf8.h"

#define REPLACEMENT "\xef\xbf\xbd"

json_t *utf8_to_json(const char *bytes, size_t size)
{
	if (utf8_valid_length(bytes, size) == size)
		return json_stringn_nocheck(size ? bytes : "", size);
	char *mended = reallocarray(NULL, size, strlen(REPLACEMENT)), *end = mended;
	if (!mended)
		return NULL;
	for (size_t at = 0; at < size; at++) {
		size_t length = utf8_valid_length(bytes + at, size - at);
		end = mempcpy(end, bytes + at, length);
		at += length;
		if (at < size)
			end = mempcpy(end, REPLACEMENT, strlen(REPLACEMENT));
	}
	json_t *text = json_stringn_nocheck(mended, end - mended);
	free(mended);
	return text;
}

json_t *json_lossy(const char *text)
{
	return utf8_to_json(text, strlen(text));
}

/*
 * json: JSON strings from bytes of any origin. Each byte that is not part of a UTF-8 character becomes U+FFFD.
 *
 * They are NULL without memory. Threads: any.
 */
#pragma once
#include <jansson.h>

json_t *utf8_to_json(const char *bytes, size_t size);
json_t *json_lossy(const char *text);

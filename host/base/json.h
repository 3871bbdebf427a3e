/*
 * json: JSON strings. When one is made from bytes, each that is not part of a UTF-8 character becomes U+FFFD.
 *
 * They are NULL without memory. Threads: any.
 */
#pragma once
#include <jansson.h>

json_t *utf8_to_json(const char *bytes, size_t size);
json_t *json_lossy(const char *text);

/* The member's text, or NULL if it is no string. */
static inline const char *json_text_at(const json_t *object, const char *key)
{
	return json_string_value(json_object_get(object, key));
}

static inline const char *json_text_or_empty(const json_t *object, const char *key)
{
	return json_text_at(object, key) ?: "";
}

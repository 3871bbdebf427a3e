/* utf8: text from bytes of any origin. Threads: any. */
#pragma once
#include <jansson.h>

#include "kernel/types.h"

/* Each byte that is not part of a character becomes U+FFFD. NULL without memory. */
json_t *utf8_to_json(const char *bytes, size_t size);
bool utf8_is_valid(const char *bytes, size_t size);
/* How many of the last bytes, up to 3, begin a character that is cut short. */
size_t utf8_unfinished(const char *bytes, size_t size);

#include "host/base/mask.h"

#include <ctype.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "lib/text.h"
#include "lib/util.h"

#define CUT_MARK "\"..."

enum { RUN_BYTES = 6 };

struct hidden {
	struct hidden *next;
	size_t size;
	char lowered[];
};

static struct hidden *_Atomic all_hidden;

static void lower(char *to, const char *from, size_t size)
{
	for (size_t i = 0; i < size; i++)
		to[i] = (char)tolower((unsigned char)from[i]);
}

static bool add(const char *bytes, size_t size)
{
	struct hidden *hidden = malloc(sizeof *hidden + size);
	if (!hidden)
		return false;
	hidden->size = size;
	lower(hidden->lowered, bytes, size);
	hidden->next = all_hidden;
	while (!atomic_compare_exchange_weak(&all_hidden, &hidden->next, hidden))
		continue;
	return true;
}

bool mask_add(const char *value)
{
	size_t size = strlen(value);
	AUTO_TEXT struct text traced = {0};
	text_append_escaped(&traced, value, size);
	return !size || (!traced.failed && add(value, size) && (traced.size == size || add(traced.bytes, traced.size)));
}

/* How many bytes at the start of text give part of the secret away. */
static size_t match(const struct hidden *hidden, const char *text, size_t size)
{
	char run[RUN_BYTES] = "";
	size_t length = MIN(hidden->size, sizeof run);
	lower(run, text, MIN(size, length));
	if (size >= length && memmem(hidden->lowered, hidden->size, run, length))
		return length;
	for (size_t same = 1; same < length && same + strlen(CUT_MARK) <= size; same++) {
		if (run[same - 1] != hidden->lowered[same - 1])
			break;
		if (memcmp(text + same, CUT_MARK, strlen(CUT_MARK)) == 0)
			return same;
	}
	return 0;
}

static bool continues_character(char byte)
{
	return (byte & 0xc0) == 0x80;
}

/* A byte is replaced only once every run that starts with it has been looked at. */
void mask_apply(char *text, size_t size)
{
	const struct hidden *first = all_hidden;
	size_t hide_until = 0, character = 0;
	for (size_t at = 0; first && at < size; at++) {
		character = continues_character(text[at]) ? character : at;
		for (const struct hidden *hidden = first; hidden; hidden = hidden->next) {
			size_t length = match(hidden, text + at, size - at);
			hide_until = length ? MAX(hide_until, at + length) : hide_until;
		}
		if (character < hide_until)
			memset(text + character, '*', at + 1 - character);
	}
}

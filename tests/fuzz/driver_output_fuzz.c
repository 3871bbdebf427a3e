/*
 * What a context's driver prints, whole and in pieces. Every event must be sound, and the pieces must not matter.
 *
 * Covers: host/interpreter/scanner.c host/base/json.c host/cmd/mcp/excerpt.c
 * Options: -max_len=1024
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "host/cmd/mcp/excerpt.h"
#include "host/interpreter/scanner.h"
#include "lib/util.h"
#include "tests/fuzz/fuzz.h"

#define TOKEN "0123456789abcdef"

static void check_round_trip(const json_t *value)
{
	char *line = json_dumps(value, JSON_ENCODE_ANY);
	FUZZ_CHECK(line && !strchr(line, '\n'));
	json_auto_t *again = json_loads(line, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
	FUZZ_CHECK(json_equal(value, again));
	free(line);
}

static void write_down(json_t *event, void *transcript)
{
	check_round_trip(event);
	const char *type = json_string_value(json_object_get(event, "type"));
	const json_t *text = json_object_get(event, "text");
	if (strcmp(type, "error") == 0)
		FUZZ_CHECK(json_unpack_ex(event, NULL, JSON_VALIDATE_ONLY, "{ss ss ss ss !}", "type", "name", "value",
					  "traceback") == 0);
	if (strcmp(type, "stdout") == 0)
		fwrite(json_string_value(text), 1, json_string_length(text), transcript);
	else
		json_dumpf(event, transcript, 0);
}

/* Chance would seldom spell a note. Byte 1, a letter and a size stand for its header, and byte 2 for its token. */
static char *expand(const uint8_t *data, size_t count, size_t *size)
{
	char *bytes;
	FILE *to = open_memstream(&bytes, size);
	for (size_t i = 0; i < count; i++) {
		if (data[i] == 1 && count - i > 2) {
			fprintf(to, "\xff" TOKEN "%c%04d", data[i + 1], data[i + 2] % 16);
			i += 2;
		} else {
			fputs(data[i] == 2 ? "\xff" TOKEN : "", to);
			fwrite(&data[i], 1, data[i] != 2, to);
		}
	}
	fclose(to);
	return bytes;
}

static char *transcribe(const char *bytes, size_t size, size_t piece, size_t *transcript_size)
{
	char *transcript;
	FILE *to = open_memstream(&transcript, transcript_size);
	struct scanner scanner = {"stdout", TOKEN, write_down, to};
	for (size_t at = 0; at < size; at += piece)
		scanner_feed(&scanner, bytes + at, MIN(piece, size - at));
	scanner_flush(&scanner);
	scanner_free(&scanner);
	fclose(to);
	return transcript;
}

static void check_excerpt(const char *bytes, size_t size, unsigned times)
{
	struct excerpt excerpt = {0};
	while (times--)
		excerpt_add(&excerpt, bytes, size);
	json_auto_t *text = excerpt_text(&excerpt, "");
	check_round_trip(text);
	FUZZ_CHECK(json_string_length(text) < 3 * sizeof excerpt);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t count)
{
	if (!count)
		return 0;
	size_t size, whole_size, pieces_size;
	char *bytes = expand(data + 1, count - 1, &size);
	char *whole = transcribe(bytes, size, size, &whole_size);
	char *pieces = transcribe(bytes, size, 1 + data[0] % 32, &pieces_size);
	FUZZ_CHECK(whole_size == pieces_size && memcmp(whole, pieces, whole_size) == 0);
	check_excerpt(bytes, size, data[0] == UINT8_MAX ? 256 : 1);
	free(pieces);
	free(whole);
	free(bytes);
	return 0;
}

/*
 * Reads a form twice, in pieces of different sizes, and expects the same parts. The first line is the Content-Type.
 *
 * Covers: host/cmd/serve/http/multipart.c
 * Options: -max_len=4096
 */
#include <stdio.h>
#include <stdlib.h>

#include "host/cmd/serve/http/multipart.h"
#include "lib/cursor.h"
#include "lib/util.h"
#include "tests/fuzz/fuzz.h"

struct pieces {
	struct cursor rest;
	size_t most;
};

static ssize_t read_piece(void *context, void *bytes, size_t size)
{
	struct pieces *pieces = context;
	size = MIN(MIN(size, pieces->most), pieces->rest.left);
	cursor_copy(&pieces->rest, bytes, size);
	return (ssize_t)size;
}

static char *transcribe(const char *type, struct pieces pieces, size_t *size)
{
	static struct multipart form;
	char *text, bytes[100];
	FILE *out = open_memstream(&text, size);
	ssize_t result = multipart_begin(&form, type, &(struct source){read_piece, &pieces}) ? 0 : -EBADMSG;
	while (result >= 0 && (result = multipart_next(&form)) > 0) {
		fprintf(out, "[%s|%s]", form.name, form.filename);
		while ((result = multipart_read(&form, bytes, sizeof bytes)) > 0)
			fwrite(bytes, 1, result, out);
	}
	fprintf(out, "%zd", result);
	fclose(out);
	return text;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	const uint8_t *line_end = size ? memchr(data, '\n', size) : NULL;
	if (!line_end)
		return 0;
	char *type = strndup((const char *)data, line_end - data);
	struct cursor body = cursor_over(line_end + 1, size - (line_end + 1 - data));
	size_t whole_size, split_size;
	char *whole = transcribe(type, (struct pieces){body, SIZE_MAX}, &whole_size);
	char *split = transcribe(type, (struct pieces){body, 1 + size % 7}, &split_size);
	FUZZ_CHECK(whole_size == split_size && memcmp(whole, split, whole_size) == 0);
	free(whole);
	free(split);
	free(type);
	return 0;
}

/*
 * The service's small parsers, each given the same input: RPC frames, a guest's response head, and encoded text.
 *
 * Covers: host/cmd/serve/http/wire.c
 * Options: -max_len=4096
 */
#include <jansson.h>
#include <stdlib.h>

#include "host/base/json.h"
#include "host/cmd/serve/http/wire.h"
#include "lib/cursor.h"
#include "lib/util.h"
#include "tests/fuzz/fuzz.h"

#define MAX_FRAME 3000

static ssize_t read_piece(void *rest, void *bytes, size_t size)
{
	size = MIN(MIN(size, 700), ((struct cursor *)rest)->left);
	cursor_copy(rest, bytes, size);
	return (ssize_t)size;
}

static void check_frames(const uint8_t *data, size_t size)
{
	struct cursor rest = cursor_over(data, size);
	for (ssize_t count = 0; count >= 0;) {
		char *bytes, head[FRAME_HEAD_BYTES];
		count = read_frame(&(struct source){read_piece, &rest}, MAX_FRAME, &bytes);
		if (count > 0) {
			write_frame_head(head, 0, count);
			FUZZ_CHECK(count <= MAX_FRAME && memcmp(bytes, rest.at - count, count) == 0);
			FUZZ_CHECK(memcmp(head, rest.at - count - sizeof head, sizeof head) == 0);
		}
		free(bytes);
	}
}

static void check_response_head(const uint8_t *data, size_t size)
{
	struct response_head head, again;
	if (!size || parse_response_head((const char *)data, size, &head) < 0)
		return;
	FUZZ_CHECK(head.taken <= size && head.status >= 100 && head.status <= 999);
	FUZZ_CHECK(head.status < 200 || strstr(head.text, "\r\nConnection: close\r\n\r\n"));
	FUZZ_CHECK(parse_response_head(head.text, head.size, &again) == 0);
	FUZZ_CHECK(again.taken == head.size && strcmp(again.text, head.text) == 0);
	free(head.text);
	free(again.text);
}

static void check_base64(const uint8_t *data, size_t size)
{
	size_t decoded_size;
	char *text = calloc(size / 3 + 2, 4);
	encode_base64(text, data, size);
	char *decoded = decode_base64(text, &decoded_size);
	FUZZ_CHECK(decoded && decoded_size == size && (!size || memcmp(decoded, data, size) == 0));
	free(decoded);
	free(text);
}

static void check_text(char *text)
{
	char id[25];
	uint16_t port;
	uint64_t number;
	json_auto_t *before = json_string(text), *mended = json_lossy(text),
		    *after = json_string(json_string_value(mended));
	FUZZ_CHECK(after && (!before || strcmp(text, json_string_value(mended)) == 0));
	free(decode_base64(text, &(size_t){0}));
	FUZZ_CHECK(!parse_sandbox_host(text, &port, id, sizeof id) || (port && strstr(text, id)));
	FUZZ_CHECK(!parse_digits(text, 1000, &number) || number <= 1000);
	struct head_check check = head_check_begin("GET", text, "HTTP/1.1");
	head_check_add(&check, text, text);
	FUZZ_CHECK(check.is_ambiguous || !strpbrk(text, "\r\n :"));
	size_t length = strlen(text);
	FUZZ_CHECK(!decode_percents(text) || strlen(text) <= length);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char *text = strndup(size ? (const char *)data : "", size);
	FUZZ_CHECK(is_modest_json((const char *)data, size) || size > 32);
	check_frames(data, size);
	check_response_head(data, size);
	check_base64(data, size);
	check_text(text);
	free(text);
	return 0;
}

#include "host/interpreter/scanner.h"

#include <stdlib.h>
#include <string.h>

#include "host/base/json.h"
#include "lib/utf8.h"
#include "lib/util.h"

#define NOTE_START '\xff'
#define LETTER_AT (1 + TOKEN_LENGTH)
#define HEADER_SIZE (LETTER_AT + 1 + 4)
/* Parsed JSON can take a hundred times its size. */
#define MAX_JSON_BYTES (256 << 10)
#define TOO_LARGE "glovebox: a part of a result was too large, and is left out\n"

static const struct field {
	const char *name;
	enum { AS_TEXT, AS_BASE64, AS_JSON } form;
	bool is_of_error;
} fields[] = {
	{"text"},
	{"html"},
	{"markdown"},
	{"svg"},
	{"latex"},
	{"javascript"},
	{"png", AS_BASE64},
	{"jpeg", AS_BASE64},
	{"pdf", AS_BASE64},
	{"json", AS_JSON},
	{"name", AS_TEXT, true},
	{"value", AS_TEXT, true},
	{"traceback", AS_TEXT, true},
};

static void emit(struct scanner *scanner, json_t *event)
{
	if (event)
		scanner->emit(event, scanner->argument);
	json_decref(event);
}

static void emit_text(struct scanner *scanner, const char *type, const char *bytes, size_t size)
{
	if (size)
		emit(scanner, json_pack("{ss so}", "type", type, "text", utf8_to_json(bytes, size)));
}

static bool is_base64(const char *text, size_t size)
{
	static const char digits[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
	size_t length = strspn(text, digits), padding = strspn(text + length, "=");
	return length && length + padding == size && padding <= 2 && size % 4 == 0;
}

static void drop_field(struct scanner *scanner)
{
	free(scanner->content);
	scanner->content = NULL;
	scanner->content_size = scanner->content_capacity = 0;
	scanner->field = NULL;
}

static void end_field(struct scanner *scanner)
{
	const struct field *field = scanner->field;
	const char *content = scanner->content ?: "";
	size_t size = scanner->content_size;
	if (field && (field->form != AS_BASE64 || is_base64(content, size))) {
		scanner->record = scanner->record ?: json_object();
		json_object_set_new(scanner->record, field->name,
				    field->form == AS_JSON ? json_loadb(content, size, JSON_DECODE_ANY, NULL)
							   : utf8_to_json(content, size));
	}
	drop_field(scanner);
}

static void begin_field(struct scanner *scanner, const char *name, size_t size)
{
	end_field(scanner);
	for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
		if (strlen(fields[i].name) == size && memcmp(fields[i].name, name, size) == 0)
			scanner->field = &fields[i];
}

static bool make_room(struct scanner *scanner, size_t size)
{
	size_t needed = scanner->content_size + size;
	if (size > MAX_RECORD_BYTES - scanner->record_size ||
	    (scanner->field->form == AS_JSON && needed > MAX_JSON_BYTES) ||
	    (scanner->may_hold && !scanner->may_hold(scanner->record_size + size, scanner->argument)))
		return false;
	if (needed < scanner->content_capacity)
		return true;
	char *content = realloc(scanner->content, 2 * needed + 1);
	if (content) {
		scanner->content = content;
		scanner->content_capacity = 2 * needed + 1;
	}
	return content;
}

static void add_to_field(struct scanner *scanner, const char *bytes, size_t size)
{
	if (!scanner->field)
		return;
	if (!make_room(scanner, size)) {
		scanner->has_overflowed = true;
		scanner->record_size -= scanner->content_size;
		drop_field(scanner);
		return;
	}
	*(char *)mempcpy(scanner->content + scanner->content_size, bytes, size) = '\0';
	scanner->content_size += size;
	scanner->record_size += size;
}

void scanner_free(struct scanner *scanner)
{
	drop_field(scanner);
	json_decref(scanner->record);
	scanner->record = NULL;
	scanner->record_size = 0;
	scanner->has_overflowed = false;
}

static void end_record(struct scanner *scanner, char letter)
{
	end_field(scanner);
	bool is_error = letter == 'X';
	json_t *event =
		is_error ? json_pack("{ss ss ss ss}", "type", "error", "name", "Error", "value", "", "traceback", "")
			 : json_pack("{ss sb}", "type", "result", "is_main_result", letter == 'V');
	for (size_t i = 0; i < ARRAY_SIZE(fields); i++)
		if (fields[i].is_of_error == is_error)
			json_object_set(event, fields[i].name, json_object_get(scanner->record, fields[i].name));
	if (scanner->has_overflowed)
		emit_text(scanner, "stderr", TOO_LARGE, strlen(TOO_LARGE));
	scanner_free(scanner);
	emit(scanner, event);
}

static void take_note(struct scanner *scanner, char letter, const char *payload, size_t size)
{
	if (letter == 'B')
		scanner->has_begun = true;
	else if (letter == 'E')
		scanner->has_ended = true;
	else if (letter == 'N' || scanner->ignores_records)
		scanner_free(scanner);
	else if (letter == 'F')
		begin_field(scanner, payload, size);
	else if (letter == 'A')
		add_to_field(scanner, payload, size);
	else if (letter == 'R' || letter == 'V' || letter == 'X')
		end_record(scanner, letter);
}

/* The size of the note at bytes, which is more than `size` if it is too early to tell; 0 if there is none. */
static size_t measure_note(const struct scanner *scanner, const char *bytes, size_t size)
{
	if (memcmp(bytes + 1, scanner->token, MIN(size - 1, TOKEN_LENGTH)) != 0)
		return 0;
	if (size < HEADER_SIZE)
		return HEADER_SIZE;
	size_t payload = 0;
	for (size_t i = LETTER_AT + 1; i < HEADER_SIZE; i++) {
		if (bytes[i] < '0' || bytes[i] > '9')
			return 0;
		payload = 10 * payload + (bytes[i] - '0');
	}
	return HEADER_SIZE + payload;
}

/* Returns where the bytes begin that must wait for more. */
static const char *scan(struct scanner *scanner)
{
	const char *text = scanner->buffer, *end = text + scanner->held;
	for (const char *at = text; (at = memchr(at, NOTE_START, end - at));) {
		size_t size = measure_note(scanner, at, end - at);
		if (!size) {
			at++;
			continue;
		}
		emit_text(scanner, scanner->type, text, at - text);
		if (size > end - at)
			return at;
		take_note(scanner, at[LETTER_AT], at + HEADER_SIZE, size - HEADER_SIZE);
		text = at += size;
	}
	end -= utf8_unfinished(text, end - text);
	emit_text(scanner, scanner->type, text, end - text);
	return end;
}

void scanner_feed(struct scanner *scanner, const char *bytes, size_t size)
{
	while (size) {
		size_t part = MIN(size, sizeof scanner->buffer - scanner->held);
		memcpy(scanner->buffer + scanner->held, bytes, part);
		scanner->held += part;
		bytes += part;
		size -= part;
		const char *rest = scan(scanner);
		scanner->held -= rest - scanner->buffer;
		memmove(scanner->buffer, rest, scanner->held);
	}
}

void scanner_flush(struct scanner *scanner)
{
	emit_text(scanner, scanner->type, scanner->buffer, scanner->held);
	scanner->held = 0;
}

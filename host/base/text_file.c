#include "host/base/text_file.h"

#include <string.h>

#include "lib/cursor.h"

static bool starts_with(const struct text *text, const char *mark)
{
	return text->size >= strlen(mark) && memcmp(text->bytes, mark, strlen(mark)) == 0;
}

static void append_utf8(struct text *text, uint32_t point)
{
	static const uint8_t leads[] = {0, 0, 0xc0, 0xe0, 0xf0};
	size_t size = 1 + (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
	uint8_t bytes[4];
	for (size_t i = size - 1; i > 0; i--, point >>= 6)
		bytes[i] = 0x80 | (point & 0x3f);
	bytes[0] = leads[size] | point;
	text_append(text, bytes, size);
}

static void convert_utf16(struct text *text, uint16_t (*next_unit)(struct cursor *))
{
	struct text converted = {0};
	for (struct cursor units = cursor_over(text->bytes, text->size); units.left >= 2;) {
		uint32_t point = next_unit(&units);
		struct cursor ahead = units;
		uint32_t low = next_unit(&ahead);
		if ((point & 0xfc00) == 0xd800 && (low & 0xfc00) == 0xdc00) {
			point = 0x10000 + ((point & 0x3ff) << 10 | (low & 0x3ff));
			units = ahead;
		}
		append_utf8(&converted, point);
	}
	text_free(text);
	*text = converted;
}

static bool drop_mark(struct text *text)
{
	static const char mark[] = "\xef\xbb\xbf";
	if (starts_with(text, "\xff\xfe"))
		convert_utf16(text, cursor_le16);
	else if (starts_with(text, "\xfe\xff"))
		convert_utf16(text, cursor_be16);
	if (!starts_with(text, mark))
		return false;
	text->size -= strlen(mark);
	memmove(text->bytes, text->bytes + strlen(mark), text->size + 1);
	return true;
}

/* The first line decides, unless a good part of the others disagree, as after two editors worked on one file. */
static bool has_crlf_lines(const struct text *text)
{
	size_t lines = 0, crlf_lines = 0;
	for (size_t i = 0; i < text->size; i++) {
		if (text->bytes[i] != '\n')
			continue;
		lines++;
		crlf_lines += i && text->bytes[i - 1] == '\r';
		if (lines == 1 && crlf_lines)
			return true;
	}
	return crlf_lines && 3 * crlf_lines >= lines;
}

static bool convert_line_ends(struct text *text)
{
	bool only_cr = !memchr(text->bytes, '\n', text->size) && memchr(text->bytes, '\r', text->size);
	if (!only_cr && !has_crlf_lines(text))
		return false;
	size_t size = 0;
	for (size_t i = 0; i < text->size; i++) {
		char byte = text->bytes[i];
		if (byte == '\r' && only_cr)
			text->bytes[size++] = '\n';
		else if (byte != '\r' || (i + 1 < text->size && text->bytes[i + 1] != '\n'))
			text->bytes[size++] = byte;
	}
	text->size = size;
	text->bytes[size] = '\0';
	return true;
}

bool text_file_clean(struct text *text)
{
	bool had_mark = drop_mark(text);
	return (text->size && convert_line_ends(text)) || had_mark;
}

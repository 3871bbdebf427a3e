#include "lib/text.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "lib/heap.h"
#include "lib/util.h"

bool text_reserve(struct text *text, size_t size)
{
	if (text->failed || size < text->capacity - text->size)
		return !text->failed;
	size_t capacity = MAX(2 * text->capacity, text->size + size + 128);
	char *bytes = size < SIZE_MAX / 4 ? heap_resize(text->bytes, capacity) : NULL;
	text->failed = !bytes;
	if (bytes) {
		text->bytes = bytes;
		text->capacity = capacity;
	}
	return bytes;
}

void text_append(struct text *text, const void *bytes, size_t size)
{
	if (!text_reserve(text, size))
		return;
	if (size)
		memcpy(text->bytes + text->size, bytes, size);
	text->size += size;
	text->bytes[text->size] = '\0';
}

void text_printf(struct text *text, const char *format, ...)
{
	for (size_t needed = 0; text_reserve(text, needed);) {
		size_t room = text->capacity - text->size;
		va_list arguments;
		va_start(arguments, format);
		needed = vsnprintf(text->bytes + text->size, room, format, arguments);
		va_end(arguments);
		if (needed < room) {
			text->size += needed;
			return;
		}
		text->bytes[text->size] = '\0';
	}
}

void text_append_escaped(struct text *text, const void *bytes, size_t size)
{
	static const char special[] = "\"\\\n\r\t", letters[] = "\"\\nrt";
	for (size_t i = 0; i < size; i++) {
		uint8_t byte = ((const uint8_t *)bytes)[i];
		const char *found = byte ? strchr(special, byte) : NULL;
		if (found)
			text_printf(text, "\\%c", letters[found - special]);
		else if (byte < ' ' || byte > '~')
			text_printf(text, "\\x%02x", byte);
		else
			text_append(text, &byte, 1);
	}
}

void text_free(struct text *text)
{
	heap_free(text->bytes);
	*text = (struct text){0};
}

#include "host/cmd/serve/http/multipart.h"

#include <stdio.h>
#include <string.h>

#include "lib/util.h"

#define MAX_HEADERS 32

/* Browsers and fetch write these three in percents and leave backslashes alone; Python's clients double those. */
static char take_quoted_character(const char **at)
{
	static const char *const escapes[] = {"\"%22", "\n%0A", "\r%0D", "\\\\\\", "\"\\\""};
	for (size_t i = 0; i < ARRAY_SIZE(escapes); i++) {
		size_t length = strlen(escapes[i] + 1);
		if (strncmp(*at, escapes[i] + 1, length) == 0) {
			*at += length;
			return escapes[i][0];
		}
	}
	return *(*at)++;
}

/* Copies the value of `; name=value` or `; name="value"`, or leaves it empty. False if malformed or too long. */
static bool find_parameter(const char *header, const char *name, char *value, size_t capacity)
{
	*value = '\0';
	for (const char *at = strchr(header, ';'); at; at = strchr(at, ';')) {
		at += 1 + strspn(at + 1, " \t");
		size_t length = strcspn(at, "=;"), size = 0;
		bool is_wanted = length == strlen(name) && strncasecmp(at, name, length) == 0;
		at += length + (at[length] == '=');
		bool is_quoted = *at == '"';
		for (at += is_quoted; *at && !strchr(is_quoted ? "\"" : "; \t", *at); size++) {
			char character = (char)(is_quoted ? take_quoted_character(&at) : *at++);
			if (is_wanted && size + 1 >= capacity)
				return false;
			if (is_wanted)
				memcpy(value + size, (char[]){character, '\0'}, 2);
		}
		if (is_quoted && !*at)
			return false;
		if (is_wanted)
			break;
	}
	return true;
}

bool multipart_begin(struct multipart *form, const char *content_type, const struct source *source)
{
	char boundary[MULTIPART_MAX_BOUNDARY + 1];
	if (!find_parameter(content_type, "boundary", boundary, sizeof boundary) || !*boundary)
		return false;
	snprintf(form->delimiter, sizeof form->delimiter, "\r\n--%s", boundary);
	form->source = *source;
	/* So that the first boundary looks like the others. */
	form->start = 0;
	form->end = stpcpy(form->buffer, "\r\n") - form->buffer;
	return true;
}

static int fill(struct multipart *form)
{
	memmove(form->buffer, form->buffer + form->start, form->end - form->start);
	form->end -= form->start;
	form->start = 0;
	if (form->end == sizeof form->buffer)
		return -EBADMSG;
	ssize_t count =
		form->source.read(form->source.context, form->buffer + form->end, sizeof form->buffer - form->end);
	if (count <= 0)
		return count ? (int)count : -EBADMSG;
	form->end += count;
	return 0;
}

/* How many buffered bytes surely belong to the part. 0 when the delimiter is next. */
static ssize_t await_contents(struct multipart *form)
{
	size_t length = strlen(form->delimiter);
	for (;;) {
		const char *first = form->buffer + form->start;
		size_t size = form->end - form->start;
		const char *found = memmem(first, size, form->delimiter, length);
		if (found)
			return found - first;
		if (size >= length)
			return (ssize_t)(size - length + 1);
		int result = fill(form);
		if (result < 0)
			return result;
	}
}

ssize_t multipart_read(struct multipart *form, void *bytes, size_t size)
{
	ssize_t count = await_contents(form);
	if (count <= 0)
		return count;
	size = MIN(size, count);
	memcpy(bytes, form->buffer + form->start, size);
	form->start += size;
	return (ssize_t)size;
}

/* The line lasts until the next read. */
static int take_line(struct multipart *form, const char **line)
{
	char *end;
	while (!(end = memmem(form->buffer + form->start, form->end - form->start, "\r\n", 2))) {
		int result = fill(form);
		if (result < 0)
			return result;
	}
	*end = '\0';
	*line = form->buffer + form->start;
	form->start = end + 2 - form->buffer;
	return strlen(*line) == end - *line ? 0 : -EBADMSG;
}

static int take_headers(struct multipart *form)
{
	static const char disposition[] = "Content-Disposition:";
	const char *line = "";
	int result = take_line(form, &line);
	if (result < 0 || line[strspn(line, " \t")])
		return result ?: -EBADMSG;
	form->name[0] = form->filename[0] = '\0';
	for (unsigned count = 0; count <= MAX_HEADERS; count++) {
		result = take_line(form, &line);
		if (result < 0 || !*line)
			return result ?: 1;
		if (strncasecmp(line, disposition, strlen(disposition)) == 0 &&
		    (!find_parameter(line, "name", form->name, sizeof form->name) ||
		     !find_parameter(line, "filename", form->filename, sizeof form->filename)))
			break;
	}
	return -EBADMSG;
}

int multipart_next(struct multipart *form)
{
	ssize_t result;
	while ((result = await_contents(form)) > 0)
		form->start += result;
	if (!result)
		form->start += strlen(form->delimiter);
	while (!result && form->end - form->start < 2)
		result = fill(form);
	if (result < 0 || memcmp(form->buffer + form->start, "--", 2) == 0)
		return (int)result;
	return take_headers(form);
}

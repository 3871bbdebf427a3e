#include "host/cmd/serve/http/wire.h"

#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>

#include "lib/cursor.h"
#include "lib/util.h"

#define DIGITS "0123456789"
#define LETTERS "abcdefghijklmnopqrstuvwxyz"
#define TOKEN_CHARACTERS DIGITS LETTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZ!#$%&'*+-.^_`|~"

ssize_t read_up_to(const struct source *source, size_t most, char **bytes)
{
	size_t size = 0, capacity = 0;
	for (*bytes = NULL; size < most;) {
		if (size == capacity) {
			capacity = MIN(MAX(2 * capacity, 1024), most);
			char *larger = realloc(*bytes, capacity);
			if (!larger)
				return -ENOMEM;
			*bytes = larger;
		}
		ssize_t count = source->read(source->context, *bytes + size, capacity - size);
		if (count <= 0)
			return count ?: (ssize_t)size;
		size += count;
	}
	return (ssize_t)size;
}

ssize_t read_frame(const struct source *source, size_t most, char **bytes)
{
	ssize_t count = read_up_to(source, FRAME_HEAD_BYTES, bytes);
	if (count <= 0)
		return count ?: -ENODATA;
	struct cursor head = cursor_over(*bytes, count);
	uint8_t flags = cursor_u8(&head);
	uint32_t size = cursor_be32(&head);
	if (head.bad || flags)
		return -EBADMSG;
	if (size > most)
		return -EFBIG;
	free(*bytes);
	count = read_up_to(source, size, bytes);
	return count < 0 || count == size ? count : -EBADMSG;
}

void write_frame_head(char *head, uint8_t flags, uint32_t size)
{
	head[0] = (char)flags;
	memcpy(head + 1, &(uint32_t){htobe32(size)}, sizeof size);
}

bool is_modest_json(const char *bytes, size_t size)
{
	static const size_t max_values = 65536, max_depth = 32;
	size_t values = 0, depth = 0;
	bool is_in_string = false;
	for (size_t i = 0; i < size && values <= max_values && depth <= max_depth; i++) {
		if (bytes[i] == '"') {
			is_in_string = !is_in_string;
		} else if (is_in_string) {
			i += bytes[i] == '\\';
		} else {
			bool opens = bytes[i] == '[' || bytes[i] == '{';
			values += opens || bytes[i] == ',';
			depth += opens;
			depth -= depth && (bytes[i] == ']' || bytes[i] == '}');
		}
	}
	return values <= max_values && depth <= max_depth;
}

bool parse_digits(const char *text, uint64_t most, uint64_t *value)
{
	static const size_t max_digits = 19;
	if (!text || !*text || text[strspn(text, DIGITS)] || strlen(text) > max_digits)
		return false;
	*value = strtoull(text, NULL, 10);
	return *value <= most;
}

char *decode_base64(const char *text, size_t *size)
{
	if (!text)
		return NULL;
	size_t length = strlen(text);
	while (length && text[length - 1] == '=')
		length--;
	int variant = strpbrk(text, "-_") ? sodium_base64_VARIANT_URLSAFE_NO_PADDING
					  : sodium_base64_VARIANT_ORIGINAL_NO_PADDING;
	unsigned char *bytes = malloc(length + 1);
	if (!bytes || sodium_base642bin(bytes, length, text, length, NULL, size, NULL, variant) < 0) {
		free(bytes);
		return NULL;
	}
	bytes[*size] = '\0';
	return (char *)bytes;
}

size_t encode_base64(char *text, const unsigned char *bytes, size_t size)
{
	static const char alphabet[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZ" LETTERS DIGITS "+/";
	size_t length = 0;
	for (size_t i = 0; i < size; i += 3) {
		uint32_t group =
			bytes[i] << 16 | (i + 1 < size ? bytes[i + 1] << 8 : 0) | (i + 2 < size ? bytes[i + 2] : 0);
		for (int shift = 18; shift >= 0; shift -= 6)
			text[length++] = alphabet[group >> shift & 63];
	}
	size_t padding = (3 - size % 3) % 3;
	memset(text + length - padding, '=', padding);
	return length;
}

bool decode_percents(char *text)
{
	char *to = text;
	for (; text && *text; to++) {
		unsigned char byte = *text++;
		if (byte == '%' && text[0] && sodium_hex2bin(&byte, 1, text, 2, NULL, NULL, NULL) == 0)
			text += 2;
		else
			byte = text[-1];
		if (!byte)
			return false;
		*to = (char)byte;
	}
	if (to)
		*to = '\0';
	return to;
}

bool parse_sandbox_host(const char *host, uint16_t *port, char *id, size_t id_size)
{
	size_t digits = host ? strspn(host, DIGITS) : 0;
	if (!digits || digits > strlen("65535") || host[digits] != '-')
		return false;
	unsigned long number = strtoul(host, NULL, 10);
	const char *name = host + digits + 1;
	size_t length = strspn(name, DIGITS LETTERS);
	if (!number || number > UINT16_MAX || !length || length >= id_size || name[length] != '.')
		return false;
	*port = number;
	*(char *)mempcpy(id, name, length) = '\0';
	return true;
}

static bool has_control_characters(const char *line)
{
	for (; *line; line++)
		if (((unsigned char)*line < ' ' && *line != '\t') || *line == 0x7f)
			return true;
	return false;
}

static bool is_token(const char *text)
{
	return *text && !text[strspn(text, TOKEN_CHARACTERS)];
}

struct head_check head_check_begin(const char *method, const char *target, const char *version)
{
	return (struct head_check){!is_token(method) || has_control_characters(target) || strpbrk(target, " \t"),
				   .knows_chunks = strcmp(version, "HTTP/1.0") != 0};
}

void head_check_add(struct head_check *check, const char *name, const char *value)
{
	bool is_encoding = strcasecmp(name, "Transfer-Encoding") == 0;
	bool gives_length = is_encoding || strcasecmp(name, "Content-Length") == 0;
	check->is_ambiguous |= !is_token(name) || has_control_characters(value) ||
			       (gives_length && check->has_length) ||
			       (is_encoding && (!check->knows_chunks || strcasecmp(value, "chunked") != 0));
	check->has_length |= gives_length;
}

static unsigned parse_status_line(const char *line)
{
	if (strncmp(line, "HTTP/1.1 ", 9) != 0 && strncmp(line, "HTTP/1.0 ", 9) != 0)
		return 0;
	if (strspn(line + 9, DIGITS) != 3 || (line[12] && line[12] != ' ') || line[9] == '0')
		return 0;
	return strtoul(line + 9, NULL, 10);
}

/* The last two would have a proxy in front answer with a location or a file of its own, chosen by the guest. */
static bool is_withheld(const char *line)
{
	static const char *const names[] = {"Connection:", "Keep-Alive:", "X-Accel-Redirect:", "X-Sendfile:"};
	for (size_t i = 0; i < ARRAY_SIZE(names); i++)
		if (strncasecmp(line, names[i], strlen(names[i])) == 0)
			return true;
	return false;
}

/* A proxy in front must never take a second response from the guest for the answer to someone else's request. */
static bool rewrite_head(char *lines, struct response_head *head, FILE *out)
{
	for (char *line; (line = strsep(&lines, "\n"));) {
		size_t length = strlen(line), name = strspn(line, TOKEN_CHARACTERS);
		if (length && line[length - 1] == '\r')
			line[length - 1] = '\0';
		if (has_control_characters(line))
			return false;
		if (!head->status ? !(head->status = parse_status_line(line)) : !name || line[name] != ':')
			return false;
		if (!is_withheld(line))
			fprintf(out, "%s\r\n", line);
	}
	fputs(head->status == 101   ? "Connection: Upgrade\r\n"
	      : head->status >= 200 ? "Connection: close\r\n"
				    : "",
	      out);
	fputs("\r\n", out);
	return true;
}

int parse_response_head(const char *bytes, size_t size, struct response_head *head)
{
	*head = (struct response_head){0};
	const char *strict = memmem(bytes, size, "\n\r\n", 3), *loose = memmem(bytes, size, "\n\n", 2);
	const char *end = strict && (!loose || strict < loose) ? strict : loose;
	if (!end)
		return -EAGAIN;
	head->taken = end - bytes + (end == strict ? 3 : 2);
	char *lines = strndup(bytes, end - bytes);
	FILE *out = lines ? open_memstream(&head->text, &head->size) : NULL;
	int result = !out ? -ENOMEM : strlen(lines) == end - bytes && rewrite_head(lines, head, out) ? 0 : -EBADMSG;
	if (out && fclose(out) != 0)
		result = -ENOMEM;
	free(lines);
	if (result < 0) {
		free(head->text);
		head->text = NULL;
	}
	return result;
}

/* The tools for files. They run no program in the guest. */
#include <errno.h>
#include <inttypes.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "host/base/json.h"
#include "host/base/problem.h"
#include "host/cmd/mcp/tool.h"
#include "lib/utf8.h"
#include "lib/util.h"

#define PIECE_BYTES (48 << 10)
#define MAX_IMAGE_BYTES (MAX_IMAGE_SIZE / 4 * 3)
#define MAX_ENTRIES 500
#define LINE_SIZE 512
#define BASE64 sodium_base64_VARIANT_ORIGINAL
#define PATH_PARAMETER \
	{ \
		"path", PARAMETER_TEXT, true, "In the sandbox. A relative path starts at the working folder." \
	}
#define ENCODING_PARAMETER \
	{ \
		"encoding", PARAMETER_TEXT, false, "Default: utf-8. Use base64 for binary data.", \
		{ \
			"utf-8", "base64" \
		} \
	}

static void free_pointer(void *pointer)
{
	free(*(void **)pointer);
}
#define AUTO_MALLOCED __attribute__((cleanup(free_pointer)))

static bool take_encoding(struct call *call, bool *is_base64)
{
	const char *encoding = call_text_argument(call, "encoding") ?: "utf-8";
	*is_base64 = strcmp(encoding, "base64") == 0;
	if (!*is_base64 && strcmp(encoding, "utf-8") != 0)
		call_fail(call, "The encoding must be utf-8 or base64.");
	return !call->has_failed;
}

/* Reads `size` bytes, or up to the file's end. */
static size_t read_fully(struct call *call, struct glovebox_file *file, char *bytes, size_t size)
{
	struct glovebox_error error;
	size_t done = 0;
	for (ssize_t count = 1; count > 0 && done < size && !call->has_failed; done += MAX(count, 0)) {
		count = glovebox_file_read(file, bytes + done, size - done, &error);
		if (count < 0)
			call_fail(call, "%s", error.message);
		else if (call_wait(call, NULL, 0, 0) < 0)
			call_fail(call, "Reading took too long.");
	}
	return done;
}

/* As an image if it has a media type, and otherwise as text. */
static void add_encoded(struct call *call, const char *media_type, const char *bytes, size_t size)
{
	size_t capacity = sodium_base64_encoded_len(size, BASE64);
	AUTO_MALLOCED char *text = malloc(capacity);
	if (!text)
		call_fail(call, "Out of memory.");
	else if (media_type)
		call_add_image(call, media_type,
			       sodium_bin2base64(text, capacity, (const uint8_t *)bytes, size, BASE64));
	else
		call_say(call, "%s", sodium_bin2base64(text, capacity, (const uint8_t *)bytes, size, BASE64));
}

static void add_image(struct call *call, struct glovebox_file *file, char *bytes, size_t size)
{
	size += read_fully(call, file, bytes + size, MAX_IMAGE_BYTES + 1 - size);
	if (size > MAX_IMAGE_BYTES)
		call_fail(call, "The image is larger than 3.75 MiB. Make a smaller copy and read that.");
	else if (!call->has_failed)
		add_encoded(call, image_type(bytes, size), bytes, size);
}

static void add_contents(struct call *call, struct glovebox_file *file, char *bytes, uint64_t total, bool is_base64)
{
	uint64_t offset = json_integer_value(json_object_get(call->arguments, "offset")), passed = 0;
	for (size_t count = 1; count && passed < offset; passed += count)
		count = read_fully(call, file, bytes, MIN(offset - passed, MAX_IMAGE_BYTES));
	size_t size = read_fully(call, file, bytes, PIECE_BYTES + 1);
	bool has_more = size > PIECE_BYTES;
	if (call->has_failed)
		return;
	if (!is_base64 && !offset && image_type(bytes, size)) {
		add_image(call, file, bytes, size);
		return;
	}
	if (has_more)
		size = PIECE_BYTES - (is_base64 ? 0 : utf8_unfinished(bytes, PIECE_BYTES));
	if (!size)
		call_say(call, offset ? "(the file ends after %" PRIu64 " bytes)" : "(the file has %" PRIu64 " bytes)",
			 passed);
	else if (is_base64)
		add_encoded(call, NULL, bytes, size);
	else if (memchr(bytes, '\0', size))
		call_fail(call,
			  "The file is binary, with %" PRIu64 " bytes. Read it with encoding base64, or with code.",
			  total);
	else
		call_add_text(call, utf8_to_json(bytes, size));
	if (has_more && !call->has_failed)
		call_say(call, "[The file has %" PRIu64 " bytes. Read on with offset %" PRIu64 ".]", total,
			 offset + size);
}

static void read_file(struct call *call)
{
	bool is_base64;
	if (!take_encoding(call, &is_base64))
		return;
	struct glovebox_error error;
	struct glovebox_entry entry = {.size = sizeof entry};
	struct glovebox_file *file =
		glovebox_file_open(call->sandbox, NULL, call_text_argument(call, "path"), &entry, &error);
	AUTO_MALLOCED char *bytes = malloc(MAX_IMAGE_BYTES + 1);
	if (file && bytes)
		add_contents(call, file, bytes, entry.bytes, is_base64);
	else
		call_fail(call, "%s", file ? "Out of memory." : error.message);
	glovebox_file_close(file, NULL);
}

const struct tool read_file_tool = {
	"read_file",
	"Reads a file in the sandbox. Text comes 48 KiB at a time, with a note if there is more. A PNG, JPEG, GIF or "
	"WebP "
	"file comes as an image.",
	{PATH_PARAMETER, {"offset", PARAMETER_COUNT, false, "The byte to start at. Default: 0."}, ENCODING_PARAMETER},
	.only_reads = true,
	.run = read_file,
};

static void store(struct call *call, const void *bytes, size_t size)
{
	struct glovebox_error error;
	const char *path = call_text_argument(call, "path");
	struct glovebox_file *file = glovebox_file_create(call->sandbox, NULL, path, 0, &error);
	bool is_written = file && glovebox_file_write(file, bytes, size, &error) == 0;
	if (glovebox_file_close(file, is_written ? &error : NULL) == 0 && is_written)
		call_say(call, "Wrote %zu bytes to %s.", size, path);
	else
		call_fail(call, "%s", error.message);
}

static void write_file(struct call *call)
{
	bool is_base64;
	if (!take_encoding(call, &is_base64))
		return;
	const char *content = call_text_argument(call, "content");
	size_t size = json_string_length(json_object_get(call->arguments, "content"));
	AUTO_MALLOCED uint8_t *decoded = is_base64 ? malloc(size + 1) : NULL;
	if (!is_base64)
		store(call, content, size);
	else if (decoded && sodium_base642bin(decoded, size, content, size, " \r\n", &size, NULL, BASE64) == 0)
		store(call, decoded, size);
	else
		call_fail(call, "%s", decoded ? "The content is not base64; nothing was written." : "Out of memory.");
}

const struct tool write_file_tool = {
	"write_file",
	"Writes a file in the sandbox, replacing it if it exists. Missing folders are made.",
	{PATH_PARAMETER, {"content", PARAMETER_CONTENT, true, "All that the file is to hold."}, ENCODING_PARAMETER},
	.run = write_file,
};

struct listing {
	size_t count;
	char lines[MAX_ENTRIES][LINE_SIZE];
};

static int list_entry(const struct glovebox_entry *entry, void *argument)
{
	struct listing *listing = argument;
	char line[sizeof entry->name + sizeof entry->target + 32];
	if (listing->count == MAX_ENTRIES)
		return 1;
	if (S_ISLNK(entry->mode))
		snprintf(line, sizeof line, "%s -> %s", entry->name, entry->target);
	else if (S_ISREG(entry->mode))
		snprintf(line, sizeof line, "%s (%" PRIu64 " bytes)", entry->name, entry->bytes);
	else
		snprintf(line, sizeof line, "%s%s", entry->name, S_ISDIR(entry->mode) ? "/" : " (special file)");
	printable(listing->lines[listing->count++], LINE_SIZE, line, strlen(line));
	return 0;
}

static int compare_lines(const void *a, const void *b)
{
	return strcmp(a, b);
}

/* Joins the lines in place. Returns how many of them fit one piece. */
static size_t add_listing(struct call *call, struct listing *listing)
{
	qsort(listing->lines, listing->count, LINE_SIZE, compare_lines);
	char *text = (char *)listing->lines;
	size_t size = 0, count = 0;
	for (; count < listing->count && size < PIECE_BYTES; count++) {
		size_t length = strlen(listing->lines[count]);
		memmove(text + size, listing->lines[count], length);
		size += length;
		text[size++] = '\n';
	}
	call_add_text(call, count ? utf8_to_json(text, size) : json_string("(the folder is empty)"));
	return count;
}

static void list_files(struct call *call)
{
	AUTO_MALLOCED struct listing *listing = calloc(1, sizeof *listing);
	struct glovebox_error error = {.message = "Out of memory."};
	const char *path = call_text_argument(call, "path") ?: ".";
	int result = listing ? glovebox_list_folder(call->sandbox, NULL, path, list_entry, listing, &error) : -ENOMEM;
	if (result && result != -ECANCELED)
		call_fail(call, "%s", error.message);
	else if (add_listing(call, listing) < listing->count || result)
		call_say(call, "[The folder has more entries. Search it with run_command.]");
}

const struct tool list_files_tool = {
	"list_files",
	"Lists up to 500 entries of one folder in the sandbox. Folders end in /, and files show their size.",
	{{"path", PARAMETER_TEXT, false, "The folder. Default: the working folder."}},
	.only_reads = true,
	.run = list_files,
};

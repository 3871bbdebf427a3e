/* The library against a sentry that lies: the test plays it, on a socket pair. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "host/archive/unpack.h"
#include "host/client/internal.h"
#include "tests/library/support.h"

static int take_entry_from(struct reply head, const void *body, size_t size, struct glovebox_entry *entry)
{
	int ends[2];
	ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
	ASSERT(write(ends[1], &head, sizeof head) == sizeof head && write(ends[1], body, size) == size);
	close(ends[1]);
	AUTO_REQUEST struct request request = {ends[0], "list", "/folder"};
	return request_take_entry(&request, entry, &error);
}

TEST(replies_that_are_malformed_are_errors)
{
	struct glovebox_entry entry;
	struct {
		struct reply_entry body;
		char strings[16];
	} escape = {.strings = "../x\0a\0b\0"};
	EXPECT_EQ(take_entry_from((struct reply){.size = sizeof escape}, &escape, sizeof escape, &entry), -EPROTO);
	EXPECT_EQ(take_entry_from((struct reply){.size = UINT32_MAX}, "", 0, &entry), -EPROTO);
	EXPECT_EQ(take_entry_from((struct reply){UINT16_MAX}, "", 0, &entry), -EPROTO);
	EXPECT_EQ(take_entry_from((struct reply){.size = sizeof escape}, &escape, 3, &entry), -ESHUTDOWN);
	EXPECT_EQ(take_entry_from((struct reply){EIO, .size = 5}, "\033[2J\n", 5, &entry), -EIO);
	EXPECT_STREQ(error.message, "\\x1b[2J\\x0a");
}

TEST(replies_of_any_bytes_give_an_error_or_whole_strings)
{
	unsigned seed = 1, accepted = 0;
	for (int round = 0; round < 2000; round++) {
		char bytes[6000] = "";
		struct glovebox_entry entry;
		size_t size = 1 + rand_r(&seed) % (sizeof bytes - 1), gap = 1 + rand_r(&seed) % 400;
		for (size_t i = sizeof(struct reply_entry); i < size; i++)
			bytes[i] = rand_r(&seed) % gap ? 'x' : '\0';
		int result = take_entry_from((struct reply){.size = size}, bytes, size, &entry);
		accepted += !result;
		ASSERT(result == -EPROTO || (!result && strlen(entry.name) < sizeof entry.name &&
					     strlen(entry.target) < sizeof entry.target));
	}
	EXPECT(accepted > 100);
}

static struct cursor archive;

static ssize_t read_archive(struct archive_decoder *decoder, void *bytes, size_t size)
{
	size = MIN(size, archive.left);
	cursor_copy(&archive, bytes, size);
	return (ssize_t)size;
}

TEST(replies_cannot_name_or_add_to_what_is_copied_out)
{
	struct __attribute__((packed)) {
		struct archive_record file;
		char name;
		struct archive_record end;
	} files[] = {{{ARCHIVE_FILE, 1, 0644}, 'a'}, {{ARCHIVE_FILE, 1, 0644}, 'b'}};
	archive = cursor_over(files, sizeof files);
	struct copy_log log = {copy_log_tell};
	struct unpack_options options = {open(".", O_PATH), ".", &log, .top_name = "chosen", .max_bytes = 4096};
	EXPECT(!unpack_stream(&options, &(struct archive_decoder){read_archive}));
	EXPECT(strstr(log.problem.line, "malformed"));
	EXPECT(access("chosen", F_OK) == 0 && access("a", F_OK) < 0 && access("b", F_OK) < 0);
}

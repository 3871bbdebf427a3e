/* What people type and save: sizes, times, users, env files, line ends, and text that ends up in messages. */
#include <fcntl.h>
#include <jansson.h>
#include <stdlib.h>
#include <unistd.h>

#include "host/base/descriptor.h"
#include "host/base/text_file.h"
#include "host/base/users.h"
#include "host/sandbox/environment.h"
#include "lib/units.h"
#include "lib/util.h"
#include "tests/support/harness.h"

static int64_t size_of(const char *text)
{
	uint64_t bytes;
	return parse_size(text, &bytes) ? (int64_t)bytes : -1;
}

static int64_t time_of(const char *text)
{
	ktime_t time;
	return parse_time(text, &time) ? time : -1;
}

TEST(cli_reads_sizes_in_every_spelling)
{
	const char *const half_a_gigabyte[] = {"512M",	"512m", "512MiB", "512MB",    "512 mb",
					       "512Mi", "0.5G", ".5g",	  "536870912"};
	for (size_t i = 0; i < ARRAY_SIZE(half_a_gigabyte); i++)
		EXPECT_EQ(size_of(half_a_gigabyte[i]), 512 << 20);
	const char *const wrong[] = {
		"", "M", ".", "-1", "1,5G", "1.2.3", "1e9", "0x10", "5X", "8388608T", "99999999999999999999"};
	for (size_t i = 0; i < ARRAY_SIZE(wrong); i++)
		EXPECT_EQ(size_of(wrong[i]), -1);
}

TEST(tmpfs_sizes_are_whole_numbers_with_one_letter_or_a_percentage)
{
	uint64_t bytes;
	EXPECT(parse_tmpfs_size("4096", 0, &bytes) && bytes == 4096);
	EXPECT(parse_tmpfs_size("3M", 0, &bytes) && bytes == 3 << 20);
	EXPECT(parse_tmpfs_size("25%", 8000, &bytes) && bytes == 2000);
	const char *const wrong[] = {"", "k", "%", "1.5g", "1kb", "1b", "1 k", "5%%", "16777216t"};
	for (size_t i = 0; i < ARRAY_SIZE(wrong); i++)
		EXPECT(!parse_tmpfs_size(wrong[i], 8000, &bytes));
}

TEST(cli_reads_times_and_never_rounds_one_to_zero)
{
	EXPECT_EQ(time_of("30"), 30 * NS_PER_SEC);
	EXPECT_EQ(time_of("500ms"), 500 * NS_PER_MS);
	EXPECT_EQ(time_of("1.5m"), 90 * NS_PER_SEC);
	EXPECT_EQ(time_of("1h"), 3600 * NS_PER_SEC);
	EXPECT_EQ(time_of("0"), 0);
	EXPECT_EQ(time_of("0.0000000000001"), 1);
	EXPECT_EQ(time_of("999999999h"), -1);
	EXPECT_EQ(time_of("soon"), -1);
}

TEST(cli_resolves_users_by_name_or_number)
{
	struct guest_user user;
	struct problem problem = {0};
	EXPECT(users_resolve("nobody", &user, &problem) && user.uid == 65534 && user.gid == 65534);
	EXPECT(users_resolve("1000", &user, &problem) && user.uid == 1000 && user.gid == 1000);
	EXPECT(users_resolve("33:users", &user, &problem) && user.uid == 33 && user.gid == 100);
	const char *const wrong[] = {"alice", "-1", "4294967295", "0:", ":0", "1:2:3"};
	for (size_t i = 0; i < ARRAY_SIZE(wrong); i++)
		EXPECT(!users_resolve(wrong[i], &user, &problem));
}

static void expect_cleaned(const char *saved, size_t size, const char *clean)
{
	AUTO_TEXT struct text text = {0};
	text_append(&text, saved, size);
	EXPECT_EQ(text_file_clean(&text), size != strlen(clean) || memcmp(saved, clean, size) != 0);
	EXPECT_STREQ(text.bytes, clean);
}
#define EXPECT_CLEANED(saved, clean) expect_cleaned(saved, sizeof(saved) - 1, clean)

TEST(cli_cleans_text_however_it_was_saved)
{
	EXPECT_CLEANED("\357\273\277a\r\nb\r\n", "a\nb\n");
	EXPECT_CLEANED("a\rb\r", "a\nb\n");
	EXPECT_CLEANED("#!/bin/sh\na\r\nb\r\n", "#!/bin/sh\na\nb\n");
	EXPECT_CLEANED("\xff\xfe\xe9\0\r\0\n\0\x3d\xd8\x00\xde", "\xc3\xa9\n\xf0\x9f\x98\x80");
	EXPECT_CLEANED("\xfe\xff\0x\0\n", "x\n");
	EXPECT_CLEANED("\357\273\277", "");
	EXPECT_CLEANED("cat <<E\nGET /\r\nE\necho\n", "cat <<E\nGET /\r\nE\necho\n");
}

/* The variables, each followed by "|", or else the problem. */
static const char *load(const char *contents)
{
	static struct problem result;
	struct words environment = {0};
	AUTO_CLOSE int fd = open("vars", O_WRONLY | O_CREAT | O_TRUNC, 0600);
	ASSERT(write_all(fd, contents, strlen(contents)));
	result = (struct problem){0};
	if (environment_load(&environment, "vars", &result))
		for (size_t i = 0, used = 0; i < environment.count; i++)
			used += snprintf(result.line + used, sizeof result.line - used, "%s|", environment.all[i]);
	words_free(&environment);
	return result.line;
}

TEST(cli_reads_env_files_as_people_write_them)
{
	setenv("FROM_HOST", "host", 1);
	EXPECT_STREQ(load(""), "");
	EXPECT_STREQ(load("# note\n\n A = b c  # why\nB=x#y\nC=\nD= # none\nA2=1=2"), "A=b c|B=x#y|C=|D=|A2=1=2|");
	EXPECT_STREQ(load("export A=\"b # c\"\nexport\tB='$x\\n'\nexporter=1\n"), "A=b # c|B=$x\\n|exporter=1|");
	EXPECT_STREQ(load("A=\"one\ntwo\\n\\\"3\\\" C:\\dir\"\nB='it'\\''s'\n"), "A=one\ntwo\n\"3\" C:\\dir|B=it's|");
	EXPECT_STREQ(load("A=1\nFROM_HOST\nNOT_ON_HOST\nA=2\n"), "A=2|FROM_HOST=host|");
	EXPECT_STREQ(load("A=$(id) `id`\n"), "A=$(id) `id`|");
}

TEST(cli_names_the_line_of_a_bad_env_file_but_not_its_value)
{
	EXPECT_STREQ(load("A=\"1\n2\"\nB=\"secret\n"), "--env-file vars, line 3: the closing quote is missing");
	EXPECT(strstr(load("\nA: secret\n"), "line 2: write NAME=VALUE"));
	EXPECT(strstr(load("=secret\n"), "line 1: write NAME=VALUE"));
	EXPECT(strstr(load("A=\"a\"secret\n"), "line 1: text follows the closing quote"));
}

TEST(cli_shows_any_bytes_as_one_line_of_utf8)
{
	char shown[64];
	printable(shown, sizeof shown, "é\n\033[2J\xff\xc2\x9b", 10);
	EXPECT_STREQ(shown, "é\\x0a\\x1b[2J\\xff\\xc2\\x9b");
	unsigned seed = 1;
	for (int round = 0; round < 20000; round++) {
		char bytes[24];
		for (size_t i = 0; i < sizeof bytes; i++)
			bytes[i] = (char)(rand_r(&seed) | (i % 4 ? 0x80 : 0));
		size_t capacity = 1 + rand_r(&seed) % sizeof shown;
		ASSERT(printable(shown, capacity, bytes, sizeof bytes) < capacity);
		json_t *string = json_string(shown);
		ASSERT(string && !strpbrk(shown, "\n\r\033"));
		json_decref(string);
	}
}

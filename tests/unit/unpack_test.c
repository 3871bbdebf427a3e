/* The monitor writes only plain files and folders below the folder it was given, whatever archive it is sent. */
#include <fcntl.h>
#include <ftw.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "control/protocol.h"
#include "host/descriptor.h"
#include "host/monitor/unpack.h"
#include "lib/cursor.h"
#include "lib/util.h"
#include "tests/harness.h"

static struct text archive;
static struct cursor unread;
static struct problem problem;

static void add(enum archive_kind kind, const char *name, mode_t mode, const char *contents)
{
	struct archive_entry entry = {kind, strlen(name), mode, .size = strlen(contents)};
	text_append(&archive, &entry, sizeof entry);
	text_printf(&archive, "%s%s", name, contents);
}

static void add_end(void)
{
	add(ARCHIVE_END, "", 0, "");
}

static size_t read_archive(struct unpack *unpack, void *bytes, size_t size)
{
	size = MIN(MIN(size, unread.left), 7);
	cursor_copy(&unread, bytes, size);
	return size;
}

/* Unpacks the archive into "out" and empties it. */
static bool unpack_within(uint64_t budget)
{
	AUTO_CLOSE int folder = open("out", O_PATH | O_DIRECTORY);
	struct unpack unpack = {read_archive, folder, "out", budget, &problem};
	problem = (struct problem){0};
	unread = cursor_over(archive.bytes, archive.size);
	bool complete = unpack_archive(&unpack);
	text_free(&archive);
	return complete && !problem.exit_code;
}

static bool holds(const char *path, const char *expected)
{
	AUTO_TEXT struct text contents = {0};
	AUTO_CLOSE int fd = open(path, O_RDONLY);
	return fd >= 0 && read_all(fd, &contents, 100) && contents.size && strcmp(contents.bytes, expected) == 0;
}

static void lay_out_canaries(void)
{
	ASSERT(mkdir("out", 0755) == 0 && mkdir("beside", 0755) == 0);
	AUTO_CLOSE int fd = creat("beside/canary", 0644);
	ASSERT(write_all(fd, "alive", 5));
	ASSERT(symlink("../beside", "out/to-folder") == 0 && symlink("../beside/canary", "out/to-file") == 0);
	ASSERT(link("beside/canary", "out/hard") == 0);
}

static int check_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
	EXPECT(!(status->st_mode & (S_ISUID | S_ISGID | S_ISVTX)));
	if (S_ISLNK(status->st_mode))
		EXPECT(strcmp(path, "./out/to-folder") == 0 || strcmp(path, "./out/to-file") == 0);
	if (place->level && strncmp(path, "./out/", 6) != 0)
		EXPECT(strcmp(path, "./out") == 0 || strcmp(path, "./beside") == 0 ||
		       strcmp(path, "./beside/canary") == 0);
	return 0;
}

static void expect_no_harm(void)
{
	EXPECT(holds("beside/canary", "alive"));
	EXPECT_EQ(nftw(".", check_entry, 16, FTW_PHYS), 0);
}

TEST(unpack_writes_files_and_folders_without_special_bits)
{
	lay_out_canaries();
	add(ARCHIVE_FOLDER, "d", 03000, "");
	add(ARCHIVE_FILE, "f", 06755, "inner");
	add(ARCHIVE_LINK, "link", 0777, "../../beside");
	add_end();
	add(ARCHIVE_FILE, "top", 0, "outer");
	add_end();
	EXPECT(unpack_within(4096));
	EXPECT(holds("out/d/f", "inner") && holds("out/top", "outer"));
	EXPECT_EQ(access("out/d/f", X_OK), 0);
	expect_no_harm();
}

TEST(unpack_refuses_names_that_are_not_one_component)
{
	lay_out_canaries();
	const char *const names[] = {"..", ".", "", "../beside/canary", "to-folder/canary"};
	for (size_t i = 0; i < 2 * ARRAY_SIZE(names); i++) {
		add(i % 2 ? ARCHIVE_FILE : ARCHIVE_FOLDER, names[i / 2], 0755, i % 2 ? "dead" : "");
		add_end();
		add_end();
		EXPECT(!unpack_within(4096));
		EXPECT(strstr(problem.line, "malformed"));
	}
	expect_no_harm();
}

TEST(unpack_never_writes_through_a_link_that_was_there)
{
	lay_out_canaries();
	add(ARCHIVE_FOLDER, "to-folder", 0755, "");
	add(ARCHIVE_FILE, "canary", 0644, "dead");
	add_end();
	add(ARCHIVE_FILE, "to-file", 0644, "new");
	add(ARCHIVE_FILE, "hard", 0644, "new");
	add_end();
	EXPECT(!unpack_within(4096));
	EXPECT(strstr(problem.line, "cannot write out/to-folder"));
	EXPECT(holds("out/to-file", "new") && holds("out/hard", "new"));
	expect_no_harm();
}

TEST(unpack_bounds_depth_and_bytes)
{
	lay_out_canaries();
	for (int depth = 0; depth <= ARCHIVE_MAX_DEPTH; depth++)
		add(ARCHIVE_FOLDER, "d", 0755, "");
	EXPECT(!unpack_within(1 << 20) && strstr(problem.line, "malformed"));
	add(ARCHIVE_FILE, "big", 0644, "12345");
	EXPECT(!unpack_within(UNPACK_ENTRY_COST + 4) && strstr(problem.line, "--memory"));
	EXPECT_ERRNO(access("out/big", F_OK), ENOENT);
}

TEST(unpack_survives_scrambled_archives)
{
	lay_out_canaries();
	const char *const names[] = {"a", "b", "to-folder", "to-file", "hard", "canary"};
	unsigned seed = 1;
	for (int round = 0; round < 500; round++) {
		for (int i = 0; i < 8; i++) {
			enum archive_kind kind = rand_r(&seed) % ARCHIVE_LINK;
			const char *name = kind == ARCHIVE_END ? "" : names[rand_r(&seed) % ARRAY_SIZE(names)];
			add(kind, name, rand_r(&seed), kind == ARCHIVE_FILE ? "dead" : "");
		}
		/* Never a slash, so that even a broken unpacker stays inside this test's folder. */
		archive.bytes[rand_r(&seed) % archive.size] = (char)(rand_r(&seed) | 0x40);
		(void)unpack_within(4096);
	}
	expect_no_harm();
}

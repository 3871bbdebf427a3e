/* The host's writer stays below the folder it was given, as do the links that it makes, whatever it is sent. */
#include "host/archive/unpack.h"

#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/sendfile.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "host/archive/links.h"
#include "host/base/descriptor.h"
#include "lib/cursor.h"
#include "lib/util.h"
#include "tests/support/harness.h"

static struct text archive;
static struct cursor unread;
static struct problem problem;
static const char *source = "/out";

/* These stand in for libc's, so the tests see each flush and wait for none. */
static int fsync_count, syncfs_count, flush_error;

int fsync(int fd)
{
	fsync_count++;
	return (errno = flush_error) ? -1 : 0;
}

int syncfs(int fd)
{
	syncfs_count++;
	return (errno = flush_error) ? -1 : 0;
}

static bool has_hard_links = true;

/* Stands in for libc's too. A file that has no name yet can always get its first. */
int linkat(int from_folder, const char *from, int to_folder, const char *to, int flags)
{
	struct stat status;
	if (!has_hard_links && fstatat(from_folder, from, &status, flags & AT_EMPTY_PATH) == 0 && status.st_nlink) {
		errno = EMLINK;
		return -1;
	}
	return (int)syscall(SYS_linkat, (long)from_folder, from, (long)to_folder, to, (long)flags);
}

static int sendfile_count;

ssize_t sendfile(int to, int from, off_t *offset, size_t size)
{
	sendfile_count++;
	return syscall(SYS_sendfile, (long)to, (long)from, offset, size);
}

static void add_record(struct archive_record record, const char *name, const char *bytes)
{
	record.name_length = strlen(name);
	record.size = strlen(bytes);
	text_append(&archive, &record, sizeof record);
	text_printf(&archive, "%s%s", name, bytes);
}

static void add(enum archive_kind kind, const char *name, mode_t mode, const char *contents)
{
	add_record((struct archive_record){kind, .mode = mode}, name, kind == ARCHIVE_FILE ? "" : contents);
	if (kind != ARCHIVE_FILE)
		return;
	add_record((struct archive_record){ARCHIVE_DATA}, "", contents);
	add_record((struct archive_record){ARCHIVE_END, .number = strlen(contents)}, "", "");
}

static void add_end(void)
{
	add(ARCHIVE_END, "", 0, "");
}

static ssize_t read_archive(struct archive_decoder *decoder, void *bytes, size_t size)
{
	size = MIN(MIN(size, unread.left), 7);
	cursor_copy(&unread, bytes, size);
	return (ssize_t)size;
}

static void keep_quiet(struct copy_log *log, const char *path, int error, const char *line)
{
}

/* Unpacks the archive into "out" and empties it. */
static bool unpack_within(uint64_t max_bytes)
{
	AUTO_CLOSE int folder = open("out", O_PATH | O_DIRECTORY);
	struct copy_log log = {keep_quiet};
	struct unpack_options options = {folder, "out", &log, .source = source, .max_bytes = max_bytes};
	unread = cursor_over(archive.bytes, archive.size);
	bool complete = unpack_stream(&options, &(struct archive_decoder){read_archive});
	text_free(&archive);
	problem = log.problem;
	return complete && !log.failures;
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
	char real[PATH_MAX];
	if (S_ISLNK(status->st_mode) && strcmp(path, "./out/to-folder") != 0 && strcmp(path, "./out/to-file") != 0) {
		AUTO_CLOSE int top = open("out", O_PATH), end = open_beneath(top, path + strlen("./out/"), O_PATH, 0);
		EXPECT(end >= 0 || errno != EXDEV);
		EXPECT(!realpath(path, real) || (strstr(real, "/out") && !holds(path, "alive")));
	}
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
	add(ARCHIVE_DIRECTORY, "d", 03000, "");
	add(ARCHIVE_FILE, "f", 06755, "inner");
	add(ARCHIVE_SYMLINK, "link", 0777, "../../beside");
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
		add(i % 2 ? ARCHIVE_FILE : ARCHIVE_DIRECTORY, names[i / 2], 0755, i % 2 ? "dead" : "");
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
	add(ARCHIVE_DIRECTORY, "to-folder", 0755, "");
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
		add(ARCHIVE_DIRECTORY, "d", 0755, "");
	EXPECT(!unpack_within(1 << 20) && strstr(problem.line, "malformed"));
	add(ARCHIVE_FILE, "big", 0644, "12345");
	EXPECT(!unpack_within(UNPACK_RECORD_COST + 4) && strstr(problem.line, "limit"));
	EXPECT_ERRNO(access("out/big", F_OK), ENOENT);
}

TEST(unpack_charges_for_the_pages_that_scattered_bytes_fill)
{
	lay_out_canaries();
	add_record((struct archive_record){ARCHIVE_FILE}, "f", "");
	for (uint64_t page = 1; page < 100; page += 2)
		add_record((struct archive_record){ARCHIVE_DATA, .number = page * PAGE_BYTES - 1}, "", "ab");
	EXPECT(!unpack_within(10 * PAGE_BYTES) && strstr(problem.line, "limit"));
}

static bool unpack_files(int count)
{
	fsync_count = syncfs_count = 0;
	for (int i = 0; i < count; i++)
		add(ARCHIVE_FILE, (char[]){(char)('A' + i), '\0'}, 0644, "x");
	add_end();
	return unpack_within(1 << 20);
}

TEST(unpack_flushes_a_few_files_singly_and_many_at_once)
{
	lay_out_canaries();
	EXPECT(unpack_files(0) && !fsync_count && !syncfs_count);
	EXPECT(unpack_files(2) && fsync_count == 3 && !syncfs_count);
	EXPECT(unpack_files(50) && !fsync_count && syncfs_count == 1);
	flush_error = EIO;
	EXPECT(!unpack_files(1) && strstr(problem.line, "cannot write out to the disk"));
	EXPECT(!unpack_files(50));
}

TEST(unpack_leaves_no_hidden_name_when_a_link_is_there_already)
{
	lay_out_canaries();
	add_record((struct archive_record){ARCHIVE_FILE, .number = 1}, "f", "");
	add_end();
	add_record((struct archive_record){ARCHIVE_HARD_LINK, .number = 1}, "f", "");
	add_end();
	struct stat status;
	EXPECT(unpack_within(4096) && stat("out/f", &status) == 0 && status.st_nlink == 1);
}

TEST(unpack_makes_no_hard_link_to_a_file_that_failed)
{
	lay_out_canaries();
	add_record((struct archive_record){ARCHIVE_FILE, .number = 1}, "hard", "");
	add_record((struct archive_record){ARCHIVE_ERROR, .number = EIO}, "", "");
	add_record((struct archive_record){ARCHIVE_HARD_LINK, .number = 1}, "second", "");
	add(ARCHIVE_FILE, "next", 0644, "spared");
	add_end();
	EXPECT(!unpack_within(4096) && holds("out/next", "spared"));
	EXPECT_ERRNO(access("out/second", F_OK), ENOENT);
}

TEST(unpack_makes_no_hard_link_through_a_symlink)
{
	lay_out_canaries();
	source = NULL; /* so symlinks are made at once */
	add_record((struct archive_record){ARCHIVE_FILE, .number = 1}, "first", "");
	add_end();
	add(ARCHIVE_SYMLINK, "first", 0, "hard");
	add_record((struct archive_record){ARCHIVE_HARD_LINK, .number = 1}, "second", "");
	add_end();
	EXPECT(!unpack_within(4096) && holds("out/first", "alive"));
	EXPECT_ERRNO(access("out/second", F_OK), ENOENT);
}

TEST(unpack_charges_for_a_hard_link_that_becomes_a_copy)
{
	lay_out_canaries();
	has_hard_links = false;
	for (int fits = 0; fits <= 1; fits++) {
		add_record((struct archive_record){ARCHIVE_FILE, .number = 1}, "first", "");
		add_record((struct archive_record){ARCHIVE_END, .number = 1 << 20}, "", "");
		add_record((struct archive_record){ARCHIVE_HARD_LINK, .number = 1}, "second", "");
		add_end();
		EXPECT_EQ(unpack_within(fits ? 4 << 20 : 1 << 19), fits);
		EXPECT_EQ(access("out/second", F_OK) == 0, fits);
		EXPECT_EQ(sendfile_count > 0, fits); /* the charge comes before the copy */
	}
}

TEST(unpack_keeps_the_old_file_unless_the_new_one_is_whole)
{
	lay_out_canaries();
	for (int is_cut = 0; is_cut <= 1; is_cut++) {
		add_record((struct archive_record){ARCHIVE_FILE}, "hard", "");
		add_record((struct archive_record){ARCHIVE_DATA}, "", "part");
		if (!is_cut) {
			add_record((struct archive_record){ARCHIVE_ERROR, .number = EIO}, "", "");
			add(ARCHIVE_FILE, "next", 0644, "spared");
			add_end();
		}
		EXPECT(!unpack_within(4096) && holds("out/hard", "alive") && holds("out/next", "spared"));
	}
}

TEST(unpack_follows_a_chain_of_links_to_a_newer_file)
{
	lay_out_canaries();
	for (const char *const *version = (const char *[]){"1.1", "1.2", NULL}; *version; version++) {
		add(ARCHIVE_SYMLINK, "latest", 0, "major");
		add(ARCHIVE_SYMLINK, "major", 0, *version);
		add(ARCHIVE_FILE, *version, 0644, *version);
		add_end();
		EXPECT(unpack_within(4096) && holds("out/latest", *version));
	}
}

TEST(unpack_bounds_the_parts_of_a_links_target)
{
	lay_out_canaries();
	AUTO_TEXT struct text target = {0};
	for (int parts = 1; parts <= 101; parts++) {
		text_printf(&target, parts == 1 ? "." : "/.");
		add(ARCHIVE_SYMLINK, "link", 0, target.bytes);
		add_end();
		EXPECT_EQ(unpack_within(4096), parts <= 100);
	}
	EXPECT(strstr(problem.line, "out/link: File name too long"));
}

TEST(unpack_refuses_records_out_of_order)
{
	lay_out_canaries();
	const struct archive_record wrong[] = {
		{ARCHIVE_DATA, .number = 3},
		{ARCHIVE_DATA, .number = INT64_MAX},
		{ARCHIVE_END, .number = 3},
		{ARCHIVE_END, .number = -1ULL},
		{ARCHIVE_ERROR},
		{ARCHIVE_FILE},
	};
	for (size_t i = 0; i < ARRAY_SIZE(wrong); i++) {
		add_record((struct archive_record){ARCHIVE_FILE}, "f", "");
		add_record((struct archive_record){ARCHIVE_DATA}, "", "four");
		add_record(wrong[i], wrong[i].kind == ARCHIVE_FILE ? "g" : "",
			   wrong[i].kind == ARCHIVE_DATA ? "x" : "");
		EXPECT(!unpack_within(4096) && strstr(problem.line, "malformed"));
	}
	add_record((struct archive_record){ARCHIVE_HARD_LINK, .number = 1}, "f", "");
	EXPECT(!unpack_within(4096) && strstr(problem.line, "malformed"));
	EXPECT_ERRNO(access("out/f", F_OK), ENOENT);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *place)
{
	return place->level ? remove(path) : 0;
}

TEST(unpack_survives_scrambled_archives)
{
	const char *const names[] = {"a", "b", "to-folder", "to-file", "hard", "canary", "..", "..", ".", "/out"};
	unsigned seed = 1;
	for (int round = 0; round < 600; round++) {
		ASSERT_EQ(nftw(".", remove_entry, 16, FTW_PHYS | FTW_DEPTH), 0);
		lay_out_canaries();
		add(ARCHIVE_DIRECTORY, "a", 0755, "");
		for (int i = 0; i < 12; i++) {
			enum archive_kind kind = MIN(rand_r(&seed) % 6, ARCHIVE_SYMLINK);
			AUTO_TEXT struct text bytes = {0};
			for (int parts = rand_r(&seed) % 3; parts >= 0; parts--)
				text_printf(&bytes, "%s%s", names[rand_r(&seed) % ARRAY_SIZE(names)], parts ? "/" : "");
			add(kind, kind == ARCHIVE_END ? "" : names[rand_r(&seed) % 6], rand_r(&seed),
			    kind >= ARCHIVE_FILE && bytes.size ? bytes.bytes : "");
		}
		/* Never a slash, so that even a broken unpacker stays inside this test's folder. */
		if (round % 2)
			archive.bytes[rand_r(&seed) % archive.size] = (char)(rand_r(&seed) | 0x40);
		(void)unpack_within(4096);
		expect_no_harm();
	}
}

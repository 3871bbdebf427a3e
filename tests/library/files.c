/* A live sandbox's files, reached with no program in the guest. */
#include <stdio.h>
#include <sys/stat.h>

#include "tests/library/support.h"

TEST(files_are_written_and_read_as_a_user)
{
	static char sent[300000], received[sizeof sent + 1];
	for (size_t i = 0; i < sizeof sent; i++)
		sent[i] = (char)(i % 251);
	struct glovebox *sandbox = new_sandbox(NO_OPTIONS);
	struct glovebox_file *file = glovebox_file_create(sandbox, "nobody", "/tmp/a/é b/data", 0660, &error);
	ASSERT(file);
	EXPECT(glovebox_file_write(file, sent, sizeof sent, &error) == 0 && glovebox_file_close(file, &error) == 0);
	EXPECT_STREQ(shell(sandbox, "stat -c '%U %a' /tmp/a /tmp/a/*/data"), "nobody 755\nnobody 660\n");

	struct glovebox_entry entry = {sizeof entry};
	ASSERT((file = glovebox_file_open(sandbox, NULL, "../tmp/a/é b/data", &entry, &error)));
	size_t size = 0;
	for (ssize_t count; (count = glovebox_file_read(file, received + size, sizeof received - size, &error)) > 0;)
		size += count;
	EXPECT(size == sizeof sent && entry.bytes == size && memcmp(sent, received, size) == 0);
	EXPECT_STREQ(entry.group, "nogroup");
	EXPECT_EQ(glovebox_file_close(file, &error), 0);

	EXPECT(!glovebox_file_open(sandbox, "daemon", "/tmp/a/é b/data", NULL, &error) && error.code == EACCES);
	EXPECT(!glovebox_file_create(sandbox, "nobody", "/etc/passwd", 0, &error) && error.code == EACCES);
	EXPECT_EQ(glovebox_make_folder(sandbox, "nobody", "/root/x/y", &error), -EACCES);
	EXPECT_EQ(glovebox_remove(sandbox, "daemon", "/tmp/a/é b/data", &error), -EACCES);
	glovebox_close(sandbox);
}

TEST(files_that_could_block_or_overflow_are_errors)
{
	static char block[1 << 16];
	struct glovebox *sandbox = new_sandbox(WORDS("--disk", "1M"));
	shell(sandbox, "mkfifo fifo; rm /etc/group; mkfifo /etc/group");
	EXPECT(!glovebox_file_open(sandbox, NULL, "fifo", NULL, &error) && error.code == EINVAL);
	EXPECT(!glovebox_file_create(sandbox, NULL, "fifo", 0, &error) && error.code == EINVAL);
	EXPECT(!glovebox_file_open(sandbox, NULL, "/dev/zero", NULL, &error) && error.code == EINVAL);
	EXPECT(!glovebox_file_open(sandbox, NULL, "/tmp", NULL, &error) && error.code == EISDIR);
	EXPECT(!glovebox_file_open(sandbox, NULL, "", NULL, &error) && error.code == EINVAL);
	struct glovebox_file *file = glovebox_file_create(sandbox, NULL, "big", 0, &error);
	ASSERT(file);
	for (int i = 0; i < 64; i++)
		glovebox_file_write(file, block, sizeof block, NULL);
	EXPECT(glovebox_file_close(file, &error) == -ENOSPC && strstr(error.message, "--disk"));
	EXPECT_EQ(glovebox_remove(sandbox, NULL, "big", &error), -ENOENT);
	glovebox_close(sandbox);
}

static int replace(struct glovebox *sandbox, const char *user, const char *path, const void *bytes, size_t size)
{
	struct glovebox_file *file = glovebox_file_create(sandbox, user, path, 0, &error);
	if (!file)
		return -error.code;
	glovebox_file_write(file, bytes, size, NULL);
	return glovebox_file_close(file, &error);
}

TEST(files_stay_as_they_were_when_a_write_fails)
{
	static char large[2 << 20];
	struct glovebox *sandbox = new_sandbox(WORDS("--disk", "1M"));
	shell(sandbox, "echo old | tee plain > linked; ln linked twin");
	struct glovebox_file *file = glovebox_file_create(sandbox, NULL, "plain", 0, &error);
	ASSERT(file && glovebox_file_write(file, "new", 3, &error) == 0);
	EXPECT_STREQ(shell(sandbox, "cat plain"), "old\n");
	glovebox_file_discard(file);
	EXPECT_EQ(replace(sandbox, NULL, "plain", large, sizeof large), -ENOSPC);
	/* This fits as a draft, and not a second time. */
	EXPECT_EQ(replace(sandbox, NULL, "linked", large, 600000), -ENOSPC);
	EXPECT_STREQ(shell(sandbox, "ls -A; cat plain linked"), "linked\nplain\ntwin\nold\nold\n");
	/* Nor in the holes of a file that is long enough. */
	shell(sandbox, "truncate -s 600000 linked");
	EXPECT_EQ(replace(sandbox, NULL, "linked", large, 600000), -ENOSPC);
	EXPECT_STREQ(shell(sandbox, "head -1 linked"), "old\n");
	glovebox_close(sandbox);
}

TEST(files_that_are_replaced_keep_their_owner_mode_and_links)
{
	struct glovebox *sandbox = new_sandbox(NO_OPTIONS);
	shell(sandbox,
	      "mkdir -p sub closed; for f in sub/owned linked closed/open /tmp/open kept; do echo older > $f; done;"
	      "chown 12:34 sub/owned; chmod 750 sub/owned; chmod 666 closed/open /tmp/open; ln linked twin;"
	      "ln -s owned sub/hop; ln -s sub/hop link; ln -s sub/absent dangling; ln -s loop loop;"
	      "python3 -c 'import os; os.setxattr(\"link\", \"user.a\", b\"b\")'");
	EXPECT(!replace(sandbox, NULL, "link", "1\n", 2) && !replace(sandbox, NULL, "dangling", "2\n", 2));
	EXPECT(!replace(sandbox, NULL, "linked", "3\n", 2) && !replace(sandbox, "nobody", "closed/open", "4\n", 2));
	EXPECT_EQ(replace(sandbox, "nobody", "/tmp/open", "longer 5\n", 9), 0);
	EXPECT_EQ(replace(sandbox, NULL, "loop", "", 0), -ELOOP);
	EXPECT_EQ(replace(sandbox, NULL, "new/", "", 0), -EISDIR);
	EXPECT_STREQ(shell(sandbox, "cat sub/owned sub/absent twin closed/open /tmp/open; ls -A sub /tmp | xargs;"
				    "stat -c '%u:%g %a' sub/owned /tmp/open; readlink link;"
				    "python3 -c 'import os; print(os.getxattr(\"link\", \"user.a\"))'"),
		     "1\n2\n3\n4\nlonger 5\n/tmp: open sub: absent hop owned\n12:34 750\n0:0 666\nsub/hop\nb'b'\n");
	glovebox_close(sandbox);
}

static int note_name(const struct glovebox_entry *entry, void *seen)
{
	*(unsigned *)seen += 1u << (entry->name[0] - 'a');
	return 0;
}

TEST(files_are_described_listed_renamed_and_removed)
{
	struct glovebox *sandbox = new_sandbox(NO_OPTIONS);
	EXPECT_EQ(glovebox_make_folder(sandbox, NULL, "top/a/deep/", &error), 1);
	EXPECT_EQ(glovebox_make_folder(sandbox, NULL, "top/a", &error), 0);
	shell(sandbox,
	      "mkdir kept; touch kept/canary top/b top/a/deep/f; ln -s ../kept top/c; chown -h 4321:tty top/c");
	EXPECT_EQ(glovebox_make_folder(sandbox, NULL, "top/b", &error), -EEXIST);
	struct glovebox_entry entry = {sizeof entry};
	EXPECT_EQ(glovebox_stat(sandbox, NULL, "top/c", &entry, &error), 0);
	EXPECT(S_ISLNK(entry.mode) && S_ISDIR(entry.target_mode) && entry.modified > 0);
	char words[sizeof entry];
	snprintf(words, sizeof words, "%s %s %s %s", entry.name, entry.owner, entry.group, entry.target);
	EXPECT_STREQ(words, "c 4321 tty ../kept");
	EXPECT_EQ(glovebox_rename(sandbox, NULL, "top/b", "top/d", &error), 0);
	unsigned seen = 0;
	EXPECT_EQ(glovebox_list_folder(sandbox, NULL, "top", note_name, &seen, &error), 0);
	EXPECT_EQ(seen, 1 + 4 + 8);
	EXPECT(glovebox_remove(sandbox, NULL, "top/a/..", &error) < 0 &&
	       glovebox_remove(sandbox, NULL, "/", &error) < 0);
	EXPECT_STREQ(shell(sandbox, "ls top; mkdir -p top/$(seq -s/ 300)"), "a\nc\nd\n");
	EXPECT_EQ(glovebox_remove(sandbox, NULL, "top", &error), 0);
	EXPECT_EQ(glovebox_remove(sandbox, NULL, "top", &error), -ENOENT);
	EXPECT_STREQ(shell(sandbox, "find ."), ".\n./kept\n./kept/canary\n");
	glovebox_close(sandbox);
}

struct walk {
	struct glovebox *sandbox;
	char path[1024];
	unsigned files;
};

static int read_everything(const struct glovebox_entry *entry, void *argument)
{
	struct walk *walk = argument;
	size_t length = strlen(walk->path);
	snprintf(walk->path + length, sizeof walk->path - length, "/%.200s", entry->name);
	struct glovebox_file *file = glovebox_file_open(walk->sandbox, NULL, walk->path, NULL, NULL);
	walk->files += file && glovebox_file_read(file, (char[64]){0}, 64, NULL) > 0;
	glovebox_file_close(file, NULL);
	if (S_ISDIR(entry->mode))
		glovebox_list_folder(walk->sandbox, NULL, walk->path, read_everything, walk, NULL);
	walk->path[length] = '\0';
	return 0;
}

TEST(files_of_the_kernel_can_be_read_by_no_process)
{
	struct walk walk = {new_sandbox(NO_OPTIONS), "/proc"};
	struct glovebox_process *process = start(walk.sandbox, SHELL("exec sleep 30"));
	EXPECT_EQ(glovebox_list_folder(walk.sandbox, NULL, "/proc", read_everything, &walk, &error), 0);
	strcpy(walk.path, "/sys");
	EXPECT_EQ(glovebox_list_folder(walk.sandbox, NULL, "/sys", read_everything, &walk, &error), 0);
	EXPECT(walk.files > 10);
	EXPECT_STREQ(shell(walk.sandbox, "echo up"), "up\n");
	glovebox_process_close(process);
	glovebox_close(walk.sandbox);
}

/* Passes over other events. */
static void await_event(struct glovebox_watch *watch, int change, const char *path)
{
	struct glovebox_event event = {sizeof event};
	while (event.change != change || strcmp(event.path, path) != 0) {
		if (glovebox_watch_next(watch, TIMEOUT_MS, &event, &error) < 0) {
			test_fail(__FILE__, __LINE__, "no change %d of %s: %s", change, path, error.message);
			test_abandon();
		}
	}
}

TEST(files_are_watched_below_new_and_moved_folders)
{
	struct glovebox *sandbox = new_sandbox(NO_OPTIONS);
	struct glovebox_event event = {sizeof event};
	shell(sandbox, "mkdir -p w/old");
	struct glovebox_watch *deep = glovebox_watch_open(sandbox, NULL, "w", true, &error);
	struct glovebox_watch *flat = glovebox_watch_open(sandbox, NULL, "w", false, &error);
	ASSERT(deep && flat);
	EXPECT_EQ(glovebox_watch_next(deep, 0, &event, &error), -EAGAIN);
	shell(sandbox, "echo x > w/old/f; chmod 600 w/old/f; mkdir -p w/a/b; touch w/a/b/g");
	await_event(deep, GLOVEBOX_WRITTEN, "old/f");
	await_event(deep, GLOVEBOX_CHANGED, "old/f");
	await_event(deep, GLOVEBOX_CREATED, "a/b/g");
	EXPECT(glovebox_watch_next(flat, TIMEOUT_MS, &event, &error) == 0 && event.is_folder);
	EXPECT_STREQ(event.path, "a");
	EXPECT_EQ(glovebox_rename(sandbox, NULL, "w/a", "w/z", &error), 0);
	await_event(deep, GLOVEBOX_RENAMED, "a");
	await_event(deep, GLOVEBOX_CREATED, "z/b/g");
	EXPECT_EQ(glovebox_remove(sandbox, NULL, "w", &error), 0);
	await_event(deep, GLOVEBOX_REMOVED, "z/b/g");
	while (glovebox_watch_next(deep, TIMEOUT_MS, &event, &error) == 0)
		continue;
	EXPECT_EQ(error.code, ENOENT);
	glovebox_watch_close(deep);
	glovebox_watch_close(flat);
	glovebox_close(sandbox);
}

#include <sys/inotify.h>

#include "tests/guest/files.h"

/* All that is queued, as "MASK:NAME " in hexadecimal. The result lasts until the next call. */
static const char *events_on(int fd)
{
	static char text[1024];
	_Alignas(struct inotify_event) char bytes[1024];
	ssize_t size = read(fd, bytes, sizeof bytes);
	char *end = text;
	*end = '\0';
	for (const struct inotify_event *event = (void *)bytes; (char *)event < bytes + size;
	     event = (void *)(event->name + event->len))
		end += sprintf(end, "%x:%s ", event->mask, event->len ? event->name : "");
	return text;
}

static int watching(const char *name, uint32_t mask)
{
	int fd = inotify_init1(IN_NONBLOCK);
	ASSERT_EQ(inotify_add_watch(fd, name, mask), 1);
	return fd;
}

TEST(inotify_follows_a_file_through_its_folder)
{
	int fd = watching(".", IN_ALL_EVENTS), file = creat("a", 0644);
	put(file, "x");
	put(file, "repeats are merged");
	ASSERT(fchmod(file, 0600) == 0 && close(file) == 0);
	EXPECT_EQ(ready_now(fd), POLLIN);
	EXPECT_EQ(unread(fd), 5 * 32);
	EXPECT_STREQ(events_on(fd), "100:a 20:a 2:a 4:a 8:a ");
	contents("a");
	EXPECT_STREQ(events_on(fd), "20:a 1:a 10:a ");
	ASSERT(rename("a", "b") == 0 && unlink("b") == 0 && mkdir("c", 0755) == 0);
	EXPECT_STREQ(events_on(fd), "40:a 80:b 200:b 40000100:c ");
}

TEST(inotify_pairs_the_halves_of_a_rename)
{
	uint32_t words[16];
	touch("a");
	int fd = watching(".", IN_MOVE);
	ASSERT_EQ(rename("a", "b"), 0);
	EXPECT_ERRNO(read(fd, words, sizeof(struct inotify_event)), EINVAL);
	ASSERT_EQ(read(fd, words, sizeof words), sizeof words);
	EXPECT(words[2] != 0 && words[2] == words[8 + 2]);
}

TEST(inotify_watch_ends_when_the_file_is_really_gone)
{
	int file = make_file("a", ""), fd = watching("a", IN_ATTRIB | IN_MOVE_SELF | IN_DELETE_SELF);
	ASSERT(rename("a", "b") == 0 && unlink("b") == 0);
	EXPECT_STREQ(events_on(fd), "800: 4: ");
	close(file);
	EXPECT_STREQ(events_on(fd), "400: 8000: ");
	EXPECT_ERRNO(inotify_rm_watch(fd, 1), EINVAL);
	make_folder("folder");
	fd = watching("folder", IN_DELETE_SELF);
	ASSERT_EQ(rmdir("folder"), 0);
	EXPECT_STREQ(events_on(fd), "400: 8000: ");
}

TEST(inotify_flags_shape_a_watch)
{
	int fd = watching(".", IN_CREATE | IN_ONESHOT);
	touch("a");
	touch("b");
	EXPECT_STREQ(events_on(fd), "100:a 8000: ");
	EXPECT_ERRNO(inotify_add_watch(fd, "a", IN_OPEN | IN_ONLYDIR), ENOTDIR);
	EXPECT_ERRNO(inotify_add_watch(fd, "a", 0), EINVAL);
	EXPECT_EQ(inotify_add_watch(fd, ".", IN_DELETE | IN_EXCL_UNLINK), 2);
	EXPECT_ERRNO(inotify_add_watch(fd, ".", IN_MODIFY | IN_MASK_CREATE), EEXIST);
	EXPECT_EQ(inotify_add_watch(fd, ".", IN_MODIFY | IN_MASK_ADD), 2);
	int file = open("a", O_WRONLY);
	put(file, "seen");
	ASSERT_EQ(unlink("a"), 0);
	put(file, "not seen");
	ASSERT_EQ(inotify_rm_watch(fd, 2), 0);
	EXPECT_STREQ(events_on(fd), "2:a 200:a 8000: ");
}

TEST(inotify_says_when_its_queue_overflowed)
{
	long limit = atol(contents("/proc/sys/fs/inotify/max_queued_events"));
	if (limit > 20000)
		test_skip("the queue is too long to fill");
	int file = make_file("a", ""), fd = watching("a", IN_MODIFY | IN_ATTRIB);
	for (long i = 0; i <= limit / 2; i++)
		ASSERT(ftruncate(file, 0) == 0 && fchmod(file, 0644) == 0);
	struct inotify_event events[256];
	long count = 0, last = 0;
	for (ssize_t size; (size = read(fd, events, sizeof events)) > 0; count += last + 1)
		last = size / (long)sizeof events[0] - 1;
	EXPECT(count == limit + 1 && events[last].mask == IN_Q_OVERFLOW && events[last].wd == -1);
}

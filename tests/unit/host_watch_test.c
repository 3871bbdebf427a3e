/* The monitor's checks of a request for a watch, where tests/e2e/test_hostile_sentry.py would have to win a race. */
#include "host/monitor/watches.c" // NOLINT(bugprone-suspicious-include): the checks are static.

#include "tests/support/harness.h"

/* A sentry's /proc entry as the monitor sees it when descriptor 7 is swapped between the two looks. */
static int open_after_swap(const char *first, int then)
{
	char info[48];
	snprintf(info, sizeof info, "/proc/self/fdinfo/%d", then);
	mkdir("fd", 0700);
	mkdir("fdinfo", 0700);
	unlink("fd/7");
	unlink("fdinfo/7");
	ASSERT(symlink(first, "fd/7") == 0 && symlink(info, "fdinfo/7") == 0);
	static struct monitor monitor;
	AUTO_CLOSE int process = open(".", O_PATH);
	return open_sentrys_file(&(struct watches){&monitor, .process = process}, 7, false);
}

TEST(a_descriptor_that_is_swapped_proves_no_right)
{
	int granted = open("granted", O_RDONLY | O_CREAT, 0600);
	ASSERT(granted >= 0 && mknod("canary", S_IFREG | 0600, 0) == 0);
	EXPECT(open_after_swap("../granted", granted) >= 0);
	EXPECT_EQ(open_after_swap("../granted", open("granted", O_WRONLY)), -EACCES);
	EXPECT_EQ(open_after_swap("/proc/version", granted), -EACCES);

	AUTO_TEXT struct text info = {0};
	ASSERT(read_proc(AT_FDCWD, "fdinfo/7", &info));
	if (number_after(&info, "\nino:", 10) < 0)
		test_skip("before Linux 5.14, fdinfo has no inode number");
	EXPECT_EQ(open_after_swap("../canary", granted), -EACCES);
}

TEST(a_sentry_gets_only_its_share_of_the_users_watches)
{
	struct watches watches = {.inotify = inotify_init(), .limit = 1};
	ASSERT(mkdir("second", 0700) == 0);
	int first = inotify_add_watch(watches.inotify, ".", IN_CREATE);
	int second = inotify_add_watch(watches.inotify, "second", IN_CREATE);
	ASSERT(first > 0 && second > 0);
	EXPECT_EQ(remember_watch(&watches, first), first);
	EXPECT_EQ(remember_watch(&watches, first), first);
	EXPECT_EQ(remember_watch(&watches, second), -ENOSPC);
	EXPECT_ERRNO(inotify_rm_watch(watches.inotify, second), EINVAL);
	while (watches.numbers.root)
		forget_watch(&watches, watches.numbers.root);
}

#include <linux/close_range.h>
#include <pthread.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "tests/guest/io_support.h"

static rlim_t limit_descriptors(rlim_t wanted)
{
	struct rlimit limit;
	ASSERT_EQ(getrlimit(RLIMIT_NOFILE, &limit), 0);
	limit.rlim_cur = wanted < limit.rlim_max ? wanted : limit.rlim_max;
	ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &limit), 0);
	return limit.rlim_cur;
}

TEST(descriptor_is_the_lowest_free_among_thousands)
{
	int fd = make_file("f", ""), end = (int)limit_descriptors(10000);
	for (int last = fd, next; (next = dup(fd)) >= 0; last = next)
		ASSERT(next > last && next < end);
	EXPECT_EQ(errno, EMFILE);
	const int holes[] = {63, 64, 127, 700, end / 2 + 201, end - 1};
	for (int i = 5; i >= 0; i--)
		EXPECT_EQ(close(holes[i]), 0);
	EXPECT_EQ(fcntl(fd, F_DUPFD, 128), 700);
	EXPECT_EQ(close(700), 0);
	for (int i = 0; i < 6; i++)
		EXPECT_EQ(dup(fd), holes[i]);
	EXPECT_ERRNO(dup(fd), EMFILE);
}

TEST(descriptor_limit_gives_each_call_its_own_error)
{
	int fd = make_file("f", ""), pair[2];
	limit_descriptors(40);
	EXPECT_ERRNO(dup2(fd, 40), EBADF);
	EXPECT_ERRNO(fcntl(fd, F_DUPFD, 40), EINVAL);
	EXPECT_ERRNO(fcntl(fd, F_DUPFD, -1), EINVAL);
	while (dup(fd) >= 0)
		continue;
	EXPECT_ERRNO(fcntl(fd, F_DUPFD, 39), EMFILE);
	EXPECT_EQ(close(39), 0);
	EXPECT_ERRNO(pipe(pair), EMFILE);
	EXPECT_EQ(dup(fd), 39);
}

TEST(descriptor_copies_share_position_and_status_but_not_cloexec)
{
	int fd = make_file("f", "abcdef"), copy = fcntl(fd, F_DUPFD_CLOEXEC, 100);
	EXPECT_STREQ(take(fd, 2), "ab");
	EXPECT_STREQ(take(copy, 2), "cd");
	EXPECT_EQ(fcntl(copy, F_SETFL, O_APPEND | O_NONBLOCK | O_WRONLY | O_SYNC), 0);
	EXPECT_EQ(fcntl(fd, F_GETFL), O_RDWR | O_APPEND | O_NONBLOCK | 0100000 /* O_LARGEFILE */);
	EXPECT_EQ(fcntl(fd, F_GETFD), 0);
	EXPECT_EQ(dup2(copy, copy), copy);
	EXPECT_EQ(fcntl(copy, F_GETFD), FD_CLOEXEC);
	EXPECT_EQ(dup2(fd, copy), copy);
	EXPECT_EQ(fcntl(copy, F_GETFD), 0);
	EXPECT_ERRNO(dup3(fd, fd, 0), EINVAL);
	EXPECT_ERRNO(dup3(fd, copy, O_APPEND), EINVAL);
	EXPECT_ERRNO(dup2(200, 200), EBADF);
	EXPECT_ERRNO(dup2(200, copy), EBADF);
	EXPECT_STREQ(take(copy, 2), "ef");
}

TEST(descriptor_replaced_by_dup2_is_closed)
{
	struct ends ends = make_pipe(0);
	EXPECT_EQ(dup2(ends.read, ends.write), ends.write);
	EXPECT_EQ(ready_now(ends.read), POLLHUP);
}

TEST_HELPER(descriptor_open_mask)
{
	return (fcntl(100, F_GETFD) >= 0) | (fcntl(101, F_GETFD) >= 0) << 1 | (fcntl(200, F_GETFD) >= 0) << 2;
}

TEST(descriptor_marked_cloexec_is_gone_after_exec)
{
	int fd = make_file("f", "");
	ASSERT(dup3(fd, 100, O_CLOEXEC) == 100 && dup3(fd, 101, O_CLOEXEC) == 101 && dup2(fd, 200) == 200);
	EXPECT_EQ(ioctl(101, FIONCLEX), 0);
	EXPECT_EQ(ioctl(200, FIOCLEX), 0);
	pid_t child = fork();
	if (child == 0) {
		execl(test_binary(), test_binary(), "--helper", "descriptor_open_mask", NULL);
		_exit(0);
	}
	EXPECT_EQ(test_wait(child), 2);
	EXPECT_EQ(fcntl(100, F_GETFD), FD_CLOEXEC);
}

static void *close_privately(void *unused)
{
	EXPECT_EQ(close_range(100, ~0U, CLOSE_RANGE_UNSHARE), 0);
	EXPECT_ERRNO(fcntl(103, F_GETFD), EBADF);
	return NULL;
}

TEST(descriptor_ranges_are_closed_marked_or_unshared)
{
	int fd = make_file("f", "");
	for (int i = 100; i < 104; i++)
		ASSERT_EQ(dup2(fd, i), i);
	EXPECT_ERRNO(close_range(5, 4, 0), EINVAL);
	EXPECT_ERRNO(close_range(100, 100, 1), EINVAL);
	EXPECT_EQ(close_range(~0U, ~0U, 0), 0);
	EXPECT_EQ(close_range(101, 102, 0), 0);
	EXPECT_EQ(close_range(101, ~0U, CLOSE_RANGE_CLOEXEC), 0);
	EXPECT_ERRNO(close(102), EBADF);
	pthread_t thread;
	ASSERT(pthread_create(&thread, NULL, close_privately, NULL) == 0 && pthread_join(thread, NULL) == 0);
	EXPECT_EQ(fcntl(100, F_GETFD), 0);
	EXPECT_EQ(fcntl(103, F_GETFD), FD_CLOEXEC);
}

TEST(descriptor_opened_as_a_path_allows_no_io)
{
	make_file("f", "abc");
	int fd = open("f", O_PATH);
	EXPECT_STREQ(take(fd, 1), "EBADF");
	EXPECT_ERRNO(lseek(fd, 0, SEEK_SET), EBADF);
	EXPECT_ERRNO(fsync(fd), EBADF);
	EXPECT_ERRNO(ioctl(fd, FIOCLEX), EBADF);
	EXPECT_ERRNO(fcntl(fd, F_SETFL, 0), EBADF);
	EXPECT_EQ(fcntl(dup(fd), F_GETFL), O_PATH);
	EXPECT_EQ(ready_now(fd), POLLNVAL);
}

TEST(descriptor_answers_the_common_ioctls)
{
	int fd = make_file("f", "abcdef"), on = 1;
	EXPECT_STREQ(take(fd, 2), "ab");
	EXPECT_EQ(unread(fd), 4);
	EXPECT_EQ(ioctl(fd, FIONBIO, &on), 0);
	EXPECT(fcntl(fd, F_GETFL) & O_NONBLOCK);
	EXPECT_ERRNO(ioctl(fd, FIONBIO, BAD_ADDRESS), EFAULT);
	EXPECT_ERRNO(ioctl(fd, FIOASYNC, &on), ENOTTY);
	EXPECT_ERRNO(ioctl(fd, TIOCGPGRP, &on), ENOTTY);
	EXPECT_ERRNO(fcntl(fd, F_GETPIPE_SZ), EBADF);
	EXPECT_ERRNO(fcntl(fd, 999), EINVAL);
}

TEST(descriptor_owner_is_a_thread_process_or_group)
{
	int fd = make_pipe(0).read;
	struct f_owner_ex who;
	EXPECT_EQ(fcntl(fd, F_GETOWN), 0);
	EXPECT_EQ(fcntl(fd, F_SETOWN, -getpgrp()), 0);
	EXPECT(fcntl(fd, F_GETOWN_EX, &who) == 0 && who.type == F_OWNER_PGRP && who.pid == getpgrp());
	EXPECT_EQ(fcntl(fd, F_SETOWN_EX, &(struct f_owner_ex){F_OWNER_TID, gettid()}), 0);
	EXPECT_EQ(fcntl(fd, F_GETOWN), gettid());
	EXPECT_ERRNO(fcntl(fd, F_SETOWN_EX, &(struct f_owner_ex){7, gettid()}), EINVAL);
	EXPECT_ERRNO(fcntl(fd, F_SETOWN, 0x7ffffff0), ESRCH);
	EXPECT_ERRNO(fcntl(fd, F_SETSIG, 65), EINVAL);
	pid_t child = fork();
	if (child == 0) {
		EXPECT_EQ(fcntl(fd, F_SETOWN, getpid()), 0);
		_exit(0);
	}
	EXPECT_EQ(test_wait(child), 0);
	EXPECT_EQ(fcntl(fd, F_GETOWN), 0);
}

TEST(descriptor_with_async_set_signals_its_owner)
{
	struct ends ends = make_pipe(0);
	siginfo_t info;
	block_signal(SIGIO);
	block_signal(SIGRTMIN);
	ASSERT(fcntl(ends.read, F_SETOWN, getpid()) == 0 && fcntl(ends.read, F_SETFL, O_ASYNC) == 0);
	EXPECT(!signal_came(SIGIO, &info));
	put(ends.write, "a");
	EXPECT(signal_came(SIGIO, &info) && info.si_code == SI_KERNEL);
	EXPECT_STREQ(take(ends.read, 1), "a");
	EXPECT(!signal_came(SIGIO, &info));

	EXPECT_EQ(fcntl(ends.read, F_SETSIG, SIGRTMIN), 0);
	put(ends.write, "b");
	EXPECT(signal_came(SIGRTMIN, &info) && info.si_code == POLL_IN && info.si_fd == ends.read);
	EXPECT_EQ(info.si_band, POLLIN | POLLRDNORM);

	EXPECT_EQ(ioctl(ends.read, FIOASYNC, &(int){0}), 0);
	put(ends.write, "c");
	EXPECT(!signal_came(SIGRTMIN, &info));
}

TEST(descriptor_of_an_async_socket_signals_input_only_when_there_is_some)
{
	int pair[2];
	block_signal(SIGIO);
	ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, pair), 0);
	ASSERT(ioctl(pair[0], FIOASYNC, &(int){1}) == 0 && ioctl(pair[0], FIOSETOWN, &(int){getpid()}) == 0);
	put(pair[0], "a");
	EXPECT_STREQ(take(pair[1], 1), "a");
	EXPECT(!signal_came(SIGIO, NULL));
	put(pair[1], "b");
	EXPECT(signal_came(SIGIO, NULL));
}

TEST(descriptor_of_a_folder_signals_changes_once_or_always)
{
	int folder = open(".", O_RDONLY);
	siginfo_t info;
	block_signal(SIGRTMIN);
	EXPECT_ERRNO(fcntl(make_file("f", ""), F_NOTIFY, DN_CREATE), ENOTDIR);
	ASSERT(fcntl(folder, F_SETSIG, SIGRTMIN) == 0 && fcntl(folder, F_NOTIFY, DN_CREATE) == 0);
	ASSERT(mkdir("a", 0700) == 0 && mkdir("b", 0700) == 0);
	EXPECT(signal_came(SIGRTMIN, &info) && info.si_code == POLL_MSG && info.si_fd == folder);
	EXPECT(!signal_came(SIGRTMIN, NULL));

	ASSERT_EQ(fcntl(folder, F_NOTIFY, DN_RENAME | DN_MULTISHOT), 0);
	ASSERT(rename("f", "g") == 0 && rename("g", "h") == 0 && rename("h", "a/h") == 0);
	EXPECT(signal_came(SIGRTMIN, NULL) && signal_came(SIGRTMIN, NULL));
	ASSERT(fcntl(folder, F_NOTIFY, 0) == 0 && rename("b", "c") == 0);
	EXPECT(!signal_came(SIGRTMIN, NULL));
}

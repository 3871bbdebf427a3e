#include <poll.h>
#include <sys/epoll.h>
#include <sys/signalfd.h>

#include "tests/guest/signal_helpers.h"

static int open_for(int signal, int flags)
{
	sigset_t set = set_of(signal);
	change_mask(SIG_BLOCK, signal);
	int fd = signalfd(-1, &set, flags);
	ASSERT(fd >= 0);
	return fd;
}

TEST(signalfd_checks_its_arguments)
{
	sigset_t set = set_of(SIGUSR1);
	struct signalfd_siginfo info;
	EXPECT_ERRNO(signalfd(-1, &set, 1), EINVAL);
	EXPECT_ERRNO(signalfd(999, &set, 0), EBADF);
	EXPECT_ERRNO(signalfd(open(".", O_RDONLY), &set, 0), EINVAL);
	int fd = open_for(SIGUSR1, SFD_NONBLOCK | SFD_CLOEXEC);
	EXPECT_EQ(fcntl(fd, F_GETFD), FD_CLOEXEC);
	EXPECT_ERRNO(read(fd, &info, sizeof info - 1), EINVAL);
	EXPECT_ERRNO(read(fd, &info, sizeof info), EAGAIN);
	EXPECT_ERRNO(write(fd, &info, sizeof info), EINVAL);
}

TEST(signalfd_reads_all_that_is_queued_and_follows_a_new_mask)
{
	struct signalfd_siginfo infos[3];
	int fd = open_for(SIGUSR1, 0);
	change_mask(SIG_BLOCK, SIGRTMIN);
	sigqueue(getpid(), SIGRTMIN, (union sigval){1});
	sigqueue(getpid(), SIGRTMIN, (union sigval){2});
	struct pollfd watched = {fd, POLLIN};
	EXPECT_EQ(poll(&watched, 1, 0), 0);
	sigset_t set = set_of(SIGRTMIN);
	EXPECT_EQ(signalfd(fd, &set, 0), fd);
	EXPECT_EQ(poll(&watched, 1, 0), 1);
	ASSERT_EQ(read(fd, infos, sizeof infos), 2 * sizeof *infos);
	EXPECT(infos[0].ssi_int == 1 && infos[1].ssi_int == 2 && infos[1].ssi_pid == getpid());
	EXPECT(!is_pending(SIGRTMIN));
}

TEST(signalfd_wakes_read_and_epoll)
{
	struct signalfd_siginfo info;
	int fd = open_for(SIGCHLD, 0);
	pid_t child = CHILD(await_state(getppid(), 'S'), _exit(5));
	ASSERT_EQ(read(fd, &info, sizeof info), sizeof info);
	EXPECT(info.ssi_pid == child && info.ssi_code == CLD_EXITED && info.ssi_status == 5);
	EXPECT_EQ(test_wait(child), 5);

	int epoll = epoll_create1(0);
	struct epoll_event event = {EPOLLIN | EPOLLET};
	ASSERT_EQ(epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event), 0);
	child = CHILD(await_state(getppid(), 'S'));
	EXPECT_EQ(epoll_wait(epoll, &event, 1, -1), 1);
	EXPECT_EQ(test_wait(child), 0);
}

TEST(signalfd_inherited_by_a_child_gives_the_childs_signals)
{
	struct signalfd_siginfo info;
	int fd = open_for(SIGUSR1, SFD_NONBLOCK);
	raise(SIGUSR1);
	EXPECT_EQ(test_wait(CHILD({
			  EXPECT_ERRNO(read(fd, &info, sizeof info), EAGAIN);
			  raise(SIGUSR1);
			  EXPECT_EQ(read(fd, &info, sizeof info), sizeof info);
		  })),
		  0);
	EXPECT(is_pending(SIGUSR1));
}

#include <sys/select.h>
#include <sys/wait.h>
#include <time.h>

#include "tests/guest/io_support.h"

TEST(poll_reports_each_entry_and_leaves_events_alone)
{
	struct ends ends = make_pipe(0), ended = make_pipe(0);
	close(ended.write);
	struct pollfd entries[] = {
		{ends.read, POLLIN, -1}, {ends.write, POLLWRNORM | POLLIN}, {-1, POLLIN, -1}, {500, 0}, {ended.read, 0},
	};
	EXPECT_EQ(poll(entries, 5, -1), 3);
	const short expected[] = {0, POLLWRNORM, 0, POLLNVAL, POLLHUP};
	for (int i = 0; i < 5; i++)
		EXPECT_EQ(entries[i].revents, expected[i]);
	EXPECT_EQ(entries[1].events, POLLWRNORM | POLLIN);
	EXPECT_ERRNO(syscall(SYS_poll, BAD_ADDRESS, 1L, 0L), EFAULT);
	EXPECT_ERRNO(syscall(SYS_poll, entries, -1L, 0L), EINVAL);
	EXPECT_EQ(poll(NULL, 0, 1), 0);
}

TEST(poll_wakes_for_the_last_of_many)
{
	struct pollfd entries[200];
	struct ends ends;
	for (int i = 0; i < 200; i++) {
		ends = make_pipe(0);
		entries[i] = (struct pollfd){ends.read, POLLRDNORM};
	}
	pid_t child = fork();
	if (child == 0) {
		await_sleep(getppid());
		put(ends.write, "a");
		_exit(0);
	}
	EXPECT_EQ(poll(entries, 200, -1), 1);
	EXPECT_EQ(entries[199].revents, POLLRDNORM);
}

TEST(poll_and_select_are_never_restarted_after_a_handler)
{
	interrupt_next_sleep(SA_RESTART);
	EXPECT_ERRNO(poll(NULL, 0, 20000), EINTR);
	struct timeval timeout = {20, 0};
	interrupt_next_sleep(SA_RESTART);
	EXPECT_ERRNO(syscall(SYS_select, 0L, NULL, NULL, NULL, &timeout), EINTR);
	EXPECT(timeout.tv_sec > 0 && timeout.tv_sec < 20);
}

TEST(poll_goes_on_after_a_stop)
{
	struct ends ends = make_pipe(0);
	pid_t child = fork();
	if (child == 0) {
		EXPECT_EQ(poll(&(struct pollfd){ends.read, POLLIN}, 1, 20000), 1);
		_exit(0);
	}
	await_sleep(child);
	siginfo_t info;
	ASSERT(kill(child, SIGSTOP) == 0 && waitid(P_PID, child, &info, WSTOPPED) == 0 && kill(child, SIGCONT) == 0);
	await_sleep(child);
	put(ends.write, "a");
	EXPECT_EQ(test_wait(child), 0);
}

TEST(poll_with_a_mask_takes_a_pending_signal_only_if_nothing_is_ready)
{
	sigset_t none, now;
	sigemptyset(&none);
	signal(SIGUSR1, do_nothing);
	block_signal(SIGUSR1);
	raise(SIGUSR1);
	EXPECT_EQ(ppoll(&(struct pollfd){make_pipe(0).write, POLLOUT}, 1, NULL, &none), 1);
	EXPECT_ERRNO(ppoll(NULL, 0, &(struct timespec){0}, &none), EINTR);
	raise(SIGUSR1);
	EXPECT_ERRNO(pselect(0, NULL, NULL, NULL, NULL, &none), EINTR);
	EXPECT(sigprocmask(SIG_BLOCK, NULL, &now) == 0 && sigismember(&now, SIGUSR1));
	EXPECT(!signal_came(SIGUSR1, NULL));
	EXPECT_ERRNO(syscall(SYS_ppoll, NULL, 0L, NULL, &none, 4L), EINVAL);
	EXPECT_ERRNO(ppoll(NULL, 0, &(struct timespec){0, 1000000000}, NULL), EINVAL);
}

TEST(poll_select_counts_a_descriptor_once_in_each_set)
{
	struct ends ends = make_pipe(0), ended = make_pipe(0);
	int file = dup2(make_file("f", ""), 130);
	close(ended.write);
	fd_set sets[3];
	for (int i = 0; i < 3; i++) {
		FD_ZERO(&sets[i]);
		FD_SET(ends.read, &sets[i]);
		FD_SET(ends.write, &sets[i]);
		FD_SET(ended.read, &sets[i]);
		FD_SET(file, &sets[i]);
		FD_SET(file + 1, &sets[i]);
	}
	EXPECT_EQ(select(file + 1, &sets[0], &sets[1], &sets[2], NULL), 4);
	EXPECT(FD_ISSET(file, &sets[0]) && FD_ISSET(ended.read, &sets[0]) && !FD_ISSET(ends.read, &sets[0]));
	EXPECT(FD_ISSET(file, &sets[1]) && FD_ISSET(ends.write, &sets[1]) && !FD_ISSET(file, &sets[2]));
}

TEST(poll_select_checks_its_arguments_and_empties_the_sets_on_timeout)
{
	struct ends ends = make_pipe(0);
	struct timeval timeout = {0, 1000};
	fd_set set;
	FD_ZERO(&set);
	FD_SET(ends.read, &set);
	EXPECT_EQ(syscall(SYS_select, ends.read + 1L, &set, NULL, NULL, &timeout), 0);
	EXPECT(!FD_ISSET(ends.read, &set) && timeout.tv_usec == 0);
	FD_SET(50, &set);
	EXPECT_ERRNO(select(51, &set, NULL, NULL, NULL), EBADF);
	EXPECT_ERRNO(select(-1, NULL, NULL, NULL, NULL), EINVAL);
	EXPECT_ERRNO(syscall(SYS_select, 1L, BAD_ADDRESS, NULL, NULL, NULL), EFAULT);
	EXPECT_ERRNO(syscall(SYS_select, 0L, NULL, NULL, NULL, &(struct timeval){0, -1}), EINVAL);
	FD_ZERO(&set);
	FD_SET(ends.write, &set);
	EXPECT_EQ(syscall(SYS_select, ends.write + 1L, NULL, &set, NULL, &(struct timeval){0, 5000001}), 1);
}

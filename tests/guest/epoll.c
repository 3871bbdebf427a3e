#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>

#include "tests/guest/io_support.h"

static int control(int set, int operation, int fd, uint32_t events)
{
	return epoll_ctl(set, operation, fd, &(struct epoll_event){events, {.fd = fd}});
}

static int watch(int fd, uint32_t events)
{
	int set = epoll_create1(0);
	ASSERT_EQ(control(set, EPOLL_CTL_ADD, fd, events), 0);
	return set;
}

static struct epoll_event next_event(int set, int timeout)
{
	struct epoll_event event = {0};
	ASSERT(epoll_wait(set, &event, 1, timeout) >= 0);
	return event;
}

static uint32_t events_now(int set)
{
	return next_event(set, 0).events;
}

TEST(epoll_level_lasts_while_the_state_does)
{
	struct ends ends = make_pipe(0);
	int set = watch(ends.read, EPOLLIN);
	EXPECT_EQ(next_event(set, 1).events, 0);
	put(ends.write, "a");
	EXPECT_EQ(events_now(set), EPOLLIN);
	EXPECT_EQ(events_now(set), EPOLLIN);
	take(ends.read, 1);
	EXPECT_EQ(events_now(set), 0);
	close(ends.write);
	EXPECT_EQ(events_now(set), EPOLLHUP);
}

TEST(epoll_edge_comes_once_for_each_change)
{
	struct ends ends = make_pipe(0);
	int reading = watch(ends.read, EPOLLIN | EPOLLET), writing = watch(ends.write, EPOLLOUT | EPOLLET);
	EXPECT_EQ(events_now(writing), EPOLLOUT);
	for (int i = 0; i < 2; i++) {
		put(ends.write, "a");
		EXPECT_EQ(events_now(reading), EPOLLIN);
		EXPECT_EQ(events_now(reading), 0);
	}
	take(ends.read, 1);
	EXPECT_EQ(events_now(reading), 0);
	take(ends.read, 1);
	EXPECT_EQ(events_now(writing), 0);
	char page[4096];
	fill_pipe(ends.write);
	EXPECT_EQ(read(ends.read, page, sizeof page), sizeof page);
	EXPECT_EQ(events_now(writing), EPOLLOUT);
}

TEST(epoll_oneshot_is_silent_until_rearmed)
{
	struct ends ends = make_pipe(0);
	int set = watch(ends.read, EPOLLIN | EPOLLONESHOT);
	put(ends.write, "a");
	EXPECT_EQ(events_now(set), EPOLLIN);
	close(ends.write);
	EXPECT_EQ(events_now(set), 0);
	EXPECT_EQ(control(set, EPOLL_CTL_MOD, ends.read, EPOLLIN), 0);
	EXPECT_EQ(events_now(set), EPOLLIN | EPOLLHUP);
}

TEST(epoll_serves_ready_files_in_turn)
{
	int set = epoll_create1(0), fds[3];
	for (int i = 0; i < 3; i++)
		ASSERT_EQ(control(set, EPOLL_CTL_ADD, fds[i] = eventfd(1, 0), EPOLLIN), 0);
	for (int i = 0; i < 7; i++)
		EXPECT_EQ(next_event(set, 0).data.fd, fds[i % 3]);
	struct epoll_event events[9];
	EXPECT_EQ(epoll_wait(set, events, 9, 0), 3);
}

TEST(epoll_forgets_a_file_only_at_its_last_close)
{
	int fd = eventfd(1, 0), copy = dup(fd), set = watch(fd, EPOLLIN);
	close(fd);
	EXPECT_EQ(next_event(set, 0).data.fd, fd);
	ASSERT_EQ(eventfd(0, 0), fd);
	EXPECT_ERRNO(control(set, EPOLL_CTL_DEL, fd, 0), ENOENT);
	EXPECT_EQ(control(set, EPOLL_CTL_ADD, fd, EPOLLIN), 0);
	close(copy);
	EXPECT_EQ(events_now(set), 0);
	close(set);
	EXPECT_EQ(eventfd_write(fd, 1), 0);
}

TEST(epoll_checks_its_arguments)
{
	int fd = eventfd(1, 0), set = watch(fd, EPOLLIN | EPOLLET), other = eventfd(0, 0);
	struct epoll_event event;
	EXPECT_ERRNO(epoll_create(0), EINVAL);
	EXPECT_ERRNO(epoll_create1(1), EINVAL);
	EXPECT_ERRNO(control(set, EPOLL_CTL_ADD, fd, EPOLLIN), EEXIST);
	EXPECT_ERRNO(control(set, EPOLL_CTL_MOD, other, EPOLLIN), ENOENT);
	EXPECT_ERRNO(control(set, EPOLL_CTL_ADD, set, EPOLLIN), EINVAL);
	EXPECT_ERRNO(control(fd, EPOLL_CTL_ADD, other, EPOLLIN), EINVAL);
	EXPECT_ERRNO(control(set, 9, fd, EPOLLIN), EINVAL);
	EXPECT_ERRNO(control(set, EPOLL_CTL_ADD, make_file("f", ""), EPOLLIN), EPERM);
	EXPECT_ERRNO(control(set, EPOLL_CTL_ADD, open("/dev/null", O_RDONLY), EPOLLIN), EPERM);
	EXPECT_ERRNO(control(set, EPOLL_CTL_ADD, other, EPOLLEXCLUSIVE | EPOLLONESHOT), EINVAL);
	EXPECT_EQ(control(set, EPOLL_CTL_ADD, other, EPOLLEXCLUSIVE | EPOLLIN), 0);
	EXPECT_ERRNO(control(set, EPOLL_CTL_MOD, other, EPOLLIN), EINVAL);
	EXPECT_ERRNO(syscall(SYS_epoll_ctl, -1L, (long)EPOLL_CTL_ADD, -1L, NULL), EFAULT);
	EXPECT_ERRNO(syscall(SYS_epoll_wait, (long)set, &event, 0L, 0L), EINVAL);
	EXPECT_ERRNO(epoll_wait(fd, &event, 1, 0), EINVAL);
	EXPECT_ERRNO(syscall(SYS_epoll_wait, (long)set, BAD_ADDRESS, 1L, 0L), EFAULT);
	EXPECT_EQ(events_now(set), EPOLLIN);
}

TEST(epoll_sets_nest_five_deep_without_loops)
{
	int fd = eventfd(0, 0), sets[5] = {watch(fd, EPOLLIN)};
	for (int i = 1; i < 5; i++)
		sets[i] = watch(sets[i - 1], EPOLLIN);
	EXPECT_ERRNO(control(sets[0], EPOLL_CTL_ADD, sets[1], EPOLLIN), ELOOP);
	EXPECT(control(epoll_create1(0), EPOLL_CTL_ADD, sets[4], EPOLLIN) == -1 && (errno == ELOOP || errno == EINVAL));
	EXPECT_EQ(ready_now(sets[4]), 0);
	pid_t child = fork();
	if (child == 0) {
		await_sleep(getppid());
		eventfd_write(fd, 1);
		_exit(0);
	}
	EXPECT_EQ(next_event(sets[4], -1).data.fd, sets[3]);
	EXPECT_EQ(ready_now(sets[4]), POLLIN);
	take(fd, 8);
	EXPECT_EQ(events_now(sets[4]), 0);
}

TEST(epoll_exclusive_wakes_one_waiter_for_each_event)
{
	int fd = eventfd(0, 0);
	struct ends woken = make_pipe(0);
	pid_t children[3];
	for (int i = 0; i < 3; i++) {
		children[i] = fork();
		if (children[i] == 0) {
			next_event(watch(fd, EPOLLIN | EPOLLEXCLUSIVE), -1);
			put(woken.write, (char[]){(char)('0' + i), 0});
			_exit(0);
		}
		await_sleep(children[i]);
	}
	for (int i = 0; i < 3; i++) {
		eventfd_write(fd, 1);
		EXPECT_EQ(test_wait(children[take(woken.read, 1)[0] - '0']), 0);
		EXPECT_EQ(unread(woken.read), 0);
	}
}

TEST(epoll_level_event_reaches_every_waiter_of_one_set)
{
	int fd = eventfd(0, 0), set = watch(fd, EPOLLIN);
	pid_t children[3];
	for (int i = 0; i < 3; i++) {
		children[i] = fork();
		if (children[i] == 0) {
			EXPECT_EQ(next_event(set, -1).events, EPOLLIN);
			_exit(0);
		}
		await_sleep(children[i]);
	}
	eventfd_write(fd, 1);
	for (int i = 0; i < 3; i++)
		EXPECT_EQ(test_wait(children[i]), 0);
}

TEST(epoll_wait_ends_for_a_signal_that_its_mask_allows)
{
	int set = epoll_create1(0);
	struct epoll_event event;
	sigset_t none;
	sigemptyset(&none);
	interrupt_next_sleep(SA_RESTART);
	EXPECT_ERRNO(epoll_wait(set, &event, 1, -1), EINTR);
	block_signal(SIGUSR1);
	raise(SIGUSR1);
	EXPECT_EQ(syscall(SYS_epoll_pwait2, (long)set, &event, 1L, &(struct timespec){0, 1000}, NULL, 8L), 0);
	EXPECT_ERRNO(epoll_pwait(set, &event, 1, -1, &none), EINTR);
	EXPECT(!signal_came(SIGUSR1, NULL));
}

/* Adds file under ever new numbers until the set refuses, as Linux does once too many paths lead to one file. */
static int watch_many_times(int set, int file, int most)
{
	int count = 0;
	for (int error = 0, fd = 64; !error && fd < most; fd++) {
		ASSERT_EQ(dup2(file, fd), fd);
		error = epoll_ctl(set, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN});
		ASSERT(!error || errno == EINVAL);
		count += !error;
		close(fd);
	}
	return count;
}

TEST(epoll_wake_ends_however_many_paths_it_has)
{
	struct rlimit limit;
	ASSERT_EQ(getrlimit(RLIMIT_NOFILE, &limit), 0);
	limit.rlim_cur = limit.rlim_max < 4096 ? limit.rlim_max : 4096;
	ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &limit), 0);
	struct ends ends = make_pipe(0);
	int inner = epoll_create1(0), outer = epoll_create1(0);
	ASSERT(watch_many_times(inner, ends.read, (int)limit.rlim_cur) > 0);
	bool nested = watch_many_times(outer, inner, (int)limit.rlim_cur) > 0;
	for (int i = 0; i < 2000; i++) /* along every path, these would outlast the case */
		put(ends.write, "x");
	struct epoll_event event;
	EXPECT_EQ(epoll_wait(inner, &event, 1, 0), 1);
	EXPECT_EQ(epoll_wait(outer, &event, 1, 0), nested);
}

TEST(epoll_passes_each_edge_through_a_nested_set)
{
	struct ends ends = make_pipe(0);
	int inner = epoll_create1(0), outer = epoll_create1(0);
	struct epoll_event event = {EPOLLIN | EPOLLET};
	ASSERT_EQ(epoll_ctl(inner, EPOLL_CTL_ADD, ends.read, &event), 0);
	ASSERT_EQ(epoll_ctl(outer, EPOLL_CTL_ADD, inner, &event), 0);
	for (int round = 0; round < 3; round++) {
		put(ends.write, "x");
		EXPECT_EQ(epoll_wait(outer, &event, 1, 0), 1);
		EXPECT_EQ(epoll_wait(outer, &event, 1, 0), 0);
	}
}

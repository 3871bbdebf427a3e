#include <sys/eventfd.h>
#include <sys/timerfd.h>

#include "tests/guest/io_support.h"

/* The count, or the negated errno. */
static int64_t read_count(int fd)
{
	int64_t count;
	return read(fd, &count, sizeof count) == sizeof count ? count : -errno;
}

TEST(eventfd_sums_or_counts_down)
{
	int sum = eventfd(2, EFD_NONBLOCK), semaphore = eventfd(2, EFD_NONBLOCK | EFD_SEMAPHORE);
	EXPECT_EQ(eventfd_write(sum, 3), 0);
	EXPECT_EQ(read_count(sum), 5);
	EXPECT_EQ(read_count(sum), -EAGAIN);
	EXPECT_EQ(read_count(semaphore), 1);
	EXPECT_EQ(read_count(semaphore), 1);
	EXPECT_EQ(ready_now(semaphore), POLLOUT);
	EXPECT_STREQ(take(sum, 7), "EINVAL");
	EXPECT_ERRNO(write(sum, "1234567", 7), EINVAL);
	EXPECT_ERRNO(eventfd_write(sum, UINT64_MAX), EINVAL);
	EXPECT_ERRNO(eventfd(0, 2), EINVAL);
}

TEST(eventfd_writer_waits_rather_than_overflow)
{
	int fd = eventfd(0, 0);
	EXPECT_EQ(eventfd_write(fd, UINT64_MAX - 1), 0);
	EXPECT_EQ(ready_now(fd), POLLIN);
	pid_t child = fork();
	if (child == 0) {
		EXPECT_EQ(eventfd_write(fd, 7), 0);
		_exit(0);
	}
	await_sleep(child);
	EXPECT_EQ(read_count(fd), UINT64_MAX - 1);
	EXPECT_EQ(read_count(fd), 7);
	EXPECT_EQ(test_wait(child), 0);
}

TEST(timerfd_fires_once_and_is_then_disarmed)
{
	int fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK);
	struct itimerspec shown;
	EXPECT_EQ(read_count(fd), -EAGAIN);
	EXPECT_EQ(timerfd_settime(fd, 0, &(struct itimerspec){{7}, {100}}, NULL), 0);
	EXPECT_EQ(timerfd_settime(fd, 0, &(struct itimerspec){.it_value = {0, 1000000}}, &shown), 0);
	EXPECT(shown.it_interval.tv_sec == 7 && shown.it_value.tv_sec > 50 && shown.it_value.tv_sec <= 100);
	EXPECT_EQ(poll(&(struct pollfd){fd, POLLIN}, 1, -1), 1);
	EXPECT(timerfd_gettime(fd, &shown) == 0 && !shown.it_value.tv_sec && !shown.it_value.tv_nsec);
	EXPECT_EQ(read_count(fd), 1);
	EXPECT_EQ(ready_now(fd), 0);
}

TEST(timerfd_counts_every_period_since_an_absolute_start)
{
	int fd = timerfd_create(CLOCK_REALTIME, 0);
	struct itimerspec setting = {.it_interval = {100}};
	clock_gettime(CLOCK_REALTIME, &setting.it_value);
	setting.it_value.tv_sec -= 100000 + 10;
	EXPECT_EQ(timerfd_settime(fd, TFD_TIMER_ABSTIME, &setting, NULL), 0);
	EXPECT_EQ(read_count(fd), 1001);
	EXPECT(timerfd_gettime(fd, &setting) == 0 && setting.it_value.tv_sec > 50 && setting.it_value.tv_sec <= 90);
}

TEST(timerfd_repeats_and_setting_it_forgets_old_ticks)
{
	int fd = timerfd_create(CLOCK_BOOTTIME, 0);
	EXPECT_EQ(timerfd_settime(fd, 0, &(struct itimerspec){{0, 1}, {0, 1}}, NULL), 0);
	for (int i = 0; i < 3; i++)
		EXPECT(read_count(fd) > 0);
	EXPECT_EQ(poll(&(struct pollfd){fd, POLLIN}, 1, -1), 1);
	EXPECT_EQ(timerfd_settime(fd, 0, &(struct itimerspec){0}, NULL), 0);
	EXPECT_EQ(ready_now(fd), 0);
}

TEST(timerfd_checks_its_arguments)
{
	int fd = timerfd_create(CLOCK_MONOTONIC, 0);
	struct itimerspec setting = {0};
	EXPECT_ERRNO(timerfd_create(CLOCK_PROCESS_CPUTIME_ID, 0), EINVAL);
	EXPECT_ERRNO(timerfd_create(CLOCK_MONOTONIC, 1), EINVAL);
	EXPECT_ERRNO(timerfd_settime(fd, 4, &setting, NULL), EINVAL);
	EXPECT_ERRNO(timerfd_settime(fd, 0, &(struct itimerspec){{0, -1}}, NULL), EINVAL);
	EXPECT_ERRNO(timerfd_settime(-1, 0, &setting, NULL), EBADF);
	EXPECT_ERRNO(timerfd_gettime(eventfd(0, 0), &setting), EINVAL);
	EXPECT_ERRNO(syscall(SYS_timerfd_gettime, (long)fd, BAD_ADDRESS), EFAULT);
	EXPECT_STREQ(take(fd, 7), "EINVAL");
	EXPECT_ERRNO(write(fd, "12345678", 8), EINVAL);
}

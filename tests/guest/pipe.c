#include <limits.h>
#include <sys/stat.h>

#include "tests/guest/io_support.h"

TEST(pipe_gives_its_bytes_then_the_end)
{
	struct ends ends = make_pipe(O_NONBLOCK | O_CLOEXEC);
	EXPECT_EQ(fcntl(ends.write, F_GETFL), O_WRONLY | O_NONBLOCK);
	EXPECT_EQ(fcntl(ends.read, F_GETFD), FD_CLOEXEC);
	EXPECT_STREQ(take(ends.read, 9), "EAGAIN");
	EXPECT_STREQ(take(ends.read, 0), "");
	put(ends.write, "ab");
	put(ends.write, "cd");
	EXPECT_EQ(unread(ends.write), 4);
	EXPECT_STREQ(take(ends.read, 3), "abc");
	close(ends.write);
	EXPECT_EQ(ready_now(ends.read), POLLIN | POLLHUP);
	EXPECT_STREQ(take(ends.read, 9), "d");
	EXPECT_STREQ(take(ends.read, 9), "");
}

TEST(pipe_survives_bad_addresses)
{
	struct ends ends = make_pipe(O_NONBLOCK);
	EXPECT_ERRNO(syscall(SYS_pipe2, BAD_ADDRESS, 0L), EFAULT);
	EXPECT_EQ(dup(ends.read), ends.write + 1);
	EXPECT_ERRNO(syscall(SYS_pipe2, &ends, (long)O_APPEND), EINVAL);
	EXPECT_ERRNO(syscall(SYS_write, (long)ends.write, BAD_ADDRESS, 1L), EFAULT);
	put(ends.write, "a");
	EXPECT_ERRNO(syscall(SYS_read, (long)ends.read, BAD_ADDRESS, 1L), EFAULT);
	EXPECT_STREQ(take(ends.read, 9), "a");
}

TEST(pipe_without_readers_raises_sigpipe)
{
	struct ends ends = make_pipe(0);
	block_signal(SIGPIPE);
	close(ends.read);
	EXPECT_EQ(ready_now(ends.write), POLLOUT | POLLERR);
	EXPECT_EQ(write(ends.write, "", 0), 0);
	EXPECT(!signal_came(SIGPIPE, NULL));
	EXPECT_ERRNO(write(ends.write, "a", 1), EPIPE);
	EXPECT(signal_came(SIGPIPE, NULL));
}

TEST(pipe_writer_that_sleeps_is_woken_by_the_last_close)
{
	static char block[100000];
	struct ends ends = make_pipe(0);
	pid_t child = fork();
	if (child == 0) {
		close(ends.read);
		block_signal(SIGPIPE);
		EXPECT_EQ(write(ends.write, block, sizeof block), 65536);
		EXPECT(signal_came(SIGPIPE, NULL));
		_exit(0);
	}
	await_sleep(child);
	close(ends.read);
	EXPECT_EQ(test_wait(child), 0);
}

TEST(pipe_that_is_nearly_full_takes_small_writes_whole_or_not_at_all)
{
	static char block[100000];
	struct ends ends = make_pipe(O_NONBLOCK);
	EXPECT_EQ(write(ends.write, block, sizeof block), 65536);
	EXPECT_EQ(read(ends.read, block, 100), 100);
	EXPECT_EQ(ready_now(ends.write), 0);
	EXPECT_ERRNO(write(ends.write, block, PIPE_BUF), EAGAIN);
	EXPECT_EQ(read(ends.read, block, PIPE_BUF - 100), PIPE_BUF - 100);
	EXPECT_EQ(ready_now(ends.write), POLLOUT);
	EXPECT_EQ(write(ends.write, block, 2L * PIPE_BUF), PIPE_BUF);
}

TEST(pipe_never_interleaves_small_writes)
{
	enum { WRITERS = 4, RECORDS = 100, SIZE = 3001 };
	char record[SIZE];
	struct ends ends = make_pipe(0);
	for (int writer = 0; writer < WRITERS; writer++) {
		pid_t child = fork();
		if (child == 0) {
			memset(record, writer, SIZE);
			for (int i = 0; i < RECORDS; i++)
				ASSERT_EQ(write(ends.write, record, SIZE), SIZE);
			_exit(0);
		}
	}
	close(ends.write);
	FILE *stream = fdopen(ends.read, "r");
	int count = 0;
	for (; fread(record, SIZE, 1, stream) == 1; count++)
		ASSERT_EQ(memcmp(record, record + 1, SIZE - 1), 0);
	EXPECT_EQ(count, WRITERS * RECORDS);
}

TEST(pipe_carries_one_large_write_in_order)
{
	static unsigned char block[3000000], piece[7001];
	struct ends ends = make_pipe(0);
	for (size_t i = 0; i < sizeof block; i++)
		block[i] = i % 251;
	pid_t child = fork();
	if (child == 0) {
		EXPECT_EQ(write(ends.write, block, sizeof block), sizeof block);
		_exit(0);
	}
	close(ends.write);
	size_t total = 0;
	for (ssize_t got; (got = read(ends.read, piece, sizeof piece)) > 0; total += got)
		ASSERT_EQ(memcmp(piece, block + total, got), 0);
	EXPECT_EQ(total, sizeof block);
	EXPECT_EQ(test_wait(child), 0);
}

TEST(pipe_sleep_is_interrupted_or_cut_short)
{
	static char block[100000];
	struct ends ends = make_pipe(0);
	interrupt_next_sleep(0);
	EXPECT_STREQ(take(ends.read, 1), "EINTR");
	interrupt_next_sleep(SA_RESTART);
	EXPECT_EQ(write(ends.write, block, sizeof block), 65536);
}

TEST(pipe_capacity_is_a_power_of_two_that_holds_the_contents)
{
	struct ends ends = make_pipe(0);
	EXPECT_EQ(fcntl(ends.read, F_GETPIPE_SZ), 65536);
	EXPECT_EQ(fcntl(ends.read, F_SETPIPE_SZ, 0), 4096);
	EXPECT_EQ(fill_pipe(ends.write), 4096);
	EXPECT_EQ(fcntl(ends.write, F_SETPIPE_SZ, 100000), 131072);
	EXPECT_EQ(fill_pipe(ends.write), 131072 - 4096);
	EXPECT_ERRNO(fcntl(ends.write, F_SETPIPE_SZ, 65536), EBUSY);
	EXPECT_ERRNO(fcntl(ends.write, F_SETPIPE_SZ, (1U << 31) + 1), EINVAL);
}

TEST(pipe_packets_keep_their_bounds)
{
	static char block[5000];
	struct ends ends = make_pipe(O_DIRECT | O_NONBLOCK);
	put(ends.write, "one");
	put(ends.write, "two");
	EXPECT_EQ(write(ends.write, block, sizeof block), sizeof block);
	EXPECT_STREQ(take(ends.read, 9), "one");
	EXPECT_STREQ(take(ends.read, 1), "t");
	EXPECT_EQ(read(ends.read, block, sizeof block), PIPE_BUF);
	EXPECT_EQ(read(ends.read, block, sizeof block), sizeof block - PIPE_BUF);
	int packets = 0;
	while (write(ends.write, "x", 1) == 1)
		packets++;
	EXPECT_EQ(packets, 16);
}

TEST(pipe_fifo_opened_without_blocking_needs_a_reader_first)
{
	ASSERT_EQ(mkfifo("fifo", 0600), 0);
	EXPECT_ERRNO(open("fifo", O_WRONLY | O_NONBLOCK), ENXIO);
	int reader = open("fifo", O_RDONLY | O_NONBLOCK);
	EXPECT_EQ(ready_now(reader), 0);
	EXPECT_STREQ(take(reader, 9), "");
	int writer = open("fifo", O_WRONLY | O_NONBLOCK);
	EXPECT_STREQ(take(reader, 9), "EAGAIN");
	put(writer, "lost");
	close(writer);
	EXPECT_EQ(ready_now(reader), POLLIN | POLLHUP);
	close(reader);
	int both = open("fifo", O_RDWR);
	EXPECT_EQ(ready_now(both), POLLOUT);
	put(both, "mine");
	EXPECT_STREQ(take(both, 9), "mine");
}

TEST(pipe_fifo_open_waits_for_the_other_end)
{
	ASSERT_EQ(mkfifo("fifo", 0600), 0);
	pid_t child = fork();
	if (child == 0) {
		EXPECT_STREQ(contents("fifo"), "");
		_exit(0);
	}
	await_sleep(child);
	EXPECT_EQ(close(open("fifo", O_WRONLY)), 0);
	EXPECT_EQ(test_wait(child), 0);

	child = fork();
	if (child == 0) {
		put(open("fifo", O_WRONLY), "hello");
		_exit(0);
	}
	await_sleep(child);
	EXPECT_STREQ(contents("fifo"), "hello");
	EXPECT_EQ(test_wait(child), 0);

	interrupt_next_sleep(0);
	EXPECT_ERRNO(open("fifo", O_RDONLY), EINTR);
	EXPECT_ERRNO(open("fifo", O_WRONLY | O_NONBLOCK), ENXIO);
}

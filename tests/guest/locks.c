#include <stdint.h>
#include <sys/file.h>
#include <sys/stat.h>

#include "tests/guest/io_support.h"

static int lock(int fd, int command, short type, off_t start, off_t size)
{
	return fcntl(fd, command, &(struct flock){.l_type = type, .l_start = start, .l_len = size});
}

/* The locks that fd's description does not own, as "w0+10 r10+0". */
static const char *others_locks(int fd)
{
	static char text[200];
	size_t used = 0;
	for (off_t from = 0; from < 200;) {
		struct flock found = {.l_type = F_WRLCK, .l_start = from, .l_len = 1};
		ASSERT_EQ(fcntl(fd, F_OFD_GETLK, &found), 0);
		if (found.l_type != F_UNLCK)
			used += snprintf(text + used, sizeof text - used, " %c%ld+%ld",
					 found.l_type == F_WRLCK ? 'w' : 'r', found.l_start, found.l_len);
		from = found.l_len ? found.l_start + found.l_len : 200;
	}
	return used ? text + 1 : "";
}

TEST(lock_ranges_split_and_merge)
{
	int fd = make_file("f", "");
	EXPECT_EQ(lock(fd, F_SETLK, F_WRLCK, 10, 30), 0);
	EXPECT_EQ(lock(fd, F_SETLK, F_RDLCK, 20, 5), 0);
	EXPECT_STREQ(others_locks(fd), "w10+10 r20+5 w25+15");
	EXPECT_EQ(lock(fd, F_SETLK, F_RDLCK, 30, -5), 0);
	EXPECT_STREQ(others_locks(fd), "w10+10 r20+10 w30+10");
	EXPECT_EQ(lock(fd, F_SETLK, F_UNLCK, 15, 20), 0);
	EXPECT_STREQ(others_locks(fd), "w10+5 w35+5");
	EXPECT_EQ(lock(fd, F_SETLK, F_WRLCK, 15, 20), 0);
	EXPECT_EQ(lock(fd, F_SETLK, F_RDLCK, 38, 0), 0);
	EXPECT_STREQ(others_locks(fd), "w10+28 r38+0");
	EXPECT_EQ(lock(fd, F_SETLK, F_UNLCK, 0, 0), 0);
	EXPECT_STREQ(others_locks(fd), "");
}

TEST(lock_changes_match_a_model_of_each_byte)
{
	enum { BYTES = 40 };
	int fd = make_file("f", "");
	short model[BYTES];
	unsigned seed = 1;
	for (int i = 0; i < BYTES; i++)
		model[i] = F_UNLCK;
	for (int round = 0; round < 200; round++) {
		int start = rand_r(&seed) % BYTES, size = 1 + rand_r(&seed) % (BYTES - start) % 12;
		short type = (short)(rand_r(&seed) % 3);
		ASSERT_EQ(lock(fd, F_SETLK, type, start, size), 0);
		for (int i = start; i < start + size; i++)
			model[i] = type;
		for (int from = 0, to = 0; from < BYTES; from = to) {
			while (to < BYTES && model[to] == model[from])
				to++;
			struct flock found = {.l_type = F_WRLCK, .l_start = from, .l_len = to - from};
			ASSERT_EQ(fcntl(fd, F_OFD_GETLK, &found), 0);
			ASSERT(found.l_type == model[from] && found.l_start == from && found.l_len == to - from);
		}
	}
}

TEST(lock_requests_are_checked)
{
	int fd = make_file("f", "abcdef");
	EXPECT_ERRNO(lock(fd, F_SETLK, 9, 0, 0), EINVAL);
	EXPECT_ERRNO(lock(fd, F_GETLK, F_UNLCK, 0, 0), EINVAL);
	EXPECT_ERRNO(lock(fd, F_SETLK, F_WRLCK, -1, 0), EINVAL);
	EXPECT_ERRNO(lock(fd, F_SETLK, F_WRLCK, 1, -2), EINVAL);
	EXPECT_ERRNO(lock(fd, F_SETLK, F_WRLCK, INT64_MAX, 2), EOVERFLOW);
	EXPECT_ERRNO(lock(open("f", O_RDONLY), F_SETLK, F_WRLCK, 0, 0), EBADF);
	EXPECT_ERRNO(lock(open("f", O_WRONLY), F_SETLK, F_RDLCK, 0, 0), EBADF);
	EXPECT_ERRNO(fcntl(fd, F_OFD_SETLK, &(struct flock){.l_pid = 1}), EINVAL);
	EXPECT_ERRNO(fcntl(fd, F_SETLK, BAD_ADDRESS), EFAULT);
	EXPECT_ERRNO(flock(fd, LOCK_SH | LOCK_EX), EINVAL);
	EXPECT_EQ(fcntl(fd, F_SETLK, &(struct flock){F_RDLCK, SEEK_END, -2, 1}), 0);
	EXPECT_STREQ(others_locks(fd), "r4+1");
}

TEST(lock_of_a_process_is_not_inherited_and_goes_at_any_close)
{
	int fd = make_file("f", "");
	EXPECT_EQ(lock(fd, F_SETLK, F_RDLCK, 0, 5), 0);
	pid_t child = fork();
	if (child == 0) {
		struct flock found = {.l_type = F_WRLCK};
		EXPECT(fcntl(fd, F_GETLK, &found) == 0 && found.l_type == F_RDLCK && found.l_pid == getppid());
		EXPECT_ERRNO(lock(fd, F_SETLK, F_WRLCK, 4, 1), EAGAIN);
		EXPECT_EQ(lock(fd, F_SETLK, F_RDLCK, 0, 0), 0);
		_exit(0);
	}
	EXPECT_EQ(test_wait(child), 0);
	close(open("f", O_PATH));
	EXPECT_STREQ(others_locks(fd), "r0+5");
	close(open("f", O_RDONLY));
	EXPECT_STREQ(others_locks(fd), "");
}

TEST(lock_of_a_description_lasts_until_its_last_close)
{
	int fd = make_file("f", ""), copy = dup(fd), other = open("f", O_RDWR);
	EXPECT_EQ(lock(fd, F_OFD_SETLK, F_WRLCK, 0, 5), 0);
	EXPECT_EQ(flock(other, LOCK_EX | LOCK_NB), 0);
	EXPECT_ERRNO(flock(fd, LOCK_SH | LOCK_NB), EWOULDBLOCK);
	EXPECT_ERRNO(lock(fd, F_SETLK, F_RDLCK, 0, 1), EAGAIN);
	EXPECT_EQ(flock(other, LOCK_SH), 0);
	EXPECT_EQ(flock(fd, LOCK_SH | LOCK_NB), 0);
	close(fd);
	EXPECT_STREQ(others_locks(other), "w0+5");
	EXPECT_ERRNO(flock(other, LOCK_EX | LOCK_NB), EWOULDBLOCK);
	close(copy);
	EXPECT_STREQ(others_locks(other), "");
	EXPECT_EQ(flock(other, LOCK_EX | LOCK_NB), 0);
}

TEST(lock_wait_that_would_never_end_is_refused)
{
	int fd = make_file("f", "");
	pid_t children[2];
	EXPECT_EQ(lock(fd, F_SETLK, F_WRLCK, 0, 1), 0);
	for (int i = 0; i < 2; i++) {
		children[i] = fork();
		if (children[i] == 0) {
			EXPECT_EQ(lock(fd, F_SETLK, F_WRLCK, i + 1, 1), 0);
			EXPECT_EQ(lock(fd, F_SETLKW, F_WRLCK, i, 1), 0);
			_exit(0);
		}
		await_sleep(children[i]);
	}
	EXPECT_ERRNO(lock(fd, F_SETLKW, F_WRLCK, 2, 1), EDEADLK);
	EXPECT_EQ(lock(fd, F_SETLK, F_UNLCK, 0, 1), 0);
	EXPECT(test_wait(children[0]) == 0 && test_wait(children[1]) == 0);
}

TEST(lock_wait_ends_on_release_or_a_signal)
{
	int fd = make_file("f", "");
	EXPECT_EQ(flock(fd, LOCK_EX), 0);
	interrupt_next_sleep(0);
	EXPECT_ERRNO(flock(open("f", O_RDONLY), LOCK_SH), EINTR);
	pid_t child = fork();
	if (child == 0) {
		EXPECT_EQ(flock(open("f", O_RDONLY), LOCK_SH), 0);
		_exit(0);
	}
	await_sleep(child);
	EXPECT_EQ(flock(fd, LOCK_UN), 0);
	EXPECT_EQ(test_wait(child), 0);
}

TEST(lock_lease_needs_the_file_to_be_unused)
{
	int fd = make_file("f", ""), reader = open("f", O_RDONLY);
	EXPECT_ERRNO(fcntl(reader, F_SETLEASE, F_RDLCK), EAGAIN);
	EXPECT_ERRNO(fcntl(fd, F_SETLEASE, F_WRLCK), EAGAIN);
	EXPECT_ERRNO(fcntl(make_pipe(0).read, F_SETLEASE, F_RDLCK), EINVAL);
	close(fd);
	EXPECT_EQ(fcntl(reader, F_GETLEASE), F_UNLCK);
	EXPECT_EQ(fcntl(reader, F_SETLEASE, F_WRLCK), 0);
	EXPECT_EQ(fcntl(reader, F_GETLEASE), F_WRLCK);
	close(reader);
	EXPECT(open("f", O_WRONLY | O_NONBLOCK) >= 0);
}

TEST(lock_lease_holds_an_open_back_until_the_holder_gives_way)
{
	int fd = make_file("f", "");
	sigset_t io = block_signal(SIGIO);
	close(fd);
	fd = open("f", O_RDONLY);
	ASSERT_EQ(fcntl(fd, F_SETLEASE, F_WRLCK), 0);
	pid_t child = fork();
	if (child == 0) {
		EXPECT(open("f", O_RDONLY) >= 0);
		_exit(0);
	}
	EXPECT_EQ(sigwaitinfo(&io, NULL), SIGIO);
	EXPECT_EQ(fcntl(fd, F_GETLEASE), F_RDLCK);
	await_sleep(child);
	EXPECT_EQ(fcntl(fd, F_SETLEASE, F_RDLCK), 0);
	EXPECT_EQ(test_wait(child), 0);

	EXPECT_ERRNO(open("f", O_WRONLY | O_NONBLOCK), EWOULDBLOCK);
	EXPECT(signal_came(SIGIO, NULL));
	EXPECT_EQ(fcntl(fd, F_SETLEASE, F_UNLCK), 0);
	EXPECT_EQ(truncate("f", 0), 0);
}

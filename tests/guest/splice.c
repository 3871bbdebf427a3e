#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include "tests/guest/io_support.h"

TEST(splice_moves_between_files_and_pipes)
{
	struct ends first = make_pipe(0), second = make_pipe(0);
	int in = make_file("in", "abcdef"), out = make_file("out", "......");
	loff_t offset = 3;
	EXPECT_EQ(splice(in, &offset, first.write, NULL, 99, 0), 3);
	EXPECT_EQ(splice(in, NULL, first.write, NULL, 2, 0), 2);
	EXPECT(offset == 6 && lseek(in, 0, SEEK_CUR) == 2);
	EXPECT_EQ(splice(first.read, NULL, second.write, NULL, 4, 0), 4);
	offset = 1;
	EXPECT_EQ(splice(second.read, NULL, out, &offset, 99, 0), 4);
	EXPECT_STREQ(take(out, 9), ".defa.");
	EXPECT_STREQ(take(first.read, 9), "b");
	EXPECT_ERRNO(splice(first.read, NULL, out, NULL, 1, SPLICE_F_NONBLOCK), EAGAIN);
	close(first.write);
	EXPECT_EQ(splice(first.read, NULL, out, NULL, 1, 0), 0);
	EXPECT_EQ(splice(first.read, NULL, second.write, NULL, 1, 0), 0);
}

TEST(splice_checks_its_arguments)
{
	struct ends ends = make_pipe(0);
	int file = make_file("f", "abc");
	loff_t offset = 0;
	put(ends.write, "a");
	EXPECT_EQ(splice(-1, NULL, -1, NULL, 0, 0), 0);
	EXPECT_ERRNO(splice(file, NULL, file, NULL, 1, 0), EINVAL);
	EXPECT_ERRNO(splice(ends.read, NULL, ends.write, NULL, 1, 0), EINVAL);
	EXPECT_ERRNO(splice(ends.read, &offset, file, NULL, 1, 0), ESPIPE);
	EXPECT_ERRNO(splice(ends.write, NULL, file, NULL, 1, 0), EBADF);
	EXPECT_ERRNO(splice(ends.read, NULL, open("f", O_WRONLY | O_APPEND), NULL, 1, 0), EINVAL);
	EXPECT_ERRNO(splice(eventfd(1, 0), NULL, ends.write, NULL, 8, 0), EINVAL);
	EXPECT_ERRNO(splice(open(".", O_RDONLY), NULL, ends.write, NULL, 8, 0), EINVAL);
	EXPECT_ERRNO(splice(file, &(loff_t){-1}, ends.write, NULL, 1, 0), EINVAL);
	EXPECT_ERRNO(tee(file, ends.write, 1, 0), EINVAL);
	EXPECT_ERRNO(vmsplice(file, &(struct iovec){"a", 1}, 1, 0), EBADF);
}

TEST(splice_keeps_what_the_other_side_refuses)
{
	struct ends ends = make_pipe(0), full = make_pipe(0);
	int pair[2];
	ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair), 0);
	put(pair[1], "socket");
	fill_pipe(full.write);
	EXPECT_ERRNO(splice(pair[0], NULL, full.write, NULL, 99, SPLICE_F_NONBLOCK), EAGAIN);
	EXPECT_EQ(splice(pair[0], NULL, ends.write, NULL, 99, 0), 6);
	static char block[4096];
	while (write(pair[0], block, sizeof block) > 0)
		continue;
	EXPECT_ERRNO(splice(ends.read, NULL, pair[0], NULL, 99, 0), EAGAIN);
	EXPECT_ERRNO(splice(ends.read, NULL, full.write, NULL, 99, SPLICE_F_NONBLOCK), EAGAIN);
	EXPECT_STREQ(take(ends.read, 9), "socket");
}

TEST(splice_need_not_wait_for_a_blocking_unix_stream)
{
	int pair[2];
	ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, pair), 0);
	EXPECT_ERRNO(splice(pair[0], NULL, make_pipe(0).write, NULL, 99, SPLICE_F_NONBLOCK), EAGAIN);
	EXPECT_ERRNO(splice(pair[0], NULL, make_pipe(O_NONBLOCK).write, NULL, 99, 0), EAGAIN);
}

TEST(splice_tee_and_vmsplice_copy)
{
	struct ends first = make_pipe(0), second = make_pipe(0);
	char bytes[9] = "";
	EXPECT_EQ(vmsplice(first.write, (struct iovec[]){{"ab", 2}, {"cd", 2}}, 2, 0), 4);
	EXPECT_EQ(tee(first.read, second.write, 3, 0), 3);
	EXPECT_STREQ(take(second.read, 9), "abc");
	EXPECT_EQ(vmsplice(first.read, &(struct iovec){bytes, 8}, 1, 0), 4);
	EXPECT_STREQ(bytes, "abcd");
}

TEST(splice_sendfile_advances_one_of_offset_and_position)
{
	int in = make_file("in", "abcdef"), out = make_file("out", "");
	struct ends ends = make_pipe(0);
	off_t offset = 4;
	EXPECT_EQ(sendfile(out, in, &offset, 99), 2);
	EXPECT_EQ(sendfile(out, in, NULL, 3), 3);
	EXPECT_EQ(sendfile(ends.write, in, NULL, 2), 2);
	EXPECT(offset == 6 && lseek(in, 0, SEEK_CUR) == 5);
	EXPECT_STREQ(contents("out"), "efabc");
	EXPECT_ERRNO(sendfile(out, ends.read, &offset, 1), ESPIPE);
	EXPECT_ERRNO(sendfile(out, ends.read, NULL, 1), EINVAL);
	EXPECT_ERRNO(sendfile(ends.read, in, NULL, 1), EBADF);
	EXPECT_ERRNO(sendfile(open("out", O_WRONLY | O_APPEND), in, NULL, 1), EINVAL);
	EXPECT_ERRNO(sendfile(out, in, &(off_t){-1}, 1), EINVAL);
	EXPECT_STREQ(take(ends.read, 9), "de");
}

TEST(splice_sendfile_resumes_where_a_full_socket_stopped_it)
{
	static unsigned char block[2000000], piece[50000];
	int in = make_file("in", ""), pair[2];
	for (size_t i = 0; i < sizeof block; i++)
		block[i] = i % 251;
	ASSERT_EQ(pwrite(in, block, sizeof block, 0), sizeof block);
	ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair), 0);
	for (size_t total = 0; total < sizeof block;) {
		ASSERT(sendfile(pair[0], in, NULL, sizeof block) >= 0 || errno == EAGAIN);
		ssize_t got = read(pair[1], piece, sizeof piece);
		ASSERT(got > 0 && memcmp(piece, block + total, got) == 0);
		total += got;
	}
}

TEST(splice_copy_file_range_copies_within_and_between_files)
{
	int in = make_file("in", "abcdef"), out = make_file("out", "");
	loff_t from = 0, to = 2;
	EXPECT_EQ(copy_file_range(in, NULL, out, NULL, 1L << 40, 0), 6);
	EXPECT_EQ(copy_file_range(in, NULL, out, NULL, 1, 0), 0);
	EXPECT_ERRNO(copy_file_range(out, &from, out, &to, 3, 0), EINVAL);
	EXPECT_EQ(copy_file_range(out, &from, out, &to, 2, 0), 2);
	EXPECT(from == 2 && to == 4 && lseek(out, 0, SEEK_CUR) == 6);
	EXPECT_STREQ(contents("out"), "ababef");
	EXPECT_ERRNO(copy_file_range(in, NULL, out, NULL, 1, 1), EINVAL);
	EXPECT_ERRNO(copy_file_range(in, NULL, make_pipe(0).write, NULL, 1, 0), EINVAL);
	EXPECT_ERRNO(copy_file_range(open(".", O_RDONLY), NULL, out, NULL, 1, 0), EISDIR);
	EXPECT_ERRNO(copy_file_range(in, NULL, open("out", O_WRONLY | O_APPEND), NULL, 1, 0), EBADF);
	EXPECT_ERRNO(copy_file_range(in, NULL, out, NULL, -1, 0), EOVERFLOW);
}

TEST(splice_and_tee_make_no_edge_on_the_pipe_they_read)
{
	struct ends from = make_pipe(0), to = make_pipe(0);
	int set = epoll_create1(0), file = make_file("file", "");
	struct epoll_event event = {EPOLLIN | EPOLLET};
	ASSERT_EQ(epoll_ctl(set, EPOLL_CTL_ADD, from.read, &event), 0);
	put(from.write, "abc");
	ASSERT_EQ(epoll_wait(set, &event, 1, 0), 1);
	EXPECT_EQ(tee(from.read, to.write, 3, 0), 3);
	EXPECT_EQ(epoll_wait(set, &event, 1, 0), 0);
	EXPECT_EQ(splice(from.read, NULL, to.write, NULL, 1, 0), 1);
	EXPECT_EQ(epoll_wait(set, &event, 1, 0), 0);
	EXPECT_EQ(splice(from.read, NULL, file, NULL, 1, 0), 1);
	EXPECT_EQ(epoll_wait(set, &event, 1, 0), 0);
}

TEST(splice_that_blocks_leaves_the_rest_to_a_waiting_reader)
{
	static char filler[4096];
	int sockets[2];
	ASSERT_EQ(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets), 0);
	while (send(sockets[0], filler, sizeof filler, MSG_DONTWAIT) > 0)
		continue;
	struct ends from = make_pipe(0);
	put(from.write, "ab");
	pid_t splicer = fork();
	if (splicer == 0)
		_exit(splice(from.read, NULL, sockets[0], NULL, 1, 0) != 1);
	await_sleep(splicer);
	pid_t reader = fork();
	if (reader == 0)
		_exit(strcmp(take(from.read, 2), "b") != 0);
	usleep(20000); /* Linux does not show this wait as an ordinary sleep */
	while (recv(sockets[1], filler, sizeof filler, MSG_DONTWAIT) > 0)
		continue;
	EXPECT_EQ(test_wait(splicer), 0);
	EXPECT_EQ(test_wait(reader), 0);
}

#include <limits.h>
#include <stdint.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include "tests/guest/io_support.h"

TEST(io_errors_come_in_linux_order)
{
	char byte;
	long fd = make_file("f", "abc"), writer = open("f", O_WRONLY);
	EXPECT_ERRNO(syscall(SYS_pread64, -1L, &byte, 1L, -1L), EINVAL);
	EXPECT_ERRNO(syscall(SYS_pread64, -1L, NULL, 1L, 0L), EBADF);
	EXPECT_ERRNO(syscall(SYS_pread64, (long)make_pipe(0).write, NULL, 1L, 0L), ESPIPE);
	EXPECT_ERRNO(syscall(SYS_pread64, (long)eventfd(0, 0), NULL, 8L, 0L), ESPIPE);
	EXPECT_ERRNO(syscall(SYS_pread64, writer, NULL, -1L, 0L), EBADF);
	EXPECT_ERRNO(syscall(SYS_pread64, fd, NULL, 1L, 0L), EFAULT);
	EXPECT_ERRNO(syscall(SYS_pread64, fd, &byte, 1L, INT64_MAX), EINVAL);
	EXPECT_ERRNO(syscall(SYS_read, fd, &byte, -1L), EFAULT);
	EXPECT_EQ(syscall(SYS_pread64, fd, NULL, 1L, 3L), 0);
	EXPECT_EQ(syscall(SYS_write, fd, NULL, 0L), 0);
	EXPECT_ERRNO(syscall(SYS_pread64, (long)open(".", O_RDONLY), &byte, 1L, 0L), EISDIR);
	EXPECT_ERRNO(write(open("f", O_RDONLY), "x", 1), EBADF);
}

TEST(io_at_an_offset_leaves_the_position)
{
	char bytes[4] = "";
	int fd = make_file("f", "abcdef");
	EXPECT_EQ(lseek(fd, 1, SEEK_SET), 1);
	EXPECT_EQ(pwrite(fd, "XY", 2, 3), 2);
	EXPECT_EQ(preadv(fd, &(struct iovec){bytes, 3}, 1, 2), 3);
	EXPECT_STREQ(bytes, "cXY");
	EXPECT_EQ(preadv2(fd, &(struct iovec){bytes, 2}, 1, -1, 0), 2);
	EXPECT_STREQ(take(fd, 9), "XYf");
}

TEST(io_appends_by_the_flag_of_the_file_or_the_call)
{
	int fd = make_file("f", "ab"), appender = open("f", O_WRONLY | O_APPEND);
	EXPECT_EQ(pwritev2(fd, &(struct iovec){"c", 1}, 1, 0, RWF_APPEND | RWF_DSYNC), 1);
	EXPECT_EQ(pwrite(appender, "d", 1, 0), 1);
	put(appender, "e");
	EXPECT_EQ(lseek(appender, 0, SEEK_CUR), 5);
	EXPECT_STREQ(take(fd, 9), "abcde");
	EXPECT_ERRNO(pwritev2(fd, &(struct iovec){"c", 1}, 1, 0, 1 << 30), EOPNOTSUPP);
}

TEST(io_vectors_scatter_gather_and_are_checked)
{
	static struct iovec vector[IOV_MAX + 1];
	static char sent[IOV_MAX], received[IOV_MAX];
	long fd = make_file("f", "");
	for (int i = 0; i < IOV_MAX; i++) {
		sent[i] = (char)i;
		vector[i] = (struct iovec){&sent[i], i % 2};
	}
	EXPECT_EQ(writev(fd, vector, IOV_MAX), IOV_MAX / 2);
	EXPECT_EQ(preadv(fd, (struct iovec[]){{received, 1}, {NULL, 0}, {received + 1, 600}}, 3, 0), IOV_MAX / 2);
	for (int i = 0; i < IOV_MAX / 2; i++)
		ASSERT_EQ(received[i], sent[2 * i + 1]);
	EXPECT_ERRNO(syscall(SYS_writev, fd, vector, IOV_MAX + 1L), EINVAL);
	EXPECT_ERRNO(syscall(SYS_writev, fd, vector, -1L), EINVAL);
	EXPECT_ERRNO(syscall(SYS_writev, fd, BAD_ADDRESS, 1L), EFAULT);
	EXPECT_EQ(syscall(SYS_writev, fd, BAD_ADDRESS, 0L), 0);
	EXPECT_ERRNO(writev(fd, (struct iovec[]){{sent, 1}, {sent, SIZE_MAX}}, 2), EINVAL);
}

TEST(io_is_short_at_a_bad_page)
{
	char *pages = mmap(NULL, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	ASSERT_EQ(mprotect(pages + 4096, 4096, PROT_NONE), 0);
	int fd = make_file("f", "");
	EXPECT_EQ(write(fd, pages, 8192), 4096);
	EXPECT_EQ(write(fd, pages, 4096), 4096);
	EXPECT_EQ(pread(fd, pages, 8192, 0), 4096);
	EXPECT_EQ(read(open("/dev/zero", O_RDONLY), pages, 8192), 4096);
}

TEST(io_seek_checks_its_arguments)
{
	int fd = make_file("f", "abc");
	EXPECT_EQ(lseek(fd, -1, SEEK_END), 2);
	EXPECT_ERRNO(lseek(fd, -3, SEEK_CUR), EINVAL);
	EXPECT_ERRNO(lseek(fd, 0, 5), EINVAL);
	EXPECT_ERRNO(lseek(fd, 3, SEEK_DATA), ENXIO);
	EXPECT_EQ(lseek(fd, 0, SEEK_CUR), 2);
	EXPECT_ERRNO(lseek(make_pipe(0).read, 0, SEEK_CUR), ESPIPE);
	EXPECT_EQ(lseek(eventfd(0, 0), 9, SEEK_SET), 0);
}

TEST(io_by_processes_that_share_a_position_loses_nothing)
{
	int fd = make_file("f", "");
	pid_t child = fork();
	for (int i = 0; i < 500; i++)
		put(fd, "line\n");
	if (child == 0)
		_exit(0);
	EXPECT_EQ(test_wait(child), 0);
	EXPECT_EQ(lseek(fd, 0, SEEK_END), 5000);
}

TEST(io_sync_and_advice_suit_the_kind_of_file)
{
	int fd = make_file("f", "abc"), pipe_end = make_pipe(0).read;
	EXPECT_EQ(fsync(fd), 0);
	EXPECT_EQ(fdatasync(open(".", O_RDONLY)), 0);
	EXPECT_ERRNO(fsync(pipe_end), EINVAL);
	EXPECT_ERRNO(syncfs(-1), EBADF);
	EXPECT_EQ(sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE), 0);
	EXPECT_ERRNO(sync_file_range(fd, -1, 0, 0), EINVAL);
	EXPECT_ERRNO(sync_file_range(pipe_end, 0, 0, 0), ESPIPE);
	EXPECT_EQ(posix_fadvise(fd, 0, 0, POSIX_FADV_DONTNEED), 0);
	EXPECT_EQ(posix_fadvise(fd, 0, 0, 99), EINVAL);
	EXPECT_EQ(posix_fadvise(pipe_end, 0, 0, POSIX_FADV_NORMAL), ESPIPE);
	EXPECT_EQ(readahead(fd, 0, 3), 0);
	EXPECT_ERRNO(readahead(open("f", O_WRONLY), 0, 3), EBADF);
}

TEST(io_fallocate_checks_then_grows)
{
	int fd = make_file("f", "abc");
	EXPECT_ERRNO(fallocate(fd, 0, 0, 0), EINVAL);
	EXPECT_ERRNO(fallocate(fd, FALLOC_FL_PUNCH_HOLE, 0, 1), EOPNOTSUPP);
	EXPECT_ERRNO(fallocate(open("f", O_RDONLY), 0, 0, 1), EBADF);
	EXPECT_ERRNO(fallocate(make_pipe(0).write, 0, 0, 1), ESPIPE);
	EXPECT_ERRNO(fallocate(open("/dev/null", O_WRONLY), 0, 0, 1), ENODEV);
	EXPECT_ERRNO(fallocate(fd, 0, INT64_MAX, 1), EFBIG);
	EXPECT_EQ(fallocate(fd, 0, 0, 5000), 0);
	EXPECT_EQ(lseek(fd, 0, SEEK_END), 5000);
}

TEST(device_null_zero_and_full_act_as_named)
{
	int null = open("/dev/null", O_RDWR), zero = open("/dev/zero", O_RDWR), full = open("/dev/full", O_RDWR);
	char bytes[3] = "ab";
	EXPECT_STREQ(take(null, 9), "");
	EXPECT_EQ(syscall(SYS_write, (long)null, BAD_ADDRESS, 7L), 7);
	EXPECT_EQ(lseek(null, 9, SEEK_SET), 0);
	EXPECT(pread(zero, bytes, 1, 5) == 1 && read(full, bytes + 1, 1) == 1 && !bytes[0] && !bytes[1]);
	EXPECT_ERRNO(write(full, "x", 1), ENOSPC);
	EXPECT_EQ(ready_now(full), POLLIN | POLLOUT);
	EXPECT(mmap(NULL, 4096, PROT_READ, MAP_PRIVATE, null, 0) == MAP_FAILED && errno == ENODEV);

	int *shared = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, zero, 0);
	ASSERT(shared != MAP_FAILED && *shared == 0);
	pid_t child = fork();
	if (child == 0) {
		*shared = 7;
		_exit(0);
	}
	EXPECT(test_wait(child) == 0 && *shared == 7);
}

TEST(device_nodes_have_linux_numbers_and_are_open_to_all)
{
	const char *const names[] = {
		[3] = "/dev/null", [5] = "/dev/zero", [7] = "/dev/full", "/dev/random", "/dev/urandom"};
	for (int minor = 0; minor < 10; minor++) {
		struct stat status;
		if (names[minor])
			EXPECT(stat(names[minor], &status) == 0 && status.st_mode == (S_IFCHR | 0666) &&
			       status.st_rdev == 256U + minor);
	}
}

TEST(device_links_lead_to_own_descriptors)
{
	struct ends ends = make_pipe(0);
	ASSERT(dup2(ends.read, 0) == 0 && dup2(ends.write, 50) == 50);
	put(open("/dev/fd/50", O_WRONLY), "through");
	EXPECT_STREQ(contents("/dev/stdin"), "through");
}

TEST(device_random_and_getrandom_never_repeat)
{
	static uint64_t words[3][2000];
	EXPECT_EQ(read(open("/dev/random", O_RDONLY), words[0], sizeof words[0]), sizeof words[0]);
	EXPECT_EQ(read(open("/dev/urandom", O_RDONLY), words[1], sizeof words[1]), sizeof words[1]);
	EXPECT_EQ(getrandom(words[2], sizeof words[2], GRND_NONBLOCK), sizeof words[2]);
	for (int i = 1; i < 2000; i++)
		ASSERT(words[0][i] != words[1][i] && words[1][i] != words[2][i] && words[2][i] != words[2][0]);
	EXPECT_ERRNO(syscall(SYS_getrandom, words, 1L, 8L), EINVAL);
	EXPECT_ERRNO(syscall(SYS_getrandom, BAD_ADDRESS, 1L, 0L), EFAULT);
	EXPECT_EQ(syscall(SYS_getrandom, NULL, 0L, 0L), 0);
}

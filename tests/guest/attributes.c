/* Modes, owners, times, sizes, holes, seals and extended attributes. */
#include <stdint.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/statfs.h>
#include <sys/time.h>
#include <sys/xattr.h>

#include "tests/guest/files.h"

#define PAGE 4096L

static void set_times(const char *name, time_t seconds)
{
	ASSERT_EQ(utimensat(AT_FDCWD, name, (struct timespec[]){{seconds}, {seconds}}, 0), 0);
}

TEST(attribute_changes_need_the_owner)
{
	require_root();
	int fd = make_file("file", "");
	ASSERT_EQ(chmod("file", 0666), 0);
	become_plain_user();
	EXPECT_ERRNO(fchmod(fd, 0600), EPERM);
	EXPECT_ERRNO(fchown(fd, NOBODY, -1), EPERM);
	EXPECT_ERRNO(futimens(fd, ((struct timespec[]){{1}, {1}})), EPERM);
	EXPECT_EQ(futimens(fd, NULL), 0);
	EXPECT_ERRNO(open("file", O_RDONLY | O_NOATIME), EPERM);
	touch("mine");
	EXPECT_ERRNO(chown("mine", 1, -1), EPERM);
	EXPECT_ERRNO(chown("mine", -1, 1234), EPERM);
	EXPECT_EQ(chown("mine", NOBODY, NOBODY), 0);
}

TEST(attribute_setuid_bit_goes_with_chown_and_writes)
{
	become_plain_user();
	int fd = make_file("file", "");
	ASSERT(fchmod(fd, 06755) == 0 && fchown(fd, -1, -1) == 0);
	EXPECT_EQ(status_of_fd(fd).st_mode, S_IFREG | 0755);
	ASSERT(fchmod(fd, 06745) == 0 && write(fd, "x", 1) == 1);
	EXPECT_EQ(status_of_fd(fd).st_mode, S_IFREG | 02745);
	ASSERT(fchmod(fd, 04755) == 0 && ftruncate(fd, 0) == 0);
	EXPECT_EQ(status_of_fd(fd).st_mode, S_IFREG | 0755);
}

TEST(attribute_capabilities_go_with_any_change)
{
	static const uint32_t capabilities[5] = {0x02000000, 1};
	int fd = make_file("file", "");
	for (int change = 0; change < 3; change++) {
		if (fsetxattr(fd, "security.capability", capabilities, sizeof capabilities, 0) != 0)
			test_skip("needs CAP_SETFCAP and extended attributes");
		ASSERT((change == 0 ? write(fd, "x", 1) : change == 1 ? ftruncate(fd, 0) : fchown(fd, 0, 0)) >= 0);
		EXPECT_ERRNO(fgetxattr(fd, "security.capability", NULL, 0), ENODATA);
	}
}

TEST(attribute_access_asks_for_the_real_user)
{
	require_root();
	touch("file");
	ASSERT(chmod("file", 0600) == 0 && chmod(".", 0755) == 0);
	EXPECT_ERRNO(access("file", X_OK), EACCES);
	EXPECT_ERRNO(access("file", 8), EINVAL);
	ASSERT_EQ(setresuid(NOBODY, 0, 0), 0);
	EXPECT_ERRNO(access("file", R_OK), EACCES);
	EXPECT_EQ(faccessat(AT_FDCWD, "file", R_OK, AT_EACCESS), 0);
}

TEST(attribute_times_are_set_exactly)
{
	touch("file");
	make_symlink("link", "file");
	ASSERT_EQ(utimensat(AT_FDCWD, "link", (struct timespec[]){{100, 1}, {200, 999999999}}, 0), 0);
	ASSERT_EQ(utimensat(AT_FDCWD, "link", (struct timespec[]){{7}, {7}}, AT_SYMLINK_NOFOLLOW), 0);
	ASSERT_EQ(utimensat(AT_FDCWD, "file", (struct timespec[]){{300, 5}, {0, UTIME_OMIT}}, 0), 0);
	struct stat status = status_of("file");
	EXPECT(status.st_atime == 300 && status.st_atim.tv_nsec == 5);
	EXPECT(status.st_mtime == 200 && status.st_mtim.tv_nsec == 999999999 && status.st_ctime > 300);
	EXPECT_EQ(status_of("link").st_mtime, 7);
	EXPECT_ERRNO(utimensat(AT_FDCWD, "file", (struct timespec[]){{0, -1}, {0}}, 0), EINVAL);
	ASSERT_EQ(syscall(SYS_utimes, "file", (struct timeval[]){{1, 2}, {3, 4}}), 0);
	EXPECT_EQ(status_of("file").st_mtim.tv_nsec, 4000);
	ASSERT_EQ(syscall(SYS_utime, "file", (long[]){5, 6}), 0);
	EXPECT_EQ(status_of("file").st_mtime, 6);
}

TEST(attribute_times_move_with_changes)
{
	int fd = make_file("file", "");
	set_times("file", 1);
	set_times(".", 1);
	ASSERT_EQ(rename("file", "moved"), 0);
	EXPECT(status_of("moved").st_mtime == 1 && status_of(".").st_mtime > 1);
	put(fd, "x");
	EXPECT(status_of("moved").st_mtime > 1 && status_of("moved").st_atime == 1);
	set_times("moved", 1);
	close(open("moved", O_WRONLY | O_TRUNC));
	EXPECT(status_of("moved").st_mtime > 1);
}

TEST(attribute_statx_agrees_with_stat)
{
	struct statx extended;
	struct statfs usage;
	int fd = make_file("file", "text");
	ASSERT_EQ(statx(fd, "", AT_EMPTY_PATH, STATX_BASIC_STATS, &extended), 0);
	struct stat status = status_of("file");
	EXPECT_EQ(extended.stx_mask & STATX_BASIC_STATS, STATX_BASIC_STATS);
	EXPECT(extended.stx_ino == status.st_ino && extended.stx_size == 4 && extended.stx_mode == status.st_mode);
	EXPECT_EQ(extended.stx_mtime.tv_nsec, status.st_mtim.tv_nsec);
	EXPECT_ERRNO(statx(fd, "", 0, 0, &extended), ENOENT);
	EXPECT_ERRNO(statx(AT_FDCWD, "file", 0, STATX__RESERVED, &extended), EINVAL);
	ASSERT_EQ(fstatfs(fd, &usage), 0);
	EXPECT(usage.f_namelen == 255 && usage.f_bavail > 0 && usage.f_bavail <= usage.f_blocks);
}

TEST(truncate_leaves_zeros_and_checks_its_file)
{
	char bytes[6];
	int fd = make_file("file", "abcdef");
	ASSERT(truncate("file", 2) == 0 && ftruncate(fd, 6) == 0 && pread(fd, bytes, 6, 0) == 6);
	EXPECT(memcmp(bytes, "ab\0\0\0\0", 6) == 0);
	EXPECT_ERRNO(truncate("file", -1), EINVAL);
	EXPECT_ERRNO(truncate(".", 0), EISDIR);
	EXPECT_ERRNO(ftruncate(open("file", O_RDONLY), 0), EINVAL);
	EXPECT_ERRNO(ftruncate(make_pipe(0).write, 0), EINVAL);
}

TEST(truncate_and_write_keep_to_the_file_size_limit)
{
	int fd = make_file("file", "");
	block_signal(SIGXFSZ);
	struct rlimit before;
	ASSERT(getrlimit(RLIMIT_FSIZE, &before) == 0);
	ASSERT(setrlimit(RLIMIT_FSIZE, &(struct rlimit){4, before.rlim_max}) == 0);
	long cut_short = write(fd, "abcdef", 6), grown = ftruncate(fd, 5), error = errno;
	ASSERT(setrlimit(RLIMIT_FSIZE, &before) == 0);
	EXPECT(cut_short == 4 && grown == -1 && error == EFBIG && signal_came(SIGXFSZ, NULL));
}

TEST(memfd_holes_take_no_room)
{
	static char block[3 * PAGE];
	const off_t far = 1L << 40;
	int fd = memfd_create("sparse", 0);
	ASSERT_EQ(pwrite(fd, memset(block, 'x', sizeof block), sizeof block, far), sizeof block);
	EXPECT(status_of_fd(fd).st_blocks <= 4096);
	EXPECT_EQ(lseek(fd, 1, SEEK_DATA), far);
	EXPECT_EQ(lseek(fd, 1, SEEK_HOLE), 1);
	ASSERT_EQ(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, far + 1, 2 * PAGE), 0);
	ASSERT_EQ(pread(fd, block, sizeof block, far), sizeof block);
	EXPECT(block[0] == 'x' && memchr(block + 1, 'x', sizeof block - 1) == block + 2 * PAGE + 1);
	EXPECT_EQ(lseek(fd, far + 2 * PAGE, SEEK_HOLE), far + sizeof block);
	EXPECT_ERRNO(lseek(fd, far + sizeof block, SEEK_DATA), ENXIO);
	EXPECT_STREQ(target_of(fd_link(fd)), "/memfd:sparse (deleted)");
}

TEST(memfd_can_be_written_from_its_own_mapping)
{
	int fd = memfd_create("self", 0);
	ASSERT_EQ(ftruncate(fd, 4 * PAGE), 0);
	char *bytes = mmap(NULL, 4 * PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	bytes[0] = 'x';
	ASSERT_EQ(pwrite(fd, bytes, PAGE, 2 * PAGE), PAGE);
	ASSERT_EQ(pwrite(fd, bytes + PAGE, 8, PAGE + 100), 8);
	EXPECT(bytes[2 * PAGE] == 'x' && bytes[PAGE + 100] == 0);
}

TEST(memfd_seals_forbid_what_they_name)
{
	EXPECT_ERRNO(fcntl(memfd_create("plain", 0), F_ADD_SEALS, F_SEAL_GROW), EPERM);
	EXPECT_ERRNO(memfd_create("flags", 0x100), EINVAL);
	int fd = memfd_create("sealed", MFD_ALLOW_SEALING);
	ASSERT(ftruncate(fd, PAGE) == 0 && fcntl(fd, F_ADD_SEALS, F_SEAL_GROW | F_SEAL_SHRINK) == 0);
	EXPECT_ERRNO(ftruncate(fd, 1), EPERM);
	EXPECT_ERRNO(pwrite(fd, "x", 1, PAGE), EPERM);
	EXPECT_ERRNO(open(fd_link(fd), O_RDWR | O_TRUNC), EPERM);
	void *mapping = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	EXPECT_ERRNO(fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE), EBUSY);
	ASSERT(munmap(mapping, PAGE) == 0 && fcntl(fd, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_SEAL) == 0);
	EXPECT_ERRNO(write(fd, "x", 1), EPERM);
	EXPECT_ERRNO(mmap(NULL, PAGE, PROT_WRITE, MAP_SHARED, fd, 0), EPERM);
	EXPECT_EQ(fcntl(fd, F_GET_SEALS), F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_WRITE | F_SEAL_SEAL);
}

TEST(xattr_values_are_kept_replaced_and_removed)
{
	char bytes[256] = "";
	int fd = make_file("file", "");
	if (fsetxattr(fd, "user.a", "one", 3, XATTR_CREATE) != 0 && errno == EOPNOTSUPP)
		test_skip("this filesystem has no extended attributes");
	EXPECT_ERRNO(setxattr("file", "user.a", "", 0, XATTR_CREATE), EEXIST);
	EXPECT_ERRNO(setxattr("file", "user.b", "", 0, XATTR_REPLACE), ENODATA);
	EXPECT_ERRNO(setxattr("file", "other.a", "", 0, 0), EOPNOTSUPP);
	EXPECT_ERRNO(setxattr("file", "", "", 0, 0), ERANGE);
	ASSERT_EQ(setxattr("file", "user.a", "longer", 6, 0), 0);
	EXPECT_EQ(getxattr("file", "user.a", NULL, 0), 6);
	EXPECT_ERRNO(getxattr("file", "user.a", bytes, 5), ERANGE);
	EXPECT(fgetxattr(fd, "user.a", bytes, sizeof bytes) == 6 && strcmp(bytes, "longer") == 0);
	ssize_t size = listxattr("file", bytes, sizeof bytes);
	EXPECT(size > 0 && memmem(bytes, size, "user.a", sizeof "user.a"));
	make_symlink("link", "file");
	EXPECT_ERRNO(lsetxattr("link", "user.a", "", 0, 0), EPERM);
	EXPECT_EQ(removexattr("link", "user.a"), 0);
	EXPECT_ERRNO(fremovexattr(fd, "user.a"), ENODATA);
}

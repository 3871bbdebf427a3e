/* Resolving names and opening files. */
#include <limits.h>
#include <linux/openat2.h>
#include <sys/resource.h>
#include <sys/sysmacros.h>

#include "tests/guest/files.h"

static long open_resolving(int dir_fd, const char *name, long flags, long resolve)
{
	struct open_how how = {.flags = flags, .resolve = resolve};
	return syscall(SYS_openat2, (long)dir_fd, name, &how, sizeof how);
}

TEST(path_errors_name_what_is_wrong)
{
	char long_name[PATH_MAX + 1] = "";
	struct stat status;
	touch("file");
	EXPECT_ERRNO(stat("", &status), ENOENT);
	EXPECT_ERRNO(stat("missing/..", &status), ENOENT);
	EXPECT_ERRNO(stat("file/", &status), ENOTDIR);
	EXPECT_ERRNO(stat("file/.", &status), ENOTDIR);
	EXPECT_ERRNO(syscall(SYS_stat, BAD_ADDRESS, &status), EFAULT);
	EXPECT_ERRNO(syscall(SYS_stat, "file", BAD_ADDRESS), EFAULT);
	EXPECT_ERRNO(fstatat(-1, "file", &status, 0), EBADF);
	EXPECT_EQ(fstatat(-1, "/", &status, 0), 0);
	EXPECT_ERRNO(fstatat(open("file", O_RDONLY), "x", &status, 0), ENOTDIR);
	EXPECT_ERRNO(fstatat(AT_FDCWD, "file", &status, 0x40000), EINVAL);
	EXPECT_ERRNO(stat(memset(long_name, 'x', NAME_MAX), &status), ENOENT);
	EXPECT_ERRNO(stat(memset(long_name, 'x', NAME_MAX + 1), &status), ENAMETOOLONG);
	EXPECT_EQ(stat(memset(long_name, '/', PATH_MAX - 1), &status), 0);
	EXPECT_ERRNO(stat(memset(long_name, '/', PATH_MAX), &status), ENAMETOOLONG);
}

TEST(path_follows_forty_links_and_no_more)
{
	touch("0");
	for (int i = 1; i <= 41; i++) {
		char name[16], target[16];
		sprintf(name, "%d", i);
		sprintf(target, "./%d", i - 1);
		make_symlink(name, target);
	}
	EXPECT_EQ(access("40", F_OK), 0);
	EXPECT_ERRNO(access("41", F_OK), ELOOP);
	make_symlink("self", "self/x");
	EXPECT_ERRNO(access("self", F_OK), ELOOP);
}

TEST(path_goes_up_from_where_a_link_leads)
{
	make_folder("a");
	make_folder("a/b");
	touch("a/file");
	make_symlink("link", "a/b/");
	make_symlink("root", "/");
	EXPECT_EQ(status_of("link/../file").st_ino, status_of("a/file").st_ino);
	EXPECT(S_ISLNK(status_of("link").st_mode) && S_ISDIR(status_of("link/").st_mode));
	EXPECT_EQ(status_of("root/../..").st_ino, status_of("/").st_ino);
	EXPECT_EQ(status_of("/proc/..").st_dev, status_of("/").st_dev);
	EXPECT_EQ(status_of("link").st_size, 4);
}

TEST(path_readlink_cuts_short_and_knows_descriptors)
{
	char target[8] = "-------";
	make_symlink("link", "abcdef");
	EXPECT_EQ(readlink("link", target, 3), 3);
	EXPECT_STREQ(target, "abc----");
	EXPECT_EQ(readlinkat(open("link", O_PATH | O_NOFOLLOW), "", target, sizeof target), 6);
	EXPECT_ERRNO(syscall(SYS_readlink, "link", target, 0L), EINVAL);
	EXPECT_ERRNO(readlink(".", target, sizeof target), EINVAL);
	EXPECT_ERRNO(readlink("", target, sizeof target), ENOENT);
}

TEST(path_needs_the_right_to_search)
{
	become_plain_user();
	make_folder("a");
	touch("a/file");
	ASSERT_EQ(chmod("a", 0600), 0);
	EXPECT_ERRNO(access("a/file", F_OK), EACCES);
	EXPECT_ERRNO(access("a/.", F_OK), EACCES);
	EXPECT_ERRNO(chdir("a"), EACCES);
	ASSERT_EQ(chmod("a", 0100), 0);
	EXPECT_EQ(access("a/file", R_OK | W_OK), 0);
	EXPECT_ERRNO(open("a", O_RDONLY), EACCES);
	EXPECT_ERRNO(creat("a/new", 0644), EACCES);
	EXPECT_ERRNO(unlink("a/file"), EACCES);
	EXPECT_EQ(chmod("a", 0700), 0);
}

TEST(path_chroot_is_a_ceiling)
{
	require_root();
	char name[PATH_MAX];
	make_folder("jail");
	close(make_file("jail/file", "inside"));
	make_symlink("jail/link", "/../../file");
	ASSERT_EQ(chroot("jail"), 0);
	EXPECT_STREQ(contents("/link"), "inside");
	ASSERT(syscall(SYS_getcwd, name, sizeof name) > 0);
	EXPECT(strncmp(name, "(unreachable)/", 14) == 0);
	ASSERT_EQ(chdir("/.."), 0);
	EXPECT_STREQ(getcwd(name, sizeof name), "/");
	give_up_root();
	EXPECT_ERRNO(chroot("/"), EPERM);
}

TEST(path_of_the_working_folder_follows_renames)
{
	char name[PATH_MAX];
	int top = open(".", O_PATH);
	make_folder("old");
	ASSERT(chdir("old") == 0 && renameat(top, "old", top, "new") == 0);
	EXPECT_STREQ(strrchr(getcwd(name, sizeof name), '/'), "/new");
	EXPECT_ERRNO(syscall(SYS_getcwd, name, strlen(name)), ERANGE);
	ASSERT_EQ(unlinkat(top, "new", AT_REMOVEDIR), 0);
	EXPECT_ERRNO(syscall(SYS_getcwd, name, sizeof name), ENOENT);
	EXPECT_ERRNO(creat("file", 0644), ENOENT);
	EXPECT_EQ(status_of(".").st_nlink, 0);
	EXPECT_EQ(status_of("..").st_ino, status_of_fd(top).st_ino);
}

TEST(open_creates_through_a_dangling_link_unless_exclusive)
{
	make_symlink("link", "target");
	EXPECT_ERRNO(open("link", O_CREAT | O_EXCL | O_WRONLY, 0644), EEXIST);
	EXPECT_ERRNO(open("link", O_CREAT | O_NOFOLLOW | O_WRONLY, 0644), ELOOP);
	umask(027);
	int fd = open("link", O_CREAT | O_RDWR, 0477);
	put(fd, "the mode does not bind its maker");
	EXPECT_EQ(status_of("target").st_mode, S_IFREG | 0450);
}

TEST(open_refuses_what_does_not_fit_the_type)
{
	touch("file");
	EXPECT_ERRNO(open(".", O_WRONLY), EISDIR);
	EXPECT_ERRNO(open(".", O_CREAT | O_RDONLY, 0644), EISDIR);
	EXPECT_ERRNO(open("new/", O_CREAT | O_WRONLY, 0644), EISDIR);
	EXPECT_ERRNO(open("file", O_DIRECTORY), ENOTDIR);
	if (access(test_binary(), W_OK) == 0)
		EXPECT_ERRNO(open(test_binary(), O_WRONLY), ETXTBSY);
	ASSERT_EQ(mknod("socket", S_IFSOCK | 0600, 0), 0);
	EXPECT_ERRNO(open("socket", O_RDONLY), ENXIO);
}

TEST(open_without_a_free_descriptor_makes_nothing)
{
	struct rlimit limit;
	ASSERT(getrlimit(RLIMIT_NOFILE, &limit) == 0 &&
	       setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, limit.rlim_max}) == 0);
	EXPECT_ERRNO(creat("file", 0644), EMFILE);
	EXPECT_ERRNO(access("file", F_OK), ENOENT);
}

TEST(open_path_only_names_a_file)
{
	close(make_file("file", "text"));
	int fd = open("file", O_PATH | O_RDWR | O_TRUNC);
	EXPECT_EQ(fcntl(fd, F_GETFL), O_PATH);
	EXPECT_EQ(status_of_fd(fd).st_size, 4);
	EXPECT_STREQ(take(fd, 1), "EBADF");
	EXPECT_ERRNO(fchmod(fd, 0600), EBADF);
	EXPECT_ERRNO(ftruncate(fd, 0), EBADF);
	EXPECT_EQ(fchownat(fd, "", -1, -1, AT_EMPTY_PATH), 0);
	ASSERT_EQ(unlink("file"), 0);
	EXPECT_STREQ(contents(fd_link(fd)), "text");
	EXPECT_STREQ(strrchr(target_of(fd_link(fd)), '/'), "/file (deleted)");
}

TEST(open_tmpfile_gets_a_name_only_if_allowed)
{
	int fd = open(".", O_TMPFILE | O_RDWR, 0600);
	if (fd < 0 && errno == EOPNOTSUPP)
		test_skip("this filesystem has no O_TMPFILE");
	put(fd, "text");
	EXPECT_EQ(status_of_fd(fd).st_nlink, 0);
	EXPECT_EQ(linkat(AT_FDCWD, fd_link(fd), AT_FDCWD, "named", AT_SYMLINK_FOLLOW), 0);
	EXPECT_STREQ(contents("named"), "text");
	ASSERT_EQ(unlink("named"), 0);
	EXPECT_ERRNO(linkat(AT_FDCWD, fd_link(fd), AT_FDCWD, "again", AT_SYMLINK_FOLLOW), ENOENT);
	fd = open(".", O_TMPFILE | O_EXCL | O_RDWR, 0600);
	EXPECT_ERRNO(linkat(AT_FDCWD, fd_link(fd), AT_FDCWD, "named", AT_SYMLINK_FOLLOW), ENOENT);
	EXPECT_ERRNO(open(".", O_TMPFILE | O_RDONLY, 0600), EINVAL);
}

TEST(open_of_a_device_node_reaches_its_driver)
{
	if (mknod("zero", S_IFCHR | 0600, makedev(1, 5)) != 0)
		test_skip("needs CAP_MKNOD");
	EXPECT_EQ(status_of("zero").st_rdev, makedev(1, 5));
	int fd = open("zero", O_RDONLY), word = 1;
	if (fd < 0 && (errno == EACCES || errno == EPERM))
		test_skip("devices are off on this filesystem");
	EXPECT(read(fd, &word, sizeof word) == sizeof word && word == 0);
	become_plain_user();
	EXPECT_ERRNO(mknod("null", S_IFCHR | 0600, makedev(1, 3)), EPERM);
}

TEST(openat2_confines_a_lookup)
{
	make_folder("top");
	make_folder("top/sub");
	touch("top/file");
	touch("outside");
	make_symlink("top/absolute", "/file");
	make_symlink("top/up", "../outside");
	int top = open("top", O_PATH);
	EXPECT(open_resolving(top, "sub/../file", O_RDONLY, RESOLVE_BENEATH) >= 0);
	EXPECT_ERRNO(open_resolving(top, "up", O_RDONLY, RESOLVE_BENEATH), EXDEV);
	EXPECT_ERRNO(open_resolving(top, "absolute", O_RDONLY, RESOLVE_BENEATH), EXDEV);
	EXPECT_ERRNO(open_resolving(top, "/", O_RDONLY, RESOLVE_BENEATH), EXDEV);
	EXPECT(open_resolving(top, "/../absolute", O_RDONLY, RESOLVE_IN_ROOT) >= 0);
	EXPECT_ERRNO(open_resolving(top, "up", O_RDONLY, RESOLVE_IN_ROOT), ENOENT);
	EXPECT_ERRNO(open_resolving(top, "up", O_RDONLY, RESOLVE_NO_SYMLINKS), ELOOP);
	EXPECT(open_resolving(top, "up", O_PATH | O_NOFOLLOW, RESOLVE_NO_SYMLINKS) >= 0);
	EXPECT_ERRNO(open_resolving(top, fd_link(top), O_RDONLY, RESOLVE_NO_MAGICLINKS), ELOOP);
	EXPECT_ERRNO(open_resolving(top, "/proc/self", O_RDONLY, RESOLVE_NO_XDEV), EXDEV);
}

TEST(openat2_checks_every_bit)
{
	struct {
		struct open_how how;
		long added;
	} larger = {0};
	EXPECT(syscall(SYS_openat2, (long)AT_FDCWD, ".", &larger, sizeof larger) >= 0);
	EXPECT_ERRNO(syscall(SYS_openat2, (long)AT_FDCWD, ".", &larger, 8L), EINVAL);
	larger.how.mode = 0644;
	EXPECT_ERRNO(syscall(SYS_openat2, (long)AT_FDCWD, ".", &larger, sizeof larger), EINVAL);
	EXPECT_ERRNO(open_resolving(AT_FDCWD, ".", 1L << 60, 0), EINVAL);
	EXPECT_ERRNO(open_resolving(AT_FDCWD, ".", O_PATH | O_RDWR, 0), EINVAL);
	EXPECT_ERRNO(open_resolving(AT_FDCWD, ".", 0, RESOLVE_BENEATH | RESOLVE_IN_ROOT), EINVAL);
	larger.added = 1;
	EXPECT_ERRNO(syscall(SYS_openat2, (long)AT_FDCWD, ".", &larger, sizeof larger), E2BIG);
}

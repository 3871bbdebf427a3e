/* Mounts. On real Linux each case has a mount namespace of its own, so nothing shows outside it. */
#include <sched.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <time.h>

#include "abi/fs.h"
#include "tests/guest/files.h"

enum { CALL_CACHESTAT = 451, CALL_STATMOUNT = 457, CALL_LISTMOUNT = 458, CALL_GETXATTRAT = 464 };

/* Goes on in a new in-memory filesystem, mounted on the case's own folder. */
static void enter_new_filesystem(const char *options)
{
	char folder[4096];
	require_root();
	if (unshare(CLONE_NEWNS) == 0)
		ASSERT_EQ(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL), 0);
	make_folder("top");
	if (mount("tmpfs", "top", "tmpfs", 0, options) != 0 && errno == EPERM)
		test_skip("needs CAP_SYS_ADMIN");
	ASSERT(realpath("top", folder) && chdir(folder) == 0);
}

static void leave_filesystem(void)
{
	EXPECT(chdir("..") == 0 && umount2("top", MNT_DETACH) == 0);
}

TEST(mount_with_strictatime_notes_every_read)
{
	struct statvfs filesystem;
	enter_new_filesystem(NULL);
	int fd = make_file("file", "contents");
	const struct timespec ahead[] = {{time(NULL) + 1000}, {1}};
	for (int is_strict = 0; is_strict < 2; is_strict++) {
		ASSERT_EQ(mount("", ".", NULL, MS_REMOUNT | (is_strict ? MS_STRICTATIME : MS_RELATIME), NULL), 0);
		ASSERT(futimens(fd, ahead) == 0 && pread(fd, &(char){0}, 1, 0) == 1 && statvfs(".", &filesystem) == 0);
		EXPECT_EQ(status_of_fd(fd).st_atime < ahead[0].tv_sec, is_strict);
		EXPECT_EQ(filesystem.f_flag & ST_RELATIME, is_strict ? 0 : ST_RELATIME);
	}
	leave_filesystem();
}

TEST(mount_options_take_effect_or_are_refused)
{
	enter_new_filesystem(NULL);
	make_folder("proc");
	if (mount("proc", "proc", "proc", 0, "hidepid=2") == 0)
		EXPECT_EQ(test_wait(CHILD(give_up_root(); EXPECT_ERRNO(access("proc/1", F_OK), ENOENT))), 0);
	else
		EXPECT(errno == EINVAL || errno == EPERM);
	make_folder("view");
	ASSERT_EQ(mount(".", "view", NULL, MS_BIND, NULL), 0);
	if (mount("", ".", NULL, MS_REMOUNT | MS_RDONLY, NULL) == 0)
		EXPECT_ERRNO(mkdir("view/new", 0700), EROFS);
	else
		EXPECT_EQ(errno, EBUSY);
	leave_filesystem();
}

TEST(mount_of_memory_takes_its_options)
{
	static const char block[8192];
	enter_new_filesystem("size=4k,mode=750,uid=12");
	EXPECT(status_of(".").st_mode == (S_IFDIR | 0750) && status_of(".").st_uid == 12);
	int fd = make_file("file", "");
	EXPECT_EQ(write(fd, block, sizeof block), 4096);
	EXPECT_ERRNO(write(fd, block, 1), ENOSPC);
	EXPECT_ERRNO(rename("file", "../file"), EXDEV);
	EXPECT_ERRNO(rmdir("../top"), EBUSY);
	EXPECT_ERRNO(umount("../top"), EBUSY);
	EXPECT_ERRNO(umount("file"), EINVAL);
	EXPECT_ERRNO(mount("", ".", "no-such-type", 0, NULL), ENODEV);
	EXPECT_ERRNO(mount("", ".", "tmpfs", 0, "size=big"), EINVAL);
	EXPECT_ERRNO(mount("", "file", "tmpfs", 0, NULL), ENOTDIR);
	leave_filesystem();
	EXPECT_ERRNO(access("top/file", F_OK), ENOENT);
	EXPECT_EQ(status_of_fd(fd).st_size, 4096);
}

TEST(mount_bind_shows_a_tree_twice_with_flags_of_its_own)
{
	enter_new_filesystem(NULL);
	make_folder("a");
	make_folder("a/proc");
	make_folder("plain");
	make_folder("deep");
	ASSERT_EQ(mount("proc", "a/proc", "proc", 0, NULL), 0);
	ASSERT(mount("a", "plain", NULL, MS_BIND, NULL) == 0 && mount("a", "deep", NULL, MS_BIND | MS_REC, NULL) == 0);
	EXPECT(access("deep/proc/self/stat", F_OK) == 0 && access("plain/proc/self", F_OK) != 0);
	EXPECT_EQ(status_of("deep/..").st_ino, status_of(".").st_ino);

	int fd = make_file("plain/file", "text");
	const long restricted = MS_REMOUNT | MS_BIND | MS_RDONLY | MS_NOEXEC;
	ASSERT_EQ(fchmod(fd, 0755), 0);
	EXPECT_ERRNO(mount(NULL, "plain", NULL, restricted, NULL), EBUSY);
	ASSERT(close(fd) == 0 && mount(NULL, "plain", NULL, restricted, NULL) == 0);
	struct statvfs usage;
	EXPECT(statvfs("plain", &usage) == 0 && (usage.f_flag & ST_RDONLY));
	EXPECT_ERRNO(open("plain/file", O_WRONLY), EROFS);
	EXPECT_ERRNO(unlink("plain/file"), EROFS);
	EXPECT_ERRNO(chmod("plain/file", 0600), EROFS);
	EXPECT_ERRNO(access("plain/file", X_OK), EACCES);
	EXPECT_EQ(unlink("a/file"), 0);
	make_folder("a/sub");
	int sub = open("plain/sub", O_PATH);
	ASSERT_EQ(rename("a/sub", "moved-out"), 0);
	EXPECT_ERRNO(openat(sub, "..", O_PATH), ENOENT);
	EXPECT(close(sub) == 0 && umount("plain") == 0);
	leave_filesystem();
}

TEST(mount_needs_privilege)
{
	become_plain_user();
	EXPECT_ERRNO(mount("tmpfs", ".", "tmpfs", 0, NULL), EPERM);
	EXPECT_ERRNO(umount("."), EPERM);
}

TEST(mount_is_found_by_its_unique_id)
{
	struct statx status;
	ASSERT_EQ(statx(AT_FDCWD, "/proc", 0, LINUX_STATX_MNT_ID_UNIQUE, &status), 0);
	struct linux_mnt_id_req request = {sizeof request, .mount_id = LINUX_LSMT_ROOT};
	static uint64_t ids[4096];
	long count = syscall(CALL_LISTMOUNT, &request, ids, 4096L, 0L);
	if (count < 0 && (errno == ENOSYS || errno == EPERM || errno == E2BIG))
		test_skip("this kernel has no listmount");
	EXPECT(count > 0 && memmem(ids, count * sizeof ids[0], &status.stx_mnt_id, sizeof ids[0]));
	struct {
		struct linux_statmount head;
		char strings[256];
	} answer;
	request.mount_id = status.stx_mnt_id;
	request.parameter = LINUX_STATMOUNT_MNT_POINT | LINUX_STATMOUNT_FS_TYPE | LINUX_STATMOUNT_SB_BASIC;
	ASSERT_EQ(syscall(CALL_STATMOUNT, &request, &answer, sizeof answer, 0L), 0);
	EXPECT_STREQ(answer.strings + answer.head.point, "/proc");
	EXPECT_STREQ(answer.strings + answer.head.type, "proc");
	EXPECT_EQ(answer.head.device_minor, status.stx_dev_minor);
}

TEST(memfd_answers_the_newer_calls)
{
	long fd = memfd_create("file", 0);
	char value[8] = "";
	struct linux_xattr_args wanted = {(uintptr_t)value, sizeof value};
	struct linux_cachestat counts;
	if (syscall(CALL_GETXATTRAT, fd, "", (long)AT_EMPTY_PATH, "user.a", &wanted, sizeof wanted) < 0 &&
	    errno != ENODATA)
		test_skip("this kernel has no getxattrat");
	ASSERT(fsetxattr(fd, "user.a", "text", 4, 0) == 0 && pwrite(fd, "x", 1, 1 << 24) == 1);
	EXPECT_EQ(syscall(CALL_GETXATTRAT, fd, NULL, (long)AT_EMPTY_PATH, "user.a", &wanted, sizeof wanted), 4);
	EXPECT_STREQ(value, "text");
	ASSERT_EQ(syscall(CALL_CACHESTAT, fd, &(struct linux_cachestat_range){0, (1 << 24) + 1}, &counts, 0L), 0);
	EXPECT_EQ(counts.cached, 1);
}

TEST(long_mount_table_of_deep_mounts_is_read_in_steps)
{
	enum { DEPTH = 20000, MOUNTS = 800 };
	enter_new_filesystem(NULL);
	int top = open(".", O_PATH), proc = open("/proc", O_PATH), failures = 0;
	make_folder("jail");
	ASSERT_EQ(mount("tmpfs", "jail", "tmpfs", 0, NULL), 0);
	for (int i = 0; i < DEPTH; i++)
		failures += mkdir("d", 0700) || chdir("d");
	for (int i = 0; i < MOUNTS; i++) {
		char name[16];
		snprintf(name, sizeof name, "%d", i);
		failures += mkdir(name, 0700) || mount(name, name, NULL, MS_BIND, NULL);
	}
	ASSERT(!failures && fchdir(top) == 0);
	pid_t child = fork();
	if (!child) {
		char text[256] = "";
		ASSERT_EQ(chroot("jail"), 0);
		ASSERT(read(openat(proc, "self/mounts", O_RDONLY), text, sizeof text - 1) > 0);
		EXPECT(strncmp(text, "tmpfs / tmpfs ", 14) == 0 && !strchr(text, '\n')[1]);
		_exit(0);
	}
	EXPECT_EQ(test_wait(child), 0);
	leave_filesystem();
}

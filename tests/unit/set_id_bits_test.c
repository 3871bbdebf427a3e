/* Requests for setuid bits that only a sentry which was taken over would make. The files are empty, and never run. */
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "host/base/descriptor.h"
#include "host/container/internal.h"
#include "tests/support/harness.h"

static void (*after_open)(void);

/* Stands in for libc's, so that a test can act between the opening of a file and the count of its links. */
int fstat(int fd, struct stat *status)
{
	if (after_open)
		after_open();
	after_open = NULL;
	return fstatat(fd, "", status, AT_EMPTY_PATH);
}

static bool map_to_root(const char *map, unsigned id)
{
	AUTO_CLOSE int fd = open(map, O_WRONLY);
	return dprintf(fd, "0 %u 1\n", id) > 0;
}

/* Makes the test's directory the root, as a container's is for its proxy process, with a volume in it. */
static void enter_container(void)
{
	unsigned uid = geteuid(), gid = getegid();
	ASSERT(mkdir("volume", 0700) == 0);
	if (unshare(CLONE_NEWUSER | CLONE_NEWNS) < 0)
		test_skip("this machine refuses user namespaces");
	AUTO_CLOSE int setgroups = open("/proc/self/setgroups", O_WRONLY);
	if (dprintf(setgroups, "deny") < 0 || !map_to_root("/proc/self/uid_map", uid) ||
	    !map_to_root("/proc/self/gid_map", gid) || mount("volume", "volume", NULL, MS_BIND, NULL) < 0)
		test_skip("this machine refuses mounts in a user namespace");
	/* The sanitizers read /proc at exit. */
	ASSERT(mkdir("proc", 0700) == 0 && mount("/proc", "proc", NULL, MS_BIND | MS_REC, NULL) == 0 &&
	       chroot(".") == 0);
}

/* Returns the mode that the file has afterwards. */
static mode_t ask(const char *path, uint64_t bits, bool names_its_inode)
{
	struct stat status;
	AUTO_CLOSE int fd = open(path, O_PATH);
	ASSERT(fstatat(fd, "", &status, AT_EMPTY_PATH) == 0);
	static struct received_reply request;
	struct pod_set_id_bits body = {status.st_ino + !names_its_inode, bits};
	char *end = stpcpy(mempcpy(request.bytes, &body, sizeof body), path);
	request.rest = cursor_over(request.bytes, end - request.bytes);
	set_id_bits(&request);
	ASSERT(fstatat(fd, "", &status, AT_EMPTY_PATH) == 0);
	return status.st_mode & ALLPERMS;
}

TEST(set_id_bits_reach_only_the_named_file_on_the_root_filesystem)
{
	enter_container();
	ASSERT(mkdir("/bin", 0700) == 0 && symlink("bin", "/link") == 0 && mkfifo("/fifo", 0600) == 0);
	ASSERT(mknod("/bin/file", S_IFREG | 0600, 0) == 0 && mknod("/volume/file", S_IFREG | 0600, 0) == 0);
	EXPECT_EQ(ask("/volume/file", S_ISUID, true), 0600);
	EXPECT_EQ(ask("/link/file", S_ISUID, true), 0600);
	EXPECT_EQ(ask("/fifo", S_ISUID, true), 0600);
	EXPECT_EQ(ask("/bin/file", S_ISUID, false), 0600);
	EXPECT_EQ(ask("/bin/file", ALLPERMS, true), S_ISUID | S_ISGID | 0600);
}

static void remove_name(void)
{
	ASSERT(unlink("/file") == 0);
}

static void replace_name(void)
{
	ASSERT(unlink("/file") == 0 && mknod("/file", S_IFREG | 0600, 0) == 0);
}

TEST(set_id_bits_spare_a_file_whose_last_name_is_another)
{
	enter_container();
	ASSERT(mknod("/other", S_IFREG | 0600, 0) == 0 && link("/other", "/file") == 0);
	EXPECT_EQ(ask("/file", S_ISUID, true), 0600);
	after_open = remove_name;
	EXPECT_EQ(ask("/file", S_ISUID, true), 0600);
	ASSERT(link("/other", "/file") == 0);
	after_open = replace_name;
	EXPECT_EQ(ask("/file", S_ISUID, true), 0600);
	EXPECT(!after_open);
}

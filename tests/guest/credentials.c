/* User and group numbers, capabilities, and what exec does to them. */
#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <linux/securebits.h>
#include <pthread.h>
#include <sched.h>
#include <stdint.h>
#include <sys/auxv.h>
#include <sys/fsuid.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/xattr.h>

#include "tests/guest/children.h"

#define BIT(capability) (1U << (capability))

/* The low halves, which hold all that these tests use. */
static struct __user_cap_data_struct capabilities(void)
{
	struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
	struct __user_cap_data_struct data[2];
	ASSERT_EQ(syscall(SYS_capget, &header, data), 0);
	return data[0];
}

static long set_capabilities(uint32_t effective, uint32_t permitted, uint32_t inheritable)
{
	struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
	struct __user_cap_data_struct data[2] = {{effective, permitted, inheritable}};
	return syscall(SYS_capset, &header, data);
}

static bool uids_are(uid_t real, uid_t effective, uid_t saved)
{
	uid_t ids[3];
	return getresuid(&ids[0], &ids[1], &ids[2]) == 0 && ids[0] == real && ids[1] == effective && ids[2] == saved;
}

TEST(credentials_of_an_ordinary_user_are_fixed)
{
	give_up_root();
	EXPECT_ERRNO(setuid(0), EPERM);
	EXPECT_ERRNO(setresgid(-1, getgid() + 1, -1), EPERM);
	EXPECT_ERRNO(setreuid(-1, 0), EPERM);
	EXPECT_ERRNO(setgroups(0, NULL), EPERM);
	EXPECT_ERRNO(setuid(-1), EINVAL);
	EXPECT_ERRNO(set_capabilities(0, BIT(CAP_KILL), 0), EPERM);
	EXPECT_ERRNO(prctl(PR_CAPBSET_DROP, CAP_KILL), EPERM);
	EXPECT_EQ(setfsuid(0), getuid());
	EXPECT_EQ(setfsuid(-1), getuid());
	EXPECT_EQ(setuid(getuid()), 0);
}

TEST(credentials_move_among_real_effective_and_saved)
{
	require_root();
	ASSERT_EQ(setresuid(1, 2, 3), 0);
	EXPECT_EQ(prctl(PR_GET_DUMPABLE) == 1, false);
	EXPECT_ERRNO(setuid(2), EPERM);
	EXPECT_ERRNO(setreuid(3, -1), EPERM);
	EXPECT(setuid(3) == 0 && uids_are(1, 3, 3));
	EXPECT(setreuid(-1, 1) == 0 && uids_are(1, 1, 3));
	EXPECT(setreuid(1, -1) == 0 && uids_are(1, 1, 1));
}

TEST(credentials_carry_capabilities_with_root)
{
	require_root();
	uint32_t all = capabilities().permitted;
	ASSERT_EQ(seteuid(NOBODY), 0);
	EXPECT(capabilities().effective == 0 && capabilities().permitted == all);
	ASSERT_EQ(seteuid(0), 0);
	EXPECT_EQ(capabilities().effective, all);
	setfsuid(NOBODY);
	EXPECT_EQ(capabilities().effective & (BIT(CAP_CHOWN) | BIT(CAP_KILL)), BIT(CAP_KILL));
	EXPECT_EQ(test_wait(CHILD(_exit(setuid(NOBODY) || capabilities().permitted))), 0);
	ASSERT(prctl(PR_SET_KEEPCAPS, 1) == 0 && setuid(NOBODY) == 0);
	EXPECT(capabilities().effective == 0 && capabilities().permitted == all);
}

TEST(credentials_keep_groups_sorted)
{
	require_root();
	gid_t groups[3] = {30, 10, 20};
	ASSERT_EQ(setgroups(3, groups), 0);
	EXPECT_EQ(getgroups(0, NULL), 3);
	EXPECT_ERRNO(getgroups(2, groups), EINVAL);
	EXPECT(getgroups(3, groups) == 3 && groups[0] == 10 && groups[2] == 30);
	EXPECT_ERRNO(syscall(SYS_setgroups, 65537L, groups), EINVAL);
	EXPECT_ERRNO(syscall(SYS_setgroups, 1L, 8L), EFAULT);
}

TEST(credentials_capget_names_its_version)
{
	struct __user_cap_header_struct header = {0};
	struct __user_cap_data_struct data[2];
	EXPECT_ERRNO(syscall(SYS_capget, &header, data), EINVAL);
	EXPECT_EQ(header.version, _LINUX_CAPABILITY_VERSION_3);
	header.pid = UNUSED_PID;
	EXPECT_ERRNO(syscall(SYS_capget, &header, data), ESRCH);
	EXPECT_ERRNO(syscall(SYS_capset, &header, data), EPERM);
}

TEST(credentials_secure_bits_lock)
{
	require_root();
	ASSERT_EQ(prctl(PR_SET_SECUREBITS, SECBIT_KEEP_CAPS_LOCKED | SECBIT_NO_SETUID_FIXUP), 0);
	EXPECT_ERRNO(prctl(PR_SET_KEEPCAPS, 1), EPERM);
	EXPECT_ERRNO(prctl(PR_SET_SECUREBITS, 0), EPERM);
	EXPECT(setuid(NOBODY) == 0 && capabilities().effective != 0);
}

enum { IS_ROOT = 1, IS_SECURE = 2, MAY_KILL = 4, MAY_CHOWN = 8 };

TEST_HELPER(credentials_tell)
{
	uint32_t effective = capabilities().effective;
	return (geteuid() == 0 ? IS_ROOT : 0) | (getauxval(AT_SECURE) ? IS_SECURE : 0) |
	       (effective & BIT(CAP_KILL) ? MAY_KILL : 0) | (effective & BIT(CAP_CHOWN) ? MAY_CHOWN : 0);
}

static int run_copy(void)
{
	return test_wait(CHILD(_exit(execl("./copy", "copy", "--helper", "credentials_tell", NULL))));
}

static void copy_tests(mode_t mode)
{
	struct statvfs filesystem;
	require_root();
	if (statvfs(".", &filesystem) == 0 && (filesystem.f_flag & ST_NOSUID))
		test_skip("the folder is mounted nosuid");
	/* Only the test's own group may run the privileged copy. */
	int from = open(test_binary(), O_RDONLY), to = open("copy", O_WRONLY | O_CREAT, 0700);
	while (sendfile(to, from, NULL, 1 << 30) > 0)
		continue;
	ASSERT(fchown(to, 0, NOBODY) == 0 && fchmod(to, mode) == 0);
	close(to);
}

TEST(credentials_follow_the_setuid_bit_unless_told_not_to)
{
	copy_tests(04750);
	give_up_root();
	EXPECT_EQ(run_copy(), IS_ROOT | IS_SECURE | MAY_KILL | MAY_CHOWN);
	ASSERT_EQ(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
	EXPECT_EQ(run_copy(), 0);
}

static void *keep_own_directories(void *gate)
{
	gate_open(*(struct gate *)gate, unshare(CLONE_FS));
	sleep_forever();
}

TEST(credentials_stay_low_while_another_process_shares_the_directories)
{
	copy_tests(04750);
	give_up_root();
	struct gate gate = gate_create();
	pid_t child = (pid_t)syscall(SYS_clone, (long)(CLONE_FS | SIGCHLD), 0L, 0L, 0L, 0L);
	if (child == 0) {
		pthread_t thread;
		ASSERT(pthread_create(&thread, NULL, keep_own_directories, &gate) == 0 && gate_await(gate) == 0);
		_exit(execl("./copy", "copy", "--helper", "credentials_tell", NULL));
	}
	EXPECT_EQ(test_wait(child) & ~IS_SECURE, 0);
}

TEST(credentials_bounding_set_limits_root)
{
	copy_tests(0750);
	ASSERT_EQ(prctl(PR_CAPBSET_DROP, CAP_CHOWN), 0);
	EXPECT_EQ(prctl(PR_CAPBSET_READ, CAP_CHOWN), 0);
	EXPECT_EQ(run_copy(), IS_ROOT | MAY_KILL);
}

TEST(credentials_ambient_set_survives_exec)
{
	copy_tests(0750);
	ASSERT_EQ(prctl(PR_SET_KEEPCAPS, 1), 0);
	give_up_root();
	EXPECT_EQ(run_copy(), 0);
	EXPECT_ERRNO(prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_KILL, 0, 0), EPERM);
	ASSERT_EQ(set_capabilities(0, BIT(CAP_KILL), BIT(CAP_KILL)), 0);
	ASSERT_EQ(prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, CAP_KILL, 0, 0), 0);
	EXPECT_EQ(run_copy(), MAY_KILL);
}

TEST(credentials_come_from_a_files_capabilities)
{
	copy_tests(0750);
	struct vfs_cap_data grant = {VFS_CAP_REVISION_2 | VFS_CAP_FLAGS_EFFECTIVE, {{BIT(CAP_KILL), 0}}};
	if (setxattr("copy", "security.capability", &grant, sizeof grant, 0) && errno == EOPNOTSUPP)
		test_skip("the folder keeps no extended attributes");
	EXPECT_EQ(test_wait(CHILD({
			  prctl(PR_CAPBSET_DROP, CAP_KILL);
			  give_up_root();
			  EXPECT_ERRNO(execl("./copy", "copy", "--helper", "credentials_tell", NULL), EPERM);
		  })),
		  0);
	give_up_root();
	EXPECT_EQ(run_copy(), IS_SECURE | MAY_KILL);
}

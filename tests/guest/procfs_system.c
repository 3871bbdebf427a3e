/* The files of /proc and /sys that describe the whole system. */
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <sys/sysmacros.h>
#include <sys/utsname.h>
#include <time.h>

#include "tests/guest/procfs.h"

static int occurrences(const char *text, const char *part)
{
	int count = 0;
	for (; (text = strstr(text, part)); text++)
		count++;
	return count;
}

TEST(procfs_counts_processors_alike_everywhere)
{
	int count = get_nprocs();
	EXPECT_EQ(occurrences(contents_of("/proc/cpuinfo"), "processor\t: "), count);
	EXPECT_EQ(occurrences(contents_of("/proc/cpuinfo"), " sse2 "), count);
	EXPECT_EQ(occurrences(contents_of("/proc/stat"), "\ncpu"), count);
	EXPECT_EQ(strstr(contents_of("/proc/cpuinfo"), " avx2 ") != NULL, !!__builtin_cpu_supports("avx2"));
	EXPECT_EQ(atoi(contents_of("/sys/devices/system/cpu/cpu0/topology/thread_siblings_list")), 0);
	EXPECT_ERRNO(access("/sys/devices/system/cpu/cpu99999", F_OK), ENOENT);
}

TEST(procfs_agrees_with_the_system_calls)
{
	struct sysinfo system;
	struct utsname names;
	char line[100];
	ASSERT(sysinfo(&system) == 0 && uname(&names) == 0);
	EXPECT_EQ(number_after(contents_of("/proc/meminfo"), "MemTotal:", 10),
		  system.totalram * system.mem_unit / 1024);
	EXPECT(strstr(contents_of("/proc/version"), names.release));
	snprintf(line, sizeof line, "%s\n", names.nodename);
	EXPECT_STREQ(contents_of("/proc/sys/kernel/hostname"), line);

	struct timespec before, after;
	clock_gettime(CLOCK_BOOTTIME, &before);
	long uptime = atol(contents_of("/proc/uptime"));
	clock_gettime(CLOCK_BOOTTIME, &after);
	EXPECT(before.tv_sec <= uptime && uptime <= after.tv_sec);
	EXPECT(number_after(contents_of("/proc/stat"), "btime", 10) <= time(NULL) - uptime + 1);
}

TEST(procfs_file_is_made_afresh_from_its_start)
{
	char first[64] = {0}, second[64] = {0};
	int fd = open("/proc/sys/kernel/random/uuid", O_RDONLY);
	EXPECT_EQ(read(fd, first, sizeof first), 37);
	EXPECT_EQ(read(fd, second, sizeof second), 0);
	EXPECT(lseek(fd, 0, SEEK_SET) == 0 && read(fd, second, sizeof second) == 37);
	EXPECT(strcmp(first, second) != 0 && first[14] == '4');
	snprintf(first, sizeof first, "%.40s", contents_of("/proc/sys/kernel/random/boot_id"));
	EXPECT_STREQ(contents_of("/proc/sys/kernel/random/boot_id"), first);
}

TEST(procfs_is_a_mount_of_its_own_kind)
{
	struct statfs kind;
	struct stat status;
	char device[64];
	EXPECT(statfs("/proc/self", &kind) == 0 && kind.f_type == PROC_SUPER_MAGIC);
	EXPECT(statfs("/sys", &kind) == 0 && kind.f_type == SYSFS_MAGIC);
	ASSERT(stat("/proc", &status) == 0 && status.st_ino == 1);
	snprintf(device, sizeof device, " %u:%u / /proc ", major(status.st_dev), minor(status.st_dev));
	EXPECT(strstr(contents_of("/proc/self/mountinfo"), device));
	EXPECT(strstr(contents_of("/proc/mounts"), " /proc proc "));
}

TEST(procfs_has_the_networks_files)
{
	EXPECT(strstr(contents_of("/proc/net/dev"), "lo:"));
	EXPECT(atoi(contents_of("/proc/sys/net/core/somaxconn")) > 0);
	EXPECT_STREQ(contents_of("/sys/class/net/lo/ifindex"), "1\n");
	EXPECT_ERRNO(access("/proc/sys/net/ipv4/somaxconn", F_OK), ENOENT);
}

TEST(procfs_lists_the_filesystems_that_the_sysfs_call_does)
{
	long count = syscall(SYS_sysfs, 3L), index = syscall(SYS_sysfs, 1L, "proc");
	if (count < 0)
		test_skip("this kernel is built without sysfs(2)");
	char name[64];
	EXPECT_EQ(occurrences(contents_of("/proc/filesystems"), "\n"), count);
	EXPECT(syscall(SYS_sysfs, 2L, index, name) == 0 && strcmp(name, "proc") == 0);
	EXPECT_ERRNO(syscall(SYS_sysfs, 1L, "none such"), EINVAL);
	EXPECT_ERRNO(syscall(SYS_sysfs, 2L, count, name), EINVAL);
	EXPECT_ERRNO(syscall(SYS_sysfs, 2L, index, NULL), EFAULT);
}

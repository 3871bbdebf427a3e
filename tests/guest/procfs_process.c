/* The folder of a process in /proc. */
#include <dirent.h>
#include <elf.h>
#include <limits.h>
#include <linux/nsfs.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/auxv.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "tests/guest/procfs.h"

enum { PAGE = 4096, NOBODY = 65534 };

static const char *target_of(const char *path)
{
	static char target[PATH_MAX];
	ssize_t size = readlink(path, target, sizeof target - 1);
	target[size < 0 ? 0 : size] = '\0';
	return target;
}

static bool folder_lists(const char *path, int number)
{
	DIR *folder = opendir(path);
	ASSERT(folder);
	int count = 0;
	for (struct dirent *entry; (entry = readdir(folder));)
		count += atoi(entry->d_name) == number;
	closedir(folder);
	return count == 1;
}

static int start_sleeper(void)
{
	int child = fork();
	if (child)
		return child;
	for (;;)
		pause();
}

static ssize_t write_text(const char *path, const char *text)
{
	int fd = open(path, O_WRONLY | O_TRUNC);
	ASSERT(fd >= 0);
	return write(fd, text, strlen(text));
}

TEST(procfs_self_leads_to_the_caller)
{
	char folder[PATH_MAX];
	EXPECT_EQ(atoi(target_of("/proc/self")), getpid());
	EXPECT_STREQ(target_of("/proc/self/cwd"), getcwd(folder, sizeof folder));
	EXPECT_STREQ(target_of("/proc/self/root"), "/");
	EXPECT(strncmp(contents_of("/proc/self/exe"), ELFMAG, SELFMAG) == 0);
	if (fork() == 0)
		_exit(atoi(target_of("/proc/self")) != getpid());
	EXPECT_EQ(test_wait(-1), 0);
	EXPECT_ERRNO(access("/proc/0", F_OK), ENOENT);
	EXPECT_ERRNO(access("/proc/01", F_OK), ENOENT);
	EXPECT_ERRNO(access("/proc/99999999999999999999", F_OK), ENOENT);
}

TEST(procfs_fd_links_follow_the_table)
{
	struct stat status;
	ASSERT_EQ(dup2(open("file", O_WRONLY | O_CREAT, 0600), 50), 50);
	ASSERT_EQ(write(50, "kept", 4), 4);
	ASSERT_EQ(unlink("file"), 0);
	EXPECT(strstr(target_of("/proc/self/fd/50"), "/file (deleted)"));
	EXPECT_STREQ(contents_of("/proc/self/fd/50"), "kept");
	EXPECT(lstat("/proc/self/fd/50", &status) == 0 && status.st_mode == (S_IFLNK | 0300));
	EXPECT_EQ(number_after(contents_of("/proc/self/fdinfo/50"), "pos:", 10), 4);
	EXPECT(folder_lists("/proc/self/fd", 50));

	int ends[2];
	ASSERT(pipe(ends) == 0 && dup3(ends[0], 50, O_CLOEXEC) == 50);
	EXPECT(strncmp(target_of("/proc/self/fd/50"), "pipe:[", 6) == 0);
	EXPECT(lstat("/proc/self/fd/50", &status) == 0 && status.st_mode == (S_IFLNK | 0500));
	EXPECT_EQ(number_after(contents_of("/proc/self/fdinfo/50"), "flags:", 8), O_CLOEXEC);
	close(50);
	EXPECT_ERRNO(lstat("/proc/self/fd/50", &status), ENOENT);
	EXPECT(!folder_lists("/proc/self/fd", 50));
}

TEST(procfs_state_follows_a_process_to_its_end)
{
	int child = start_sleeper();
	await_state(child, 'S');
	EXPECT_EQ(atoi(stat_field(child, 4)), getpid());
	EXPECT_EQ(atoi(stat_field(child, 5)), getpgrp());
	EXPECT_EQ(*stat_field(getpid(), 3), 'R');
	EXPECT(folder_lists("/proc", child));
	kill(child, SIGSTOP);
	await_state(child, 'T');

	int kept = open(proc_path(child, "status"), O_RDONLY);
	kill(child, SIGKILL);
	await_state(child, 'Z');
	EXPECT_STREQ(contents_of(proc_path(child, "cmdline")), "");
	EXPECT_ERRNO(readlink(proc_path(child, "exe"), (char[8]){0}, 8), ENOENT);
	test_wait(child);
	EXPECT_ERRNO(read(kept, (char[8]){0}, 8), ESRCH);
	EXPECT_ERRNO(access(proc_path(child, "status"), F_OK), ENOENT);
}

TEST(procfs_stat_has_every_field)
{
	ASSERT_EQ(prctl(PR_SET_NAME, "a) b\\\n"), 0);
	ASSERT_EQ(setpriority(PRIO_PROCESS, 0, 19), 0);
	EXPECT(strstr(contents_of("/proc/self/stat"), " (a) b\\\n) R "));
	EXPECT(strstr(contents_of("/proc/self/status"), "Name:\ta) b\\\\\\n\n"));
	EXPECT_EQ(atoi(stat_field(getpid(), 18)), 39);
	EXPECT_EQ(atoi(stat_field(getpid(), 20)), 1);
	EXPECT_EQ(atoi(stat_field(getpid(), 38)), SIGCHLD);
	EXPECT_EQ(atol(stat_field(getpid(), 48)), (long)program_invocation_name);
	EXPECT_STREQ(stat_field(getpid(), 52), "0\n");
}

TEST(procfs_status_shows_signals_and_limits)
{
	sigset_t set;
	sigemptyset(&set);
	sigaddset(&set, SIGUSR1);
	sigprocmask(SIG_SETMASK, &set, NULL);
	kill(getpid(), SIGUSR1);
	umask(027);
	const char *status = contents_of("/proc/self/status");
	EXPECT_EQ(number_after(status, "SigBlk:", 16), 1 << (SIGUSR1 - 1));
	EXPECT_EQ(number_after(status, "ShdPnd:", 16), 1 << (SIGUSR1 - 1));
	EXPECT_EQ(number_after(status, "Umask:", 8), 027);
	ASSERT_EQ(setrlimit(RLIMIT_NOFILE, &(struct rlimit){77, 88}), 0);
	EXPECT(strstr(contents_of("/proc/self/limits"),
		      "\nMax open files            77                   88                   files     \n"));
}

static void *inspect_own_thread(void *unused)
{
	char expected[64];
	snprintf(expected, sizeof expected, "%d/task/%d", getpid(), gettid());
	EXPECT_STREQ(target_of("/proc/thread-self"), expected);
	EXPECT(folder_lists("/proc/self/task", gettid()) && folder_lists("/proc/self/task", getpid()));
	EXPECT(!folder_lists("/proc", gettid()));
	EXPECT_EQ(number_after(contents_of(proc_path(gettid(), "status")), "Tgid:", 10), getpid());
	EXPECT_EQ(number_after(contents_of("/proc/self/status"), "Threads:", 10), 2);
	EXPECT_EQ(write_text("/proc/thread-self/comm", "a-name-of-over-fifteen"), 22);
	EXPECT_STREQ(contents_of("/proc/thread-self/comm"), "a-name-of-over-\n");
	EXPECT(!strstr(contents_of("/proc/self/comm"), "a-name"));
	return NULL;
}

TEST(procfs_threads_have_folders_of_their_own)
{
	pthread_t thread;
	ASSERT_EQ(pthread_create(&thread, NULL, inspect_own_thread, NULL), 0);
	pthread_join(thread, NULL);
	char foreign[64];
	snprintf(foreign, sizeof foreign, "/proc/self/task/%d", getppid());
	EXPECT_ERRNO(access(foreign, F_OK), ENOENT);
}

TEST_HELPER(procfs_arguments)
{
	static const char arguments[] = "x\0--helper\0procfs_arguments\0\0b";
	EXPECT(memcmp(contents_of("/proc/self/cmdline"), arguments, sizeof arguments) == 0);
	EXPECT(memcmp(contents_of("/proc/self/environ"), "A=1\0B=22\0", 10) == 0);
	memset(program_invocation_name, 't', sizeof arguments + 1);
	EXPECT_EQ(strspn(contents_of("/proc/self/cmdline"), "t"), sizeof arguments + 1);
	EXPECT_EQ(pread(60, (char[1]){0}, 1, (long)arguments), 0);
	return 0;
}

TEST(procfs_follows_exec_and_an_open_mem_does_not)
{
	if (fork() == 0) {
		ASSERT_EQ(dup2(open("/proc/self/mem", O_RDWR), 60), 60);
		execle(test_binary(), "x", "--helper", "procfs_arguments", "", "b", NULL,
		       (char *[]){"A=1", "B=22", NULL});
		_exit(9);
	}
	EXPECT_EQ(test_wait(-1), 0);
}

TEST(procfs_auxv_is_the_programs)
{
	const Elf64_auxv_t *entry = (void *)memcpy((long[128]){0}, contents_of("/proc/self/auxv"), 512);
	while (entry->a_type && entry->a_type != AT_RANDOM)
		entry++;
	EXPECT_EQ(entry->a_un.a_val, getauxval(AT_RANDOM));
}

TEST(procfs_maps_names_files_and_escapes_newlines)
{
	int fd = open("a\nb", O_RDWR | O_CREAT, 0600);
	ASSERT_EQ(ftruncate(fd, 3 * PAGE), 0);
	char *mapped = mmap(NULL, PAGE, PROT_READ, MAP_SHARED, fd, 2 * PAGE), start[64];
	snprintf(start, sizeof start, "%08lx-%08lx r--s 00002000 ", (long)mapped, (long)mapped + PAGE);
	char *maps = contents_of("/proc/self/maps"), *line = strstr(maps, start);
	EXPECT(strstr(maps, " [stack]\n") && strstr(maps, " [vdso]\n"));
	ASSERT(line);
	*strchr(line, '\n') = '\0';
	EXPECT_EQ(strchr(line, '/') - line, 73);
	EXPECT_STREQ(strrchr(line, '/'), "/a\\012b");
}

TEST(procfs_maps_reads_alike_in_any_pieces)
{
	static char whole[1 << 17], pieces[1 << 17];
	char *area = mmap(NULL, 1000 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	for (int i = 0; i < 1000; i += 2)
		ASSERT_EQ(mprotect(area + i * PAGE, PAGE, PROT_READ), 0);
	memcpy(whole, contents_of("/proc/self/maps"), sizeof whole - 1);
	EXPECT(strlen(whole) > 40000);
	int fd = open("/proc/self/maps", O_RDONLY);
	for (ssize_t size = 0, got; (got = read(fd, pieces + size, 37)) > 0;)
		size += got;
	EXPECT(strcmp(whole, pieces) == 0);
	EXPECT(pread(fd, pieces, 20, 30000) == 20 && memcmp(pieces, whole + 30000, 20) == 0);
	EXPECT_EQ(pread(fd, pieces, 20, 1L << 40), 0);
	EXPECT_ERRNO(lseek(fd, 0, SEEK_END), EINVAL);
}

TEST(procfs_smaps_and_pagemap_count_touched_pages)
{
	char *area = mmap(NULL, 10 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), *used = area + PAGE,
	     start[32];
	ASSERT_EQ(mprotect(used, 8 * PAGE, PROT_READ | PROT_WRITE), 0);
	memset(used, 1, 8 * PAGE);
	snprintf(start, sizeof start, "\n%08lx-", (long)used);
	const char *record = strstr(contents_of("/proc/self/smaps"), start);
	ASSERT(record);
	EXPECT_EQ(number_after(record, "Size:", 10), 32);
	EXPECT_EQ(number_after(record, "Rss:", 10), 32);
	EXPECT_EQ(number_after(record, "Private_Dirty:", 10), 32);
	EXPECT(number_after(contents_of("/proc/self/smaps_rollup"), "Anonymous:", 10) >= 32);

	uint64_t words[2];
	ASSERT_EQ(pread(open("/proc/self/pagemap", O_RDONLY), words, sizeof words, (long)area / PAGE * 8),
		  sizeof words);
	EXPECT_EQ(words[0] >> 63, 0);
	EXPECT_EQ(words[1] >> 63, 1);
}

TEST(procfs_mem_reaches_a_child_up_to_a_hole)
{
	char *page = mmap(NULL, 2 * PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), bytes[8];
	munmap(page + PAGE, PAGE);
	int fd = open(proc_path(start_sleeper(), "mem"), O_RDWR);
	EXPECT_EQ(pwrite(fd, "abcdefgh", 8, (long)page + PAGE - 4), 4);
	EXPECT(pread(fd, bytes, 8, (long)page + PAGE - 4) == 4 && memcmp(bytes, "abcd", 4) == 0);
	EXPECT_ERRNO(pread(fd, bytes, 8, (long)page + PAGE), EIO);
	EXPECT_EQ(page[PAGE - 1], 0);
}

TEST(procfs_settings_are_checked_and_inherited)
{
	EXPECT_EQ(write_text("/proc/self/oom_score_adj", "1000\n"), 5);
	EXPECT_ERRNO(write_text("/proc/self/oom_score_adj", "1001"), EINVAL);
	EXPECT_ERRNO(write_text("/proc/self/oom_score_adj", "5x"), EINVAL);
	EXPECT_EQ(write_text("/proc/self/coredump_filter", "0x37"), 4);
	int child = start_sleeper();
	EXPECT_STREQ(contents_of(proc_path(child, "oom_score_adj")), "1000\n");
	EXPECT_STREQ(contents_of(proc_path(child, "coredump_filter")), "00000037\n");
	EXPECT_ERRNO(write_text(proc_path(child, "comm"), "other"), EINVAL);
	EXPECT_ERRNO(chmod("/proc/self/environ", 0644), EPERM);
}

TEST(procfs_namespaces_are_shared_with_a_child)
{
	struct stat own, childs;
	char name[32];
	ASSERT(stat("/proc/self/ns/pid", &own) == 0 &&
	       fstat(open(proc_path(start_sleeper(), "ns/pid"), O_RDONLY), &childs) == 0);
	EXPECT(own.st_ino == childs.st_ino && own.st_dev == childs.st_dev);
	snprintf(name, sizeof name, "pid:[%lu]", own.st_ino);
	EXPECT_STREQ(target_of("/proc/self/ns/pid"), name);
}

TEST(procfs_namespace_files_answer_questions)
{
	int uts = open("/proc/self/ns/uts", O_RDONLY), user = open("/proc/self/ns/user", O_RDONLY);
	uid_t owner;
	EXPECT_EQ(ioctl(uts, NS_GET_NSTYPE), CLONE_NEWUTS);
	EXPECT_ERRNO(ioctl(uts, NS_GET_PARENT), EINVAL);
	EXPECT_ERRNO(ioctl(uts, NS_GET_OWNER_UID, &owner), EINVAL);
	EXPECT_EQ(ioctl(user, NS_GET_OWNER_UID, &owner), 0);
	EXPECT_ERRNO(ioctl(user, NS_GET_USERNS), EPERM);
	EXPECT_ERRNO(ioctl(open("/proc/self/ns/pid", O_RDONLY), NS_GET_PARENT), EPERM);
}

TEST(procfs_tells_a_new_uts_namespace_apart)
{
	struct stat before, after;
	ASSERT_EQ(stat("/proc/self/ns/uts", &before), 0);
	if (unshare(CLONE_NEWUTS) < 0)
		test_skip("needs CAP_SYS_ADMIN, to make a namespace");
	EXPECT(stat("/proc/self/ns/uts", &after) == 0 && after.st_ino != before.st_ino);
}

TEST(procfs_hides_a_process_from_other_users)
{
	if (geteuid() != 0)
		test_skip("needs root, to become another user");
	int target = getpid();
	if (fork() == 0) {
		ASSERT(setgid(NOBODY) == 0 && setuid(NOBODY) == 0);
		const char *closed[] = {"environ", "mem", "maps",     "smaps", "auxv",
					"pagemap", "fd",  "fdinfo/1", "cwd/.", "exe"};
		for (size_t i = 0; i < sizeof closed / sizeof closed[0]; i++)
			EXPECT_ERRNO(open(proc_path(target, closed[i]), O_RDONLY), EACCES);
		EXPECT_ERRNO(readlink(proc_path(target, "root"), (char[8]){0}, 8), EACCES);
		EXPECT_ERRNO(open(proc_path(target, "oom_score_adj"), O_WRONLY), EACCES);
		EXPECT_EQ(atol(stat_field(target, 28)), 0);
		EXPECT(*contents_of(proc_path(target, "cmdline")));

		struct stat status;
		EXPECT(stat("/proc/self", &status) == 0 && status.st_uid == NOBODY);
		EXPECT(stat("/proc/self/environ", &status) == 0 && status.st_uid == 0);
		EXPECT(folder_lists("/proc/self/fd", 1));
		prctl(PR_SET_DUMPABLE, 1);
		EXPECT(stat("/proc/self/environ", &status) == 0 && status.st_uid == NOBODY);
		_exit(0);
	}
	EXPECT_EQ(test_wait(-1), 0);
}

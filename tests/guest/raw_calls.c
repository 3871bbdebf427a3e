/*
 * Syscalls that glibc replaces with others, or that few programs use. They are made by number, so that each handler
 * runs whichever libc this is linked with.
 */
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <linux/futex.h>
#include <linux/magic.h>
#include <sched.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sem.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <sys/utsname.h>
#include <sys/xattr.h>
#include <time.h>

#include "abi/fs.h"
#include "tests/guest/children.h"
#include "tests/guest/files.h"

#define HERE ((long)AT_FDCWD)
#define PAGE 4096L
/* Newer than some hosts' headers. */
enum { FUTEX_WAKE_CALL = 454, FUTEX_WAIT_CALL, FUTEX_REQUEUE_CALL, LISTXATTRAT_CALL = 465, REMOVEXATTRAT_CALL };

TEST(raw_calls_make_and_describe_files)
{
	struct stat status;
	umask(0);
	long fd = syscall(SYS_open, "file", (long)(O_RDWR | O_CREAT), 0640L);
	ASSERT(fd >= 0 && write(fd, "abc", 3) == 3);
	EXPECT(syscall(SYS_fstat, fd, &status) == 0 && status.st_size == 3 && status.st_mode == (S_IFREG | 0640));
	EXPECT_ERRNO(syscall(SYS_open, "missing", (long)O_RDONLY), ENOENT);
	EXPECT_EQ(syscall(SYS_mkdirat, HERE, "folder", 0750L), 0);
	EXPECT_EQ(status_of("folder").st_mode, S_IFDIR | 0750);
	long folder = open("folder", O_PATH);
	EXPECT_EQ(syscall(SYS_symlinkat, "../file", folder, "link"), 0);
	EXPECT(syscall(SYS_lstat, "folder/link", &status) == 0 && S_ISLNK(status.st_mode) && status.st_size == 7);
	EXPECT_EQ(syscall(SYS_mknod, "fifo", (long)(S_IFIFO | 0600), 0L), 0);
	EXPECT_EQ(status_of("fifo").st_mode, S_IFIFO | 0600);

	EXPECT_EQ(syscall(SYS_faccessat, folder, "link", (long)R_OK), 0);
	EXPECT_ERRNO(syscall(SYS_faccessat, folder, "link", (long)X_OK), EACCES);
	EXPECT_EQ(syscall(SYS_fchmodat, folder, "link", 0700L), 0);
	EXPECT_EQ(status_of("file").st_mode, S_IFREG | 0700);
	EXPECT_EQ(syscall(SYS_futimesat, folder, "link", (struct timeval[]){{1, 2}, {3, 4}}), 0);
	status = status_of("file");
	EXPECT(status.st_atim.tv_sec == 1 && status.st_mtim.tv_sec == 3 && status.st_mtim.tv_nsec == 4000);
}

TEST(raw_fchmodat2_can_leave_a_link_unfollowed)
{
	touch("file");
	make_symlink("link", "file");
	if (syscall(LINUX_SYS_FCHMODAT2, HERE, "link", 0604L, 0L) < 0 && (errno == ENOSYS || errno == EPERM))
		test_skip("this kernel has no fchmodat2");
	EXPECT_ERRNO(syscall(LINUX_SYS_FCHMODAT2, HERE, "link", 0600L, (long)AT_SYMLINK_NOFOLLOW), EOPNOTSUPP);
	EXPECT_EQ(status_of("file").st_mode, S_IFREG | 0604);
}

TEST(raw_vectors_are_written_and_read_in_order)
{
	char first[3] = "", second[5] = "";
	long fd = open("file", O_RDWR | O_CREAT, 0600);
	EXPECT_EQ(syscall(SYS_pwritev, fd, (struct iovec[]){{"ab", 2}, {"cde", 3}}, 2L, 1L, 0L), 5);
	EXPECT_EQ(lseek(fd, 1, SEEK_CUR), 1);
	EXPECT_EQ(syscall(SYS_readv, fd, (struct iovec[]){{first, 2}, {second, 4}}, 2L), 5);
	EXPECT_STREQ(first, "ab");
	EXPECT_STREQ(second, "cde");
}

/* A security module may add names of its own. */
static bool lists_ours(const char *names, long size)
{
	ASSERT(size >= 0);
	return memmem(names, size, "user.a", sizeof "user.a");
}

static int file_with_attribute(void)
{
	int fd = open("file", O_RDWR | O_CREAT, 0600);
	make_symlink("link", "file");
	if (fsetxattr(fd, "user.a", "one", 3, 0) < 0 && errno == EOPNOTSUPP)
		test_skip("this filesystem has no extended attributes");
	return fd;
}

TEST(raw_xattr_calls_for_links_do_not_follow_them)
{
	char text[256];
	int fd = file_with_attribute();
	EXPECT(lists_ours(text, flistxattr(fd, text, sizeof text)));
	EXPECT(lists_ours(text, llistxattr("file", text, sizeof text)));
	EXPECT(!lists_ours(text, llistxattr("link", text, sizeof text)));
	EXPECT_ERRNO(lgetxattr("link", "user.a", text, sizeof text), ENODATA);
	EXPECT_ERRNO(lremovexattr("link", "user.a"), EPERM);
	EXPECT(lgetxattr("file", "user.a", text, sizeof text) == 3 && memcmp(text, "one", 3) == 0);
	EXPECT_EQ(lremovexattr("file", "user.a"), 0);
	EXPECT(!lists_ours(text, flistxattr(fd, text, sizeof text)));
}

TEST(raw_xattr_calls_take_a_folder_and_flags)
{
	char text[256];
	long fd = file_with_attribute(), size = syscall(LISTXATTRAT_CALL, HERE, "link", 0L, text, sizeof text);
	if (size < 0 && (errno == ENOSYS || errno == EPERM))
		test_skip("this kernel has no listxattrat");
	EXPECT(lists_ours(text, size));
	EXPECT_ERRNO(syscall(REMOVEXATTRAT_CALL, HERE, "link", (long)AT_SYMLINK_NOFOLLOW, "user.a"), EPERM);
	EXPECT_EQ(syscall(REMOVEXATTRAT_CALL, fd, "", (long)AT_EMPTY_PATH, "user.a"), 0);
	EXPECT(!lists_ours(text, syscall(LISTXATTRAT_CALL, HERE, "file", 0L, text, sizeof text)));
}

TEST(raw_ustat_knows_only_mounted_devices)
{
	uint64_t answer[4] = {1, 1};
	if (syscall(SYS_ustat, (long)status_of("/proc").st_dev, answer) < 0 && (errno == EPERM || errno == ENOSYS))
		test_skip("this machine's seccomp profile forbids it");
	EXPECT((uint32_t)answer[0] == 0 && answer[1] == 0);
	EXPECT_ERRNO(syscall(SYS_ustat, 0xfffffffL, answer), EINVAL);
}

TEST(raw_sync_leaves_what_was_written)
{
	struct statfs filesystem;
	int fd = open("file", O_RDWR | O_CREAT, 0600);
	ASSERT_EQ(write(fd, "abc", 3), 3);
	/* Linux waits for every disk, which on a busy host takes longer than a test has. */
	if (statfs(".", &filesystem) == 0 && filesystem.f_type != TMPFS_MAGIC)
		test_skip("the folder is on a disk");
	EXPECT_EQ(syscall(SYS_sync), 0);
	EXPECT_EQ(status_of("file").st_size, 3);
}

TEST(raw_descriptors_without_flags_block_and_survive_exec)
{
	int ends[2];
	uint64_t count = 0, mask = 1 << (SIGUSR1 - 1);
	ASSERT_EQ(syscall(SYS_pipe, ends), 0);
	long fds[] = {ends[0], syscall(SYS_eventfd, 7L), syscall(SYS_signalfd, -1L, &mask, sizeof mask),
		      syscall(SYS_inotify_init)};
	for (size_t i = 0; i < sizeof fds / sizeof *fds; i++)
		EXPECT(fcntl(fds[i], F_GETFD) == 0 && !(fcntl(fds[i], F_GETFL) & O_NONBLOCK));
	EXPECT(write(ends[1], "x", 1) == 1 && read(ends[0], &count, sizeof count) == 1 && count == 'x');
	EXPECT(read(fds[1], &count, sizeof count) == sizeof count && count == 7);
	EXPECT_STREQ(target_of(fd_link(fds[3])), "anon_inode:inotify");

	siginfo_t sent = {.si_code = SI_QUEUE};
	struct signalfd_siginfo got;
	sent.si_value.sival_int = 42;
	ASSERT_EQ(syscall(SYS_rt_sigprocmask, (long)SIG_BLOCK, &mask, NULL, sizeof mask), 0);
	EXPECT_ERRNO(syscall(SYS_rt_tgsigqueueinfo, (long)getppid(), (long)gettid(), (long)SIGUSR1, &sent), ESRCH);
	ASSERT_EQ(syscall(SYS_rt_tgsigqueueinfo, (long)getpid(), (long)gettid(), (long)SIGUSR1, &sent), 0);
	EXPECT(read(fds[2], &got, sizeof got) == sizeof got && got.ssi_signo == SIGUSR1 && got.ssi_int == 42);
}

TEST(raw_fork_copies_memory_and_vfork_shares_it)
{
	static volatile int written;
	long child = syscall(SYS_fork);
	if (child == 0)
		_exit(written = 3);
	EXPECT(test_wait(child) == 3 && written == 0);
	/* The child borrows our stack, so it must not touch it. */
	__asm__ volatile("syscall; test %%eax, %%eax; jnz 1f; movl $4, %1; mov $60, %%eax; mov $5, %%edi; syscall; 1:"
			 : "=a"(child), "+m"(written)
			 : "0"((long)SYS_vfork)
			 : "rcx", "r11", "rdi", "memory");
	EXPECT_EQ(written, 4);
	EXPECT_EQ(test_wait(child), 5);
}

TEST(raw_futex_waiter_is_moved_and_woken)
{
	const long size_32 = 2, any = FUTEX_BITSET_MATCH_ANY;
	uint32_t *words = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	if (syscall(FUTEX_WAKE_CALL, words, any, 1L, size_32) < 0 && (errno == ENOSYS || errno == EPERM))
		test_skip("this kernel has no futex_wake");
	EXPECT_ERRNO(syscall(FUTEX_WAIT_CALL, words, 1L, any, size_32, NULL, 0L), EAGAIN);
	EXPECT_ERRNO(syscall(FUTEX_WAIT_CALL, words, 0L, any, size_32, &(struct timespec){0}, (long)CLOCK_MONOTONIC),
		     ETIMEDOUT);
	pid_t child = CHILD(EXPECT_EQ(syscall(FUTEX_WAIT_CALL, words, 0L, any, size_32, NULL, 0L), 0));
	struct {
		uint64_t value, address;
		uint32_t flags, reserved;
	} pair[] = {{0, (uintptr_t)words, size_32}, {0, (uintptr_t)(words + 1), size_32}};
	long moved;
	while ((moved = syscall(FUTEX_REQUEUE_CALL, pair, 0L, 0L, 1L)) == 0)
		usleep(1000);
	ASSERT_EQ(moved, 1);
	EXPECT_EQ(syscall(FUTEX_WAKE_CALL, words, any, 1L, size_32), 0);
	EXPECT_EQ(syscall(FUTEX_WAKE_CALL, words + 1, any, 1L, size_32), 1);
	EXPECT_EQ(test_wait(child), 0);
}

TEST(raw_group_ids_are_set_one_by_one)
{
	gid_t real, effective, saved;
	require_root();
	ASSERT_EQ(syscall(SYS_setregid, 5L, 6L), 0);
	ASSERT_EQ(syscall(SYS_getresgid, &real, &effective, &saved), 0);
	EXPECT(real == 5 && effective == 6 && saved == 6);
	EXPECT_EQ(syscall(SYS_setfsgid, 7L), 6);
	touch("file");
	EXPECT_EQ(status_of("file").st_gid, 7);
}

TEST(raw_domain_name_is_set_in_a_namespace)
{
	struct utsname names;
	if (unshare(CLONE_NEWUTS) < 0)
		test_skip("needs CAP_SYS_ADMIN");
	EXPECT_EQ(setdomainname("example.com", 7), 0);
	ASSERT_EQ(uname(&names), 0);
	EXPECT_STREQ(names.domainname, "example");
	EXPECT_ERRNO(syscall(SYS_setdomainname, &names, 65L), EINVAL);
}

/* In a session with no terminal, so that none of the host's can be hung up. */
TEST(raw_vhangup_needs_a_capability)
{
	pid_t child = CHILD({
		ASSERT(setsid() > 0);
		give_up_root();
		EXPECT_ERRNO(vhangup(), EPERM);
	});
	EXPECT_EQ(test_wait(child), 0);
}

TEST(raw_limits_and_priorities_read_back)
{
	const long process = 1, lowest_best_effort = 2 << 13 | 7;
	struct sched_param parameters = {9};
	struct timespec slice = {-1, -1};
	EXPECT_EQ(syscall(SYS_ioprio_set, process, 0L, lowest_best_effort), 0);
	EXPECT_EQ(syscall(SYS_ioprio_get, process, 0L), lowest_best_effort);
	EXPECT(sched_getparam(0, &parameters) == 0 && parameters.sched_priority == 0);
	EXPECT(sched_rr_get_interval(0, &slice) == 0 && slice.tv_sec == 0 && slice.tv_nsec >= 0);
	EXPECT_ERRNO(sched_rr_get_interval(UNUSED_PID, &slice), ESRCH);
	EXPECT_ERRNO(syscall(SYS_setrlimit, (long)RLIMIT_NOFILE, &(struct rlimit){9, 8}), EINVAL);
	EXPECT_EQ(syscall(SYS_setrlimit, (long)RLIMIT_NOFILE, &(struct rlimit){8, 8}), 0);
	EXPECT_EQ(dup2(STDOUT_FILENO, 7), 7);
	EXPECT_ERRNO(dup2(STDOUT_FILENO, 8), EBADF);
}

static bool is_locked(void *page)
{
	return madvise(page, PAGE, MADV_DONTNEED) < 0 && errno == EINVAL;
}

TEST(raw_locked_pages_cannot_be_dropped)
{
	char *early = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	EXPECT_ERRNO(syscall(SYS_mlock2, early, PAGE, 2L), EINVAL);
	EXPECT(syscall(SYS_mlock2, early, PAGE, (long)MLOCK_ONFAULT) == 0 && is_locked(early));
	EXPECT(munlock(early, PAGE) == 0 && !is_locked(early));
	EXPECT_ERRNO(mlockall(MCL_ONFAULT), EINVAL);
	ASSERT_EQ(mlockall(MCL_FUTURE), 0);
	char *late = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	EXPECT(is_locked(late) && !is_locked(early));
	EXPECT(munlockall() == 0 && !is_locked(late));
}

TEST(raw_pkey_mprotect_without_a_key_is_mprotect)
{
	char *page = mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	int zero = open("/dev/zero", O_RDONLY);
	EXPECT_ERRNO(read(zero, page, 1), EFAULT);
	EXPECT_ERRNO(syscall(SYS_pkey_mprotect, page, PAGE, (long)PROT_WRITE, 9L), EINVAL);
	EXPECT_EQ(syscall(SYS_pkey_mprotect, page, PAGE, (long)(PROT_READ | PROT_WRITE), -1L), 0);
	EXPECT_EQ(read(zero, page, 1), 1);
	EXPECT_ERRNO(syscall(SYS_pkey_free, 9L), EINVAL);
}

TEST(raw_semop_changes_a_semaphore)
{
	long set = semget(IPC_PRIVATE, 1, 0600);
	ASSERT(set >= 0);
	EXPECT_EQ(syscall(SYS_semop, set, &(struct sembuf){0, 2, 0}, 1L), 0);
	EXPECT_ERRNO(syscall(SYS_semop, set, &(struct sembuf){0, -3, IPC_NOWAIT}, 1L), EAGAIN);
	EXPECT_EQ(semctl(set, 0, GETVAL), 2);
	EXPECT_EQ(semctl(set, 0, IPC_RMID), 0);
}

TEST(raw_io_pgetevents_waits_under_a_mask)
{
	aio_context_t context = 0;
	uint64_t mask = 0, mask_and_size[] = {(uintptr_t)&mask, sizeof mask};
	struct io_event event;
	struct iocb request = {.aio_data = 7, .aio_lio_opcode = IOCB_CMD_PWRITE, .aio_buf = (uintptr_t) "abc"};
	request.aio_nbytes = 3;
	request.aio_fildes = open("file", O_RDWR | O_CREAT, 0600);
	ASSERT(syscall(SYS_io_setup, 1L, &context) == 0 &&
	       syscall(SYS_io_submit, context, 1L, &(void *){&request}) == 1);
	long count = syscall(SYS_io_pgetevents, context, 1L, 1L, &event, NULL, mask_and_size);
	if (count < 0 && errno == EPERM)
		test_skip("this machine's seccomp profile forbids it");
	EXPECT(count == 1 && event.data == 7 && event.res == 3);
	pid_t child = CHILD({
		uint64_t blocked = 1 << (SIGUSR1 - 1);
		context = 0;
		ASSERT_EQ(syscall(SYS_io_setup, 1L, &context), 0);
		ASSERT(syscall(SYS_rt_sigprocmask, (long)SIG_BLOCK, &blocked, NULL, sizeof mask) == 0 &&
		       !raise(SIGUSR1));
		syscall(SYS_io_pgetevents, context, 1L, 1L, &event, NULL, mask_and_size);
	});
	EXPECT_EQ(test_wait(child), 128 + SIGUSR1);
}

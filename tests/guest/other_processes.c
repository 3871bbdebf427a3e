/* pidfds, process_vm_readv and kcmp. */
#include <fcntl.h>
#include <linux/kcmp.h>
#include <linux/sched.h>
#include <poll.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include "abi/pidfd.h"
#include "tests/guest/children.h"

static int is_readable(int fd, int timeout)
{
	return poll(&(struct pollfd){fd, POLLIN, 0}, 1, timeout);
}

TEST(pidfd_signals_polls_and_waits)
{
	siginfo_t info;
	pid_t child = CHILD(sleep_forever());
	int fd = (int)syscall(SYS_pidfd_open, child, O_NONBLOCK);
	EXPECT_EQ(fcntl(fd, F_GETFD), FD_CLOEXEC);
	EXPECT_EQ(is_readable(fd, 0), 0);
	EXPECT_ERRNO(waitid(P_PIDFD, fd, &info, WEXITED), EAGAIN);
	EXPECT_EQ(syscall(SYS_pidfd_send_signal, fd, SIGTERM, NULL, 0), 0);
	EXPECT_EQ(is_readable(fd, -1), 1);
	EXPECT(waitid(P_PIDFD, fd, &info, WEXITED) == 0 && info.si_pid == child && info.si_status == SIGTERM);
	EXPECT_ERRNO(syscall(SYS_pidfd_send_signal, fd, 0, NULL, 0), ESRCH);
	EXPECT_ERRNO(waitid(P_PIDFD, fd, &info, WEXITED), ECHILD);
}

TEST(pidfd_signal_takes_a_folder_of_proc)
{
	char name[32];
	pid_t child = CHILD(sleep_forever());
	snprintf(name, sizeof name, "/proc/%d", child);
	int fd = open(name, O_RDONLY);
	EXPECT_EQ(syscall(SYS_pidfd_send_signal, fd, SIGTERM, NULL, 0), 0);
	EXPECT_EQ(test_wait(child), 128 + SIGTERM);
	EXPECT_ERRNO(syscall(SYS_pidfd_send_signal, fd, 0, NULL, 0), ESRCH);
}

TEST(pidfd_checks_its_arguments)
{
	EXPECT_ERRNO(syscall(SYS_pidfd_open, 0, 0), EINVAL);
	EXPECT_ERRNO(syscall(SYS_pidfd_open, getpid(), 1), EINVAL);
	EXPECT_ERRNO(syscall(SYS_pidfd_open, UNUSED_PID, 0), ESRCH);
	EXPECT_ERRNO(syscall(SYS_pidfd_send_signal, open("/dev/null", O_RDONLY), 0, NULL, 0), EBADF);
}

TEST(pidfd_describes_a_process_and_then_its_end)
{
	unsigned long request = _IOWR(PIDFD_REQUEST_TYPE, PIDFD_REQUEST_INFO, struct pidfd_report);
	struct pidfd_report report = {0};
	pid_t child = CHILD(_exit(3));
	int fd = (int)syscall(SYS_pidfd_open, child, 0);
	if (ioctl(fd, request, &report) < 0 && errno == ENOTTY)
		test_skip("this kernel has no PIDFD_GET_INFO");
	EXPECT(report.pid == child && report.parent_pid == getpid() && report.euid == geteuid());
	EXPECT_EQ(test_wait(child), 3);
	report.mask = 0;
	EXPECT_ERRNO(ioctl(fd, request, &report), ESRCH);
	report.mask = PIDFD_HAS_EXIT_STATUS;
	if (ioctl(fd, request, &report) < 0)
		test_skip("this kernel keeps no exit status");
	EXPECT_EQ(report.exit_status, 3 << 8);
}

TEST(pidfd_comes_with_clone)
{
	int fd = -1;
	siginfo_t info;
	if (syscall(SYS_clone, (long)(CLONE_PIDFD | SIGCHLD), 0L, &fd, 0L, 0L) == 0)
		_exit(4);
	EXPECT(waitid(P_PIDFD, fd, &info, WEXITED) == 0 && info.si_status == 4);
}

TEST(pidfd_takes_a_descriptor_from_a_child)
{
	struct gate gate = gate_create();
	pid_t child = CHILD({
		struct gate own = gate_create();
		gate_open(gate, own.ends[1]);
		_exit(gate_await(own));
	});
	int pidfd = (int)syscall(SYS_pidfd_open, child, 0), theirs = gate_await(gate);
	EXPECT_ERRNO(syscall(SYS_pidfd_getfd, pidfd, 999, 0), EBADF);
	int ours = (int)syscall(SYS_pidfd_getfd, pidfd, theirs, 0);
	gate_open((struct gate){{-1, ours}}, 8);
	EXPECT_EQ(test_wait(child), 8);
}

TEST(process_vm_moves_bytes_up_to_a_fault)
{
	static char text[] = "abcdef";
	struct gate gate = gate_create();
	pid_t child = CHILD(gate_await(gate); _exit(strcmp(text, "abXYef") != 0));
	char got[8] = {0};
	struct iovec remote[] = {{text + 4, 2}, {text, 2}, {NULL, 2}};
	EXPECT_EQ(process_vm_readv(child, &(struct iovec){got, 6}, 1, remote, 3, 0), 4);
	EXPECT_STREQ(got, "efab");
	EXPECT_ERRNO(process_vm_readv(child, &(struct iovec){got, 6}, 1, remote + 2, 1, 0), EFAULT);
	EXPECT_ERRNO(process_vm_readv(UNUSED_PID, &(struct iovec){got, 6}, 1, remote, 1, 0), ESRCH);
	EXPECT_EQ(process_vm_writev(child, &(struct iovec){"XY", 2}, 1, &(struct iovec){text + 2, 4}, 1, 0), 2);
	EXPECT_STREQ(text, "abcdef");
	gate_open(gate, 0);
	EXPECT_EQ(test_wait(child), 0);
}

TEST(process_vm_spares_an_undumpable_process)
{
	char byte;
	give_up_root();
	ASSERT_EQ(prctl(PR_SET_DUMPABLE, 0), 0);
	pid_t child = CHILD(sleep_forever());
	EXPECT_ERRNO(process_vm_readv(child, &(struct iovec){&byte, 1}, 1, &(struct iovec){&byte, 1}, 1, 0), EPERM);
	end_child(child);
}

TEST(process_kcmp_tells_what_is_shared)
{
	int fd = open("/dev/null", O_RDONLY), other = open("/dev/null", O_RDONLY);
	pid_t self = getpid(), child = CHILD(sleep_forever());
	if (syscall(SYS_kcmp, self, self, KCMP_VM, 0, 0) < 0 && errno == ENOSYS)
		test_skip("this kernel has no kcmp");
	EXPECT_EQ(syscall(SYS_kcmp, self, child, KCMP_FILE, fd, fd), 0);
	EXPECT(syscall(SYS_kcmp, self, child, KCMP_FILE, fd, other) > 0);
	EXPECT_EQ(syscall(SYS_kcmp, self, child, KCMP_VM, 0, 0) + syscall(SYS_kcmp, child, self, KCMP_VM, 0, 0), 3);
	EXPECT_ERRNO(syscall(SYS_kcmp, self, child, KCMP_FILE, fd, 999), EBADF);
	end_child(child);
}

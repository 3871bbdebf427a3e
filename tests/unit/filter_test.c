/* The sentry's seccomp filter, tried on a child of this test with calls that harm nothing if they get through. */
#include <fcntl.h>
#include <linux/kvm.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "lib/util.h"
#include "sentry/control/control.h"
#include "tests/support/harness.h"

#define EVERY_FEATURE (FILTER_COMBINATIONS - 1)
#define X32_SYSCALL_BIT 0x40000000

static void seal(unsigned features)
{
	ASSERT(setrlimit(RLIMIT_CORE, &(struct rlimit){0}) == 0 && prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) == 0);
	ASSERT_EQ(filter_install(features), 0);
}

/* The second argument is always 0. */
static bool allows_with(unsigned features, long number, long first, long third, long fourth)
{
	pid_t child = fork();
	if (child == 0) {
		seal(features);
		syscall(number, first, 0L, third, fourth, 0L, 0L);
		syscall(SYS_exit_group, 0L);
	}
	int status = test_wait(child);
	EXPECT(status == 0 || status == 128 + SIGSYS);
	return status == 0;
}

static bool allows(unsigned features, long number, long third, long fourth)
{
	return allows_with(features, number, -1, third, fourth);
}

TEST(filter_never_allows_new_programs_processes_or_sockets)
{
	const long numbers[] = {SYS_execve, SYS_execveat, SYS_clone,   SYS_socket, SYS_connect,
				SYS_bind,   SYS_sendto,	  SYS_sendmsg, SYS_ioctl,  SYS_prctl,
				SYS_mount,  SYS_unshare,  SYS_open,    SYS_fchown, SYS_read | X32_SYSCALL_BIT};
	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
		EXPECT(!allows(EVERY_FEATURE, numbers[i], 0, 0));
	EXPECT(allows(0, SYS_read, 0, 0));
}

TEST(filter_checks_arguments)
{
	EXPECT(allows(0, SYS_mmap, PROT_READ, 0) && !allows(EVERY_FEATURE, SYS_mmap, PROT_EXEC, 0));
	EXPECT(allows(0, SYS_openat, O_NOFOLLOW, 0) && !allows(EVERY_FEATURE, SYS_openat, O_RDONLY, 0));
	EXPECT(!allows(EVERY_FEATURE, SYS_openat, O_NOFOLLOW | O_CREAT, 04755));
	EXPECT(allows(EVERY_FEATURE, SYS_mknodat, S_IFIFO, 0) && !allows(EVERY_FEATURE, SYS_mknodat, S_IFCHR, 0));
}

static bool allows_ioctl(unsigned features, unsigned long request)
{
	pid_t child = fork();
	if (child == 0) {
		seal(features);
		syscall(SYS_ioctl, -1L, request, 0L);
		syscall(SYS_exit_group, 0L);
	}
	int status = test_wait(child);
	EXPECT(status == 0 || status == 128 + SIGSYS);
	return status == 0;
}

TEST(filter_allows_only_the_kvm_ioctls_in_use)
{
	const unsigned long others[] = {KVM_CREATE_VM, KVM_CREATE_IRQCHIP, KVM_SET_NESTED_STATE, KVM_ENABLE_CAP,
					TIOCSTI};
	EXPECT(allows_ioctl(FILTER_KVM, KVM_RUN) && !allows_ioctl(EVERY_FEATURE & ~FILTER_KVM, KVM_RUN));
	for (size_t i = 0; i < ARRAY_SIZE(others); i++)
		EXPECT(!allows_ioctl(EVERY_FEATURE, others[i]));
}

TEST(filter_widens_only_for_features_in_use)
{
	const struct {
		unsigned feature;
		long number, third;
	} cases[] = {
		{FILTER_WRITABLE_MOUNTS, SYS_openat, O_NOFOLLOW | O_RDWR},
		{FILTER_WRITABLE_MOUNTS, SYS_unlinkat},
		{FILTER_WRITABLE_MOUNTS, SYS_syncfs},
		{FILTER_MOUNTS, SYS_fsync},
		{FILTER_MOUNTS, SYS_lseek, SEEK_HOLE},
	};
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		EXPECT(allows(cases[i].feature, cases[i].number, cases[i].third, 0));
		EXPECT(!allows(EVERY_FEATURE & ~cases[i].feature, cases[i].number, cases[i].third, 0));
	}
	EXPECT(allows_with(FILTER_PTRACE, SYS_ptrace, PTRACE_INTERRUPT, 0, 0));
	EXPECT(!allows_with(EVERY_FEATURE & ~FILTER_PTRACE, SYS_ptrace, PTRACE_INTERRUPT, 0, 0));
	EXPECT(!allows_with(EVERY_FEATURE, SYS_ptrace, PTRACE_ATTACH, 0, 0));
}

/* The filters that a program puts on its own syscalls. */
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <ucontext.h>

#include "tests/guest/children.h"

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, action)
#define ATTACH(flags, ...) \
	attach(flags, (struct sock_filter[]){__VA_ARGS__}, \
	       sizeof((struct sock_filter[]){__VA_ARGS__}) / sizeof(struct sock_filter))

static long attach(long flags, struct sock_filter *program, unsigned short count)
{
	ASSERT_EQ(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
	return syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &(struct sock_fprog){count, program});
}

static void answer_getppid(long flags, unsigned action)
{
	ASSERT_EQ(ATTACH(flags, LOAD(nr), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_getppid, 0, 1), RETURN(action),
			 RETURN(SECCOMP_RET_ALLOW)),
		  0);
}

TEST(seccomp_refuses_broken_programs)
{
	EXPECT_ERRNO(ATTACH(0, LOAD(nr)), EINVAL);
	EXPECT_ERRNO(ATTACH(0, BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 64), RETURN(0)), EINVAL);
	EXPECT_ERRNO(ATTACH(0, BPF_STMT(BPF_LD | BPF_B | BPF_ABS, 0), RETURN(0)), EINVAL);
	EXPECT_ERRNO(ATTACH(0, BPF_STMT(BPF_ST, BPF_MEMWORDS), RETURN(0)), EINVAL);
	EXPECT_ERRNO(ATTACH(0, BPF_STMT(BPF_ALU | BPF_DIV | BPF_K, 0), RETURN(0)), EINVAL);
	EXPECT_ERRNO(ATTACH(0, BPF_STMT(BPF_JMP | BPF_JA, -1), RETURN(0)), EINVAL);
	EXPECT_ERRNO(ATTACH(0, BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 0, 0, 1), RETURN(0)), EINVAL);
	EXPECT_ERRNO(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0L, NULL), EFAULT);
}

TEST(seccomp_filter_computes_with_arguments)
{
	ASSERT_EQ(ATTACH(0, LOAD(nr), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_getppid, 1, 0), RETURN(SECCOMP_RET_ALLOW),
			 LOAD(args[0]), BPF_STMT(BPF_ST, 3), LOAD(args[1]), BPF_STMT(BPF_LDX | BPF_MEM, 3),
			 BPF_STMT(BPF_ALU | BPF_MUL | BPF_X, 0), BPF_STMT(BPF_ALU | BPF_OR | BPF_K, SECCOMP_RET_ERRNO),
			 BPF_STMT(BPF_RET | BPF_A, 0)),
		  0);
	EXPECT_ERRNO(syscall(SYS_getppid, 6L, 7L), 42);
	EXPECT_EQ(prctl(PR_GET_SECCOMP), SECCOMP_MODE_FILTER);
}

TEST(seccomp_strictest_filter_wins_and_children_inherit)
{
	setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
	answer_getppid(0, SECCOMP_RET_ERRNO | EDOM);
	answer_getppid(0, SECCOMP_RET_ALLOW);
	EXPECT_EQ(test_wait(CHILD(EXPECT_ERRNO(syscall(SYS_getppid), EDOM))), 0);
	EXPECT_EQ(test_wait(CHILD(answer_getppid(0, SECCOMP_RET_KILL_PROCESS); getppid())), 128 + SIGSYS);
}

static void emulate(int signal, siginfo_t *info, void *context)
{
	EXPECT(info->si_syscall == SYS_getppid && info->si_arch == AUDIT_ARCH_X86_64);
	((ucontext_t *)context)->uc_mcontext.gregs[REG_RAX] = info->si_errno;
}

TEST(seccomp_trap_lets_a_handler_answer)
{
	sigaction(SIGSYS, &(struct sigaction){.sa_sigaction = emulate, .sa_flags = SA_SIGINFO}, NULL);
	answer_getppid(0, SECCOMP_RET_TRAP | 321);
	for (int i = 0; i < 200; i++)
		ASSERT_EQ(getppid(), 321);
}

static void *call_when_told(void *gate)
{
	gate_await(*(struct gate *)gate);
	EXPECT_ERRNO(syscall(SYS_getppid), EDOM);
	return NULL;
}

TEST(seccomp_filter_reaches_every_thread_on_request)
{
	pthread_t thread;
	struct gate gate = gate_create();
	ASSERT_EQ(pthread_create(&thread, NULL, call_when_told, &gate), 0);
	answer_getppid(SECCOMP_FILTER_FLAG_TSYNC, SECCOMP_RET_ERRNO | EDOM);
	gate_open(gate, 0);
	pthread_join(thread, NULL);
}

TEST(seccomp_strict_mode_leaves_four_calls)
{
	if (prctl(PR_GET_SECCOMP))
		test_skip("already under a filter");
	EXPECT_EQ(test_wait(CHILD(prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT); syscall(SYS_exit, 3L))), 3);
	EXPECT_EQ(test_wait(CHILD(prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT); getppid())), 128 + SIGKILL);
}

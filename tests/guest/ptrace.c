/* One process debugging another. */
#include <elf.h>
#include <pthread.h>
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/user.h>

#include "tests/guest/children.h"

#define SYSCALL_STOP (SIGTRAP | 0x80)
#define EVENT(name) (PTRACE_EVENT_##name << 8 | SIGTRAP)

/* A child that runs the statements once its first stop is over. */
#define TRACED_CHILD(options, ...) \
	({ \
		pid_t traced = \
			CHILD(ASSERT_EQ(ptrace(PTRACE_TRACEME, 0, 0, 0), 0); kill(getpid(), SIGSTOP); __VA_ARGS__); \
		ASSERT_EQ(await_stop(traced), SIGSTOP); \
		ASSERT_EQ(ptrace(PTRACE_SETOPTIONS, traced, 0L, (long)(options)), 0); \
		traced; \
	})

static int await_stop(pid_t pid)
{
	int status;
	ASSERT_EQ(waitpid(pid, &status, __WALL), pid);
	return WIFSTOPPED(status) ? status >> 8 : -1;
}

static int next_stop(pid_t pid, int request, long signal)
{
	ASSERT_EQ(ptrace(request, pid, 0L, signal), 0);
	return await_stop(pid);
}

static int finish(pid_t pid, long signal)
{
	ASSERT_EQ(ptrace(PTRACE_CONT, pid, 0L, signal), 0);
	return test_wait(pid);
}

static struct user_regs_struct registers(pid_t pid)
{
	struct user_regs_struct regs;
	ASSERT_EQ(ptrace(PTRACE_GETREGS, pid, 0L, &regs), 0);
	return regs;
}

static unsigned long event_message(pid_t pid)
{
	unsigned long message;
	ASSERT_EQ(ptrace(PTRACE_GETEVENTMSG, pid, 0L, &message), 0);
	return message;
}

TEST(ptrace_refuses_who_may_not_be_traced)
{
	give_up_root();
	ASSERT_EQ(prctl(PR_SET_DUMPABLE, 0), 0);
	pid_t child = CHILD(sleep_forever());
	EXPECT_ERRNO(ptrace(PTRACE_ATTACH, getpid(), 0L, 0L), EPERM);
	EXPECT_ERRNO(ptrace(PTRACE_ATTACH, child, 0L, 0L), EPERM);
	EXPECT_ERRNO(ptrace(PTRACE_CONT, child, 0L, 0L), ESRCH);
	EXPECT_ERRNO(ptrace(PTRACE_ATTACH, UNUSED_PID, 0L, 0L), ESRCH);
	end_child(child);
}

TEST(ptrace_sees_drops_and_changes_signals)
{
	pid_t child = TRACED_CHILD(0, raise(SIGTERM); raise(SIGWINCH));
	siginfo_t info;
	EXPECT_EQ(next_stop(child, PTRACE_CONT, 0), SIGTERM);
	EXPECT(ptrace(PTRACE_GETSIGINFO, child, 0L, &info) == 0 && info.si_pid == child && info.si_code == SI_TKILL);
	EXPECT_EQ(next_stop(child, PTRACE_CONT, 0), SIGWINCH);
	EXPECT_EQ(finish(child, SIGUSR1), 128 + SIGUSR1);
}

TEST(ptrace_sees_and_changes_syscalls)
{
	pid_t child = TRACED_CHILD(PTRACE_O_TRACESYSGOOD, _exit((int)syscall(SYS_getuid, 77L)));
	ASSERT_EQ(next_stop(child, PTRACE_SYSCALL, 0), SYSCALL_STOP);
	struct user_regs_struct regs = registers(child);
	EXPECT(regs.orig_rax == SYS_getuid && regs.rdi == 77 && (long)regs.rax == -ENOSYS);
	ASSERT_EQ(ptrace(PTRACE_POKEUSER, child, offsetof(struct user_regs_struct, orig_rax), (long)SYS_getppid), 0);
	ASSERT_EQ(next_stop(child, PTRACE_SYSCALL, 0), SYSCALL_STOP);
	struct __ptrace_syscall_info call;
	EXPECT(ptrace(PTRACE_GET_SYSCALL_INFO, child, sizeof call, &call) > 0);
	EXPECT(call.op == PTRACE_SYSCALL_INFO_EXIT && call.exit.rval == getpid());
	ASSERT_EQ(ptrace(PTRACE_POKEUSER, child, offsetof(struct user_regs_struct, rax), 33L), 0);
	EXPECT_EQ(finish(child, 0), 33);
}

/* Four one-byte instructions, then a return. */
void ptrace_target(void);
__asm__(".pushsection .text\nptrace_target: nop; nop; nop; nop; ret; .fill 8, 1, 0x90\n.popsection");

TEST(ptrace_sets_breakpoints_and_steps)
{
	pid_t child = TRACED_CHILD(0, ptrace_target(); _exit(5));
	unsigned long target = (unsigned long)ptrace_target;
	long original = ptrace(PTRACE_PEEKTEXT, child, target, 0L);
	ASSERT_EQ(ptrace(PTRACE_POKETEXT, child, target, (original & ~0xffL) | 0xcc), 0);
	EXPECT_EQ(*(volatile unsigned char *)ptrace_target, 0x90);
	ASSERT_EQ(next_stop(child, PTRACE_CONT, 0), SIGTRAP);
	struct user_regs_struct regs = registers(child);
	EXPECT_EQ(regs.rip--, target + 1);
	ASSERT(ptrace(PTRACE_POKETEXT, child, target, original) == 0 && ptrace(PTRACE_SETREGS, child, 0L, &regs) == 0);
	for (int step = 1; step <= 3; step++) {
		ASSERT_EQ(next_stop(child, PTRACE_SINGLESTEP, 0), SIGTRAP);
		EXPECT_EQ(registers(child).rip, target + step);
		EXPECT_EQ(registers(child).eflags & 0x100, 0);
	}
	EXPECT_ERRNO(ptrace(PTRACE_POKEDATA, child, 0L, 0L), EIO);
	EXPECT_EQ(finish(child, 0), 5);
}

TEST(ptrace_steps_through_syscalls_to_the_end)
{
	pid_t child = TRACED_CHILD(0, getppid(); _exit(6));
	int status, steps = 0;
	do {
		ASSERT(ptrace(PTRACE_SINGLESTEP, child, 0L, 0L) == 0 && waitpid(child, &status, 0) == child);
	} while (WIFSTOPPED(status) && WSTOPSIG(status) == SIGTRAP && ++steps < 1000);
	EXPECT(WIFEXITED(status) && WEXITSTATUS(status) == 6 && steps > 5);
}

static int low_byte_of_xmm7_after_trap(void)
{
	int value;
	__asm__ volatile("movd %1, %%xmm7; int3; movd %%xmm7, %0" : "=r"(value) : "r"(21) : "xmm7");
	return value;
}

TEST(ptrace_reads_and_writes_vector_registers)
{
	pid_t child = TRACED_CHILD(0, _exit(low_byte_of_xmm7_after_trap()));
	ASSERT_EQ(next_stop(child, PTRACE_CONT, 0), SIGTRAP);
	struct user_fpregs_struct state;
	struct iovec buffer = {&state, sizeof state};
	ASSERT_EQ(ptrace(PTRACE_GETREGSET, child, (long)NT_PRFPREG, &buffer), 0);
	EXPECT_EQ(state.xmm_space[28]++, 21);
	ASSERT_EQ(ptrace(PTRACE_SETREGSET, child, (long)NT_PRFPREG, &buffer), 0);
	EXPECT_EQ(finish(child, 0), 22);
}

TEST_HELPER(ptrace_exit)
{
	return 9;
}

TEST(ptrace_follows_fork_exec_and_exit)
{
	long options = PTRACE_O_TRACEFORK | PTRACE_O_TRACEEXEC | PTRACE_O_TRACEEXIT;
	pid_t child = TRACED_CHILD(options, pid_t own = fork(); if (!own) exec_helper("ptrace_exit", NULL);
				   _exit(test_wait(own)));
	ASSERT_EQ(next_stop(child, PTRACE_CONT, 0), EVENT(FORK));
	pid_t grandchild = (pid_t)event_message(child);
	ASSERT_EQ(await_stop(grandchild), SIGSTOP);
	EXPECT_EQ(next_stop(grandchild, PTRACE_CONT, 0), EVENT(EXEC));
	EXPECT_EQ(next_stop(grandchild, PTRACE_CONT, 0), EVENT(EXIT));
	EXPECT_EQ(event_message(grandchild), 9 << 8);
	EXPECT_EQ(finish(grandchild, 0), 9);
	EXPECT_EQ(next_stop(child, PTRACE_CONT, 0), SIGCHLD);
	EXPECT_EQ(next_stop(child, PTRACE_CONT, 0), EVENT(EXIT));
	EXPECT_EQ(finish(child, 0), 9);
}

static void *end_at_once(void *unused)
{
	return NULL;
}

TEST(ptrace_follows_threads)
{
	pthread_t handle;
	pid_t child = TRACED_CHILD(PTRACE_O_TRACECLONE, pthread_create(&handle, NULL, end_at_once, NULL);
				   pthread_join(handle, NULL); _exit(2));
	ASSERT_EQ(next_stop(child, PTRACE_CONT, 0), EVENT(CLONE));
	pid_t thread = (pid_t)event_message(child);
	ASSERT_EQ(await_stop(thread), SIGSTOP);
	EXPECT_EQ(finish(thread, 0), 0);
	EXPECT_EQ(finish(child, 0), 2);
}

TEST(ptrace_attach_interrupts_a_syscall_that_then_restarts)
{
	struct gate gate = gate_create();
	int value;
	pid_t child = CHILD(_exit(read(gate.ends[0], &value, sizeof value) == sizeof value ? value : 1));
	usleep(10000);
	ASSERT_EQ(ptrace(PTRACE_ATTACH, child, 0L, 0L), 0);
	ASSERT_EQ(await_stop(child), SIGSTOP);
	ASSERT_EQ(ptrace(PTRACE_DETACH, child, 0L, 0L), 0);
	gate_open(gate, 12);
	EXPECT_EQ(test_wait(child), 12);
}

TEST(ptrace_seize_interrupts_and_listens)
{
	pid_t child = CHILD(sleep_forever());
	ASSERT_EQ(ptrace(PTRACE_SEIZE, child, 0L, 0L), 0);
	EXPECT_ERRNO(ptrace(PTRACE_CONT, child, 0L, 0L), ESRCH);
	EXPECT_EQ(next_stop(child, PTRACE_INTERRUPT, 0), EVENT(STOP));
	kill(child, SIGSTOP);
	EXPECT_EQ(next_stop(child, PTRACE_CONT, 0), SIGSTOP);
	EXPECT_EQ(next_stop(child, PTRACE_CONT, SIGSTOP), PTRACE_EVENT_STOP << 8 | SIGSTOP);
	ASSERT_EQ(ptrace(PTRACE_LISTEN, child, 0L, 0L), 0);
	kill(child, SIGCONT);
	EXPECT_EQ(await_stop(child), EVENT(STOP));
	EXPECT_EQ(next_stop(child, PTRACE_CONT, 0), SIGCONT);
	end_child(child);
}

TEST(ptrace_ends_with_the_tracer)
{
	ASSERT_EQ(prctl(PR_SET_CHILD_SUBREAPER, 1), 0);
	for (int kills = 0; kills <= 1; kills++) {
		pid_t tracer = fork();
		if (tracer == 0)
			_exit(TRACED_CHILD(kills ? PTRACE_O_EXITKILL : 0, _exit(3)) <= 0);
		EXPECT_EQ(test_wait(tracer), 0);
		EXPECT_EQ(test_wait(-1), kills ? 128 + SIGKILL : 3);
	}
}

/* fork, clone, exit and wait; groups and sessions. */
#include <fcntl.h>
#include <linux/sched.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/sem.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <xmmintrin.h>

#include "tests/guest/children.h"

TEST(process_fork_copies_memory_and_processor_state)
{
	static volatile int value = 1;
	pid_t parent = getpid();
	_MM_SET_ROUNDING_MODE(_MM_ROUND_UP);
	pid_t child = CHILD({
		EXPECT_EQ(getppid(), parent);
		EXPECT_EQ(gettid(), getpid());
		EXPECT_EQ(_MM_GET_ROUNDING_MODE(), _MM_ROUND_UP);
		_exit(++value);
	});
	EXPECT_EQ(test_wait(child), 2);
	EXPECT_EQ(value, 1);
}

TEST(process_exit_status_keeps_eight_bits)
{
	EXPECT_EQ(test_wait(CHILD(_exit(0x1234))), 0x34);
}

static char child_stack[1 << 16] __attribute__((aligned(16)));

static pid_t clone_running(int (*run)(void *), int flags, void *argument)
{
	return clone(run, child_stack + sizeof child_stack, flags, argument);
}

static int store_late(void *word)
{
	usleep(10000);
	*(volatile int *)word = 7;
	return 0;
}

TEST(process_vfork_shares_memory_and_holds_the_parent)
{
	int word = 0;
	pid_t child = clone_running(store_late, CLONE_VM | CLONE_VFORK | SIGCHLD, &word);
	EXPECT_EQ(word, 7);
	EXPECT_EQ(test_wait(child), 0);
}

static int close_and_mask(void *fd)
{
	umask(077);
	return close(*(int *)fd);
}

TEST(process_clone_shares_what_its_flags_name)
{
	int fd = open("/dev/null", O_RDONLY);
	umask(022);
	EXPECT_EQ(test_wait(clone_running(close_and_mask, SIGCHLD, &fd)), 0);
	EXPECT_EQ(fcntl(fd, F_GETFD), 0);
	EXPECT_EQ(umask(022), 022);
	EXPECT_EQ(test_wait(clone_running(close_and_mask, CLONE_FILES | CLONE_FS | SIGCHLD, &fd)), 0);
	EXPECT_ERRNO(fcntl(fd, F_GETFD), EBADF);
	EXPECT_EQ(umask(022), 077);
}

static int unshare_then_close(void *fd)
{
	return unshare(CLONE_FILES | CLONE_FS) || close_and_mask(fd);
}

TEST(process_unshare_ends_sharing)
{
	int fd = open("/dev/null", O_RDONLY);
	umask(022);
	EXPECT_EQ(test_wait(clone_running(unshare_then_close, CLONE_FILES | CLONE_FS | SIGCHLD, &fd)), 0);
	EXPECT_EQ(fcntl(fd, F_GETFD), 0);
	EXPECT_EQ(umask(022), 022);
	EXPECT_ERRNO(unshare(CLONE_VFORK), EINVAL);
}

TEST(process_unshare_takes_back_semaphore_operations)
{
	int set = semget(IPC_PRIVATE, 1, 0600);
	ASSERT(set >= 0);
	EXPECT_EQ(semop(set, &(struct sembuf){0, 1, SEM_UNDO}, 1), 0);
	EXPECT_EQ(unshare(CLONE_SYSVSEM), 0);
	EXPECT_EQ(semctl(set, 0, GETVAL), 0);
	EXPECT_EQ(semop(set, &(struct sembuf){0, 1, SEM_UNDO}, 1), 0);
	semctl(set, 0, IPC_RMID);
}

static long clone3_with(struct clone_args args)
{
	return syscall(SYS_clone3, &args, sizeof args);
}

TEST(process_clone_refuses_contradictions)
{
	EXPECT_ERRNO(syscall(SYS_clone, (long)CLONE_THREAD, 0L, 0L, 0L, 0L), EINVAL);
	EXPECT_ERRNO(syscall(SYS_clone, (long)CLONE_SIGHAND, 0L, 0L, 0L, 0L), EINVAL);
	EXPECT_ERRNO(syscall(SYS_clone, (long)(CLONE_FS | CLONE_NEWNS), 0L, 0L, 0L, 0L), EINVAL);
	EXPECT_ERRNO(clone3_with((struct clone_args){.stack = 4096}), EINVAL);
	EXPECT_ERRNO(clone3_with((struct clone_args){.exit_signal = 65}), EINVAL);
	EXPECT_ERRNO(clone3_with((struct clone_args){.flags = CLONE_PARENT, .exit_signal = SIGCHLD}), EINVAL);
	EXPECT_ERRNO(clone3_with((struct clone_args){.flags = CLONE_PIDFD, .pidfd = 8}), EFAULT);
	char longer[256] = {[200] = 1};
	EXPECT_ERRNO(syscall(SYS_clone3, longer, sizeof longer), E2BIG);
	EXPECT_ERRNO(syscall(SYS_clone3, longer, 8L), EINVAL);
	EXPECT_ERRNO(syscall(SYS_clone3, NULL, 64L), EFAULT);
	EXPECT_ERRNO(wait(NULL), ECHILD);
}

TEST(process_clone_stores_the_tid_for_parent_and_child)
{
	pid_t for_parent = 0, for_child = 0;
	long flags = CLONE_PARENT_SETTID | CLONE_CHILD_SETTID | SIGCHLD;
	pid_t child = (pid_t)syscall(SYS_clone, flags, 0L, &for_parent, &for_child, 0L);
	if (child == 0)
		_exit(for_child == getpid() && for_parent == 0 ? 0 : 1);
	EXPECT_EQ(for_parent, child);
	EXPECT_EQ(for_child, 0);
	EXPECT_EQ(test_wait(child), 0);
}

static int return_five(void *unused)
{
	return 5;
}

TEST(process_clone_parent_makes_a_sibling)
{
	struct gate gate = gate_create();
	pid_t child = CHILD(gate_open(gate, clone_running(return_five, CLONE_PARENT, NULL)));
	EXPECT_EQ(test_wait(gate_await(gate)), 5);
	EXPECT_EQ(test_wait(child), 0);
}

TEST(process_wait_tells_clone_children_apart)
{
	pid_t child = clone_running(return_five, 0, NULL);
	EXPECT_ERRNO(waitpid(child, NULL, 0), ECHILD);
	EXPECT_EQ(waitpid(child, NULL, __WCLONE), child);
}

static int await_gate(void *gate)
{
	return gate_await(*(struct gate *)gate);
}

TEST_HELPER(process_release_child)
{
	int status;
	gate_open((struct gate){{-1, 20}}, 4);
	return waitpid(-1, &status, __WALL) > 0 ? WEXITSTATUS(status) : 1;
}

TEST(process_exit_signal_does_not_reach_the_parents_next_program)
{
	struct gate gate = gate_create();
	ASSERT_EQ(dup2(gate.ends[1], 20), 20);
	pid_t parent = CHILD(clone_running(await_gate, SIGKILL, &gate); exec_helper("process_release_child", NULL));
	EXPECT_EQ(test_wait(parent), 4);
}

TEST(process_wait_checks_its_arguments)
{
	siginfo_t info;
	EXPECT_ERRNO(waitpid(-1, NULL, WEXITED), EINVAL);
	EXPECT_ERRNO(waitpid(-0x7fffffff - 1, NULL, 0), ESRCH);
	EXPECT_ERRNO(waitpid(getpid(), NULL, 0), ECHILD);
	EXPECT_ERRNO(waitid(P_ALL, 0, &info, WNOHANG), EINVAL);
	EXPECT_ERRNO(waitid(P_PID, 0, &info, WEXITED), EINVAL);
	EXPECT_ERRNO(waitid(9, 0, &info, WEXITED), EINVAL);
	EXPECT_ERRNO(syscall(SYS_wait4, (long)CHILD(), 8L, 0L, 0L), EFAULT);
	EXPECT_ERRNO(wait(NULL), ECHILD);
}

static void expect_change(pid_t child, int options, int code, int status)
{
	siginfo_t info;
	ASSERT_EQ(waitid(P_PID, child, &info, options), 0);
	EXPECT(info.si_signo == SIGCHLD && info.si_pid == child && info.si_uid == getuid());
	EXPECT_EQ(info.si_code, code);
	EXPECT_EQ(info.si_status, status);
}

TEST(process_wait_reports_each_change_once)
{
	pid_t child = CHILD(sleep_forever());
	EXPECT_EQ(waitpid(child, NULL, WNOHANG | WUNTRACED | WCONTINUED), 0);
	kill(child, SIGSTOP);
	expect_change(child, WSTOPPED | WNOWAIT, CLD_STOPPED, SIGSTOP);
	EXPECT_EQ(waitpid(child, NULL, WNOHANG), 0);
	expect_change(child, WSTOPPED, CLD_STOPPED, SIGSTOP);
	EXPECT_EQ(waitpid(child, NULL, WNOHANG | WUNTRACED), 0);
	kill(child, SIGCONT);
	expect_change(child, WCONTINUED, CLD_CONTINUED, SIGCONT);
	kill(child, SIGTERM);
	expect_change(child, WEXITED | WNOWAIT, CLD_KILLED, SIGTERM);
	EXPECT_EQ(kill(child, 0), 0);
	expect_change(child, WEXITED, CLD_KILLED, SIGTERM);
	EXPECT_ERRNO(kill(child, 0), ESRCH);
}

TEST(process_wait_selects_by_group)
{
	struct gate gate = gate_create();
	pid_t apart = CHILD(gate_await(gate)), along = CHILD();
	ASSERT_EQ(setpgid(apart, 0), 0);
	gate_open(gate, 0);
	EXPECT_EQ(waitpid(0, NULL, 0), along);
	EXPECT_ERRNO(waitpid(0, NULL, 0), ECHILD);
	EXPECT_EQ(waitpid(-apart, NULL, 0), apart);
}

TEST(process_ignoring_sigchld_leaves_no_zombie)
{
	signal(SIGCHLD, SIG_IGN);
	pid_t child = CHILD(usleep(5000));
	EXPECT_ERRNO(wait(NULL), ECHILD);
	EXPECT_ERRNO(waitpid(child, NULL, WNOHANG), ECHILD);
}

TEST(process_subreaper_inherits_orphans)
{
	ASSERT_EQ(prctl(PR_SET_CHILD_SUBREAPER, 1), 0);
	pid_t reaper = getpid();
	struct gate born = gate_create(), orphaned = gate_create();
	pid_t child = CHILD(pid_t orphan = fork(); if (orphan) gate_open(born, orphan); else {
		gate_await(orphaned);
		_exit(getppid() == reaper ? 9 : 1);
	});
	EXPECT_EQ(test_wait(child), 0);
	gate_open(orphaned, 0);
	EXPECT_EQ(test_wait(gate_await(born)), 9);
}

static pid_t start_follower(void)
{
	struct gate gate = gate_create();
	pid_t child = CHILD({
		prctl(PR_SET_PDEATHSIG, SIGUSR1);
		gate_open(gate, 0);
		sleep_forever();
	});
	gate_await(gate);
	return child;
}

static void *start_follower_thread(void *child)
{
	*(pid_t *)child = start_follower();
	return NULL;
}

TEST(process_death_signal_follows_the_parent_thread)
{
	pthread_t thread;
	pid_t child;
	ASSERT_EQ(pthread_create(&thread, NULL, start_follower_thread, &child), 0);
	pthread_join(thread, NULL);
	EXPECT_EQ(test_wait(child), 128 + SIGUSR1);
}

static void *spin(void *unused)
{
	for (;;)
		__asm__ volatile("pause");
	return NULL;
}

static void *doze(void *unused)
{
	sleep_forever();
}

TEST(process_exit_ends_running_and_sleeping_threads)
{
	pid_t child = CHILD({
		pthread_t thread;
		pthread_create(&thread, NULL, spin, NULL);
		pthread_create(&thread, NULL, doze, NULL);
		usleep(5000);
		_exit(3);
	});
	EXPECT_EQ(test_wait(child), 3);
}

static void *exit_when_told(void *gate)
{
	_exit(gate_await(*(struct gate *)gate));
}

TEST(process_outlives_its_first_thread)
{
	static struct gate gate;
	gate = gate_create();
	pid_t child = CHILD({
		pthread_t thread;
		pthread_create(&thread, NULL, exit_when_told, &gate);
		syscall(SYS_exit, 1L);
	});
	usleep(20000);
	EXPECT_EQ(waitpid(child, NULL, WNOHANG), 0);
	gate_open(gate, 6);
	EXPECT_EQ(test_wait(child), 6);
}

TEST(process_limit_on_a_users_processes_acts)
{
	give_up_root();
	ASSERT_EQ(setrlimit(RLIMIT_NPROC, &(struct rlimit){1, 1}), 0);
	pid_t child = fork();
	if (child == 0)
		_exit(0);
	EXPECT_ERRNO(child, EAGAIN);
}

TEST_HELPER(process_sleep)
{
	sleep_forever();
}

TEST(process_groups_change_only_as_linux_allows)
{
	EXPECT_ERRNO(setsid(), EPERM);
	EXPECT_ERRNO(setpgid(0, -1), EINVAL);
	EXPECT_ERRNO(setpgid(0, UNUSED_PID), EPERM);
	EXPECT_ERRNO(setpgid(getppid(), 0), ESRCH);
	EXPECT_ERRNO(getpgid(UNUSED_PID), ESRCH);

	int ends[2];
	ASSERT_EQ(pipe2(ends, O_CLOEXEC), 0);
	pid_t child = CHILD(exec_helper("process_sleep", NULL));
	close(ends[1]);
	EXPECT_EQ(read(ends[0], ends, 1), 0);
	EXPECT_ERRNO(setpgid(child, 0), EACCES);
	end_child(child);
}

TEST(process_setsid_makes_a_session_and_a_group)
{
	struct gate gate = gate_create();
	pid_t child = CHILD({
		EXPECT_EQ(setsid(), getpid());
		EXPECT_ERRNO(setpgid(0, 0), EPERM);
		gate_open(gate, 0);
		sleep_forever();
	});
	gate_await(gate);
	EXPECT_EQ(getsid(child), child);
	EXPECT_EQ(getpgid(child), child);
	EXPECT_ERRNO(setpgid(child, getpgrp()), EPERM);
	EXPECT_ERRNO(setpgid(0, child), EPERM);
	end_child(child);
}

static pid_t start_stopped_job(void)
{
	pid_t job = CHILD({
		setpgid(0, 0);
		raise(SIGSTOP);
		sleep_forever();
	});
	EXPECT_EQ(waitpid(job, NULL, WUNTRACED), job);
	return job;
}

TEST(process_orphaned_group_with_a_stopped_member_is_hung_up)
{
	ASSERT_EQ(prctl(PR_SET_CHILD_SUBREAPER, 1), 0);
	signal(SIGHUP, SIG_DFL);
	struct gate gate = gate_create();
	pid_t shell = CHILD({
		setsid();
		gate_open(gate, start_stopped_job());
	});
	EXPECT_EQ(test_wait(shell), 0);
	EXPECT_EQ(test_wait(gate_await(gate)), 128 + SIGHUP);
}

TEST(process_unknown_syscall_is_enosys)
{
	EXPECT_ERRNO(syscall(1000), ENOSYS);
	EXPECT_ERRNO(syscall(-1), ENOSYS);
	EXPECT_ERRNO(syscall(SYS_tuxcall), ENOSYS);
	EXPECT_EQ(syscall(1L << 32 | SYS_getpid), getpid());
}

TEST(process_crash_dumps_core_when_allowed)
{
	char pattern[16] = {0};
	int status;
	if (read(open("/proc/sys/kernel/core_pattern", O_RDONLY), pattern, sizeof pattern - 1) < 0 ||
	    strcmp(pattern, "core\n") != 0 || setrlimit(RLIMIT_CORE, &(struct rlimit){64 << 20, 64 << 20}))
		test_skip("this machine keeps core files elsewhere");
	EXPECT(waitpid(CHILD(abort()), &status, 0) > 0 && WTERMSIG(status) == SIGABRT && WCOREDUMP(status));
	EXPECT(waitpid(CHILD(prctl(PR_SET_DUMPABLE, 0); abort()), &status, 0) > 0 && !WCOREDUMP(status));
	ASSERT_EQ(setrlimit(RLIMIT_CORE, &(struct rlimit){4096, 4096}), 0);
	EXPECT(waitpid(CHILD(abort()), &status, 0) > 0 && WCOREDUMP(status));
	ASSERT_EQ(setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}), 0);
	EXPECT(waitpid(CHILD(abort()), &status, 0) > 0 && !WCOREDUMP(status));
}

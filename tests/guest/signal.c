/* Dispositions, masks, queues, sending and restarting. */
#include <poll.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "tests/guest/signal_helpers.h"

static volatile int caught, order[8];
static volatile pid_t catcher;
static volatile siginfo_t last;

static void record(int signal, siginfo_t *info, void *context)
{
	last = *info;
	catcher = gettid();
	order[caught % 8] = signal;
	caught++;
}

TEST(signal_syscalls_check_their_arguments)
{
	uint64_t action[4] = {0}, mask = 0;
	EXPECT_ERRNO(syscall(SYS_rt_sigaction, SIGUSR1, action, NULL, 4L), EINVAL);
	EXPECT_ERRNO(syscall(SYS_rt_sigaction, 0, NULL, action, 8L), EINVAL);
	EXPECT_ERRNO(syscall(SYS_rt_sigaction, 65, NULL, action, 8L), EINVAL);
	EXPECT_ERRNO(syscall(SYS_rt_sigaction, SIGKILL, action, NULL, 8L), EINVAL);
	EXPECT_EQ(syscall(SYS_rt_sigaction, SIGSTOP, NULL, action, 8L), 0);
	EXPECT_ERRNO(syscall(SYS_rt_sigaction, 65, WILD_POINTER, NULL, 8L), EFAULT);
	EXPECT_ERRNO(syscall(SYS_rt_sigprocmask, 77, &mask, NULL, 8L), EINVAL);
	EXPECT_EQ(syscall(SYS_rt_sigprocmask, 77, NULL, &mask, 8L), 0);
	EXPECT_ERRNO(syscall(SYS_rt_sigprocmask, SIG_BLOCK, NULL, WILD_POINTER, 8L), EFAULT);
	EXPECT_ERRNO(syscall(SYS_rt_sigpending, &mask, 16L), EINVAL);
	EXPECT_ERRNO(syscall(SYS_rt_sigsuspend, NULL, 8L), EFAULT);
	EXPECT_ERRNO(syscall(SYS_rt_sigtimedwait, &mask, NULL, &(struct timespec){0, SECOND}, 8L), EINVAL);
	EXPECT_ERRNO(syscall(SYS_rt_sigtimedwait, &mask, NULL, &(struct timespec){0}, 8L), EAGAIN);
	EXPECT_ERRNO(syscall(SYS_restart_syscall), EINTR);
}

TEST(signal_senders_check_target_then_number)
{
	pid_t gone = CHILD();
	EXPECT_EQ(test_wait(gone), 0);
	EXPECT_ERRNO(kill(gone, 99), ESRCH);
	EXPECT_ERRNO(kill(-gone, 0), ESRCH);
	EXPECT_ERRNO(kill(getpid(), 65), EINVAL);
	EXPECT_ERRNO(kill(getpid(), -1), EINVAL);
	EXPECT_ERRNO(syscall(SYS_tkill, -1, 0), EINVAL);
	EXPECT_ERRNO(syscall(SYS_tgkill, 0, gettid(), 0), EINVAL);
	EXPECT_ERRNO(syscall(SYS_tgkill, getppid(), gettid(), 0), ESRCH);
	siginfo_t forged = {.si_code = SI_USER};
	EXPECT_ERRNO(syscall(SYS_rt_sigqueueinfo, getppid(), 0, &forged), EPERM);
	EXPECT_EQ(syscall(SYS_rt_sigqueueinfo, getpid(), 0, &forged), 0);
}

TEST(signal_to_another_user_needs_permission)
{
	require_root();
	EXPECT_EQ(test_wait(CHILD({
			  ASSERT_EQ(setuid(NOBODY), 0);
			  EXPECT_ERRNO(kill(getppid(), SIGURG), EPERM);
			  EXPECT_EQ(kill(getppid(), SIGCONT), 0);
			  EXPECT_EQ(kill(0, SIGURG), 0);
		  })),
		  0);
}

TEST(signal_action_drops_unknown_flags_and_unblockable_signals)
{
	const uint64_t unsupported_flag = 0x400;
	uint64_t action[4] = {(uintptr_t)SIG_IGN, SA_RESTART | unsupported_flag, 0, ~0UL};
	ASSERT_EQ(syscall(SYS_rt_sigaction, SIGUSR1, action, NULL, 8L), 0);
	ASSERT_EQ(syscall(SYS_rt_sigaction, SIGUSR1, NULL, action, 8L), 0);
	EXPECT_EQ(action[1], SA_RESTART);
	EXPECT_EQ(~action[3], 1UL << (SIGKILL - 1) | 1UL << (SIGSTOP - 1));
}

TEST(signal_handler_learns_who_sent_it)
{
	handle(SIGUSR1, record, 0);
	kill(getpid(), SIGUSR1);
	EXPECT(last.si_code == SI_USER && last.si_pid == getpid() && last.si_uid == getuid());
	raise(SIGUSR1);
	EXPECT_EQ(last.si_code, SI_TKILL);
	sigqueue(getpid(), SIGUSR1, (union sigval){42});
	EXPECT(last.si_code == SI_QUEUE && last.si_int == 42);
	EXPECT_EQ(caught, 3);
}

TEST(signal_default_actions_end_or_spare_the_process)
{
	setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
	const int fatal[] = {SIGHUP, SIGQUIT, SIGABRT, SIGKILL, SIGPIPE, SIGTERM, SIGIO, SIGRTMAX};
	for (size_t i = 0; i < sizeof fatal / sizeof *fatal; i++)
		EXPECT_EQ(test_wait(CHILD(signal(fatal[i], SIG_DFL), raise(fatal[i]))), 128 + fatal[i]);
	EXPECT_EQ(test_wait(CHILD(raise(SIGCHLD), raise(SIGURG), raise(SIGWINCH), raise(SIGCONT))), 0);
}

TEST(signal_standard_ones_merge_and_realtime_ones_queue_in_order)
{
	change_mask(SIG_BLOCK, SIGUSR1);
	change_mask(SIG_BLOCK, SIGRTMIN);
	for (int i = 1; i <= 3; i++) {
		sigqueue(getpid(), SIGUSR1, (union sigval){i});
		sigqueue(getpid(), SIGRTMIN, (union sigval){i});
	}
	EXPECT_EQ(take(SIGUSR1).si_int, 1);
	EXPECT(!is_pending(SIGUSR1));
	for (int i = 1; i <= 3; i++)
		EXPECT_EQ(take(SIGRTMIN).si_int, i);
	EXPECT(!is_pending(SIGRTMIN));
}

TEST(signal_frames_stack_so_that_the_lowest_runs_last)
{
	sigset_t all, none;
	sigfillset(&all);
	sigprocmask(SIG_SETMASK, &all, &none);
	const int sent[] = {SIGUSR2, SIGRTMIN, SIGUSR1};
	for (int i = 0; i < 3; i++) {
		handle(sent[i], record, 0);
		kill(getpid(), sent[i]);
	}
	sigprocmask(SIG_SETMASK, &none, NULL);
	EXPECT(order[0] == SIGRTMIN && order[1] == SIGUSR2 && order[2] == SIGUSR1);
}

TEST(signal_queue_is_bounded_by_rlimit_sigpending)
{
	change_mask(SIG_BLOCK, SIGRTMIN);
	ASSERT_EQ(setrlimit(RLIMIT_SIGPENDING, &(struct rlimit){0, 0}), 0);
	EXPECT_ERRNO(sigqueue(getpid(), SIGRTMIN, (union sigval){0}), EAGAIN);
	EXPECT_EQ(kill(getpid(), SIGRTMIN), 0);
	EXPECT_EQ(take(SIGRTMIN).si_pid, 0);
}

TEST(signal_ignoring_discards_what_is_pending_but_blocking_keeps_it)
{
	change_mask(SIG_BLOCK, SIGUSR1);
	raise(SIGUSR1);
	signal(SIGUSR1, SIG_IGN);
	EXPECT(!is_pending(SIGUSR1));
	raise(SIGUSR1);
	EXPECT(is_pending(SIGUSR1));
}

static void note_mask(int signal, siginfo_t *info, void *context)
{
	caught = is_blocked(signal) + 2 * is_blocked(SIGUSR2);
}

TEST(signal_handler_runs_under_its_mask_and_flags)
{
	struct sigaction action = {.sa_sigaction = note_mask, .sa_flags = SA_SIGINFO, .sa_mask = set_of(SIGUSR2)};
	sigaction(SIGUSR1, &action, NULL);
	raise(SIGUSR1);
	EXPECT_EQ(caught, 3);
	EXPECT(!is_blocked(SIGUSR1) && !is_blocked(SIGUSR2));
	handle(SIGUSR1, note_mask, SA_NODEFER | SA_RESETHAND);
	raise(SIGUSR1);
	EXPECT_EQ(caught, 0);
	EXPECT(signal(SIGUSR1, SIG_IGN) == SIG_DFL);
}

TEST(signal_temporary_masks_last_until_the_handler_has_run)
{
	sigset_t mask = set_of(SIGUSR2);
	handle(SIGUSR1, note_mask, SA_RESTART);
	change_mask(SIG_BLOCK, SIGUSR1);
	raise(SIGUSR1);
	EXPECT_ERRNO(sigsuspend(&mask), EINTR);
	EXPECT(caught == 3 && is_blocked(SIGUSR1) && !is_blocked(SIGUSR2));
	caught = 0;
	raise(SIGUSR1);
	EXPECT_ERRNO(ppoll(NULL, 0, NULL, &mask), EINTR);
	EXPECT(caught == 3 && is_blocked(SIGUSR1) && !is_blocked(SIGUSR2));
}

TEST(signal_suspend_sleeps_on_through_an_ignored_one)
{
	change_mask(SIG_BLOCK, SIGURG);
	change_mask(SIG_BLOCK, SIGALRM);
	raise(SIGURG);
	keep_interrupting(0);
	sigset_t none;
	sigemptyset(&none);
	EXPECT_ERRNO(sigsuspend(&none), EINTR);
	EXPECT(is_blocked(SIGURG) && !is_pending(SIGURG));
}

static int wake_pipe[2];

static void write_on_third(int signal, siginfo_t *info, void *context)
{
	if (++caught == 3)
		EXPECT_EQ(write(wake_pipe[1], "x", 1), 1);
}

TEST(signal_restarts_a_read_only_with_sa_restart)
{
	char byte;
	ASSERT_EQ(pipe(wake_pipe), 0);
	keep_interrupting(0);
	EXPECT_ERRNO(read(wake_pipe[0], &byte, 1), EINTR);
	handle(SIGALRM, write_on_third, SA_RESTART);
	EXPECT_EQ(read(wake_pipe[0], &byte, 1), 1);
	EXPECT_ERRNO(pause(), EINTR);
	sigset_t other = set_of(SIGUSR1);
	EXPECT_ERRNO(sigwaitinfo(&other, NULL), EINTR);
}

static void *spin_until_caught(void *id)
{
	change_mask(SIG_UNBLOCK, SIGUSR1);
	*(pid_t *)id = gettid();
	while (!caught)
		continue;
	return NULL;
}

TEST(signal_to_a_process_finds_the_thread_that_takes_it)
{
	handle(SIGUSR1, record, 0);
	change_mask(SIG_BLOCK, SIGUSR1);
	pthread_t thread;
	pid_t id = 0;
	ASSERT_EQ(pthread_create(&thread, NULL, spin_until_caught, &id), 0);
	while (!__atomic_load_n(&id, __ATOMIC_SEQ_CST))
		usleep(500);
	kill(getpid(), SIGUSR1);
	pthread_join(thread, NULL);
	EXPECT_EQ(catcher, id);
}

static void *outlive_leader(void *unused)
{
	await_state(getpid(), 'Z');
	kill(getpid(), SIGUSR1);
	_exit(caught == 1 && catcher == gettid() ? 0 : 1);
}

TEST(signal_reaches_a_process_whose_leader_has_exited)
{
	pthread_t thread;
	handle(SIGUSR1, record, 0);
	EXPECT_EQ(test_wait(CHILD(pthread_create(&thread, NULL, outlive_leader, NULL), syscall(SYS_exit, 0))), 0);
}

TEST(signal_wakes_sigwaitinfo_in_another_process)
{
	change_mask(SIG_BLOCK, SIGTERM);
	pid_t child = CHILD(EXPECT_EQ(take(SIGTERM).si_pid, getppid()));
	await_state(child, 'S');
	kill(child, SIGTERM);
	EXPECT_EQ(test_wait(child), 0);
}

TEST(signal_sent_right_after_fork_is_not_lost)
{
	for (int i = 0; i < 20; i++) {
		pid_t child = CHILD(for (;;) continue);
		kill(child, SIGTERM);
		EXPECT_EQ(test_wait(child), 128 + SIGTERM);
	}
}

TEST(signal_to_a_group_reaches_each_member)
{
	pid_t first = CHILD(pause()), second = CHILD(pause());
	ASSERT(setpgid(first, first) == 0 && setpgid(second, first) == 0);
	EXPECT_EQ(kill(-first, SIGUSR1), 0);
	EXPECT_EQ(test_wait(first), 128 + SIGUSR1);
	EXPECT_EQ(test_wait(second), 128 + SIGUSR1);
}

TEST(signal_sigchld_describes_the_child_unless_ignored)
{
	change_mask(SIG_BLOCK, SIGCHLD);
	pid_t child = CHILD(_exit(7));
	siginfo_t info = take(SIGCHLD);
	EXPECT(info.si_code == CLD_EXITED && info.si_pid == child && info.si_status == 7);
	EXPECT_EQ(test_wait(child), 7);
	signal(SIGCHLD, SIG_IGN);
	CHILD();
	EXPECT_ERRNO(wait(NULL), ECHILD);
	EXPECT(!is_pending(SIGCHLD));
}

TEST_HELPER(signal_after_exec)
{
	stack_t stack;
	sigaltstack(NULL, &stack);
	return !(signal(SIGUSR1, SIG_DFL) == SIG_DFL && signal(SIGUSR2, SIG_DFL) == SIG_IGN && is_blocked(SIGHUP) &&
		 is_pending(SIGHUP) && stack.ss_flags == SS_DISABLE && alarm(0) > 0);
}

TEST(signal_exec_forgets_handlers_and_keeps_the_rest)
{
	static char stack[65536];
	handle(SIGUSR1, record, 0);
	signal(SIGUSR2, SIG_IGN);
	change_mask(SIG_BLOCK, SIGHUP);
	raise(SIGHUP);
	sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL);
	EXPECT_EQ(test_wait(CHILD({
			  EXPECT(!is_pending(SIGHUP));
			  raise(SIGHUP);
			  alarm(1000);
			  execl(test_binary(), test_binary(), "--helper", "signal_after_exec", NULL);
			  _exit(2);
		  })),
		  0);
}

/* Job control: stopping and continuing processes. */
#include <pthread.h>

#include "tests/guest/signal_helpers.h"

static void stop_and_wait(pid_t child, int signal)
{
	int status;
	ASSERT_EQ(kill(child, signal), 0);
	ASSERT_EQ(waitpid(child, &status, WUNTRACED), child);
	ASSERT(WIFSTOPPED(status) && WSTOPSIG(status) == signal);
}

static void *count_for_ever(void *counter)
{
	for (;;)
		__atomic_add_fetch((long *)counter, 1, __ATOMIC_RELAXED);
	return NULL;
}

TEST(signal_stop_halts_every_thread_until_sigcont)
{
	volatile long *counters = shared_page();
	pthread_t thread;
	change_mask(SIG_BLOCK, SIGCHLD);
	pid_t child = CHILD(pthread_create(&thread, NULL, count_for_ever, (void *)counters), pause());
	while (!*counters)
		usleep(500);
	stop_and_wait(child, SIGSTOP);
	EXPECT_EQ(take(SIGCHLD).si_code, CLD_STOPPED);
	long count = *counters;
	usleep(20000);
	EXPECT_EQ(*counters, count);

	int status;
	kill(child, SIGCONT);
	EXPECT(waitpid(child, &status, WCONTINUED) == child && WIFCONTINUED(status));
	EXPECT_EQ(take(SIGCHLD).si_code, CLD_CONTINUED);
	while (*counters == count)
		usleep(500);
	end_child(child);
}

TEST(signal_stop_holds_back_all_but_sigkill)
{
	pid_t child = CHILD(pause());
	stop_and_wait(child, SIGSTOP);
	kill(child, SIGTERM);
	usleep(10000);
	EXPECT_EQ(waitpid(child, NULL, WNOHANG), 0);
	kill(child, SIGCONT);
	EXPECT_EQ(test_wait(child), 128 + SIGTERM);

	child = CHILD(pause());
	stop_and_wait(child, SIGSTOP);
	end_child(child);
}

TEST(signal_stop_and_sigcont_cancel_each_other)
{
	change_mask(SIG_BLOCK, SIGTSTP);
	change_mask(SIG_BLOCK, SIGCONT);
	raise(SIGTSTP);
	kill(getpid(), SIGCONT);
	EXPECT(!is_pending(SIGTSTP) && is_pending(SIGCONT));
	raise(SIGTSTP);
	EXPECT(is_pending(SIGTSTP) && !is_pending(SIGCONT));
}

TEST(signal_stop_is_invisible_to_a_read_or_a_sleep)
{
	int ends[2];
	char byte;
	ASSERT_EQ(pipe(ends), 0);
	pid_t reader = CHILD(EXPECT_EQ(read(ends[0], &byte, 1), 1));
	pid_t sleeper = CHILD(EXPECT_EQ(usleep(100000), 0), pause());
	const pid_t children[] = {sleeper, reader};
	for (int i = 0; i < 2; i++) {
		await_state(children[i], 'S');
		stop_and_wait(children[i], SIGSTOP);
		kill(children[i], SIGCONT);
	}
	EXPECT_EQ(write(ends[1], "x", 1), 1);
	EXPECT_EQ(test_wait(reader), 0);
	usleep(120000);
	end_child(sleeper);
}

TEST(signal_stop_by_terminal_signals_spares_an_orphaned_group)
{
	signal(SIGTSTP, SIG_DFL);
	EXPECT_EQ(test_wait(CHILD(setsid(), raise(SIGTSTP))), 0);
	pid_t child = CHILD(pause());
	ASSERT_EQ(setpgid(child, child), 0);
	stop_and_wait(child, SIGTSTP);
	end_child(child);
}

TEST(signal_stop_sends_no_sigchld_under_sa_nocldstop)
{
	handle(SIGCHLD, do_nothing, SA_NOCLDSTOP);
	change_mask(SIG_BLOCK, SIGCHLD);
	pid_t child = CHILD(pause());
	stop_and_wait(child, SIGSTOP);
	EXPECT(!is_pending(SIGCHLD));
	kill(child, SIGKILL);
	EXPECT_EQ(take(SIGCHLD).si_code, CLD_KILLED);
	EXPECT_EQ(test_wait(child), 128 + SIGKILL);
}

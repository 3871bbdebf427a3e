/* Seeded families of processes that fork, exec, trace, stop and die in any order. All must be reaped in the end. */
#include <pthread.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>

#include "tests/guest/children.h"

#define FAMILIES 60
#define STEPS 5
#define GENERATIONS 2

static void live(unsigned seed, int generation);

static void *live_in_thread(void *seed)
{
	live((unsigned)(unsigned long)seed, GENERATIONS);
	return NULL;
}

TEST_HELPER(process_churn)
{
	live(strtoul(argv[1], NULL, 10), GENERATIONS);
	return 0;
}

/* The child is never reaped here, so its number cannot come to mean a stranger. */
static void pester(pid_t child, unsigned *seed)
{
	static const int signals[] = {SIGSTOP, SIGCONT, SIGTERM, SIGKILL, SIGWINCH, SIGTSTP};
	static const int requests[] = {PTRACE_ATTACH, PTRACE_INTERRUPT,	 PTRACE_CONT,  PTRACE_SYSCALL,
				       PTRACE_DETACH, PTRACE_SINGLESTEP, PTRACE_LISTEN};
	long options = PTRACE_O_TRACECLONE | PTRACE_O_TRACEFORK | PTRACE_O_TRACEEXEC | PTRACE_O_TRACEEXIT;
	siginfo_t info;
	if (rand_r(seed) % 2)
		ptrace(PTRACE_SEIZE, child, 0L, options);
	for (int i = 0; i < 2 * STEPS; i++) {
		if (rand_r(seed) % 4 == 0)
			kill(child, signals[rand_r(seed) % (sizeof signals / sizeof *signals)]);
		else
			ptrace(requests[rand_r(seed) % (sizeof requests / sizeof *requests)], child, 0L, 0L);
		usleep(rand_r(seed) % 300);
		waitid(P_ALL, 0, &info, WEXITED | WSTOPPED | WNOHANG | WNOWAIT | __WALL);
	}
}

static void live(unsigned seed, int generation)
{
	for (int step = 0; step < STEPS; step++) {
		unsigned next = rand_r(&seed), choice = rand_r(&seed) % 12;
		char text[16];
		snprintf(text, sizeof text, "%u", next);
		pthread_t thread;
		pid_t child;
		if (choice < 4 && generation < GENERATIONS) {
			pester(CHILD(live(next, generation + 1)), &seed);
		} else if (choice < 7 && generation < GENERATIONS) {
			pthread_create(&thread, NULL, live_in_thread, (void *)(unsigned long)next);
		} else if (choice == 7 && generation < GENERATIONS) {
			char *arguments[] = {"guest-tests", "--helper", "process_churn", text, NULL};
			posix_spawn(&child, test_binary(), NULL, NULL, arguments, environ);
		} else if (choice == 8) {
			exec_helper("process_churn", text);
		} else if (choice == 9) {
			syscall(next % 2 ? SYS_exit : SYS_exit_group, 0L);
		} else {
			usleep(next % 500);
		}
	}
}

TEST(process_families_of_any_shape_are_all_reaped)
{
	ASSERT_EQ(prctl(PR_SET_CHILD_SUBREAPER, 1), 0);
	for (unsigned seed = 1; seed <= FAMILIES; seed++) {
		/* An idle member holds the group's number until the rest are gone. */
		pid_t anchor = CHILD(prctl(PR_SET_PDEATHSIG, SIGKILL); sleep_forever());
		ASSERT_EQ(setpgid(anchor, 0), 0);
		pid_t founder = CHILD(ASSERT_EQ(setpgid(0, anchor), 0); live(seed, 0));
		setpgid(founder, anchor);
		usleep(seed % 8 * 2000);
		ASSERT_EQ(kill(-anchor, SIGKILL), 0);
		while (waitpid(-1, NULL, __WALL) > 0)
			continue;
		ASSERT_EQ(errno, ECHILD);
	}
}

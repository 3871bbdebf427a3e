/* What the tests of signals, futexes, time and IPC share. */
#pragma once
#include <fcntl.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "tests/guest/children.h"

#define MILLISECOND 1000000L
#define SECOND 1000000000L
#define WILD_POINTER ((void *)8)

static inline void handle(int signal, void (*handler)(int, siginfo_t *, void *), int flags)
{
	ASSERT_EQ(sigaction(signal, &(struct sigaction){.sa_sigaction = handler, .sa_flags = flags | SA_SIGINFO}, NULL),
		  0);
}

static inline void do_nothing(int signal, siginfo_t *info, void *context)
{
}

static inline sigset_t set_of(int signal)
{
	sigset_t set;
	sigemptyset(&set);
	sigaddset(&set, signal);
	return set;
}

static inline void change_mask(int how, int signal)
{
	sigset_t set = set_of(signal);
	ASSERT_EQ(pthread_sigmask(how, &set, NULL), 0);
}

static inline bool is_blocked(int signal)
{
	sigset_t set;
	pthread_sigmask(SIG_BLOCK, NULL, &set);
	return sigismember(&set, signal);
}

static inline bool is_pending(int signal)
{
	sigset_t set;
	sigpending(&set);
	return sigismember(&set, signal);
}

/* Waits for a blocked signal. The raw call, since libc's rewrites SI_TKILL. */
static inline siginfo_t take(int signal)
{
	sigset_t set = set_of(signal);
	siginfo_t info;
	ASSERT_EQ(syscall(SYS_rt_sigtimedwait, &set, &info, NULL, 8L), signal);
	return info;
}

/* Runs a handler every few milliseconds, so that a call which blocks is sure to be interrupted. */
static inline void keep_interrupting(int flags)
{
	handle(SIGALRM, do_nothing, flags);
	ASSERT_EQ(setitimer(ITIMER_REAL, &(struct itimerval){{0, 5000}, {0, 5000}}, NULL), 0);
}

/* Waits until a process or thread is in a state of /proc/PID/stat, such as 'S'. */
static inline void await_state(pid_t id, char state)
{
	char path[64];
	snprintf(path, sizeof path, "/proc/%d/stat", id);
	for (;; usleep(500)) {
		char text[512] = "";
		int fd = open(path, O_RDONLY);
		ASSERT(read(fd, text, sizeof text - 1) > 0);
		close(fd);
		if (strrchr(text, ')')[2] == state)
			return;
	}
}

static inline int64_t now_on(clockid_t clock)
{
	struct timespec now;
	ASSERT_EQ(clock_gettime(clock, &now), 0);
	return now.tv_sec * SECOND + now.tv_nsec;
}

static inline struct timespec timespec_of(int64_t ns)
{
	return (struct timespec){ns / SECOND, ns % SECOND};
}

static inline void *shared_page(void)
{
	void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	ASSERT(page != MAP_FAILED);
	return page;
}

/* What the tests of descriptors and I/O share. */
#pragma once
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "tests/support/harness.h"

#define BAD_ADDRESS 8L

struct ends {
	int read, write;
};

static inline struct ends make_pipe(int flags)
{
	int fds[2];
	ASSERT_EQ(pipe2(fds, flags), 0);
	return (struct ends){fds[0], fds[1]};
}

static inline void put(int fd, const char *text)
{
	ASSERT_EQ(write(fd, text, strlen(text)), strlen(text));
}

/* What one read of at most size bytes gives, valid until the next call. */
static inline const char *take(int fd, size_t size)
{
	static char text[256];
	ssize_t got = read(fd, text, size < sizeof text ? size : sizeof text - 1);
	text[got < 0 ? 0 : got] = '\0';
	return got < 0 ? strerrorname_np(errno) : text;
}

/* Open for reading and writing, at its start. */
static inline int make_file(const char *name, const char *text)
{
	int fd = open(name, O_CREAT | O_RDWR | O_TRUNC, 0644);
	ASSERT(fd >= 0);
	ASSERT_EQ(pwrite(fd, text, strlen(text), 0), strlen(text));
	return fd;
}

static inline const char *contents(const char *name)
{
	int fd = open(name, O_RDONLY);
	const char *text = take(fd, 255);
	close(fd);
	return text;
}

static inline int ready_now(int fd)
{
	struct pollfd entry = {fd, POLLIN | POLLOUT | POLLPRI};
	ASSERT(poll(&entry, 1, 0) >= 0);
	return entry.revents;
}

static inline int unread(int fd)
{
	int size = -1;
	EXPECT_EQ(ioctl(fd, FIONREAD, &size), 0);
	return size;
}

/* Writes whole pages until the pipe is full, and returns how much went in. */
static inline long fill_pipe(int fd)
{
	static const char page[4096];
	long total = 0;
	for (; ready_now(fd) & POLLOUT; total += sizeof page)
		ASSERT_EQ(write(fd, page, sizeof page), sizeof page);
	return total;
}

static inline void await_sleep(pid_t pid)
{
	char name[32];
	snprintf(name, sizeof name, "/proc/%d/stat", pid);
	for (;; usleep(500)) {
		const char *state = strrchr(contents(name), ')');
		ASSERT(state && state[2] != 'Z');
		if (state[2] == 'S')
			return;
	}
}

static inline void do_nothing(int signal)
{
}

/* From a child, sends this process a handled SIGUSR1 once it sleeps. */
static inline void interrupt_next_sleep(int flags)
{
	ASSERT_EQ(sigaction(SIGUSR1, &(struct sigaction){.sa_handler = do_nothing, .sa_flags = flags}, NULL), 0);
	pid_t child = fork();
	if (child == 0) {
		await_sleep(getppid());
		kill(getppid(), SIGUSR1);
		_exit(0);
	}
}

static inline sigset_t block_signal(int signal)
{
	sigset_t set;
	sigemptyset(&set);
	sigaddset(&set, signal);
	ASSERT_EQ(sigprocmask(SIG_BLOCK, &set, NULL), 0);
	return set;
}

/* Takes a blocked signal if it is pending. */
static inline bool signal_came(int signal, siginfo_t *info)
{
	sigset_t set = block_signal(signal);
	return sigtimedwait(&set, info, &(struct timespec){0}) == signal;
}

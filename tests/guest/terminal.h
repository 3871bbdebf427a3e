/* Helpers for the tests of terminals. Each case opens one pty, whose sides are `master` and `slave`. */
#pragma once
#include <poll.h>
#include <pty.h>
#include <signal.h>
#include <termios.h>
#include <unistd.h>

#include "tests/support/harness.h"

static int master, slave;

static inline void open_pty(void)
{
	ASSERT_EQ(openpty(&master, &slave, NULL, NULL, NULL), 0);
}

static inline void put(int fd, const char *text)
{
	ASSERT_EQ(write(fd, text, strlen(text)), strlen(text));
}

/* One read. The result lasts until the next call. */
static inline const char *got_from(int fd)
{
	static char text[8192];
	ssize_t size = read(fd, text, sizeof text - 1);
	text[size < 0 ? 0 : size] = '\0';
	return text;
}

/* Linux delivers in pieces, so this reads until it has as much as `like`. */
static inline const char *screen_text(const char *like)
{
	static char text[1024];
	size_t size = 0;
	struct pollfd screen = {.fd = master, .events = POLLIN};
	for (ssize_t got; size < strlen(like) && poll(&screen, 1, 5000) == 1; size += got)
		ASSERT((got = read(master, text + size, strlen(like) - size)) > 0);
	text[size] = '\0';
	return text;
}
#define EXPECT_SCREEN(text) EXPECT_STREQ(screen_text(text), text)

static inline int events_of(int fd)
{
	struct pollfd polled = {.fd = fd, .events = POLLIN | POLLOUT | POLLPRI};
	ASSERT(poll(&polled, 1, 0) >= 0);
	return polled.revents;
}

/* Runs a statement on `settings`, and applies them. */
#define CHANGE_SETTINGS(statement) \
	do { \
		struct termios settings; \
		ASSERT_EQ(tcgetattr(slave, &settings), 0); \
		statement; \
		ASSERT_EQ(tcsetattr(slave, TCSANOW, &settings), 0); \
	} while (0)

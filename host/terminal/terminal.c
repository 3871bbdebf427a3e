#include "host/terminal/terminal.h"

#include <asm/termbits.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "host/base/descriptor.h"
#include "host/base/problem.h"
#include "host/terminal/console.h"
#include "host/terminal/screen_filter.h"
#include "lib/util.h"

/* Little output may be under way, or Ctrl-C would take long to show. */
enum { CHANNEL_BUFFER_BYTES = 16384 };
/* A shell's fg sends no signal to a job that is running, so the relay has to look. */
static const struct timespec foreground_check = {.tv_nsec = 100 * NS_PER_MS};
#define PARENT_DIED SIGUSR1

/* The relay's state. It has a process to itself, and its signal handlers use this too. */
static struct {
	int channel, screen;
	bool has_keyboard;    /* standard input is the terminal */
	bool is_claimed;      /* the guest asked for the keyboard */
	volatile bool is_raw; /* and has it */
	volatile bool was_resized, was_continued;
	struct termios2 saved, raw;
	struct screen_filter filter;
	int messages; /* a copy of what glovebox has told the user since the alternate screen came up */
	struct console_message unsent;
	size_t unsent_size; /* with its type; 0 if there is none */
} relay;

/* A terminal that controls no session of ours has no background. */
static bool is_in_foreground(int fd)
{
	pid_t group = tcgetpgrp(fd);
	return group <= 0 || group == getpgrp();
}

static void hold(enum console_message_type type, const void *body, size_t size)
{
	relay.unsent.type = type;
	memcpy(relay.unsent.body, body, size);
	relay.unsent_size = 1 + size;
}

static void send_unsent(void)
{
	if (relay.unsent_size &&
	    (console_send(relay.channel, relay.unsent.type, relay.unsent.body, relay.unsent_size - 1, 0) >= 0 ||
	     errno != EAGAIN))
		relay.unsent_size = 0;
}

static void send_size(void)
{
	struct winsize size;
	if (ioctl(relay.screen, TIOCGWINSZ, &size) == 0)
		hold(CONSOLE_SIZE, &size, sizeof size);
	send_unsent();
}

/* If the settings are no longer ours, a shell has taken the terminal back and set its own. */
static void restore(void)
{
	struct termios2 now;
	if (!relay.is_raw || ioctl(STDIN_FILENO, TCGETS2, &now) < 0)
		return;
	now.c_oflag = relay.raw.c_oflag;
	signal(SIGTTOU, SIG_IGN);
	if (memcmp(&now, &relay.raw, sizeof now) == 0)
		ioctl(STDIN_FILENO, TCSETS2, &relay.saved);
}

static void forget_messages(void)
{
	char bytes[PIPE_BUF];
	while (read(relay.messages, bytes, sizeof bytes) > 0)
		continue;
}

/* What was said on the alternate screen goes with it, and may be the only word of a crash, so it is said again. */
static void undo_screen_modes(void)
{
	char bytes[SCREEN_UNDO_BYTES];
	signal(SIGTTOU, SIG_IGN);
	ssize_t size = (ssize_t)screen_modes_undo(&relay.filter.modes, bytes);
	while (size > 0 && write(relay.screen, bytes, size) == size && screen_is_alternate(&relay.filter.modes))
		size = read(relay.messages, bytes, sizeof bytes);
}

__attribute__((noreturn)) static void leave(void)
{
	restore();
	undo_screen_modes();
	_exit(0);
}

static bool has_keys(void)
{
	struct pollfd keyboard = {.fd = STDIN_FILENO, .events = POLLIN};
	return poll(&keyboard, 1, 0) == 1 && keyboard.revents == POLLIN;
}

/* Raw mode would turn an end-of-file key that is waiting into a NUL, so finished lines are read first. */
static size_t read_finished_lines(char *keys, size_t room)
{
	struct termios2 no_more_ends = relay.saved;
	no_more_ends.c_cc[VEOF] = 0;
	ioctl(STDIN_FILENO, TCSETS2, &no_more_ends);
	size_t size = 0;
	for (ssize_t got;
	     size + 1 < room && has_keys() && (got = read(STDIN_FILENO, keys + size, room - size - 1)) >= 0;) {
		size += got;
		if (got == 0 || (keys[size - 1] != '\n' && size + 1 < room))
			keys[size++] = relay.saved.c_cc[VEOF];
	}
	return size;
}

/* Output processing stays on, for glovebox's own messages and the other programs of a pipeline. */
static void take_keyboard(void)
{
	if (ioctl(STDIN_FILENO, TCGETS2, &relay.saved) < 0)
		leave();
	relay.raw = relay.saved;
	relay.raw.c_iflag &= ~(BRKINT | PARMRK | ISTRIP | INLCR | IGNCR | ICRNL | IUCLC | IXON);
	relay.raw.c_lflag &= ~(ECHO | ECHONL | ICANON | ISIG | IEXTEN);
	relay.raw.c_cc[VMIN] = 1;
	relay.raw.c_cc[VTIME] = 0;

	char keys[CONSOLE_MAX_BODY];
	size_t size = relay.saved.c_lflag & ICANON ? read_finished_lines(keys, sizeof keys) : 0;
	relay.is_raw = true;
	ioctl(STDIN_FILENO, TCSETS2, &relay.raw);
	ssize_t unfinished = has_keys() ? read(STDIN_FILENO, keys + size, sizeof keys - size) : 0;
	hold(relay.saved.c_lflag & ECHO ? CONSOLE_ECHOED_KEYS : CONSOLE_BYTES, keys, size + MAX(unfinished, 0));
}

static void write_screen(const char *bytes, size_t size)
{
	if (!write_all(relay.screen, bytes, size))
		leave();
}

static bool has_bare_newline(const char *bytes, size_t size)
{
	for (size_t i = 0; i < size; i++)
		if (bytes[i] == '\n' && (i == 0 || bytes[i - 1] != '\r'))
			return true;
	return false;
}

/* The guest's pty has processed this output, and the terminal must not do so again. */
static void show(const char *output, size_t size)
{
	static char bytes[SCREEN_FILTER_ROOM(CONSOLE_MAX_BODY)];
	bool was_alternate = screen_is_alternate(&relay.filter.modes);
	size = screen_filter_apply(&relay.filter, output, size, bytes);
	if (!was_alternate && screen_is_alternate(&relay.filter.modes))
		forget_messages();
	struct termios2 settings;
	if (ioctl(relay.screen, TCGETS2, &settings) < 0 || (settings.c_oflag & (OPOST | ONLCR)) != (OPOST | ONLCR)) {
		write_screen(bytes, size);
	} else if (relay.is_raw && has_bare_newline(bytes, size) && is_in_foreground(relay.screen)) {
		settings.c_oflag &= ~OPOST;
		ioctl(relay.screen, TCSETS2, &settings);
		write_screen(bytes, size);
		settings.c_oflag |= OPOST;
		ioctl(relay.screen, TCSETS2, &settings);
	} else {
		size_t kept = 0;
		for (size_t i = 0; i < size; i++)
			if (bytes[i] != '\r' || i + 1 == size || bytes[i + 1] != '\n')
				bytes[kept++] = bytes[i];
		write_screen(bytes, kept);
	}
}

static void receive(void)
{
	char bytes[CONSOLE_MAX_BODY];
	ssize_t size = console_receive(relay.channel, bytes, relay.has_keyboard ? &relay.is_claimed : NULL);
	if (size > 0)
		show(bytes, size);
	else if (size == 0 || errno != EAGAIN)
		leave();
}

static void read_keys(void)
{
	char keys[CONSOLE_MAX_BODY];
	ssize_t size = read(STDIN_FILENO, keys, sizeof keys);
	if (size > 0)
		hold(CONSOLE_BYTES, keys, size);
	else if (size == 0 || (errno != EAGAIN && errno != EINTR))
		leave();
}

static void relay_once(const sigset_t *sleeping_mask)
{
	send_unsent();
	if (relay.was_resized && !relay.unsent_size) {
		relay.was_resized = false;
		send_size();
	}
	bool may_read = relay.is_claimed && is_in_foreground(STDIN_FILENO);
	if (may_read && !relay.is_raw && !relay.unsent_size) {
		take_keyboard();
	} else if (may_read && relay.is_raw && relay.was_continued) {
		relay.was_continued = false;
		ioctl(STDIN_FILENO, TCSETS2, &relay.raw);
	}
	struct pollfd watched[] = {
		{.fd = relay.channel, .events = POLLIN | (relay.unsent_size ? POLLOUT : 0)},
		{.fd = may_read && !relay.unsent_size ? STDIN_FILENO : -1, .events = POLLIN},
	};
	if (ppoll(watched, 2, relay.is_claimed && !may_read ? &foreground_check : NULL, sleeping_mask) <= 0)
		return;
	if (watched[1].revents)
		read_keys();
	if (watched[0].revents & ~POLLOUT)
		receive();
}

static void on_signal(int signal)
{
	if (signal == PARENT_DIED)
		leave();
	relay.was_resized = true;
	relay.was_continued |= signal == SIGCONT;
}

/* The signals that end a job are glovebox's to act on: the relay goes on until the last output is shown. */
static void set_up_signals(sigset_t *sleeping_mask)
{
	static const int ignored[] = {SIGINT, SIGQUIT, SIGTERM, SIGHUP}, handled[] = {SIGWINCH, SIGCONT, PARENT_DIED};
	for (size_t i = 0; i < ARRAY_SIZE(ignored); i++)
		signal(ignored[i], SIG_IGN);
	for (size_t i = 0; i < ARRAY_SIZE(handled); i++)
		sigaction(handled[i], &(struct sigaction){.sa_handler = on_signal}, NULL);
	sigset_t working_mask;
	sigemptyset(sleeping_mask);
	sigemptyset(&working_mask);
	sigaddset(&working_mask, SIGWINCH);
	sigaddset(&working_mask, SIGCONT);
	sigprocmask(SIG_SETMASK, &working_mask, NULL);
}

__attribute__((noreturn)) static void run_relay(unsigned streams, pid_t parent)
{
	sigset_t sleeping_mask;
	set_up_signals(&sleeping_mask);
	prctl(PR_SET_PDEATHSIG, PARENT_DIED);
	if (getppid() != parent)
		leave();
	/* Holding a pipe or the sentry's end of a socket would keep its reader from seeing the end. */
	for (int fd = 0; fd < relay.channel; fd++)
		if (fd != relay.messages && (fd > STDERR_FILENO || !(streams >> fd & 1)))
			close(fd);
	closefrom(MAX(relay.channel, STDERR_FILENO) + 1);
	for (;;)
		relay_once(&sleeping_mask);
}

/* Streams on a second terminal count as redirected. */
static unsigned find_terminal_streams(void)
{
	unsigned streams = 0;
	dev_t device = 0;
	for (int fd = 0; fd <= STDERR_FILENO; fd++) {
		struct stat status;
		if (isatty(fd) && fstat(fd, &status) == 0 && (!streams || status.st_rdev == device)) {
			streams |= 1u << fd;
			device = status.st_rdev;
		}
	}
	return streams;
}

int terminal_start(struct terminal *terminal)
{
	unsigned streams = find_terminal_streams();
	*terminal = (struct terminal){.channel = -1};
	if (!streams)
		return 0;
	int ends[2];
	relay.messages = streams & 4 ? tell_user_keep_copies() : -1;
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) < 0)
		return -errno;
	setsockopt(ends[0], SOL_SOCKET, SO_SNDBUF, &(int){CHANNEL_BUFFER_BYTES}, sizeof(int));
	relay.channel = ends[1];
	relay.has_keyboard = streams & 1;
	relay.filter.is_eight_bit = screen_is_eight_bit();
	relay.screen = streams & 2 ? STDOUT_FILENO : streams & 4 ? STDERR_FILENO : STDIN_FILENO;

	/* In the background, the settings are those of whatever is in the foreground. */
	struct termios2 settings;
	if (is_in_foreground(relay.screen) && ioctl(relay.screen, TCGETS2, &settings) == 0)
		hold(CONSOLE_SETTINGS, &settings, sizeof settings);
	send_unsent();
	send_size();

	pid_t parent = getpid(), child = fork();
	if (child == 0) {
		close(ends[0]);
		run_relay(streams, parent);
	}
	int error = child < 0 ? -errno : 0;
	close(ends[1]);
	if (error)
		close(ends[0]);
	else
		*terminal = (struct terminal){.streams = streams, .channel = ends[0], .relay = child};
	return error;
}

void terminal_finish(struct terminal *terminal)
{
	while (terminal->relay > 0 && waitpid(terminal->relay, NULL, 0) < 0 && errno == EINTR)
		continue;
	terminal->relay = 0;
}

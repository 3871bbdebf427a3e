/* Ptys and the line discipline. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "tests/guest/terminal.h"

TEST(terminal_is_locked_until_unlocked_and_named_until_closed)
{
	master = posix_openpt(O_RDWR | O_NOCTTY);
	char *name = ptsname(master);
	ASSERT(name);
	EXPECT_ERRNO(open(name, O_RDWR | O_NOCTTY), EIO);
	ASSERT_EQ(unlockpt(master), 0);
	slave = open(name, O_RDWR | O_NOCTTY);
	struct stat status;
	ASSERT_EQ(fstat(slave, &status), 0);
	EXPECT(S_ISCHR(status.st_mode) && major(status.st_rdev) == 136 && status.st_uid == geteuid());
	EXPECT_STREQ(ttyname(slave), name);
	EXPECT_ERRNO(lseek(slave, 0, SEEK_SET), ESPIPE);
	EXPECT_ERRNO(ioctl(slave, TIOCGPTN, &(int){0}), ENOTTY);
	EXPECT_ERRNO(ioctl(slave, TCGETS, NULL), EFAULT);
	close(master);
	EXPECT(fstat(slave, &status) == 0 && status.st_nlink == 0);
}

TEST(terminal_settings_start_cooked_and_are_shared_by_both_sides)
{
	open_pty();
	struct termios seen;
	ASSERT_EQ(tcgetattr(master, &seen), 0);
	EXPECT_EQ(seen.c_iflag, ICRNL | IXON);
	EXPECT_EQ(seen.c_oflag, OPOST | ONLCR);
	EXPECT_EQ(seen.c_cflag, B38400 | CS8 | CREAD);
	EXPECT_EQ(seen.c_lflag, ISIG | ICANON | ECHO | ECHOE | ECHOK | ECHOCTL | ECHOKE | IEXTEN);
	CHANGE_SETTINGS((cfsetspeed(&settings, B115200), settings.c_cc[VERASE] = 'x'));
	ASSERT_EQ(tcgetattr(master, &seen), 0);
	EXPECT(cfgetospeed(&seen) == B115200 && seen.c_cc[VERASE] == 'x');
	struct termio old;
	EXPECT(ioctl(slave, TCGETA, &old) == 0 && old.c_cc[VERASE] == 'x');
	old.c_lflag &= ~ECHO;
	EXPECT(ioctl(slave, TCSETA, &old) == 0 && tcgetattr(slave, &seen) == 0 && !(seen.c_lflag & ECHO));
}

TEST(terminal_reads_whole_lines_and_end_of_file)
{
	open_pty();
	put(master, "one\rtwo\npart\4\4rest");
	EXPECT_SCREEN("one\r\ntwo\r\npartrest");
	int waiting;
	EXPECT(ioctl(slave, FIONREAD, &waiting) == 0 && waiting == 12);
	EXPECT_STREQ(got_from(slave), "one\n");
	char bytes[4];
	EXPECT_EQ(read(slave, bytes, 2), 2);
	EXPECT_STREQ(got_from(slave), "o\n");
	EXPECT_EQ(read(slave, bytes, 4), 4);
	EXPECT_EQ(read(slave, bytes, 4), 0);
	EXPECT_EQ(events_of(slave), POLLOUT);
	CHANGE_SETTINGS(settings.c_lflag &= ~ICANON);
	EXPECT_STREQ(got_from(slave), "rest");
}

TEST(terminal_edits_a_line)
{
	static const struct {
		tcflag_t set, clear;
		const char *keys, *echo, *line;
	} edits[] = {
		{0, 0, "ab\177c\n", "ab\b \bc\r\n", "ac\n"},
		{0, 0, "\177a\1\177\n", "a^A\b \b\b \b\r\n", "a\n"},
		{0, 0, "a bc \27\n", "a bc \b \b\b \b\b \b\r\n", "a \n"},
		{0, 0, "ab\25c\n", "ab\b \b\b \bc\r\n", "c\n"},
		{0, ECHOKE, "ab\25c\n", "ab^U\r\nc\r\n", "c\n"},
		{0, 0, "abc\t\177\n", "abc\t\b\b\b\b\b\r\n", "abc\n"},
		{0, 0, "\26\3\26\177\n", "^\b^C^\b^?\r\n", "\3\177\n"},
		{0, 0, "ab\22\n", "ab^R\r\nab\r\n", "ab\n"},
		{0, 0, "a\xc3\xa9\177\n", "a\xc3\xa9\b \b\r\n", "a\n"},
		{0, ECHOE, "ab\177\n", "ab^?\r\n", "a\n"},
		{ECHOPRT, 0, "abc\177\177d\n", "abc\\cb/d\r\n", "ad\n"},
		{ECHONL, ECHO, "secret\n", "\r\n", "secret\n"},
		{0, IEXTEN, "a\27\n", "a^W\r\n", "a\27\n"},
		{NOFLSH, 0, "a\3b\n", "a^Cb\r\n", "ab\n"},
	};
	for (size_t i = 0; i < sizeof edits / sizeof edits[0]; i++) {
		open_pty();
		CHANGE_SETTINGS((settings.c_iflag |= IUTF8,
				 settings.c_lflag = (settings.c_lflag | edits[i].set) & ~edits[i].clear));
		put(master, edits[i].keys);
		EXPECT_STREQ(got_from(slave), edits[i].line);
		EXPECT_SCREEN(edits[i].echo);
	}
}

TEST(terminal_cuts_an_overlong_line)
{
	static char keys[5002];
	open_pty();
	CHANGE_SETTINGS(settings.c_lflag &= ~ECHO);
	memset(keys, 'x', 5000);
	keys[5000] = '\n';
	put(master, keys);
	const char *line = got_from(slave);
	EXPECT_EQ(strspn(line, "x"), 4095);
	EXPECT_STREQ(line + 4095, "\n");
}

TEST(terminal_processes_output)
{
	open_pty();
	put(slave, "a\n");
	EXPECT_SCREEN("a\r\n");
	CHANGE_SETTINGS(settings.c_oflag = OPOST | XTABS | OLCUC | ONOCR | OCRNL);
	put(slave, "\rab\tc\r");
	EXPECT_SCREEN("AB      C\n");
	CHANGE_SETTINGS(settings.c_oflag = ONLCR);
	put(slave, "a\nb");
	EXPECT_SCREEN("a\nb");
}

TEST(terminal_raw_reads_obey_vmin_and_vtime)
{
	char bytes[8];
	open_pty();
	CHANGE_SETTINGS((settings.c_lflag &= ~ICANON, settings.c_cc[VMIN] = 0));
	EXPECT_EQ(read(slave, bytes, 8), 0);
	CHANGE_SETTINGS(settings.c_cc[VTIME] = 1);
	EXPECT_EQ(read(slave, bytes, 8), 0);
	CHANGE_SETTINGS(settings.c_cc[VMIN] = 3);
	put(master, "a");
	EXPECT_EQ(read(slave, bytes, 8), 1);
	CHANGE_SETTINGS(settings.c_cc[VTIME] = 0);
	put(master, "bc");
	EXPECT_SCREEN("abc");
	EXPECT_EQ(events_of(slave), POLLOUT);
	put(master, "d");
	EXPECT_STREQ(got_from(slave), "bcd");
	fcntl(slave, F_SETFL, O_NONBLOCK);
	EXPECT_ERRNO(read(slave, bytes, 8), EAGAIN);
}

static void stream_through(int from, int to)
{
	enum { SIZE = 300000 };
	static unsigned char sent[SIZE], received[SIZE];
	for (int i = 0; i < SIZE; i++)
		sent[i] = i % 251 + i / 1000;
	if (fork() == 0)
		_exit(write(from, sent, SIZE) != SIZE);
	for (ssize_t size = 0, got; size < SIZE; size += got)
		ASSERT((got = read(to, received + size, SIZE - size)) > 0);
	EXPECT(memcmp(sent, received, SIZE) == 0);
	EXPECT_EQ(test_wait(-1), 0);
}

TEST(terminal_passes_any_bytes_when_raw)
{
	open_pty();
	CHANGE_SETTINGS(cfmakeraw(&settings));
	stream_through(master, slave);
	stream_through(slave, master);
}

TEST(terminal_buffers_are_bounded)
{
	static const char block[1024];
	open_pty();
	CHANGE_SETTINGS(cfmakeraw(&settings));
	for (int side = 0; side < 2; side++) {
		int fd = side ? master : slave, blocks = 0;
		fcntl(fd, F_SETFL, O_NONBLOCK);
		while (blocks < 1000 && write(fd, block, sizeof block) > 0)
			blocks++;
		EXPECT(blocks < 1000 && errno == EAGAIN);
	}
}

TEST(terminal_output_stops_and_starts)
{
	open_pty();
	fcntl(slave, F_SETFL, O_NONBLOCK);
	put(master, "\23a\n");
	ASSERT_EQ(poll(&(struct pollfd){.fd = slave, .events = POLLIN}, 1, 5000), 1);
	EXPECT_ERRNO(write(slave, "b", 1), EAGAIN);
	EXPECT_EQ(events_of(master), POLLOUT);
	put(master, "\21");
	EXPECT_SCREEN("a\r\n");
	EXPECT_EQ(tcflow(slave, TCOOFF), 0);
	EXPECT_ERRNO(write(slave, "b", 1), EAGAIN);
	EXPECT_EQ(tcflow(slave, TCOON), 0);
	EXPECT_EQ(tcflow(slave, TCIOFF), 0);
	EXPECT_SCREEN("\23");
	EXPECT_ERRNO(tcflow(slave, 9), EINVAL);
}

TEST(terminal_flush_drops_input_and_packet_mode_tells)
{
	open_pty();
	put(master, "lost\n");
	EXPECT_SCREEN("lost\r\n");
	ASSERT_EQ(ioctl(master, TIOCPKT, &(int){1}), 0);
	EXPECT_EQ(tcflush(slave, TCIFLUSH), 0);
	EXPECT_EQ(events_of(slave), POLLOUT);
	EXPECT_EQ(events_of(master), POLLIN | POLLPRI | POLLOUT);
	char packet[8];
	EXPECT(read(master, packet, 8) == 1 && packet[0] == TIOCPKT_FLUSHREAD);
	put(slave, "a");
	EXPECT(read(master, packet, 8) == 2 && packet[0] == TIOCPKT_DATA && packet[1] == 'a');
	EXPECT_ERRNO(tcflush(slave, 9), EINVAL);
}

TEST(terminal_master_drains_after_the_slave_closes)
{
	open_pty();
	put(slave, "last");
	close(slave);
	EXPECT_SCREEN("last");
	EXPECT_ERRNO(read(master, (char[1]){0}, 1), EIO);
	EXPECT_EQ(events_of(master), POLLOUT | POLLHUP);
	slave = ioctl(master, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC);
	EXPECT_EQ(fcntl(slave, F_GETFD), FD_CLOEXEC);
	EXPECT_EQ(events_of(master), POLLOUT);
}

TEST(terminal_slave_is_dead_after_the_master_closes)
{
	open_pty();
	put(master, "unread\n");
	close(master);
	EXPECT_EQ(read(slave, (char[8]){0}, 8), 0);
	EXPECT_ERRNO(write(slave, "a", 1), EIO);
	EXPECT_ERRNO(tcgetattr(slave, &(struct termios){0}), EIO);
	EXPECT_EQ(events_of(slave), POLLIN | POLLOUT | POLLERR | POLLHUP);
}

/* The line discipline, held against the host's: the same seeded keys, output and settings go to both. */
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "lib/text.h"
#include "lib/util.h"
#include "sentry/tty/discipline.h"
#include "tests/support/harness.h"

static struct discipline ours;
static int master, slave;
static unsigned seed, step;

static void ignore_signal(struct discipline *d, int signal)
{
}

static void start(unsigned new_seed)
{
	srandom(seed = new_seed);
	ours = (struct discipline){0};
	discipline_init(&ours, ignore_signal);
	master = posix_openpt(O_RDWR | O_NOCTTY | O_NONBLOCK);
	ASSERT(master >= 0 && unlockpt(master) == 0);
	slave = ioctl(master, TIOCGPTPEER, O_RDWR | O_NOCTTY | O_NONBLOCK);
	ASSERT(slave >= 0);
}

static void finish(void)
{
	discipline_destroy(&ours);
	close(master);
	close(slave);
}

/* Each flag is flipped one time in eight. */
static tcflag_t some_of(tcflag_t flags)
{
	long first = random(), second = random();
	return flags & first & second & random();
}

static void shuffle_settings(void)
{
	struct termios2 settings = ours.settings;
	settings.c_iflag ^= some_of(ICRNL | INLCR | IGNCR | ISTRIP | IUCLC | IUTF8);
	settings.c_oflag ^= some_of(ONLCR | OCRNL | ONOCR | ONLRET) | (some_of(1) ? XTABS : 0);
	settings.c_lflag ^= some_of(ISIG | ICANON | ECHO | ECHOE | ECHOK | ECHONL | ECHOCTL | ECHOKE | NOFLSH | IEXTEN);
	settings.c_cc[VEOL] = random() % 2 ? ';' : 0;
	ASSERT_EQ(ioctl(slave, TCSETS2, &settings), 0);
	discipline_configure(&ours, &settings);
}

/* A size below 0 means that nothing could be read. */
static void expect_same(const char *side, const char *bytes, ssize_t size, const char *theirs, ssize_t their_size)
{
	if (size == their_size && (size < 0 || memcmp(bytes, theirs, size) == 0))
		return;
	AUTO_TEXT struct text both = {0};
	text_append_escaped(&both, bytes, MAX(size, 0));
	text_printf(&both, "\", and on Linux \"");
	text_append_escaped(&both, theirs, MAX(their_size, 0));
	test_fail(__FILE__, __LINE__, "seed %u, step %u, flags i%o o%o l%o: the %s got \"%s\"", seed, step,
		  ours.settings.c_iflag, ours.settings.c_oflag, ours.settings.c_lflag, side, both.bytes);
	test_abandon();
}

/* On Linux a read that finds nothing first waits for the bytes under way, so each side is read until then. */
static void compare(void)
{
	char bytes[8192], theirs[8192];
	for (ssize_t size = 0; size >= 0;) {
		struct iter to = iter_sentry(bytes, sizeof bytes);
		size = discipline_has_input(&ours, 1) ? discipline_read(&ours, &to) : -1;
		expect_same("program", bytes, size, theirs, read(slave, theirs, sizeof theirs));
	}
	ssize_t their_size = 0;
	for (ssize_t got; (got = read(master, theirs + their_size, sizeof theirs - their_size)) > 0;)
		their_size += got;
	struct iter screen = iter_sentry(bytes, sizeof bytes);
	expect_same("screen", bytes, discipline_show(&ours, &screen), theirs, their_size);
}

TEST(discipline_does_what_the_hosts_does)
{
	static const char keys[] = "aaB_  ;\t\t\r\n\1\3\4\22\25\26\27\177\177\177\xc3\xa9";
	for (unsigned round = 0; round < 100; round++) {
		start(round);
		for (step = 0; step < 250; step++) {
			char key = keys[random() % (sizeof keys - 1)];
			struct iter from = iter_sentry(&key, 1);
			long action = random() % 40;
			if (action == 0)
				shuffle_settings();
			else if (action < 4)
				ASSERT(write(slave, &key, 1) == 1 && discipline_write(&ours, &from) == 1);
			else
				ASSERT(write(master, &key, 1) == 1 && discipline_type(&ours, &from) == 1);
			compare();
		}
		finish();
	}
}

TEST(discipline_stays_bounded_under_any_bytes_and_settings)
{
	start(1);
	for (step = 0; step < 3000; step++) {
		char bytes[1500];
		for (size_t i = 0; i < sizeof bytes; i++)
			bytes[i] = random() % 100 ? 'a' + random() % 150 : random();
		struct iter buffer = iter_sentry(bytes, random() % sizeof bytes);
		long action = random() % 50;
		if (action == 0) {
			struct termios2 settings = {.c_iflag = random(), .c_oflag = random(), .c_lflag = random()};
			memcpy(settings.c_cc, bytes, sizeof settings.c_cc);
			discipline_configure(&ours, &settings);
		} else if (action < 20) {
			ASSERT(discipline_type(&ours, &buffer) >= 0);
		} else if (action < 35) {
			ASSERT(discipline_read(&ours, &buffer) >= 0);
		} else {
			ASSERT((action < 42 ? discipline_write(&ours, &buffer) : discipline_show(&ours, &buffer)) >= 0);
		}
		ASSERT(ours.read_at <= ours.line_start && ours.line_start <= ours.write_at);
		ASSERT(ours.write_at - ours.read_at <= DISCIPLINE_INPUT_BYTES && ours.withheld <= ours.output.size);
		ASSERT(ours.keys.size < 2 * DISCIPLINE_BACKLOG_BYTES &&
		       ours.output.size < 3 * DISCIPLINE_BACKLOG_BYTES);
	}
	finish();
}

/* Controlling terminals, foreground groups and hang-ups. */
#include <sys/stat.h>
#include <sys/wait.h>

#include "tests/guest/procfs.h"
#include "tests/guest/terminal.h"

/* Goes on in a child that leads a new session; the case ends with it. */
static void lead_session(void)
{
	int child = fork();
	if (child)
		_exit(test_wait(child));
	alarm(20);
	ASSERT(setsid() > 0);
	signal(SIGHUP, SIG_IGN);
}

static void take_new_terminal(void)
{
	open_pty();
	ASSERT_EQ(ioctl(slave, TIOCSCTTY, 0), 0);
}

/* fork, with the child in a group of its own. */
static int fork_job(void)
{
	int job = fork();
	setpgid(job, job);
	if (job == 0)
		alarm(20);
	return job;
}

static void block(int signal)
{
	sigset_t set;
	sigemptyset(&set);
	sigaddset(&set, signal);
	sigprocmask(SIG_BLOCK, &set, NULL);
}

static bool arrives(int signal)
{
	sigset_t set;
	sigemptyset(&set);
	sigaddset(&set, signal);
	return sigtimedwait(&set, NULL, &(struct timespec){.tv_sec = 5}) == signal;
}

static int stop_signal_of(int job)
{
	int status;
	return waitpid(job, &status, WUNTRACED) == job && WIFSTOPPED(status) ? WSTOPSIG(status) : 0;
}

TEST(terminal_becomes_controlling_when_a_leader_opens_it)
{
	lead_session();
	open_pty();
	EXPECT_ERRNO(open("/dev/tty", O_RDWR), ENXIO);
	EXPECT_ERRNO(tcgetpgrp(slave), ENOTTY);
	EXPECT_EQ(tcgetpgrp(master), 0);
	EXPECT_EQ(atoi(stat_field(getpid(), 8)), -1);
	ASSERT(open(ttyname(slave), O_RDWR) >= 0);
	EXPECT_EQ(tcgetpgrp(slave), getpid());
	EXPECT_EQ(tcgetsid(master), getpid());
	put(open("/dev/tty", O_WRONLY), "here");
	EXPECT_SCREEN("here");
	struct stat status;
	EXPECT(fstat(slave, &status) == 0 && atol(stat_field(getpid(), 7)) == (long)status.st_rdev);

	if (fork() == 0) {
		EXPECT_ERRNO(ioctl(slave, TIOCSCTTY, 0), EPERM);
		EXPECT_EQ(ioctl(slave, TIOCNOTTY), 0);
		EXPECT_ERRNO(open("/dev/tty", O_RDWR), ENXIO);
		setsid();
		EXPECT_ERRNO(ioctl(slave, TIOCSCTTY, 0), EPERM);
		_exit(0);
	}
	EXPECT_EQ(test_wait(-1), 0);
	EXPECT_EQ(tcgetpgrp(slave), getpid());
}

TEST(terminal_foreground_must_be_of_the_session)
{
	int outside = getpgrp();
	lead_session();
	take_new_terminal();
	EXPECT_ERRNO(tcsetpgrp(slave, -1), EINVAL);
	EXPECT_ERRNO(tcsetpgrp(slave, 0x7fffffff), ESRCH);
	EXPECT_ERRNO(tcsetpgrp(slave, outside), EPERM);
}

TEST(terminal_keys_and_resizing_signal_the_foreground)
{
	lead_session();
	take_new_terminal();
	const int signals[] = {SIGINT, SIGQUIT, SIGTSTP};
	for (int i = 0; i < 3; i++) {
		block(signals[i]);
		put(master, (char[]){"\3\34\32"[i], 0});
		EXPECT(arrives(signals[i]));
		EXPECT_SCREEN(((char[]){'^', "C\\Z"[i], 0}));
	}
	put(master, "dropped\3kept\n");
	EXPECT_STREQ(got_from(slave), "kept\n");

	block(SIGWINCH);
	struct winsize size = {.ws_row = 30, .ws_col = 100}, seen;
	EXPECT_EQ(ioctl(master, TIOCSWINSZ, &size), 0);
	EXPECT(arrives(SIGWINCH));
	EXPECT(ioctl(slave, TIOCGWINSZ, &seen) == 0 && seen.ws_row == 30 && seen.ws_col == 100);
	sigset_t pending;
	EXPECT(ioctl(master, TIOCSWINSZ, &size) == 0 && sigpending(&pending) == 0 && !sigismember(&pending, SIGWINCH));
}

TEST(terminal_stops_a_background_reader_until_it_is_in_front)
{
	lead_session();
	take_new_terminal();
	int job = fork_job();
	if (job == 0) {
		signal(SIGTTIN, SIG_IGN);
		EXPECT_ERRNO(read(slave, (char[1]){0}, 1), EIO);
		signal(SIGTTIN, SIG_DFL);
		EXPECT_STREQ(got_from(slave), "line\n");
		_exit(0);
	}
	EXPECT_EQ(stop_signal_of(job), SIGTTIN);
	ASSERT_EQ(tcsetpgrp(slave, job), 0);
	put(master, "line\n");
	kill(job, SIGCONT);
	EXPECT_EQ(test_wait(job), 0);
	/* The leader's own group is orphaned, so nothing could wake it from a stop. */
	signal(SIGTTIN, SIG_DFL);
	EXPECT_ERRNO(read(slave, (char[1]){0}, 1), EIO);
}

TEST(terminal_stops_a_background_writer_only_with_tostop)
{
	lead_session();
	take_new_terminal();
	signal(SIGTTOU, SIG_DFL);
	int job = fork_job();
	if (job == 0) {
		put(slave, "free");
		CHANGE_SETTINGS(settings.c_lflag |= ECHONL);
		_exit(0);
	}
	EXPECT_EQ(stop_signal_of(job), SIGTTOU);
	EXPECT_SCREEN("free");
	kill(job, SIGKILL);

	CHANGE_SETTINGS(settings.c_lflag |= TOSTOP);
	if ((job = fork_job()) == 0) {
		signal(SIGTTOU, SIG_IGN);
		put(slave, "ignored");
		signal(SIGTTOU, SIG_DFL);
		put(slave, "held");
		_exit(0);
	}
	EXPECT_EQ(stop_signal_of(job), SIGTTOU);
	EXPECT_SCREEN("ignored");
	kill(job, SIGKILL);
}

TEST(terminal_hang_up_signals_the_leader)
{
	lead_session();
	take_new_terminal();
	block(SIGHUP);
	block(SIGCONT);
	close(master);
	EXPECT(arrives(SIGHUP) && arrives(SIGCONT));
	EXPECT_ERRNO(open("/dev/tty", O_RDWR), ENXIO);
	take_new_terminal();
	EXPECT_EQ(tcgetpgrp(slave), getpid());
}

TEST(terminal_is_free_again_once_its_leader_exits)
{
	int verdict[2];
	open_pty();
	ASSERT_EQ(pipe(verdict), 0);
	block(SIGHUP);
	if (fork() == 0) {
		ASSERT(setsid() > 0 && ioctl(slave, TIOCSCTTY, 0) == 0);
		if (fork() == 0)
			put(verdict[1], arrives(SIGHUP) ? "hung up" : "no signal");
		_exit(0);
	}
	EXPECT_EQ(test_wait(-1), 0);
	EXPECT_STREQ(got_from(verdict[0]), "hung up");
	lead_session();
	EXPECT_EQ(ioctl(slave, TIOCSCTTY, 0), 0);
}

/* The ioctls of a pty. Those for settings and size act on the slave side, whichever side they are made on. */
#include <linux/capability.h>
#include <linux/tty.h>

#include "fs/vfs/fdtable.h"
#include "kernel/caller.h"
#include "sentry/tty/tty.h"

/* The oldest form of the settings, System V's struct termio. */
struct short_settings {
	uint16_t flags[4];
	uint8_t line, keys[8];
};

static int put_int(gaddr_t to, int value)
{
	return caller_copy_out(to, &value, sizeof value);
}

static speed_t speed_of(tcflag_t code, speed_t other)
{
	static const speed_t speeds[] = {0,	  50,	   75,	    110,     134,     150,     200,	300,
					 600,	  1200,	   1800,    2400,    4800,    9600,    19200,	38400,
					 0,	  57600,   115200,  230400,  460800,  500000,  576000,	921600,
					 1000000, 1152000, 1500000, 2000000, 2500000, 3000000, 3500000, 4000000};
	return code == BOTHER ? other : speeds[(code & 0xf) + (code & CBAUDEX ? 16 : 0)];
}

static int get_short_settings(const struct termios2 *settings, gaddr_t to)
{
	struct short_settings brief;
	memset(&brief, 0, sizeof brief);
	brief.flags[0] = settings->c_iflag;
	brief.flags[1] = settings->c_oflag;
	brief.flags[2] = settings->c_cflag;
	brief.flags[3] = settings->c_lflag;
	brief.line = settings->c_line;
	memcpy(brief.keys, settings->c_cc, sizeof brief.keys);
	return caller_copy_out(to, &brief, sizeof brief);
}

/* Each of the three forms, told apart by size, changes as much of *settings as it holds. */
static int read_settings(struct termios2 *settings, gaddr_t from, size_t size)
{
	if (size != sizeof(struct short_settings))
		return caller_copy_in(settings, from, size);
	struct short_settings brief;
	if (caller_copy_in(&brief, from, size) < 0)
		return -EFAULT;
	tcflag_t *flags[] = {&settings->c_iflag, &settings->c_oflag, &settings->c_cflag, &settings->c_lflag};
	for (size_t i = 0; i < ARRAY_SIZE(flags); i++)
		*flags[i] = (*flags[i] & 0xffff0000) | brief.flags[i];
	settings->c_line = brief.line;
	memcpy(settings->c_cc, brief.keys, sizeof brief.keys);
	return 0;
}

/* A pty's output counts as sent at once, so there is never any to wait for. */
static int set_settings(struct tty *tty, gaddr_t from, size_t size, bool flush)
{
	struct termios2 settings = tty->discipline.settings;
	int error = tty_require_foreground(tty, SIGTTOU);
	if (error || (error = read_settings(&settings, from, size)))
		return error;
	tcflag_t input_code = settings.c_cflag >> IBSHIFT & CBAUD;
	settings.c_ospeed = speed_of(settings.c_cflag & CBAUD, settings.c_ospeed);
	settings.c_ispeed = input_code ? speed_of(input_code, settings.c_ispeed) : settings.c_ospeed;
	settings.c_cflag = (settings.c_cflag & ~(CSIZE | PARENB)) | CS8 | CREAD;
	if (memcmp(&settings, &tty->discipline.settings, sizeof settings) != 0)
		tty_claim(tty);
	if (flush)
		discipline_flush_input(&tty->discipline);
	discipline_configure(&tty->discipline, &settings);
	tty_announce(tty);
	return 0;
}

void tty_resize(struct tty *tty, const struct winsize *size)
{
	if (memcmp(size, &tty->size, sizeof *size) == 0)
		return;
	tty->size = *size;
	tty_signal_foreground(tty, SIGWINCH);
}

static int set_size(struct tty *tty, gaddr_t from)
{
	struct winsize size;
	if (caller_copy_in(&size, from, sizeof size) < 0)
		return -EFAULT;
	tty_resize(tty, &size);
	return 0;
}

static int flush(struct tty *tty, bool on_master, uint64_t which)
{
	struct discipline *d = &tty->discipline;
	if (which > TCIOFLUSH)
		return -EINVAL;
	bool input = which != TCOFLUSH, output = which != TCIFLUSH;
	if (on_master && input)
		byte_queue_drop(&d->output, discipline_showable(d));
	if (on_master && output)
		byte_queue_clear(&d->keys);
	if (!on_master && input)
		discipline_flush_input(d);
	if (!on_master && output)
		discipline_flush_output(d);
	return 0;
}

static int type_key(struct tty *tty, uint8_t key)
{
	struct iter keys = iter_sentry(&key, 1);
	ssize_t result = key ? discipline_type(&tty->discipline, &keys) : 0;
	return MIN(result, 0);
}

static int control_flow(struct tty *tty, bool on_master, uint64_t action)
{
	if (!on_master)
		return discipline_flow(&tty->discipline, action);
	if (action == TCIOFF || action == TCION)
		return type_key(tty, tty->discipline.settings.c_cc[action == TCIOFF ? VSTOP : VSTART]);
	note_unsupported("tcflow on a pty master");
	return -EINVAL;
}

static int fake_input(struct tty *tty, bool on_master, gaddr_t from)
{
	uint8_t key;
	if (on_master || !cred_capable(caller_cred(), CAP_SYS_ADMIN))
		return -EIO;
	return caller_copy_in(&key, from, 1) < 0 ? -EFAULT : type_key(tty, key);
}

static int set_discipline(gaddr_t from)
{
	int number;
	if (caller_copy_in(&number, from, sizeof number) < 0)
		return -EFAULT;
	if (number != N_TTY)
		note_unsupported("line discipline %d", number);
	return number == N_TTY ? 0 : -EINVAL;
}

/* The requests that a background job may not make. */
static long change_line(struct tty *tty, bool on_master, unsigned request, gaddr_t argument)
{
	long result = on_master ? 0 : tty_require_foreground(tty, SIGTTOU);
	if (result)
		return result;
	if (request == TCFLSH)
		result = flush(tty, on_master, argument.va);
	else if (request == TCXONC)
		result = control_flow(tty, on_master, argument.va);
	else if (request == TIOCSETD)
		result = set_discipline(argument);
	/* The others send a break, which a pty has no way to show, or wait for output. */
	tty_announce(tty);
	return result;
}

static long open_peer(struct tty *tty, int flags)
{
	struct task *t = current_task();
	AUTO_FILE struct file *slave = NULL;
	int error = devpts_open_slave(tty, flags & (O_ACCMODE | O_NOCTTY | O_NONBLOCK), &slave);
	return error ? error : fdtable_install(t->fds, slave, 0, task_rlimit(t, RLIMIT_NOFILE), flags & O_CLOEXEC);
}

static long master_only_ioctl(struct tty *tty, unsigned request, gaddr_t argument)
{
	int value = (int)argument.va;
	if ((request == TIOCSPTLCK || request == TIOCPKT) && caller_copy_in(&value, argument, sizeof value) < 0)
		return -EFAULT;
	switch (request) {
	case TIOCGPTN:
		return put_int(argument, tty->listed.key);
	case TIOCGPTLCK:
		return put_int(argument, tty->is_locked);
	case TIOCSPTLCK:
		tty->is_locked = value;
		return 0;
	case TIOCGPKT:
		return put_int(argument, tty->in_packet_mode);
	case TIOCPKT:
		if (!tty->in_packet_mode)
			tty->discipline.news = 0;
		tty->in_packet_mode = value;
		return 0;
	case TIOCGPTPEER:
		return open_peer(tty, value);
	case TIOCSIG:
		if (value != SIGINT && value != SIGQUIT && value != SIGTSTP)
			return -EINVAL;
		tty_signal_foreground(tty, value);
		return 0;
	default:
		return -ENOTTY;
	}
}

static long settings_ioctl(struct tty *tty, unsigned request, gaddr_t argument)
{
	const struct termios2 *settings = &tty->discipline.settings;
	switch (request) {
	case TCGETS:
		return caller_copy_out(argument, settings, sizeof(struct termios));
	case TCGETS2:
		return caller_copy_out(argument, settings, sizeof(struct termios2));
	case TCGETA:
		return get_short_settings(settings, argument);
	case TCSETS ... TCSETSF:
		return set_settings(tty, argument, sizeof(struct termios), request == TCSETSF);
	case TCSETS2 ... TCSETSF2:
		return set_settings(tty, argument, sizeof(struct termios2), request == TCSETSF2);
	case TCSETA ... TCSETAF:
		return set_settings(tty, argument, sizeof(struct short_settings), request == TCSETAF);
	case TIOCGWINSZ:
		return caller_copy_out(argument, &tty->size, sizeof tty->size);
	case TIOCSWINSZ:
		return set_size(tty, argument);
	case TIOCGETD:
		return put_int(argument, N_TTY);
	case TIOCGDEV:
		return put_int(argument, tty->inode->rdev);
	case TIOCGEXCL:
		return put_int(argument, tty->is_exclusive);
	case TIOCEXCL:
	case TIOCNXCL:
		tty->is_exclusive = request == TIOCEXCL;
		return 0;
	default:
		return -ENOTTY;
	}
}

long tty_ioctl(struct tty *tty, bool on_master, struct file *file, unsigned request, gaddr_t argument)
{
	const struct discipline *d = &tty->discipline;
	switch (request) {
	case TIOCSCTTY:
	case TIOCNOTTY:
	case TIOCGPGRP:
	case TIOCSPGRP:
	case TIOCGSID:
		return job_control_ioctl(tty, on_master, file, request, argument);
	case TCFLSH:
	case TCXONC:
	case TIOCSETD:
	case TCSBRK:
	case TCSBRKP:
	case TIOCSBRK:
	case TIOCCBRK:
		return change_line(tty, on_master, request, argument);
	case FIONREAD:
		if (!on_master)
			tty_claim(tty);
		return put_int(argument, on_master ? discipline_showable(d) : discipline_input_size(d));
	case TIOCOUTQ:
		return put_int(argument, 0);
	case TIOCSTI: {
		int error = fake_input(tty, on_master, argument);
		tty_announce(tty);
		return error;
	}
	case TIOCVHANGUP:
		if (!cred_capable(caller_cred(), CAP_SYS_ADMIN))
			return -EPERM;
		tty_hang_up(tty);
		return 0;
	default: {
		long result = settings_ioctl(tty, request, argument);
		return result == -ENOTTY && on_master ? master_only_ioctl(tty, request, argument) : result;
	}
	}
}

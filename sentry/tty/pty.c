/* The life of a pty, and the files on its two sides. */
#include <linux/capability.h>

#include "kernel/caller.h"
#include "runtime/charge.h"
#include "runtime/clock.h"
#include "sentry/tty/tty.h"

#define NS_PER_VTIME (NS_PER_SEC / 10)

/* The state of an open slave. */
struct slave {
	struct tty *tty;
	uint64_t hang_ups;
};

static void on_signal_key(struct discipline *discipline, int signal)
{
	tty_signal_foreground(container_of(discipline, struct tty, discipline), signal);
}

int tty_create(uint32_t owner, struct tty **made)
{
	struct tty *tty = heap_alloc(sizeof *tty);
	int error = tty ? devpts_add(tty, owner) : -ENOMEM;
	if (error) {
		heap_free(tty);
		return error;
	}
	tty->refs = 1;
	tty->has_master = tty->is_locked = true;
	waitq_init(&tty->master_events);
	waitq_init(&tty->slave_events);
	discipline_init(&tty->discipline, on_signal_key);
	*made = tty;
	return 0;
}

struct tty *tty_get(struct tty *tty)
{
	refcount_get(&tty->refs);
	return tty;
}

void tty_put(struct tty *tty)
{
	if (!refcount_put(&tty->refs))
		return;
	discipline_destroy(&tty->discipline);
	inode_put(tty->inode);
	heap_free(tty);
}

void tty_hang_up(struct tty *tty)
{
	tty->hang_ups++;
	discipline_flush_input(&tty->discipline);
	tty_hang_up_session(tty);
	waitq_wake(&tty->slave_events, WAKE_ANY);
	tty_announce(tty);
}

void tty_close_master(struct tty *tty)
{
	tty->has_master = false;
	devpts_remove(tty);
	tty_hang_up(tty);
	tty_put(tty);
}

static bool has_packet_news(const struct tty *tty)
{
	return tty->in_packet_mode && tty->discipline.news;
}

static uint32_t master_readiness(const struct tty *tty)
{
	return (discipline_showable(&tty->discipline) ? POLL_READABLE : 0) |
	       (has_packet_news(tty) ? POLL_READABLE | POLLPRI : 0) |
	       (discipline_takes_keys(&tty->discipline) ? POLL_WRITABLE : 0) | (tty->slaves_gone ? POLLHUP : 0);
}

static uint32_t slave_readiness(const struct tty *tty, size_t least_input)
{
	return (discipline_has_input(&tty->discipline, least_input) ? POLL_READABLE : 0) |
	       (discipline_takes_output(&tty->discipline) ? POLL_WRITABLE : 0);
}

/* Each side hears only of the kinds of event named, so that an edge-triggered watcher sees no false edge. */
static void announce(struct tty *tty, uint32_t to_master, uint32_t to_slave)
{
	waitq_wake(&tty->master_events, master_readiness(tty) & to_master);
	waitq_wake(&tty->slave_events, slave_readiness(tty, 1) & to_slave);
}

void tty_announce(struct tty *tty)
{
	announce(tty, WAKE_ANY, WAKE_ANY);
}

void tty_claim(struct tty *tty)
{
	if (tty->is_claimed)
		return;
	tty->is_claimed = true;
	waitq_wake(&tty->master_events, POLL_WRITABLE);
}

static int wait_for(struct waitq *events, uint32_t wanted, unsigned io_flags, ktime_t deadline)
{
	return io_flags & IO_NONBLOCK ? -EAGAIN : waitq_sleep(events, wanted | POLLHUP, deadline);
}

/* In packet mode each read starts with a byte that holds news, or says that data follows. */
static ssize_t read_packet(struct tty *tty, struct iter *to)
{
	uint8_t news = tty->discipline.news;
	if (iter_put(to, &news, 1) < 0)
		return -EFAULT;
	tty->discipline.news = 0;
	ssize_t size = news ? 0 : discipline_show(&tty->discipline, to);
	return 1 + MAX(size, 0);
}

static ssize_t master_read(struct file *file, struct iter *to, int64_t *position, unsigned io_flags)
{
	struct tty *tty = file->state;
	if (!to->left)
		return 0;
	while (!(master_readiness(tty) & POLLIN)) {
		int error = tty->slaves_gone ? -EIO : wait_for(&tty->master_events, POLLIN, io_flags, NO_DEADLINE);
		if (error)
			return error;
	}
	ssize_t size = tty->in_packet_mode ? read_packet(tty, to) : discipline_show(&tty->discipline, to);
	announce(tty, 0, POLL_WRITABLE);
	return size;
}

static ssize_t master_write(struct file *file, struct iter *from, int64_t *position, unsigned io_flags)
{
	struct tty *tty = file->state;
	ssize_t total = 0;
	while (from->left) {
		ssize_t result = discipline_type(&tty->discipline, from);
		announce(tty, POLL_READABLE | POLLPRI, WAKE_ANY);
		if (result == 0)
			result = wait_for(&tty->master_events, POLLOUT, io_flags, NO_DEADLINE);
		else if (result > 0 && fiber_interrupted())
			return total + result;
		if (result < 0)
			return total ? total : result;
		total += result;
		fiber_yield_if_due();
	}
	return total;
}

static uint32_t master_poll(struct file *file)
{
	return master_readiness(file->state);
}

static long master_ioctl(struct file *file, unsigned request, gaddr_t argument)
{
	return tty_ioctl(file->state, true, file, request, argument);
}

static void master_describe(struct file *file, struct text *text)
{
	const struct tty *tty = file->state;
	text_printf(text, "tty-index:\t%lu\n", tty->listed.key);
}

static void master_release(struct file *file)
{
	tty_close_master(file->state);
}

int tty_open_master(struct file *file)
{
	static const struct file_ops ops = {.read = master_read,
					    .write = master_write,
					    .poll = master_poll,
					    .ioctl = master_ioctl,
					    .describe = master_describe,
					    .release = master_release,
					    .signals_io = true};
	struct tty *tty;
	int error = tty_create(caller_cred()->fsuid, &tty);
	if (error)
		return error;
	file->ops = &ops;
	file->state = tty;
	file->readiness = &tty->master_events;
	return 0;
}

static bool is_hung_up(const struct slave *slave)
{
	return slave->hang_ups != slave->tty->hang_ups;
}

/* When a read gives up: VTIME counts from the call if VMIN is 0, and otherwise from each byte. */
static ktime_t read_deadline(const struct discipline *d, size_t got)
{
	cc_t least = d->settings.c_cc[VMIN], time = d->settings.c_cc[VTIME];
	if (discipline_is_canonical(d) || (least && (!time || !got)))
		return NO_DEADLINE;
	return time ? deadline_after(time * NS_PER_VTIME) : 0;
}

static ssize_t slave_read(struct file *file, struct iter *to, int64_t *position, unsigned io_flags)
{
	struct slave *slave = file->state;
	struct tty *tty = slave->tty;
	struct discipline *d = &tty->discipline;
	if (is_hung_up(slave))
		return 0;
	ssize_t result = tty_require_foreground(tty, SIGTTIN), total = 0;
	tty_claim(tty);
	ktime_t deadline = read_deadline(d, 0);
	while (result >= 0 && to->left) {
		if (is_hung_up(slave)) {
			result = tty->has_master ? -ETIMEDOUT : -EIO;
		} else if (!discipline_has_input(d, 1)) {
			result = deadline ? wait_for(&tty->slave_events, POLLIN, io_flags, deadline) : -ETIMEDOUT;
		} else if ((result = discipline_read(d, to)) >= 0) {
			total += result;
			announce(tty, WAKE_ANY & ~POLLHUP, 0);
			if (discipline_is_canonical(d) || total >= d->settings.c_cc[VMIN])
				break;
			deadline = read_deadline(d, total);
		}
	}
	return total || result >= 0 || result == -ETIMEDOUT ? total : result;
}

static ssize_t slave_write(struct file *file, struct iter *from, int64_t *position, unsigned io_flags)
{
	struct slave *slave = file->state;
	struct tty *tty = slave->tty;
	ssize_t result = is_hung_up(slave) ? -EIO : 0, total = 0;
	if (!result && (tty->discipline.settings.c_lflag & TOSTOP))
		result = tty_require_foreground(tty, SIGTTOU);
	while (result >= 0 && from->left && !(total && fiber_interrupted())) {
		result = is_hung_up(slave) ? -EIO : discipline_write(&tty->discipline, from);
		if (result == 0) {
			result = wait_for(&tty->slave_events, POLLOUT, io_flags, NO_DEADLINE);
		} else if (result > 0) {
			total += result;
			announce(tty, POLL_READABLE, 0);
			fiber_yield_if_due();
		}
	}
	return total ? total : result;
}

static uint32_t slave_poll(struct file *file)
{
	struct slave *slave = file->state;
	if (is_hung_up(slave))
		return POLL_READABLE | POLL_WRITABLE | POLLERR | POLLHUP;
	const cc_t *keys = slave->tty->discipline.settings.c_cc;
	tty_claim(slave->tty);
	return slave_readiness(slave->tty, keys[VTIME] ? 1 : keys[VMIN]);
}

static long slave_ioctl(struct file *file, unsigned request, gaddr_t argument)
{
	struct slave *slave = file->state;
	if (is_hung_up(slave))
		return request == TIOCSPGRP ? -ENOTTY : -EIO;
	return tty_ioctl(slave->tty, false, file, request, argument);
}

static void slave_release(struct file *file)
{
	struct slave *slave = file->state;
	struct tty *tty = slave->tty;
	heap_free(slave);
	if (--tty->slave_count == 0) {
		tty->slaves_gone = true;
		waitq_wake(&tty->master_events, WAKE_ANY);
	}
	tty_put(tty);
}

int tty_open_slave(struct tty *tty, struct file *file)
{
	static const struct file_ops ops = {.read = slave_read,
					    .write = slave_write,
					    .poll = slave_poll,
					    .ioctl = slave_ioctl,
					    .release = slave_release,
					    .signals_io = true};
	if (tty->is_locked || !tty->has_master)
		return -EIO;
	if (tty->is_exclusive && !cred_capable(caller_cred(), CAP_SYS_ADMIN))
		return -EBUSY;
	struct slave *slave = heap_alloc(sizeof *slave);
	if (!slave)
		return -ENOMEM;
	*slave = (struct slave){.tty = tty_get(tty), .hang_ups = tty->hang_ups};
	tty->slave_count++;
	tty->slaves_gone = false;
	file->ops = &ops;
	file->state = slave;
	file->readiness = &tty->slave_events;
	if (!(file->flags & O_NOCTTY) && file_is_readable(file) && current_task())
		tty_offer(tty, current_task()->process);
	return 0;
}

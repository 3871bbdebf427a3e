#include "sentry/tty/output.h"

#include <string.h>

#include "lib/util.h"

enum { TAB_WIDTH = 8, WRITE_PIECE = 1024 };

static size_t process_tab(struct discipline *d, char *to)
{
	size_t spaces = TAB_WIDTH - d->column % TAB_WIDTH;
	d->column += spaces;
	if ((d->settings.c_oflag & TABDLY) != XTABS)
		return 1;
	memset(to, ' ', spaces);
	return spaces;
}

/* Writes what one byte becomes, at most TAB_WIDTH bytes, and follows the cursor. Returns their count. */
static size_t process(struct discipline *d, uint8_t byte, char *to)
{
	tcflag_t flags = d->settings.c_oflag;
	*to = byte;
	switch (byte) {
	case '\n':
		if (flags & (ONLRET | ONLCR))
			d->column = 0;
		d->line_column = d->column;
		if (!(flags & ONLCR))
			return 1;
		memcpy(to, "\r\n", 2);
		return 2;
	case '\r':
		if ((flags & ONOCR) && d->column == 0)
			return 0;
		if (flags & OCRNL)
			*to = '\n';
		if (!(flags & OCRNL) || (flags & ONLRET))
			d->line_column = d->column = 0;
		return 1;
	case '\t':
		return process_tab(d, to);
	case '\b':
		d->column -= d->column > 0;
		return 1;
	default:
		if ((flags & OLCUC) && is_letter(byte))
			*to = byte & ~LOWER_CASE_BIT;
		d->column += !is_control(byte) && !is_continuation(d, byte);
		return 1;
	}
}

/* size is at most WRITE_PIECE. Returns false without memory. */
static bool queue_output(struct discipline *d, const char *bytes, size_t size)
{
	if (!(d->settings.c_oflag & OPOST))
		return byte_queue_append(&d->output, bytes, size);
	char processed[WRITE_PIECE * TAB_WIDTH];
	size_t count = 0;
	for (size_t i = 0; i < size; i++)
		count += process(d, bytes[i], processed + count);
	return byte_queue_append(&d->output, processed, count);
}

void echo_bytes(struct discipline *d, const char *bytes, size_t size)
{
	size_t before = d->output.size;
	if (before < 2 * DISCIPLINE_BACKLOG_BYTES && queue_output(d, bytes, size) && d->stopped)
		d->withheld += d->output.size - before;
}

void echo_key(struct discipline *d, uint8_t key)
{
	if ((d->settings.c_lflag & ECHOCTL) && is_control(key) && key != '\t')
		echo_bytes(d, (char[]){'^', key ^ 0x40}, 2);
	else
		echo_bytes(d, (char *)&key, 1);
}

bool discipline_takes_output(const struct discipline *d)
{
	return !d->stopped && d->output.size < DISCIPLINE_BACKLOG_BYTES;
}

ssize_t discipline_write(struct discipline *d, struct iter *from)
{
	if (!discipline_takes_output(d))
		return 0;
	char piece[WRITE_PIECE];
	ssize_t size = iter_get(from, piece, sizeof piece);
	return size <= 0 || queue_output(d, piece, size) ? size : -ENOMEM;
}

size_t discipline_showable(const struct discipline *d)
{
	return d->output.size - d->withheld;
}

ssize_t discipline_show(struct discipline *d, struct iter *screen)
{
	return byte_queue_read(&d->output, screen, discipline_showable(d));
}

/* On Linux the first bytes have reached the other side by now, out of a flush's reach. */
void discipline_flush_output(struct discipline *d)
{
	byte_queue_truncate(&d->output, MIN(discipline_showable(d), DISCIPLINE_INPUT_BYTES - 1));
	d->withheld = 0;
	d->news |= TIOCPKT_FLUSHWRITE;
}

void output_stop(struct discipline *d)
{
	if (!d->stopped)
		d->news = (d->news & ~TIOCPKT_START) | TIOCPKT_STOP;
	d->stopped = true;
}

void output_start(struct discipline *d)
{
	if (!d->stopped || d->stopped_by_call)
		return;
	d->stopped = false;
	d->withheld = 0;
	d->news = (d->news & ~TIOCPKT_STOP) | TIOCPKT_START;
}

int discipline_flow(struct discipline *d, unsigned long action)
{
	if (action == TCOOFF) {
		d->stopped_by_call = true;
		output_stop(d);
	} else if (action == TCOON) {
		if (d->stopped_by_call) {
			d->stopped_by_call = false;
			output_start(d);
		}
	} else if (action == TCIOFF || action == TCION) {
		char key = d->settings.c_cc[action == TCIOFF ? VSTOP : VSTART];
		if (key && d->output.size < DISCIPLINE_BACKLOG_BYTES && !byte_queue_append(&d->output, &key, 1))
			return -ENOMEM;
	} else {
		return -EINVAL;
	}
	return 0;
}

/* The half of the line discipline that faces the keyboard. */
#include <signal.h>
#include <string.h>

#include "lib/util.h"
#include "sentry/tty/output.h"

/* A key set to this is switched off. As the end of a line, it stands for the end-of-file key. */
#define NO_KEY 0
#define CONTROL(letter) ((letter) - '@')

void discipline_init(struct discipline *d, void (*signal)(struct discipline *d, int signal))
{
	d->signal = signal;
	d->settings = (struct termios2){
		.c_iflag = ICRNL | IXON,
		.c_oflag = OPOST | ONLCR,
		.c_cflag = B38400 | CS8 | CREAD,
		.c_lflag = ISIG | ICANON | ECHO | ECHOE | ECHOK | ECHOCTL | ECHOKE | IEXTEN,
		.c_cc = {[VINTR] = CONTROL('C'),
			 [VQUIT] = CONTROL('\\'),
			 [VERASE] = 0x7f,
			 [VKILL] = CONTROL('U'),
			 [VEOF] = CONTROL('D'),
			 [VMIN] = 1,
			 [VSTART] = CONTROL('Q'),
			 [VSTOP] = CONTROL('S'),
			 [VSUSP] = CONTROL('Z'),
			 [VREPRINT] = CONTROL('R'),
			 [VDISCARD] = CONTROL('O'),
			 [VWERASE] = CONTROL('W'),
			 [VLNEXT] = CONTROL('V')},
		.c_ispeed = 38400,
		.c_ospeed = 38400,
	};
}

void discipline_destroy(struct discipline *d)
{
	byte_queue_clear(&d->keys);
	byte_queue_clear(&d->output);
}

static bool has_local(const struct discipline *d, tcflag_t flags)
{
	return (d->settings.c_lflag & flags) == flags;
}

static bool is_key(const struct discipline *d, uint8_t byte, int role)
{
	return byte != NO_KEY && byte == d->settings.c_cc[role];
}

static uint8_t input_at(const struct discipline *d, size_t at)
{
	return d->input[at % DISCIPLINE_INPUT_BYTES];
}

static bool ends_line(const struct discipline *d, size_t at)
{
	return d->line_ends[at % DISCIPLINE_INPUT_BYTES / 64] >> at % 64 & 1;
}

static bool is_end_of_file(const struct discipline *d, size_t at)
{
	return ends_line(d, at) && input_at(d, at) == NO_KEY;
}

static void store(struct discipline *d, uint8_t byte, bool as_line_end)
{
	/* The last place is kept for the end of the line. */
	if (d->write_at - d->read_at >= DISCIPLINE_INPUT_BYTES - !as_line_end)
		return;
	size_t at = d->write_at++ % DISCIPLINE_INPUT_BYTES;
	d->input[at] = byte;
	d->line_ends[at / 64] = (d->line_ends[at / 64] & ~(1ULL << at % 64)) | (uint64_t)as_line_end << at % 64;
	if (as_line_end || !discipline_is_canonical(d))
		d->line_start = d->write_at;
}

static void finish_erasure(struct discipline *d)
{
	if (d->shows_erasure)
		echo_bytes(d, "/", 1);
	d->shows_erasure = false;
}

static unsigned width_on_screen(const struct discipline *d, uint8_t byte)
{
	if (is_control(byte))
		return has_local(d, ECHOCTL) ? 2 : 0;
	return !is_continuation(d, byte);
}

/* The tab stood at write_at. Its width follows from the tab before it, or from where the line began. */
static void rub_out_tab(struct discipline *d)
{
	size_t at = d->write_at;
	unsigned width = 0;
	while (at > d->line_start && input_at(d, at - 1) != '\t')
		width += width_on_screen(d, input_at(d, --at));
	if (at == d->line_start)
		width += d->line_column;
	echo_bytes(d, "\b\b\b\b\b\b\b\b", 8 - width % 8);
}

/* The erased character lies between write_at and end. */
static void echo_erasure(struct discipline *d, size_t end, bool by_erase_key)
{
	uint8_t first = input_at(d, d->write_at);
	if (has_local(d, ECHOPRT)) {
		if (!d->shows_erasure)
			echo_bytes(d, "\\", 1);
		d->shows_erasure = true;
		for (size_t at = d->write_at; at < end; at++)
			echo_key(d, input_at(d, at));
	} else if (by_erase_key && !has_local(d, ECHOE)) {
		echo_key(d, d->settings.c_cc[VERASE]);
	} else if (first == '\t') {
		rub_out_tab(d);
	} else {
		for (unsigned i = width_on_screen(d, first); i > 0; i--)
			echo_bytes(d, "\b \b", 3);
	}
}

static bool is_word_byte(uint8_t byte)
{
	return is_letter(byte) || (byte >= '0' && byte <= '9') || byte == '_';
}

/* role is VERASE, VWERASE or VKILL. */
static void erase(struct discipline *d, int role)
{
	if (role == VKILL && d->write_at > d->line_start && !has_local(d, ECHO | ECHOE | ECHOK | ECHOKE)) {
		d->write_at = d->line_start;
		if (has_local(d, ECHO)) {
			finish_erasure(d);
			echo_key(d, d->settings.c_cc[VKILL]);
			echo_bytes(d, "\n", has_local(d, ECHOK));
		}
		return;
	}
	for (bool in_word = false; d->write_at > d->line_start;) {
		size_t end = d->write_at, start = end - 1;
		while (start > d->line_start && is_continuation(d, input_at(d, start)))
			start--;
		uint8_t first = input_at(d, start);
		if (is_continuation(d, first) || (role == VWERASE && in_word && !is_word_byte(first)))
			break;
		in_word = is_word_byte(first);
		d->write_at = start;
		if (has_local(d, ECHO))
			echo_erasure(d, end, role == VERASE);
		if (role == VERASE)
			break;
	}
	if (d->write_at == d->line_start && has_local(d, ECHO))
		finish_erasure(d);
}

static void reprint(struct discipline *d)
{
	finish_erasure(d);
	echo_key(d, d->settings.c_cc[VREPRINT]);
	echo_bytes(d, "\n", 1);
	for (size_t at = d->line_start; at < d->write_at && d->output.size < DISCIPLINE_BACKLOG_BYTES; at++)
		echo_key(d, input_at(d, at));
}

static void take_plain(struct discipline *d, uint8_t byte, bool as_line_end)
{
	if (has_local(d, ECHO)) {
		finish_erasure(d);
		if (d->write_at == d->line_start)
			d->line_column = d->column;
		echo_key(d, byte);
	}
	if (byte == 0xff && (d->settings.c_iflag & PARMRK))
		store(d, byte, false);
	store(d, byte, as_line_end);
}

static void take_canonical(struct discipline *d, uint8_t byte)
{
	bool extended = has_local(d, IEXTEN);
	if (is_key(d, byte, VERASE)) {
		erase(d, VERASE);
	} else if (extended && is_key(d, byte, VWERASE)) {
		erase(d, VWERASE);
	} else if (is_key(d, byte, VKILL)) {
		erase(d, VKILL);
	} else if (extended && is_key(d, byte, VLNEXT)) {
		d->quotes_next = true;
		finish_erasure(d);
		echo_bytes(d, "^\b", has_local(d, ECHO | ECHOCTL) ? 2 : 0);
	} else if (has_local(d, IEXTEN | ECHO) && is_key(d, byte, VREPRINT)) {
		reprint(d);
	} else if (byte == '\n') {
		echo_bytes(d, "\n", has_local(d, ECHO) || has_local(d, ECHONL));
		store(d, byte, true);
	} else if (is_key(d, byte, VEOF)) {
		store(d, NO_KEY, true);
	} else {
		take_plain(d, byte, is_key(d, byte, VEOL) || (extended && is_key(d, byte, VEOL2)));
	}
}

static void clear_input(struct discipline *d)
{
	d->read_at = d->line_start = d->write_at;
	d->quotes_next = d->shows_erasure = false;
	d->news |= TIOCPKT_FLUSHREAD;
}

/* Returns whether the byte was a key for flow control or a signal. */
static bool take_urgent(struct discipline *d, uint8_t byte)
{
	bool controls_flow = d->settings.c_iflag & IXON;
	if (controls_flow && is_key(d, byte, VSTART)) {
		output_start(d);
		return true;
	}
	if (controls_flow && is_key(d, byte, VSTOP)) {
		output_stop(d);
		return true;
	}
	int signal = is_key(d, byte, VINTR)   ? SIGINT
		     : is_key(d, byte, VQUIT) ? SIGQUIT
		     : is_key(d, byte, VSUSP) ? SIGTSTP
					      : 0;
	if (!signal || !has_local(d, ISIG))
		return false;
	d->signal(d, signal);
	if (!has_local(d, NOFLSH)) {
		clear_input(d);
		discipline_flush_output(d);
	}
	output_start(d);
	if (has_local(d, ECHO))
		echo_key(d, byte);
	return true;
}

static void take(struct discipline *d, uint8_t byte)
{
	tcflag_t flags = d->settings.c_iflag;
	if (flags & ISTRIP)
		byte &= 0x7f;
	if ((flags & IUCLC) && has_local(d, IEXTEN) && is_letter(byte))
		byte |= LOWER_CASE_BIT;
	if (has_local(d, EXTPROC)) {
		store(d, byte, false);
		return;
	}
	bool is_quoted = d->quotes_next;
	d->quotes_next = false;
	if (!is_quoted && take_urgent(d, byte))
		return;
	if (flags & IXANY)
		output_start(d);
	if (is_quoted) {
		take_plain(d, byte, false);
		return;
	}
	if (byte == '\r' && (flags & IGNCR))
		return;
	bool is_return = byte == '\r' && (flags & ICRNL);
	byte = is_return ? '\n' : byte == '\n' && (flags & INLCR) ? '\r' : byte;
	if (discipline_is_canonical(d)) {
		take_canonical(d, byte);
	} else if (is_return) {
		echo_bytes(d, "\n", has_local(d, ECHO));
		store(d, byte, false);
	} else {
		take_plain(d, byte, false);
	}
}

/* While one unfinished line fills the input, keys must still get through to edit or end it. */
static bool has_room(const struct discipline *d)
{
	size_t max_per_key = d->settings.c_iflag & PARMRK ? 2 : 1;
	return d->write_at - d->read_at + max_per_key < DISCIPLINE_INPUT_BYTES || d->line_start == d->read_at;
}

static void take_waiting_keys(struct discipline *d)
{
	while (d->keys.size && has_room(d)) {
		const void *span;
		size_t size = byte_queue_span(&d->keys, 0, &span), taken = 0;
		while (taken < size && has_room(d))
			take(d, ((const uint8_t *)span)[taken++]);
		byte_queue_drop(&d->keys, taken);
	}
}

bool discipline_takes_keys(const struct discipline *d)
{
	return d->keys.size < DISCIPLINE_BACKLOG_BYTES;
}

ssize_t discipline_type(struct discipline *d, struct iter *keys)
{
	if (!discipline_takes_keys(d))
		return 0;
	ssize_t size = byte_queue_write(&d->keys, keys, DISCIPLINE_INPUT_BYTES);
	take_waiting_keys(d);
	return size;
}

bool discipline_has_input(const struct discipline *d, size_t least)
{
	return d->line_start - d->read_at >= (discipline_is_canonical(d) ? 1 : MAX(least, 1));
}

size_t discipline_input_size(const struct discipline *d)
{
	size_t size = 0;
	for (size_t at = d->read_at; at < d->line_start; at++)
		size += !is_end_of_file(d, at);
	return size;
}

ssize_t discipline_read(struct discipline *d, struct iter *to)
{
	uint8_t bytes[DISCIPLINE_INPUT_BYTES];
	size_t size = 0, at = d->read_at;
	for (bool line_ended = false; at < d->line_start && !line_ended; at++) {
		line_ended = ends_line(d, at);
		if (is_end_of_file(d, at))
			continue;
		if (size == to->left)
			break;
		bytes[size++] = input_at(d, at);
	}
	ssize_t moved = iter_put(to, bytes, size);
	if (moved >= 0)
		d->read_at = (size_t)moved == size ? at : d->read_at + moved;
	take_waiting_keys(d);
	return moved;
}

void discipline_flush_input(struct discipline *d)
{
	byte_queue_clear(&d->keys);
	clear_input(d);
}

static bool has_usual_flow_control(const struct discipline *d)
{
	return (d->settings.c_iflag & IXON) && is_key(d, CONTROL('S'), VSTOP) && is_key(d, CONTROL('Q'), VSTART);
}

/* Input that is waiting becomes plain bytes, or else one finished line. */
static void change_mode(struct discipline *d)
{
	memset(d->line_ends, 0, sizeof d->line_ends);
	d->line_start = d->write_at;
	d->quotes_next = d->shows_erasure = false;
	if (discipline_is_canonical(d) && d->write_at > d->read_at)
		store(d, input_at(d, --d->write_at), true);
}

void discipline_configure(struct discipline *d, const struct termios2 *settings)
{
	bool was_canonical = discipline_is_canonical(d), had_flow_control = has_usual_flow_control(d);
	if ((d->settings.c_lflag | settings->c_lflag) & EXTPROC)
		d->news |= TIOCPKT_IOCTL;
	d->settings = *settings;
	if (had_flow_control != has_usual_flow_control(d))
		d->news = (d->news & ~(TIOCPKT_DOSTOP | TIOCPKT_NOSTOP)) |
			  (had_flow_control ? TIOCPKT_NOSTOP : TIOCPKT_DOSTOP);
	if (was_canonical != discipline_is_canonical(d))
		change_mode(d);
	if (!(settings->c_iflag & IXON))
		output_start(d);
	take_waiting_keys(d);
}

/*
 * discipline: what a terminal does to the bytes that pass through it: line editing, echo, signal and flow-control
 * keys, and the processing of output. It knows of no task and no file.
 *
 * Trust:    any bytes and any settings may arrive.
 * Memory:   both directions are bounded and charged. A line holds 4095 bytes, as on Linux; more are dropped.
 * Sleeping: never. The user waits, and wakes others after each call that may change readiness.
 */
#pragma once
#include <asm/termbits.h>
#include <sys/ioctl.h>

#include "runtime/byte_queue.h"

#define DISCIPLINE_INPUT_BYTES 4096
/* Past this many waiting bytes, a direction takes no more. */
#define DISCIPLINE_BACKLOG_BYTES 32768

struct discipline {
	struct termios2 settings;
	/* A signal key was typed. */
	void (*signal)(struct discipline *d, int signal);
	uint8_t news; /* TIOCPKT_* bits, until the user clears them */

	struct byte_queue keys; /* typed, but the input has no room yet */
	uint8_t input[DISCIPLINE_INPUT_BYTES];
	uint64_t line_ends[DISCIPLINE_INPUT_BYTES / 64];
	size_t read_at, line_start, write_at; /* these only grow; the line being edited is the last part */
	bool quotes_next;		      /* after VLNEXT */
	bool shows_erasure;		      /* between ECHOPRT's slashes */

	struct byte_queue output; /* processed, for the screen */
	size_t withheld;	  /* the echo at its end that came while it was stopped */
	unsigned column, line_column;
	bool stopped, stopped_by_call; /* by either cause; by tcflow, which no key undoes */
};

/* Readies a zeroed discipline with Linux's default settings. */
void discipline_init(struct discipline *d, void (*signal)(struct discipline *d, int signal));
void discipline_destroy(struct discipline *d);
void discipline_configure(struct discipline *d, const struct termios2 *settings);

static inline bool discipline_is_canonical(const struct discipline *d)
{
	return (d->settings.c_lflag & (ICANON | EXTPROC)) == ICANON;
}

/* The keyboard's side. The moves return the count, 0 if there is no room or nothing to show, -EFAULT or -ENOMEM. */
bool discipline_takes_keys(const struct discipline *d);
MUST_CHECK ssize_t discipline_type(struct discipline *d, struct iter *keys);
size_t discipline_showable(const struct discipline *d);
MUST_CHECK ssize_t discipline_show(struct discipline *d, struct iter *screen);

/* The program's side. Whether a line, or at least `least` bytes outside canonical mode, can be read. */
bool discipline_has_input(const struct discipline *d, size_t least);
/* What FIONREAD answers. */
size_t discipline_input_size(const struct discipline *d);
/* Moves at most one line in canonical mode, where 0 is the end-of-file key. Returns the count or -EFAULT. */
MUST_CHECK ssize_t discipline_read(struct discipline *d, struct iter *to);
bool discipline_takes_output(const struct discipline *d);
/* Takes some of the bytes. Returns as the keyboard's moves do. */
MUST_CHECK ssize_t discipline_write(struct discipline *d, struct iter *from);

void discipline_flush_input(struct discipline *d);
void discipline_flush_output(struct discipline *d);
/* tcflow's TCOOFF, TCOON, TCIOFF and TCION. Returns 0, -EINVAL or -ENOMEM. */
MUST_CHECK int discipline_flow(struct discipline *d, unsigned long action);

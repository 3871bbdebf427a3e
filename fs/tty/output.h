/* output: the half of the line discipline that faces the screen, as the other half uses it. Sleeping: never. */
#pragma once
#include "fs/tty/discipline.h"

static inline bool is_control(uint8_t byte)
{
	return byte < ' ' || byte == 0x7f;
}

/* Whether a byte is the second or a later one of a character. */
static inline bool is_continuation(const struct discipline *d, uint8_t byte)
{
	return (d->settings.c_iflag & IUTF8) && (byte & 0xc0) == 0x80;
}

/* Echo is dropped when the screen is far behind. */
void echo_bytes(struct discipline *d, const char *bytes, size_t size);
/* Shows a control character as ^X if ECHOCTL asks for that. */
void echo_key(struct discipline *d, uint8_t key);

void output_stop(struct discipline *d);
/* Does nothing after tcflow stopped it. */
void output_start(struct discipline *d);

/* output: the half of the line discipline that faces the screen, as the other half uses it. Sleeping: never. */
#pragma once
#include "sentry/tty/discipline.h"

static inline bool is_control(uint8_t byte)
{
	return byte < ' ' || byte == 0x7f;
}

#define LOWER_CASE_BIT 0x20

/* In Latin-1, as Linux has it. */
static inline bool is_letter(uint8_t byte)
{
	uint8_t lower = byte | LOWER_CASE_BIT;
	return (lower >= 'a' && lower <= 'z') || (lower >= 0xe0 && lower != 0xf7);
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

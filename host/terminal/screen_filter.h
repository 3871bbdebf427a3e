/*
 * screen_filter: lets through only that output of a guest which draws on a terminal's screen or sets its input modes.
 *
 * It works from a list of what is allowed, so a sequence that it does not know is dropped. Characters and sequences
 * are held back until they are whole, and passed on in one plain form. The terminal's own parser is thus at rest after
 * each piece of output, and cannot be brought to read the bytes differently.
 *
 * Trust: the output is hostile, and may be split anywhere.
 */
#pragma once
#include "host/terminal/screen_modes.h"

#define MAX_SEQUENCE_BYTES 128
/* The most that this much output can turn into. */
#define SCREEN_FILTER_ROOM(size) (3 * (size) + MAX_SEQUENCE_BYTES + 8)

/* Set the first and zero the rest. */
struct screen_filter {
	bool is_eight_bit;	   /* the terminal shows ISO 8859 rather than UTF-8 */
	struct screen_modes modes; /* as what was let through has left them */
	enum { IN_TEXT, IN_CHARACTER, IN_ESCAPE, IN_CSI, IN_OSC, IN_OSC_END, IN_STRING } state;
	size_t size; /* of what is held; MAX_SEQUENCE_BYTES once it is bound to be dropped */
	char held[MAX_SEQUENCE_BYTES + 1];
};

/* As the locale's name in the environment says. */
bool screen_is_eight_bit(void);
/* Fills `shown`, which has SCREEN_FILTER_ROOM(size) bytes, and returns how much of it. */
size_t screen_filter_apply(struct screen_filter *filter, const char *output, size_t size, char *shown);

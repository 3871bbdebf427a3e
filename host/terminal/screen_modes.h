/*
 * screen_modes: follows the escape sequences by which a program changes a terminal's modes, so that those it leaves
 * behind can be undone: the alternate screen, a hidden cursor, mouse reports, other encodings of keys.
 *
 * Trust: the output is hostile, and only chooses among fixed sequences. Undoing suits a signal handler.
 */
#pragma once
#include "kernel/types.h"

#define SCREEN_UNDO_BYTES 256

/* A zeroed one stands for a terminal as a shell leaves it. */
struct screen_modes {
	uint32_t changed;
};

/* For screen_filter: text is what stood between the escape and the final byte. */
void screen_modes_follow(struct screen_modes *modes, char *text, char final);
bool screen_is_alternate(const struct screen_modes *modes);
/* Fills undo with what puts the modes back, and returns its size. */
size_t screen_modes_undo(const struct screen_modes *modes, char undo[SCREEN_UNDO_BYTES]);

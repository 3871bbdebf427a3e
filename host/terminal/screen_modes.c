#include "host/terminal/screen_modes.h"

#include <stdlib.h>
#include <string.h>

#include "lib/util.h"

#define USUALLY_OFF(number) number, 'h', "\033[?" #number "l"
#define USUALLY_ON(number) number, 'l', "\033[?" #number "h"

enum { KEYPAD, MODIFIED_KEYS, PALETTE, FIRST_ALTERNATE_SCREEN, ALTERNATE_SCREENS = 3 };

static const struct {
	unsigned number; /* as a DEC private mode, or 0 */
	char changed_by;
	const char *undo;
} known[] = {
	[KEYPAD] = {.undo = "\033>"},
	[MODIFIED_KEYS] = {.undo = "\033[>4;m"},
	[PALETTE] = {.undo = "\033]104\a"},
	[FIRST_ALTERNATE_SCREEN] = {USUALLY_OFF(47)},
	{USUALLY_OFF(1047)},
	{USUALLY_OFF(1049)},
	{USUALLY_OFF(1)},  /* application cursor keys */
	{USUALLY_OFF(5)},  /* reverse video */
	{USUALLY_OFF(66)}, /* application keypad */
	{USUALLY_OFF(69)}, /* side margins */
	{USUALLY_ON(7)},   /* wrapping */
	{USUALLY_ON(25)},  /* the cursor */
	/* Reports of the mouse and the focus. */
	{USUALLY_OFF(9)},
	{USUALLY_OFF(1000)},
	{USUALLY_OFF(1002)},
	{USUALLY_OFF(1003)},
	{USUALLY_OFF(1004)},
	{USUALLY_OFF(1005)},
	{USUALLY_OFF(1006)},
	{USUALLY_OFF(1015)},
	{USUALLY_OFF(1016)},
	{USUALLY_OFF(2004)}, /* bracketed paste */
	{USUALLY_OFF(2026)}, /* held-back drawing */
};

static void note(struct screen_modes *modes, size_t index, bool is_changed)
{
	modes->changed = (modes->changed & ~(1U << index)) | (uint32_t)is_changed << index;
}

static void follow_private_modes(struct screen_modes *modes, char *numbers, char final)
{
	do {
		unsigned long number = strtoul(numbers, &numbers, 10);
		for (size_t i = FIRST_ALTERNATE_SCREEN; i < ARRAY_SIZE(known); i++)
			if (known[i].number == number)
				note(modes, i, final == known[i].changed_by);
	} while (*numbers++ == ';');
}

void screen_modes_follow(struct screen_modes *modes, char *text, char final)
{
	if (!*text && final == 'c')
		modes->changed = 0;
	else if (!*text && (final == '=' || final == '>'))
		note(modes, KEYPAD, final == '=');
	else if (!strncmp(text, "[?", 2) && (final == 'h' || final == 'l'))
		follow_private_modes(modes, text + 2, final);
	else if (!strncmp(text, "[>4", 3) && final == 'm')
		note(modes, MODIFIED_KEYS, text[3] == ';' && text[4] > '0');
	else if (!strncmp(text, "]4;", 3) || !strcmp(text, "]104"))
		note(modes, PALETTE, text[1] == '4');
}

bool screen_is_alternate(const struct screen_modes *modes)
{
	return modes->changed >> FIRST_ALTERNATE_SCREEN & ((1U << ALTERNATE_SCREENS) - 1);
}

size_t screen_modes_undo(const struct screen_modes *modes, char undo[SCREEN_UNDO_BYTES])
{
	char *end = undo;
	for (size_t i = 0; i < ARRAY_SIZE(known); i++)
		if (modes->changed >> i & 1)
			end = stpcpy(end, known[i].undo);
	return end - undo;
}

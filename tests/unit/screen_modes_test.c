#include "host/screen_modes.h"

#include <stdlib.h>

#include "tests/harness.h"

/* Byte by byte, since output may be split anywhere. */
static const char *undo_after(const char *output)
{
	static char undo[SCREEN_UNDO_BYTES];
	struct screen_modes modes = {0};
	for (; *output; output++)
		screen_modes_follow(&modes, output, 1);
	undo[screen_modes_undo(&modes, undo)] = '\0';
	return undo;
}

TEST(screen_modes_left_behind_are_undone)
{
	EXPECT_STREQ(undo_after("\033[?1049h\033[?25l"), "\033[?1049l\033[?25h");
	EXPECT_STREQ(undo_after("\033[?1006;1000h\033=\033[>4;2m"), "\033>\033[>4;m\033[?1000l\033[?1006l");
	EXPECT_STREQ(undo_after("\033[?10\033[?25l"), "\033[?25h");
}

TEST(screen_modes_that_are_usual_need_nothing)
{
	EXPECT_STREQ(undo_after("\033[?1049h\033=\033[>4;2m\033[>4;m\033>\033[?1049l"), "");
	EXPECT_STREQ(undo_after("\033[?25l\033c"), "");
	EXPECT_STREQ(undo_after("[?25l \033[25l \033[1;31m \033[?h \033[?12345h \033[?25$p"), "");
}

TEST(screen_modes_survive_any_output)
{
	static const char *const pieces[] = {"\033", "\033[?",	    "[", ";", "1",   "0",
					     "25",   "99999999999", "h", "l", "\xff"};
	struct screen_modes modes = {0};
	char undo[SCREEN_UNDO_BYTES];
	srandom(1);
	for (int i = 0; i < 100000; i++) {
		const char *piece = pieces[random() % (sizeof pieces / sizeof *pieces)];
		screen_modes_follow(&modes, piece, strlen(piece));
	}
	modes.changed = UINT32_MAX;
	EXPECT(screen_modes_undo(&modes, undo) < sizeof undo);
}

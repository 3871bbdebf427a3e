#include "host/terminal/screen_filter.h"
#include "tests/support/harness.h"

/* Byte by byte, since output may be split anywhere. */
static const char *undo_after(const char *output)
{
	static char undo[SCREEN_UNDO_BYTES];
	char shown[SCREEN_FILTER_ROOM(1)];
	struct screen_filter filter = {0};
	for (; *output; output++)
		screen_filter_apply(&filter, output, 1, shown);
	undo[screen_modes_undo(&filter.modes, undo)] = '\0';
	return undo;
}

TEST(screen_modes_left_behind_are_undone)
{
	EXPECT_STREQ(undo_after("\033[?1049h\033[?25l"), "\033[?1049l\033[?25h");
	EXPECT_STREQ(undo_after("\033[?1006;1000h\033=\033[>4;2m"), "\033>\033[>4;m\033[?1000l\033[?1006l");
	EXPECT_STREQ(undo_after("\033[?10\033[?25l"), "\033[?25h");
	EXPECT_STREQ(undo_after("\033]4;1;rgb:00/00/00\a"), "\033]104\a");
}

TEST(screen_modes_that_are_usual_need_nothing)
{
	EXPECT_STREQ(undo_after("\033[?1049h\033=\033[>4;2m\033[>4;m\033>\033[?1049l"), "");
	EXPECT_STREQ(undo_after("\033[?25l\033c"), "");
	EXPECT_STREQ(undo_after("[?25l \033[25l \033[1;31m \033[?h \033[?12345h \033[?25$p"), "");
}

TEST(screen_modes_can_all_be_undone_at_once)
{
	char undo[SCREEN_UNDO_BYTES];
	EXPECT(screen_modes_undo(&(struct screen_modes){UINT32_MAX}, undo) < sizeof undo);
}

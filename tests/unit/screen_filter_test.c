#include "host/terminal/screen_filter.h"

#include <locale.h>
#include <regex.h>
#include <stdlib.h>
#include <wchar.h>

#include "lib/text.h"
#include "lib/util.h"
#include "tests/support/harness.h"

#define BAD "\xef\xbf\xbd"

/* Each piece gets a buffer of just the promised size. */
static void filter_in_pieces(const char *output, size_t size, size_t step, struct text *all)
{
	struct screen_filter filter = {0};
	text_append(all, "", 0);
	for (size_t at = 0, part; at < size; at += part) {
		part = MIN(step, size - at);
		char *shown = malloc(SCREEN_FILTER_ROOM(part));
		text_append(all, shown, screen_filter_apply(&filter, output + at, part, shown));
		free(shown);
	}
}

static void expect_shown(const char *output, const char *expected)
{
	for (size_t step = 1; step <= strlen(output); step++) {
		AUTO_TEXT struct text shown = {0};
		filter_in_pieces(output, strlen(output), step, &shown);
		EXPECT_STREQ(shown.bytes ?: "", expected);
	}
}

TEST(screen_filter_keeps_what_draws)
{
	const char *const kept[] = {
		"plain\t\b\a\r\n \xc3\x9d \xe2\x80\x9d \xf0\x9f\x98\x80",
		"\033[m\033[1;38;2;1;2;3m\033[4:3m\033[H\033[2J\033[3J\033[5;9r\033[2 "
		"q\033[!p\033M\0337\033(0\016q\017\033(B",
		"\033[?1049h\033[?1006;1000h\033[?2004l\033[4h\033=\033[>4;2m\033[>4;m",
		"\033[6n\033[c\033[>c\033[18t\033]11;?\a\033]10;?\033\\\033]4;9;rgb:FF/00/0a\033\\\033]104\a",
	};
	for (size_t i = 0; i < ARRAY_SIZE(kept); i++)
		expect_shown(kept[i], kept[i]);
	expect_shown("\033[?3;4l\033[?25;38;1h", "\033[?4l\033[?25;1h");
	expect_shown("\033[1\r\1m", "\r\033[1m");
}

TEST(screen_filter_drops_what_acts_beyond_the_screen)
{
	const char *const dropped[] = {
		"\033]52;c;QQ==\a",
		"\033]52;c;?\033\\",
		"\033]052;c;?\a",
		"\033]0;title\a",
		"\033ktitle\033\\",
		"\033]9;note\a",
		"\033]777;notify;a;b\a",
		"\033]1337;File=:QQ==\a",
		"\033]8;;file:///x\033\\",
		"\033]50;?\a",
		"\033]4;1;?\a",
		"\033]4;1;rgb:0/0/0;2;?\a",
		"\033]11;#123456\a",
		"\033]11;?;?\a",
		"\033[21t",
		"\033[18;21t",
		"\033[3;0;0t",
		"\033[8;1;1t",
		"\033[5i",
		"\033[?5i",
		"\033[2h",
		"\033[?2l",
		"\033[?1234$p",
		"\033[1;1;1;1;1;1*y",
		"\033[>q",
		"\033[12;1]",
		"\033P$qm\033\\",
		"\033P+q41\033\\",
		"\033Ptmux;\033\033]52;c;QQ==\a\033\\",
		"\033_Ga=q\033\\",
		"\033^x\033\\",
		"\033Xx\033\\",
		"\033%@",
		"\033 G",
		"\033Z",
		"\005",
		"\030",
		"\033]52\030",
		"\033\1]52;c;QQ==\a",
	};
	for (size_t i = 0; i < ARRAY_SIZE(dropped); i++) {
		AUTO_TEXT struct text output = {0};
		text_printf(&output, "<%s>", dropped[i]);
		expect_shown(output.bytes, "<>");
	}
	expect_shown("\x9d"
		     "52\x9c \xc2\x9b"
		     "21t \xe0\x82\x9b",
		     BAD "52" BAD " " BAD BAD "21t " BAD BAD BAD);
	expect_shown("\033]never closed\nnext line", "\nnext line");
}

TEST(screen_filter_drops_a_sequence_that_is_too_long)
{
	AUTO_TEXT struct text output = {0};
	text_printf(&output, "\033[%0300dm\033]4;1;rgb:%0300d\aend", 1, 1);
	expect_shown(output.bytes, "end");
}

TEST(screen_filter_knows_c1_in_an_eight_bit_locale)
{
	char shown[SCREEN_FILTER_ROOM(4)] = "";
	setenv("LC_ALL", "de_DE.ISO-8859-1", true);
	screen_filter_apply(&(struct screen_filter){screen_is_eight_bit()}, "\xe4\xc3\x9dx", 4, shown);
	EXPECT_STREQ(shown, "\xe4\xc3?x");
}

/* The grammar of safe output is stated here a second time, as a pattern, and glibc judges the UTF-8. */
TEST(screen_filter_gives_only_safe_output_however_it_is_split)
{
	static const char *const pieces[] = {
		"\033", "\033", "\033[", "\033[", "\033[?", "\033]", "\033P", "\033\\", "\a",	"\n",
		"[",	"]",	";",	 "?",	  ">",	    "$",     " ",     "4",	"6",	"11",
		"18",	"21",	"52",	 "25",	  "rgb:",   "h",     "m",     "n",	"t",	"c",
		"p",	"i",	"(",	 "\xc2",  "\xe0",   "\xf0",  "\x9b",  "\x9d",	"\xa0", "\030",
	};
	regex_t safe;
	ASSERT_EQ(regcomp(&safe,
			  "^([^\001-\006\020-\037\177]|\033([6-9=>DEHMcg]|[()*+][0AB]|#[34568]|"
			  "\\[([0-9;:]*([@A-MPSTXZ`abd-hlmrsu]| [@Aq]|\\$[rtvxz]|!p)|\\?[0-9;:]*[JKhl]|>4;?[012]?m|"
			  ">?0?c|[56]n|\\?6n|1[468]t)|](1[01];\\?|104|4;[0-9]+;rgb:[0-9a-fA-F/]*)(\a|\033\\\\)))*$",
			  REG_EXTENDED | REG_NOSUB),
		  0);
	locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL);
	ASSERT(utf8);
	unsigned seed = 1;
	for (int round = 0; round < 20000; round++) {
		AUTO_TEXT struct text output = {0}, whole = {0}, split = {0}, again = {0};
		for (int i = 0; i < 24; i++)
			if (rand_r(&seed) % 8)
				text_printf(&output, "%s", pieces[rand_r(&seed) % ARRAY_SIZE(pieces)]);
			else
				text_append(&output, &(char){(char)rand_r(&seed)}, 1);
		filter_in_pieces(output.bytes, output.size, output.size, &whole);
		filter_in_pieces(output.bytes, output.size, 1 + round % 5, &split);
		filter_in_pieces(whole.bytes, whole.size, 7, &again);
		const char *shown = whole.bytes ?: "";
		ASSERT(strlen(shown) == whole.size && !strcmp(shown, split.bytes ?: "") &&
		       !strcmp(shown, again.bytes ?: ""));
		ASSERT_EQ(regexec(&safe, shown, 0, NULL, 0), 0);
		wchar_t wide[1024];
		uselocale(utf8);
		size_t count = mbstowcs(wide, shown, ARRAY_SIZE(wide));
		uselocale(LC_GLOBAL_LOCALE);
		ASSERT(count < ARRAY_SIZE(wide));
		while (count--)
			ASSERT(wide[count] < 0x80 || wide[count] >= 0xa0);
	}
	freelocale(utf8);
	regfree(&safe);
}

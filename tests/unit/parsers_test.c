/* The parsers in lib/ that both the sentry and the host use. */
#include "lib/passwd.h"
#include "lib/utf8.h"
#include "tests/support/harness.h"

static size_t valid_length(const char *text)
{
	return utf8_valid_length(text, strlen(text));
}

static bool find(char *file, const char *word, struct passwd_row *row)
{
	return passwd_find(&(struct text){file, strlen(file)}, cursor_over(word, strlen(word)), row);
}

TEST(utf8_ends_before_what_is_malformed)
{
	EXPECT_EQ(valid_length("a\xc2\x80\xe0\xa0\x80\xf4\x8f\xbf\xbf"), 10);
	static const char *const malformed[] = {
		"a\x80",     "a\xc1\xbf", "a\xe0\x9f\xbf", "a\xed\xa0\x80", "a\xf4\x90\x80\x80",
		"a\xe2\x82", "a\xc3z",	  "a\xff",
	};
	for (size_t i = 0; i < sizeof malformed / sizeof malformed[0]; i++)
		EXPECT_EQ(valid_length(malformed[i]), 1);
	EXPECT_EQ(utf8_unfinished("a\xe2\x82", 3), 2);
	EXPECT_EQ(utf8_unfinished("\xe2\x82\xac", 3), 0);
}

TEST(passwd_passes_over_bad_lines_and_takes_any_line_end)
{
	char *users = "# note\r\nann:x:7x:1\r\nbig:x:4294967295:1\n\nann:x:7:8::/home/ann\r\nbob:x:9";
	struct passwd_row ann, bob, row;
	ASSERT(find(users, "ann", &ann) && find(users, "9", &bob));
	EXPECT_EQ(ann.id, 7);
	EXPECT_EQ(passwd_primary_group(&ann), 8);
	EXPECT_EQ(ann.columns[PASSWD_HOME].left, strlen("/home/ann"));
	EXPECT_EQ(passwd_primary_group(&bob), 9);
	EXPECT(!find(users, "big", &row) && !find(users, "", &row));
	EXPECT(find(users, "12", &row) && row.id == 12 && !row.columns[PASSWD_NAME].left);
	ASSERT(find("staff:x:50:bobby,ann\r\n", "staff", &row));
	EXPECT(passwd_is_member(&ann, &row) && !passwd_is_member(&bob, &row));
}

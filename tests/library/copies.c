/* What a caller hears of a copy. */
#include <sys/stat.h>
#include <unistd.h>

#include "tests/library/support.h"

struct heard {
	unsigned left_out, notes, failures;
};

static void hear_left_out(const char *path, void *argument)
{
	EXPECT_STREQ(path, "got/fifo");
	((struct heard *)argument)->left_out++;
}

static void hear_not_copied(int code, const char *message, void *argument)
{
	struct heard *heard = argument;
	EXPECT(code ? code == EACCES && strstr(message, "got/private") : !!strstr(message, "got/fifo"));
	++*(code ? &heard->failures : &heard->notes);
}

TEST(copies_tell_of_each_file_that_is_not_copied)
{
	struct glovebox *sandbox = new_sandbox(NO_OPTIONS);
	shell(sandbox, "mkdir d; cd d; mkfifo fifo; touch private1 private2 public; chmod 600 private*");
	struct heard heard = {0};
	struct glovebox_copy copy = {sizeof copy, "got", "d", "nobody"};
	copy.left_out = hear_left_out;
	copy.not_copied = hear_not_copied;
	copy.argument = &heard;
	EXPECT_EQ(glovebox_get(sandbox, &copy, &error), -EACCES);
	EXPECT(heard.left_out == 1 && heard.notes == 1 && heard.failures == 2 && access("got/public", F_OK) == 0);
	glovebox_close(sandbox);
}

TEST(copies_stop_at_the_callers_limit_which_holes_do_not_count_against)
{
	struct glovebox *sandbox = new_sandbox(NO_OPTIONS);
	shell(sandbox, "truncate -s 1G sparse; yes | head -c 1M >dense");
	struct glovebox_copy copy = {sizeof copy, ".", "sparse", .max_bytes = 100000};
	EXPECT_EQ(glovebox_get(sandbox, &copy, &error), 0);
	copy.guest_path = "dense";
	EXPECT_EQ(glovebox_get(sandbox, &copy, &error), -EFBIG);
	EXPECT_ERRNO(access("dense", F_OK), ENOENT);
	glovebox_close(sandbox);
}

/* Looks users and groups up in an image's /etc/passwd and /etc/group. */
#include <stdio.h>

#include "host/base/users.h"
#include "host/image/image.h"
#include "lib/passwd.h"

#define UNLISTED_HOME "/work"

enum { MAX_FILE_BYTES = 16 << 20 };

/* A number need not be listed, nor need root. */
static bool find_account(const struct text *file, const char *word, size_t length, struct passwd_row *row)
{
	if (passwd_find(file, cursor_over(word, length), row))
		return true;
	*row = (struct passwd_row){0};
	return length == strlen("root") && memcmp(word, "root", length) == 0;
}

bool image_resolve_user(struct image *image, const char *words, struct guest_user *user, struct problem *problem)
{
	AUTO_TEXT struct text passwd = {0}, groups = {0};
	const char *group = strchrnul(words, ':');
	image_read_file(image, "/etc/passwd", MAX_FILE_BYTES, &passwd);
	struct passwd_row row;
	if (!find_account(&passwd, words, group - words, &row))
		return problem_set(
			problem, "the image %s has no user '%.*s'; give --user a number, or a name in its /etc/passwd",
			image->name, (int)(group - words), words);
	struct cursor home = row.columns[PASSWD_HOME];
	if (home.left && home.at[0] == '/')
		snprintf(image->home, sizeof image->home, "%.*s", (int)home.left, home.at);
	else
		snprintf(image->home, sizeof image->home, "%s", row.id ? UNLISTED_HOME : GUEST_ROOT.home);
	*user = (struct guest_user){.uid = row.id, .gid = passwd_primary_group(&row), .home = image->home};
	if (!*group++)
		return true;
	image_read_file(image, "/etc/group", MAX_FILE_BYTES, &groups);
	if (!find_account(&groups, group, strlen(group), &row))
		return problem_set(problem,
				   "the image %s has no group '%s'; give --user a number, or a name in its /etc/group",
				   image->name, group);
	user->gid = row.id;
	return true;
}

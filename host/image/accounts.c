/* Looks users and groups up in an image's /etc/passwd and /etc/group. */
#include <stdio.h>
#include <stdlib.h>

#include "host/base/users.h"
#include "host/image/image.h"

#define UNLISTED_HOME "/work"

enum { MAX_FILE_BYTES = 16 << 20, NAME_FIELD = 0, ID_FIELD = 2, GROUP_FIELD = 3, HOME_FIELD = 5, FIELDS = 7 };

struct account {
	const char *fields[FIELDS]; /* NULL unless it is listed */
	uint32_t id;
};

static bool parse_id(const char *word, uint32_t *id)
{
	unsigned long long number = strtoull(word, NULL, 10);
	*id = number;
	return *word && !word[strspn(word, "0123456789")] && number < UINT32_MAX;
}

/* Cuts the file into fields as it goes. A number need not be listed, nor need root. */
static bool find_account(struct text *file, const char *word, struct account *account)
{
	uint32_t wanted;
	bool is_number = parse_id(word, &wanted);
	for (char *rest = file->bytes, *line; (line = strsep(&rest, "\r\n"));) {
		for (size_t i = 0; i < FIELDS; i++)
			account->fields[i] = strsep(&line, ":") ?: "";
		if (parse_id(account->fields[ID_FIELD], &account->id) &&
		    (is_number ? account->id == wanted : *word && strcmp(account->fields[NAME_FIELD], word) == 0))
			return true;
	}
	*account = (struct account){.id = is_number ? wanted : 0};
	return is_number || strcmp(word, "root") == 0;
}

bool image_resolve_user(struct image *image, const char *words, struct guest_user *user, struct problem *problem)
{
	AUTO_TEXT struct text name = {0}, passwd = {0}, groups = {0};
	const char *group = strchrnul(words, ':');
	text_printf(&name, "%.*s", (int)(group - words), words);
	image_read_file(image, "/etc/passwd", MAX_FILE_BYTES, &passwd);
	struct account account;
	if (!name.size || !find_account(&passwd, name.bytes, &account))
		return problem_set(problem,
				   "the image %s has no user '%s'; give --user a number, or a name in its /etc/passwd",
				   image->name, name.size ? name.bytes : "");
	const char *home = account.fields[HOME_FIELD];
	if (!home || home[0] != '/')
		home = account.id ? UNLISTED_HOME : GUEST_ROOT.home;
	snprintf(image->home, sizeof image->home, "%s", home);
	*user = (struct guest_user){.uid = account.id, .home = image->home};
	if (!account.fields[GROUP_FIELD] || !parse_id(account.fields[GROUP_FIELD], &user->gid))
		user->gid = user->uid;
	if (!*group++)
		return true;
	image_read_file(image, "/etc/group", MAX_FILE_BYTES, &groups);
	if (!find_account(&groups, group, &account))
		return problem_set(problem,
				   "the image %s has no group '%s'; give --user a number, or a name in its /etc/group",
				   image->name, group);
	user->gid = account.id;
	return true;
}

#include "sentry/control/accounts.h"

#include <stdio.h>

#include "fs/vfs/vfs.h"
#include "lib/passwd.h"
#include "sentry/exec/spawn.h"

#define MAX_FILE_BYTES (1 << 20)
#define MAX_GROUPS 256
#define UNLISTED_HOME "/work"

static void load(const char *name, struct text *contents)
{
	AUTO_PATH struct path path = {0};
	AUTO_FILE struct file *file = NULL;
	if (vfs_lookup(NULL, name, LOOKUP_FOLLOW, &path) < 0 || !S_ISREG(path_inode(&path)->mode) ||
	    vfs_open_path(&path, O_RDONLY | O_NONBLOCK, &file) < 0)
		return;
	char block[4096];
	for (ssize_t size; !contents->failed && contents->size <= MAX_FILE_BYTES &&
			   (size = file_read_at(file, block, sizeof block, (int64_t)contents->size)) > 0;)
		text_append(contents, block, size);
	if (contents->failed || contents->size > MAX_FILE_BYTES)
		text_free(contents);
}

void accounts_load(struct accounts *accounts)
{
	load("/etc/passwd", &accounts->users);
	load("/etc/group", &accounts->groups);
}

void accounts_free(struct accounts *accounts)
{
	text_free(&accounts->users);
	text_free(&accounts->groups);
}

static void print_name(const struct passwd_row *row, char name[ACCOUNT_NAME_BYTES])
{
	if (row->columns[PASSWD_NAME].left)
		snprintf(name, ACCOUNT_NAME_BYTES, "%.*s", (int)row->columns[PASSWD_NAME].left,
			 row->columns[PASSWD_NAME].at);
	else
		snprintf(name, ACCOUNT_NAME_BYTES, "%u", row->id);
}

bool accounts_find(const struct accounts *accounts, const char *words, struct account *found)
{
	const char *colon = strchrnul(words, ':');
	struct passwd_row user, group;
	if (!passwd_find(&accounts->users, cursor_over(words, colon - words), &user))
		return false;
	print_name(&user, found->name);
	struct cursor home = user.columns[PASSWD_HOME];
	if (!home.left)
		home = cursor_over(UNLISTED_HOME, strlen(UNLISTED_HOME));
	snprintf(found->home, sizeof found->home, "%.*s", (int)home.left, home.at);
	found->uid = user.id;
	found->gid = passwd_primary_group(&user);
	if (!*colon)
		return true;
	if (!passwd_find(&accounts->groups, cursor_over(colon + 1, strlen(colon + 1)), &group))
		return false;
	found->gid = group.id;
	return true;
}

static void name_id(const struct text *table, uint32_t id, char name[ACCOUNT_NAME_BYTES])
{
	struct passwd_row row;
	passwd_find_id(table, id, &row);
	print_name(&row, name);
}

void accounts_name_user(const struct accounts *accounts, uint32_t uid, char name[ACCOUNT_NAME_BYTES])
{
	name_id(&accounts->users, uid, name);
}

void accounts_name_group(const struct accounts *accounts, uint32_t gid, char name[ACCOUNT_NAME_BYTES])
{
	name_id(&accounts->groups, gid, name);
}

struct cred *accounts_make_cred(const struct accounts *accounts, uint32_t uid, uint32_t gid)
{
	uint32_t groups[MAX_GROUPS] = {gid}, count = 1;
	struct passwd_row user, group;
	struct cursor file = cursor_over(accounts->groups.bytes, accounts->groups.size);
	if (passwd_find_id(&accounts->users, uid, &user))
		while (count < MAX_GROUPS && passwd_next_row(&file, &group))
			if (group.id != gid && passwd_is_member(&user, &group))
				groups[count++] = group.id;
	return cred_create(uid, gid, groups, count);
}

#include "sentry/control/accounts.h"

#include <stdio.h>

#include "fs/vfs/vfs.h"
#include "lib/cursor.h"
#include "sentry/task/spawn.h"

#define MAX_FILE_BYTES (1 << 20)
#define MAX_GROUPS 256
#define UNLISTED_HOME "/work"

/* The columns of both files. */
enum { NAME, ID = 2, PRIMARY_GROUP, MEMBERS = 3, HOME = 5, COLUMNS };

struct row {
	struct cursor columns[COLUMNS];
	uint32_t id;
};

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

/* Splits off what comes before the separator, and drops the separator. */
static struct cursor take_until(struct cursor *text, char separator)
{
	const uint8_t *end = text->left ? memchr(text->at, separator, text->left) : NULL;
	struct cursor part = cursor_take(text, end ? end - text->at : text->left);
	cursor_take(text, end != NULL);
	return part;
}

static bool parse_id(struct cursor digits, uint32_t *id)
{
	uint64_t value = 0;
	if (!digits.left)
		return false;
	while (digits.left) {
		unsigned digit = cursor_u8(&digits) - '0';
		value = value * 10 + digit;
		if (digit > 9 || value >= UINT32_MAX)
			return false;
	}
	*id = value;
	return true;
}

static bool same_text(struct cursor a, struct cursor b)
{
	return a.left && a.left == b.left && memcmp(a.at, b.at, a.left) == 0;
}

/* Passes over lines that are malformed. */
static bool next_row(struct cursor *file, struct row *row)
{
	while (file->left) {
		struct cursor line = take_until(file, '\n');
		for (int column = 0; column < COLUMNS; column++)
			row->columns[column] = take_until(&line, ':');
		if (row->columns[NAME].left && parse_id(row->columns[ID], &row->id))
			return true;
	}
	return false;
}

static bool find_id(const struct text *table, uint32_t id, struct row *row)
{
	for (struct cursor file = cursor_over(table->bytes, table->size); next_row(&file, row);)
		if (row->id == id)
			return true;
	return false;
}

/* A number that has no row gets an empty one. */
static bool find_word(const struct text *table, struct cursor word, struct row *row)
{
	uint32_t id;
	if (parse_id(word, &id)) {
		if (!find_id(table, id, row))
			*row = (struct row){.id = id};
		return true;
	}
	for (struct cursor file = cursor_over(table->bytes, table->size); next_row(&file, row);)
		if (same_text(row->columns[NAME], word))
			return true;
	return false;
}

static void print_name(const struct row *row, char name[ACCOUNT_NAME_BYTES])
{
	if (row->columns[NAME].left)
		snprintf(name, ACCOUNT_NAME_BYTES, "%.*s", (int)row->columns[NAME].left, row->columns[NAME].at);
	else
		snprintf(name, ACCOUNT_NAME_BYTES, "%u", row->id);
}

bool accounts_find(const struct accounts *accounts, const char *words, struct account *found)
{
	struct cursor rest = cursor_over(words, strlen(words));
	struct row user, group;
	if (!find_word(&accounts->users, take_until(&rest, ':'), &user))
		return false;
	print_name(&user, found->name);
	struct cursor home = user.columns[HOME];
	if (!home.left)
		home = cursor_over(UNLISTED_HOME, strlen(UNLISTED_HOME));
	snprintf(found->home, sizeof found->home, "%.*s", (int)home.left, home.at);
	found->uid = user.id;
	if (!parse_id(user.columns[PRIMARY_GROUP], &found->gid))
		found->gid = user.id;
	if (!strchr(words, ':'))
		return true;
	if (!find_word(&accounts->groups, rest, &group))
		return false;
	found->gid = group.id;
	return true;
}

static void name_id(const struct text *table, uint32_t id, char name[ACCOUNT_NAME_BYTES])
{
	struct row row;
	print_name(find_id(table, id, &row) ? &row : &(struct row){.id = id}, name);
}

void accounts_name_user(const struct accounts *accounts, uint32_t uid, char name[ACCOUNT_NAME_BYTES])
{
	name_id(&accounts->users, uid, name);
}

void accounts_name_group(const struct accounts *accounts, uint32_t gid, char name[ACCOUNT_NAME_BYTES])
{
	name_id(&accounts->groups, gid, name);
}

static bool lists_member(const struct row *group, struct cursor name)
{
	for (struct cursor members = group->columns[MEMBERS]; members.left;)
		if (same_text(take_until(&members, ','), name))
			return true;
	return false;
}

struct cred *accounts_make_cred(const struct accounts *accounts, uint32_t uid, uint32_t gid)
{
	uint32_t groups[MAX_GROUPS] = {gid}, count = 1;
	struct row user, group;
	struct cursor file = cursor_over(accounts->groups.bytes, accounts->groups.size);
	if (find_id(&accounts->users, uid, &user))
		while (count < MAX_GROUPS && next_row(&file, &group))
			if (group.id != gid && lists_member(&group, user.columns[NAME]))
				groups[count++] = group.id;
	return cred_create(uid, gid, groups, count);
}

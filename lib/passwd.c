#include "lib/passwd.h"

/* Splits off what comes before the separator, and drops the separator. */
static struct cursor take_until(struct cursor *text, char separator)
{
	const uint8_t *end = text->left ? memchr(text->at, separator, text->left) : NULL;
	struct cursor part = cursor_take(text, end ? end - text->at : text->left);
	cursor_take(text, end != NULL);
	return part;
}

static bool same_text(struct cursor a, struct cursor b)
{
	return a.left && a.left == b.left && memcmp(a.at, b.at, a.left) == 0;
}

bool passwd_parse_id(struct cursor digits, uint32_t *id)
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

bool passwd_next_row(struct cursor *file, struct passwd_row *row)
{
	while (file->left) {
		size_t length = 0;
		while (length < file->left && file->at[length] != '\n' && file->at[length] != '\r')
			length++;
		struct cursor line = cursor_take(file, length);
		cursor_take(file, file->left > 0);
		for (int column = 0; column < PASSWD_COLUMNS; column++)
			row->columns[column] = take_until(&line, ':');
		if (row->columns[PASSWD_NAME].left && passwd_parse_id(row->columns[PASSWD_ID], &row->id))
			return true;
	}
	return false;
}

bool passwd_find_id(const struct text *file, uint32_t id, struct passwd_row *row)
{
	for (struct cursor rest = cursor_over(file->bytes, file->size); passwd_next_row(&rest, row);)
		if (row->id == id)
			return true;
	*row = (struct passwd_row){.id = id};
	return false;
}

bool passwd_find(const struct text *file, struct cursor word, struct passwd_row *row)
{
	uint32_t id;
	if (passwd_parse_id(word, &id)) {
		passwd_find_id(file, id, row);
		return true;
	}
	for (struct cursor rest = cursor_over(file->bytes, file->size); passwd_next_row(&rest, row);)
		if (same_text(row->columns[PASSWD_NAME], word))
			return true;
	return false;
}

uint32_t passwd_primary_group(const struct passwd_row *user)
{
	uint32_t gid;
	return passwd_parse_id(user->columns[PASSWD_GROUP], &gid) ? gid : user->id;
}

bool passwd_is_member(const struct passwd_row *user, const struct passwd_row *group)
{
	for (struct cursor members = group->columns[GROUP_MEMBERS]; members.left;)
		if (same_text(take_until(&members, ','), user->columns[PASSWD_NAME]))
			return true;
	return false;
}

/*
 * passwd: reads the text of /etc/passwd and /etc/group, whose rows begin alike.
 *
 * Trust:     the text may be anything. Lines without a name or a number are passed over.
 * Ownership: a row points into the text.
 */
#pragma once
#include "lib/cursor.h"
#include "lib/text.h"

enum { PASSWD_NAME, PASSWD_ID = 2, PASSWD_GROUP = 3, GROUP_MEMBERS = 3, PASSWD_HOME = 5, PASSWD_COLUMNS };

struct passwd_row {
	struct cursor columns[PASSWD_COLUMNS]; /* empty where the line has none */
	uint32_t id;
};

/* A user's or group's number: only digits, and below UINT32_MAX. */
bool passwd_parse_id(struct cursor digits, uint32_t *id);
bool passwd_next_row(struct cursor *file, struct passwd_row *row);
/* If it is not listed, the row has that number and empty columns. */
bool passwd_find_id(const struct text *file, uint32_t id, struct passwd_row *row);
/* By name or number. A number need not be listed. */
bool passwd_find(const struct text *file, struct cursor word, struct passwd_row *row);
/* A user who has none is in the group of their own number. */
uint32_t passwd_primary_group(const struct passwd_row *user);
bool passwd_is_member(const struct passwd_row *user, const struct passwd_row *group);

/*
 * accounts: the users and groups that the caller's /etc/passwd and /etc/group name at this moment.
 *
 * Trust:    the guest writes those files. One that is missing, too large or no plain file names nobody.
 * Sleeping: loading may.
 */
#pragma once
#include <limits.h>

#include "kernel/cred.h"
#include "lib/text.h"

#define ACCOUNT_NAME_BYTES 256

struct accounts {
	struct text users, groups;
};

struct account {
	uint32_t uid, gid;
	char name[ACCOUNT_NAME_BYTES], home[PATH_MAX];
};

void accounts_load(struct accounts *accounts);
void accounts_free(struct accounts *accounts);

/* Reads USER[:GROUP]. A number needs no entry. Returns false for an unknown name. */
MUST_CHECK bool accounts_find(const struct accounts *accounts, const char *words, struct account *found);
/* These give the number where there is no name. */
void accounts_name_user(const struct accounts *accounts, uint32_t uid, char name[ACCOUNT_NAME_BYTES]);
void accounts_name_group(const struct accounts *accounts, uint32_t gid, char name[ACCOUNT_NAME_BYTES]);
/* A cred that is also in the groups which list the user. NULL without memory. */
MUST_CHECK struct cred *accounts_make_cred(const struct accounts *accounts, uint32_t uid, uint32_t gid);

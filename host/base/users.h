/* users: the accounts of the default world. They are made up, and say nothing of the host's. */
#pragma once
#include "host/base/problem.h"
#include "host/base/sandbox_config.h"
#include "lib/text.h"

#define GUEST_ROOT ((struct guest_user){.home = "/root"})

/* Reads USER[:GROUP], each a name or a number. */
MUST_CHECK bool users_resolve(const char *words, struct guest_user *user, struct problem *problem);

/* These append /etc/passwd and /etc/group, with a line for the user if the usual accounts have none. */
void users_print_passwd(struct text *out, const struct guest_user *user);
void users_print_group(struct text *out, const struct guest_user *user);

/*
 * landlock: denies a process every host file but those it is granted, and TCP, where the kernel offers that.
 *
 * On a host without Landlock the ruleset is -1 and the calls succeed. They return false with errno set.
 */
#pragma once
#include "kernel/types.h"

enum landlock_grant { LANDLOCK_READ, LANDLOCK_WRITE, LANDLOCK_RUN };

bool landlock_is_offered(void);
MUST_CHECK bool landlock_begin(int *ruleset);
MUST_CHECK bool landlock_allow(int ruleset, int tree, bool is_folder, enum landlock_grant grant);
/* Needs no_new_privs, and a process with one thread. */
MUST_CHECK bool landlock_enforce(int ruleset);

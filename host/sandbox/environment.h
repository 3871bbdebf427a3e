/* environment: the guest's variables, as NAME=VALUE words. A later setting of a name replaces an earlier one. */
#pragma once
#include "host/base/words.h"
#include "lib/text.h"

/* NAME=VALUE, or a bare NAME, which copies the host's value if it has one. */
MUST_CHECK bool environment_set(struct words *environment, const char *setting, struct problem *problem);
/* Sets name unless it is set. */
MUST_CHECK bool environment_default(struct words *environment, const char *name, const char *value,
				    struct problem *problem);
/* Sets PATH, HOME, LANG and, unless terminal_type is NULL, TERM, where they are not set. */
MUST_CHECK bool environment_complete(struct words *environment, const char *home, const char *terminal_type,
				     struct problem *problem);
/* The host's TERM, or a common one. */
const char *environment_terminal_type(void);
/* Reads lines as .env files and shells write them. Nothing is expanded or run. Errors never show a value. */
MUST_CHECK bool environment_load(struct words *environment, const char *path, struct problem *problem);

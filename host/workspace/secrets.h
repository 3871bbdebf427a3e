/* secrets: values that are kept encrypted, each under the name of an environment variable. Threads: any. */
#pragma once
#include "host/base/problem.h"
#include "lib/text.h"

#define SECRETS_FOLDER "secrets"
#define MAX_SECRET_BYTES 65536

/* The value has no NUL. It replaces any earlier one. */
MUST_CHECK bool secret_set(const char *name, const char *value, size_t size, struct problem *problem);
/* Fills an empty text. The caller keeps the value out of what it prints: see host/base/mask.h. */
MUST_CHECK bool secret_get(const char *name, struct text *value, struct problem *problem);
MUST_CHECK bool secret_delete(const char *name, struct problem *problem);
/* Calls back for each name, in order. Needs no key. */
MUST_CHECK bool secrets_list(void (*each)(void *context, const char *name), void *context, struct problem *problem);
/* Says what is wrong with a name, without showing what follows a '='. */
MUST_CHECK bool secret_check_name(const char *name, struct problem *problem);

/* tenants: the API keys, each of which sees only its own sandboxes and volumes. They never change once loaded. */
#pragma once
#include "host/base/problem.h"

#define DEFAULT_TENANT "default"
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-"
#define MAX_TENANT_NAME 32

struct tenant {
	char name[MAX_TENANT_NAME + 1];
	unsigned char key_digest[32];
	size_t index; /* below tenant_count */
};

/* From GLOVEBOX_API_KEY, and from the file unless it is NULL. With neither it makes a key, which lasts, else NULL. */
MUST_CHECK bool tenants_load(const char *file, const char **made_key, struct problem *problem);
size_t tenant_count(void);
/* These give NULL if there is none. A key may be NULL. */
const struct tenant *tenant_with_key(const char *key);
const struct tenant *tenant_named(const char *name, size_t length);

/* Fills a string of that size with random hexadecimal digits. */
void random_token(char *token, size_t size);
/* Takes a time that does not depend on where they differ. `shown` may be NULL. */
bool token_matches(const char *shown, const char *token);

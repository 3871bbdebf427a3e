/*
 * key: the user's one key, from which those for workspaces and secrets are derived.
 *
 * It is read once in a process, which is also when libsodium is initialised and core dumps are turned off.
 * Threads: any.
 */
#pragma once
#include <limits.h>

#include "host/problem.h"

enum { KEY_BYTES = 32, KEY_ID_BYTES = 16 };

struct vault_key {
	uint8_t files[KEY_BYTES];   /* for sealed files */
	uint8_t objects[KEY_BYTES]; /* for a workspace's objects */
	uint8_t id[KEY_ID_BYTES];   /* public: tells a wrong key from damage */
	char path[PATH_MAX];
};

/* With may_create, a missing key is made, unless GLOVEBOX_KEY_FILE names it. NULL on failure. */
MUST_CHECK const struct vault_key *key_load(bool may_create, struct problem *problem);

/*
 * key: the user's one key, from which those for workspaces and secrets are derived.
 *
 * It is read once in a process, which is also when libsodium is initialised and core dumps are turned off.
 * Threads: any.
 */
#pragma once
#include <limits.h>

#include "host/base/problem.h"

enum { KEY_BYTES = 32, KEY_ID_BYTES = 16 };

struct user_key {
	uint8_t files[KEY_BYTES];   /* for sealed files */
	uint8_t objects[KEY_BYTES]; /* for a workspace's objects */
	uint8_t id[KEY_ID_BYTES];   /* public: tells a wrong key from damage */
	char path[PATH_MAX];
	bool is_from_pipe;
};

/*
 * What exists is checked against the key as it is opened. For a new workspace or secret, the key is checked here: it
 * must be one that the stored data uses. It is made only if nothing is stored and GLOVEBOX_KEY_FILE is not set.
 * NULL on failure.
 */
MUST_CHECK const struct user_key *key_load(bool for_new_data, struct problem *problem);

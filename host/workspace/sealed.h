/*
 * sealed: small files that are encrypted and authenticated whole, and replaced atomically.
 *
 * Functions that return int give 0 or a negative errno. Threads: any.
 */
#pragma once
#include <dirent.h>

#include "host/workspace/key.h"
#include "lib/text.h"

#define DRAFT_PREFIX ".draft-" /* of a file that has not got its name yet */

struct sealed_file {
	const struct user_key *key;
	int folder;
	const char *file_name;
	const char *kind, *name; /* such as "secret" and "TOKEN". The file opens under no others */
	uint32_t version;	 /* of the format that is written, and the newest that is read. 0 stands for 1 */
	uint32_t *version_read;	 /* optional */
};

/* It is on the disk for good once the caller has synced the folder. */
MUST_CHECK int sealed_write(const struct sealed_file *file, const void *bytes, size_t size);
MUST_CHECK bool sealed_read(const struct sealed_file *file, struct text *contents, struct problem *problem);
/* Gives the id of the key that sealed a file, which nothing has authenticated. False if it is no sealed file. */
MUST_CHECK bool sealed_key_id(const char *path, uint8_t id[KEY_ID_BYTES]);

/* Writes and syncs a 0600 file, and only then gives it its name. */
MUST_CHECK int file_publish(int folder, const char *name, const void *bytes, size_t size, bool replace);
/* For a state folder that may be new, as may the one above it. */
MUST_CHECK int folder_sync_with_parents(int folder);
/* Starts a listing, and leaves the descriptor alone. NULL with errno set on failure. */
MUST_CHECK DIR *folder_list(int folder);

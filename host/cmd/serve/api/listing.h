/* listing: a JSON array of a tree's entries, of bounded size whatever the guest has made. A zeroed one is unbegun. */
#pragma once
#include <stdio.h>

#include "host/base/words.h"
#include "host/cmd/serve/api/reply.h"
#include "host/cmd/serve/state/shares.h"

struct listing {
	struct request *request;
	FILE *out;
	char *text;
	size_t size, count, charged;
	bool is_full;
	struct words next_folders; /* found at this depth, and not listed yet */
};

/*
 * Answers with before, the array and after. `list` is called for the top folder and those below it, down to the depth,
 * and calls listing_add for each entry. It returns 0 or a negative errno, which counts only for the top and is
 * returned.
 */
int reply_listing(struct request *request, const char *top, uint64_t depth, const char *before, const char *after,
		  int (*list)(struct listing *listing, const char *folder, void *context), void *context);
/* Takes the entry. subfolder is its path if it is to be listed too, else NULL. Returns false once there is no room. */
bool listing_add(struct listing *listing, json_t *entry, const char *subfolder);

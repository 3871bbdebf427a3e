/* kept_folders: where a model's files outlast its sandbox. It cannot see the options, so it starts there and is told.
 */
#pragma once
#include "host/base/words.h"

struct kept_folders {
	struct words options; /* as given, after a --workdir in the first writable workspace */
	struct words folders; /* the guest's paths whose contents are kept */
};

/* given ends with NULL. Mistakes in it are left for the sandbox to refuse. Free it afterwards, also on failure. */
MUST_CHECK bool kept_folders_find(struct kept_folders *kept, char **given, struct problem *problem);
void kept_folders_free(struct kept_folders *kept);

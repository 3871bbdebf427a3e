/* caller: the guest user that a request to a sandbox acts as, and paths as that user writes them. */
#pragma once
#include <limits.h>

#include "host/cmd/serve/api/reply.h"
#include "host/cmd/serve/state/hosted.h"

struct caller {
	struct glovebox *sandbox;
	const char *user; /* for libglovebox: NULL, or account.name */
	struct glovebox_user account;
};

/* These answer with an error before they return false. */
/* Takes the name from the query's `username` or from Basic authorization; with neither, it is the default user. */
MUST_CHECK bool find_caller(struct request *request, struct caller *caller);
/* A relative path, and ~, start at the caller's home. The result is absolute, without "." or "..". NULL is "". */
MUST_CHECK bool resolve_caller_path(struct request *request, const struct caller *caller, const char *given,
				    char path[PATH_MAX]);

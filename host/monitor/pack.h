/* pack: makes an archive for the sentry out of host files. Links inside a folder are copied as links, never followed.
 */
#pragma once
#include "host/problem.h"

/* A host file or folder, or with no host_path the given bytes, as a program. */
struct put_item {
	const char *name; /* one component */
	const char *host_path;
	const void *bytes;
	size_t size;
};

struct pack {
	/* Writes everything, or returns false. */
	bool (*write)(struct pack *pack, const void *bytes, size_t size);
	/* Hears of what is no file, folder or link. */
	void (*left_out)(struct pack *pack, const char *path);
	struct problem *problem; /* set if a host file is at fault */
	int error;		 /* and then its errno */
};

/* Returns whether the whole archive was written. */
MUST_CHECK bool pack_archive(struct pack *pack, const struct put_item *items, size_t count);

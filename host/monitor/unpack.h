/*
 * unpack: writes an archive from the sentry below a host folder.
 *
 * Trust: the archive is hostile. Whatever it says, only plain files and folders are made, below the folder and without
 *        setuid, setgid or sticky bits. No link is followed, and an existing file is replaced, never written through.
 */
#pragma once
#include "host/problem.h"

/* What each entry counts as, besides its contents: less than it takes in the sentry. */
#define UNPACK_ENTRY_COST 128

struct unpack {
	/* Returns at least 1 and at most size bytes, or 0 if there are no more to be had. */
	size_t (*read)(struct unpack *unpack, void *bytes, size_t size);
	int folder;	   /* borrowed */
	const char *label; /* its name, for messages */
	uint64_t budget;   /* bytes that may be written */
	struct problem *problem;
	/* Hears of each file written and each link left out, by its path below the folder. May be NULL. */
	void (*note)(struct unpack *unpack, const char *path, bool was_written);
	/* If set, the archive may have one entry at its top, which gets this name. "." merges a folder into ours. */
	const char *only_name;
	int error; /* the errno behind the problem, if a file could not be written or the budget ran out */
};

/* A file that cannot be written sets the problem and is passed over. Returns whether the archive's end was reached. */
MUST_CHECK bool unpack_archive(struct unpack *unpack);

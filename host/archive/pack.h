/* pack: reads host files into an archive. Links inside a folder are copied as links, never followed. */
#pragma once
#include "host/archive/log.h"
#include "lib/archive.h"

/* A host file or folder, or with no host_path the given bytes, as a program. */
struct put_item {
	const char *name; /* one component; "." gives only what a folder holds */
	const char *host_path;
	const void *bytes;
	size_t size;
};

/*
 * Sends a whole archive. What cannot be read goes into the log, so the sink may disregard an ERROR but for dropping the
 * file that it closes. `store`, if given, is a folder to leave out. Returns 0, or the sink's negative errno.
 */
MUST_CHECK int pack_archive(struct archive_sink *sink, const struct put_item *items, size_t count,
			    const struct stat *store, struct copy_log *log);

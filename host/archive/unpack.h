/*
 * unpack: the one writer of archives below a host folder.
 *
 * Trust: the archive is hostile. Whatever it says, only files, folders and links are made, below the folder and without
 *        setuid, setgid or sticky bits. Nothing is written through a link. A file that exists is replaced only by a
 *        whole one, and a folder never is. Hard links join only files of this copy; links.h has the rule for
 *        symbolic links.
 */
#pragma once
#include "host/archive/log.h"
#include "lib/archive.h"

/* What a record counts as at least: less than an entry or a piece of a file takes in the sentry. */
#define UNPACK_RECORD_COST 128

struct unpack_options {
	int folder;	   /* borrowed */
	const char *label; /* its name, for messages */
	struct copy_log *log;
	/* If set, the archive may have one entry at its top, which gets this name. "." merges a folder into ours. */
	const char *top_name;
	/* Where the tree was in the guest. Absolute links into it become relative. NULL keeps all links as they are. */
	const char *source;
	uint64_t max_bytes;
	bool may_use_free_space; /* it may go past max_bytes, up to nine tenths of the room on the folder's disk */
	/* Hears of each file and link made, by its path below the folder. May be NULL. */
	void (*written)(struct copy_log *log, const char *path);
};

/* NULL without memory, which is logged. A failure of the sink, -EFBIG at the limit, has been logged too. */
MUST_CHECK struct archive_sink *unpack_begin(const struct unpack_options *options);
/* Drops an unfinished file, makes the symbolic links, flushes all to the disk, and frees the sink. */
void unpack_end(struct archive_sink *sink);
/* All three steps for a stream. Returns whether its end was reached. Only a stream that is cut short is not logged. */
MUST_CHECK bool unpack_stream(const struct unpack_options *options, struct archive_decoder *decoder);

/*
 * archive: a tree of files as a series of records. Every copy in or out of a sandbox or a workspace is one.
 *
 * A producer walks a tree and gives each record to archive_send, which checks it and hands it to a sink. A sink builds
 * a tree, or is an encoder, whose bytes archive_decode turns back into records in another process.
 *
 * A DIRECTORY is followed by what it holds, and a FILE by its DATA. An END closes each, and one more the archive. A
 * file's size comes last, so a producer just reads until there is no more, and a sink names the file only once it is
 * whole. An ERROR without a name takes the place of an END, and says that the producer could not read on.
 *
 * Trust:  the producer may be hostile. A sink sees only well-nested records, names that are one component, and data
 *         that ascends. What a link leads to and how much arrives are the sink's to judge.
 * Errors: functions that return int give 0, or a negative errno that ends the whole copy; -EPROTO for a bad record.
 */
#pragma once
#include <limits.h>
#include <sys/stat.h>

#include "kernel/types.h"

#define ARCHIVE_MAX_DEPTH 256
#define ARCHIVE_MAX_DATA 65536
#define ARCHIVE_MAX_ERRNO 4095

enum archive_kind {
	ARCHIVE_END, /* number: for a file, its size */
	ARCHIVE_DIRECTORY,
	ARCHIVE_FILE,	   /* number: 0, or for the files that have several names, 1, 2 and so on */
	ARCHIVE_SYMLINK,   /* bytes: the target */
	ARCHIVE_DATA,	   /* bytes: contents; number: their offset. The gaps are holes */
	ARCHIVE_HARD_LINK, /* number: that of an earlier FILE */
	ARCHIVE_SPECIAL,   /* a FIFO, socket or device, which is not copied */
	ARCHIVE_ERROR,	   /* number: why it could not be read, as an errno */
};

/* In a stream, the name and then `size` bytes follow it. */
struct archive_record {
	uint8_t kind, name_length;
	uint16_t mode;
	uint32_t mtime_ns;
	int64_t mtime;
	uint64_t number, size;
};

/* Set the first two, and zero the rest up to the path. */
struct archive_sink {
	/* A link's target ends with a NUL. */
	int (*add)(struct archive_sink *sink, const struct archive_record *record, const char *bytes);
	const char *top_name; /* if set, there may be only one entry at the top, and it gets this name */

	/* For `add`. These describe the entry that the record begins, continues or closes. */
	unsigned depth; /* how many directories are open above it */
	bool in_file;	/* it is a file that an earlier record began */
	bool at_end;	/* there is none: the record closes the archive */
	char *name;	/* the last part of its path */

	uint64_t offset, linked_files;
	size_t name_starts[ARCHIVE_MAX_DEPTH + 1];
	char path[(ARCHIVE_MAX_DEPTH + 1) * (NAME_MAX + 1)];
};

static inline bool archive_closes(const struct archive_record *record)
{
	return record->kind == ARCHIVE_END || (record->kind == ARCHIVE_ERROR && !record->name_length);
}

/* The record that begins such an entry. */
struct archive_record archive_describe(const struct stat *status);
/* Sets the record's name_length. The name is "" for a record that has none. */
MUST_CHECK int archive_send(struct archive_sink *sink, struct archive_record record, const char *name,
			    const char *bytes);
/* Sends up to ARCHIVE_MAX_DATA bytes of the open file. With find_holes, pages of zeros are left out. */
MUST_CHECK int archive_send_data(struct archive_sink *sink, uint64_t offset, const char *bytes, size_t size,
				 bool find_holes);
/* Tells of an entry that cannot be read. */
MUST_CHECK int archive_send_error(struct archive_sink *sink, const char *name, int negative_errno);
/* Closes what is open: with a file's size, with 0 for anything else, or with the negative errno that cut it short. */
MUST_CHECK int archive_close(struct archive_sink *sink, int64_t result);

struct archive_encoder {
	int (*write)(struct archive_encoder *encoder, const void *bytes, size_t size); /* all of them */
	size_t used;
	struct archive_sink sink;
	char buffer[ARCHIVE_MAX_DATA + sizeof(struct archive_record)];
};

void archive_encoder_init(struct archive_encoder *encoder, typeof(encoder->write) write);

struct archive_decoder {
	/* Returns 1 to size bytes, 0 at the end of the stream, or a negative errno. */
	ssize_t (*read)(struct archive_decoder *decoder, void *bytes, size_t size);
	char buffer[NAME_MAX + ARCHIVE_MAX_DATA + 1];
};

/* Reads one archive and nothing after it. -EPIPE if the stream ends first. */
MUST_CHECK int archive_decode(struct archive_decoder *decoder, struct archive_sink *sink);

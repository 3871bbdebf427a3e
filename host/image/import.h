/*
 * import: reads a source into a draft. Only glovebox-image links these parts.
 *
 * Trust: sources are hostile. Functions return false after setting the draft's problem.
 */
#pragma once
#include <archive.h>

#include "host/base/progress.h"
#include "host/image/draft.h"

/* Past the first gibibyte, a source may unpack to this many times its size. */
#define IMPORT_FREE_BYTES (1ULL << 30)
#define IMPORT_MAX_EXPANSION 200

struct import {
	struct draft draft;
	const char *name; /* picks one image from a source with several */
	struct progress progress;
	uint64_t packed_bytes, unpacked_bytes; /* the source's size as far as it is known, and what came of it so far */
	bool knows_size;		       /* of the tar being read */
	bool is_nested; /* what is read now came out of the source, and does not add to its size */
};

/* "sha256:" and 64 hexadecimal digits. */
struct digest {
	char text[72];
};

/* tar_stream.c */

/* Reads a tar that may be compressed to its end. A layer may hold whiteouts, and gives its uncompressed digest. */
MUST_CHECK bool import_tar(struct import *import, int fd, struct digest *layer_digest);
/* Whether the source may still unpack to so many more bytes. */
MUST_CHECK bool import_has_room(struct import *import, uint64_t bytes);
/* Of a whole regular file, whose position stays. */
MUST_CHECK bool import_digest(struct import *import, int fd, struct digest *digest);

/* entries.c */

MUST_CHECK bool import_entries(struct import *import, struct archive *tar, bool is_layer);
MUST_CHECK bool import_folder(struct import *import, int folder);

/* layout.c: OCI layouts and what `docker save` writes. They are in a host folder, or with -1 in the draft itself. */

bool import_is_layout(struct import *import, int folder);
MUST_CHECK bool import_layout(struct import *import, int folder);

/* pull.c: has skopeo copy an image into an empty folder, as an OCI layout. */
MUST_CHECK bool pull_layout(const char *reference, int folder, struct problem *problem);

/*
 * objects: encrypted byte strings that never change, appended to a workspace's pack files.
 *
 * A committed address is never used again, so freeing is punching a hole, and doing it twice is harmless.
 * Room is reserved by allocating the packs past the end address, where the next objects will go.
 * Trust:   the files may have been tampered with. A reference holds its object's nonce and tag, so nothing else
 *          passes for that object.
 * Errors:  functions that return int give 0 or a negative errno. The first failure to write is kept in `error`,
 *          and nothing is committed after it. A failure to read costs only the object.
 * Threads: one at a time.
 */
#pragma once
#include "control/workspace.h"
#include "host/workspace/key.h"
#include "lib/text.h"

enum { MAX_OBJECT_BYTES = WORKSPACE_CHUNK_BYTES, OPEN_PACKS = 8 };

struct __attribute__((packed)) object_ref {
	uint64_t address;
	uint32_t size : 31;	 /* 0: no object */
	uint32_t is_doubled : 1; /* a second copy follows the first */
	uint8_t nonce[24], tag[16];
};

/* Bytes that only states with an end address up to last_end refer to. */
struct garbage {
	uint64_t last_end, address, size;
};

struct objects {
	const struct user_key *key;
	int folder;
	bool writable;
	uint64_t generation; /* of the last commit */
	uint64_t committed_end, end, reserved_end;
	uint64_t stored_bytes; /* of the objects in use */
	uint64_t max_bytes;    /* past which writes fail with -EDQUOT */
	struct text garbage;   /* of struct garbage */
	int error;
	int read_error; /* the first; -EBADMSG for damage */

	struct {
		uint64_t number;
		int fd;
	} packs[OPEN_PACKS];
	uint8_t buffer[MAX_OBJECT_BYTES];
};

/* Readies a zeroed one. It borrows the folder. */
void objects_init(struct objects *objects, int folder, bool writable);
void objects_destroy(struct objects *objects);
/* Notes an error, if it is the first, and returns it. */
int objects_fail(struct objects *objects, int error);

/* size is from 1 to MAX_OBJECT_BYTES, or to half of that for one that is doubled. */
MUST_CHECK int object_write(struct objects *objects, const void *bytes, size_t size, bool doubled,
			    struct object_ref *ref);
/* The bytes last until the next read or write. NULL on failure. */
MUST_CHECK const uint8_t *object_read(struct objects *objects, const struct object_ref *ref);
/* Nothing in the state being built refers to it any more. Empties the reference. */
void object_release(struct objects *objects, struct object_ref *ref);

/* Puts all that was written since the last commit on the disk. */
MUST_CHECK int objects_sync(struct objects *objects);
/* Makes sure that this many more bytes can be written. A failure is not kept. */
int objects_reserve(struct objects *objects, uint64_t bytes);
/* Gives the host this much of what is reserved. */
void objects_unreserve(struct objects *objects, uint64_t bytes);
/* What stays reserved while nobody writes, so that files can be removed even if others have filled the disk. */
uint64_t objects_spare_bytes(const struct objects *objects);
/* Drops all that was written since the last commit, by this process or by one that died. The spare room stays. */
void objects_discard(struct objects *objects);
/* Frees the garbage that none of the readers of this lock file needs. */
void objects_collect(struct objects *objects, int lock);

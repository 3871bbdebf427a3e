/*
 * index: an ordered map in a copy-on-write B-tree, whose pages are objects.
 *
 * Pages are read when first needed, and only a bounded number stay in memory. A change gives new objects to the
 * pages on its way and to no others. Functions that return int give 0 or a negative errno.
 * Each page is stored twice, since it serves many files. If both copies are damaged, a call that needs the page gives
 * -EIO and changes no record. Threads: one at a time.
 */
#pragma once
#include "host/workspace/objects.h"

enum { MAX_KEY_BYTES = 9 + NAME_MAX, MAX_VALUE_BYTES = 1025 };

/* Keys are ordered as memcmp orders them, shorter ones first. */
struct index_key {
	size_t size;
	uint8_t bytes[MAX_KEY_BYTES + 1]; /* with room to append a byte, which gives the next key */
};

struct record {
	struct index_key key;
	size_t size;
	uint8_t value[MAX_VALUE_BYTES];
};

struct index {
	struct objects *objects;
	struct object_ref stored; /* the top page as of the last flush; none for an empty index */
	struct page *top;
	size_t page_count, max_pages; /* in memory */
	size_t changed_pages;	      /* those of them that the next flush writes */
};

void index_init(struct index *index, struct objects *objects, const struct object_ref *stored);
void index_destroy(struct index *index);

/* The most that flushing takes on the disk. */
uint64_t index_flush_bytes(const struct index *index);

/* Finds the first record at or after a key, among those that start with the key's first `shared` bytes. */
MUST_CHECK int index_seek(struct index *index, const struct index_key *key, size_t shared, struct record *found);
MUST_CHECK int index_get(struct index *index, const struct index_key *key, struct record *found);
MUST_CHECK int index_put(struct index *index, const struct index_key *key, const void *value, size_t size);
/* A key that is not there is no error. */
MUST_CHECK int index_delete(struct index *index, const struct index_key *key);
/* Writes the changed pages, and updates `stored`. */
MUST_CHECK int index_flush(struct index *index);

/*
 * dentry: the cache of names. For an in-memory filesystem it is the only record, and those entries are pinned.
 *
 * Ownership: a linked entry stays in the cache after its last reference, until room is needed. So take a reference
 *            to a borrowed entry before anything that can make another.
 * Sleeping:  only a lookup, when it has to ask the filesystem or wait for its `names`.
 */
#pragma once
#include "fs/vfs/inode.h"

/* A counted name, with no NUL at its end. */
struct name {
	const char *bytes;
	size_t length;
};

static inline struct name dentry_name(const struct dentry *entry)
{
	return (struct name){entry->name, entry->length};
}

static inline struct dentry *dentry_get(struct dentry *entry)
{
	refcount_get_from_zero(&entry->refs);
	return entry;
}

void dentry_release(struct dentry *entry);

/* Accepts NULL. */
static inline void dentry_put(struct dentry *entry)
{
	if (entry && refcount_put(&entry->refs) && !(entry->linked && (entry->pinned || !list_empty(&entry->unused))))
		dentry_release(entry);
}

static inline void dentry_putp(struct dentry **entry)
{
	dentry_put(*entry);
}
#define AUTO_DENTRY __attribute__((cleanup(dentry_putp)))

/* Makes an entry that is empty and not linked. parent may be NULL. NULL without memory. */
MUST_CHECK struct dentry *dentry_create(struct dentry *parent, struct name name);
/* What the cache holds, borrowed: a file, a remembered miss, or NULL. */
struct dentry *dentry_cached(struct dentry *parent, struct name name);
/* Finds a file, asking the filesystem if need be. Hold parent; *found is borrowed. Returns 0 or a negative errno. */
MUST_CHECK int dentry_lookup(struct dentry *parent, struct name name, struct dentry **found);
/* The same for a caller that holds the filesystem's `names`, so that the answer stands until it lets go. */
MUST_CHECK int dentry_lookup_locked(struct dentry *parent, struct name name, struct dentry **found);
/* How many entries have moved so far. */
uint64_t dentry_move_count(void);

/* After a miss: gives a linked entry to make a file in, empty unless one was made since. NULL without memory. */
MUST_CHECK struct dentry *dentry_reserve(struct dentry *parent, struct name name);
/* Takes the reservation back if no file came of it. The caller keeps its reference. */
void dentry_end_reservation(struct dentry *entry);

/* Takes an entry out of its directory. It is freed here if nobody holds it. */
void dentry_unlink(struct dentry *entry);

/* What it takes to remove or move an entry, got ahead so that the change itself cannot fail. */
struct dentry_change {
	struct dentry *whiteout; /* keeps the lower layer's file of the old name hidden */
	char *from_name, *to_name;
};

void dentry_change_free(struct dentry_change *change);
#define AUTO_DENTRY_CHANGE __attribute__((cleanup(dentry_change_free)))

/* to is NULL for a removal. Returns 0 or -ENOMEM. */
MUST_CHECK int dentry_change_prepare(struct dentry_change *change, struct dentry *from, struct dentry *to,
				     bool exchange);
/* The caller holds references to the entries. */
void dentry_remove(struct dentry_change *change, struct dentry *entry);
void dentry_move(struct dentry_change *change, struct dentry *from, struct dentry *to);
void dentry_exchange(struct dentry_change *change, struct dentry *from, struct dentry *to);

/* Whether entry is ancestor or lies below it. */
bool dentry_is_within(const struct dentry *entry, const struct dentry *ancestor);
/*
 * Frees about so many of a filesystem's entries, which nobody else holds. Returns true once all are gone, and has then
 * dropped the reference to root.
 */
bool dentry_destroy_tree(struct dentry *root, size_t count);

/*
 * draft: an image in the making. Its tree is in memory, and file contents go straight to numbered host files.
 *
 * Trust:     no name in the tree ever reaches the host. The draft holds every source to the format's limits.
 * Ownership: nodes last as long as the draft, also once they have lost their names.
 * Functions return false or NULL after setting the draft's problem.
 */
#pragma once
#include "host/base/problem.h"
#include "lib/image_index.h"

struct draft_node {
	struct image_inode inode; /* without nlink, offsets and a folder's size */
	struct text xattrs, target;
	void *entries;	    /* a folder's: a tsearch tree of draft_entry */
	bool is_base;	    /* inode.data names a host file of the base image */
	uint32_t number;    /* in the index, once it is being written */
	uint32_t pruned_in; /* the latest layer that hid all that earlier ones put in the folder */
	struct draft_node *next_made, *next_to_visit;
};

struct draft_entry {
	const char *name;
	struct draft_node *node; /* NULL once removed */
	uint32_t layer;		 /* the latest that named it, or something below it */
};

struct draft {
	int folder;	   /* borrowed; empty at first */
	const char *label; /* what messages begin with */
	struct problem *problem;
	struct draft_node *root, *last_made;
	struct text settings;
	uint32_t layer;
	uint64_t names, nodes, content_bytes, metadata_bytes, files;

	int base_folder;
	struct draft_node **base; /* by number */
	uint32_t base_count;
};

/* draft.c */

/* Free it afterwards, also on failure. */
MUST_CHECK bool draft_init(struct draft *draft, int folder, const char *label, struct problem *problem);
void draft_free(struct draft *draft);
/* Sets the problem, after the label. Returns false. */
__attribute__((format(printf, 2, 3))) bool draft_fail(struct draft *draft, const char *format, ...);
/* The same for errno, after a failure to write to the folder. */
bool draft_fail_to_write(struct draft *draft);

/* A plain folder of root's, with no name yet. */
MUST_CHECK struct draft_node *draft_add_node(struct draft *draft);
/* Gives a node its type and attributes, taking over the texts, and checks them. target is empty but for a link. */
MUST_CHECK bool draft_describe(struct draft *draft, struct draft_node *node, const struct image_inode *inode,
			       struct text *xattrs, struct text *target);
/* Gives a described file a new host file. Returns a descriptor for draft_put_contents, or -1. */
MUST_CHECK int draft_create_contents(struct draft *draft, struct draft_node *node);
/* Blocks of zeros are left as holes. */
MUST_CHECK bool draft_put_contents(struct draft *draft, int fd, const void *bytes, size_t size, uint64_t offset);

/* NULL if the name is free. */
struct draft_entry *draft_find(const struct draft_node *folder, const char *name);
/* Replaces whatever has the name. */
MUST_CHECK bool draft_link(struct draft *draft, struct draft_node *folder, const char *name, struct draft_node *node);
/* Visits the names in use, in order. */
void draft_for_each(const struct draft_node *folder, void (*visit)(struct draft_entry *entry, void *context),
		    void *context);
/*
 * Finds what a path leads to, following links as if the tree were the root. With make, that is a folder, and
 * missing ones are made. Without, NULL is no failure.
 */
struct draft_node *draft_resolve(struct draft *draft, struct draft_node *root, const char *path, bool make);

/* draft_base.c: starts an empty draft off as the image in a folder, which it borrows. */
MUST_CHECK bool draft_load_base(struct draft *draft, struct image_index *index, int folder);

/* draft_write.c: writes the index, links or removes host files to match, and syncs all of it. */
MUST_CHECK bool draft_write(struct draft *draft);

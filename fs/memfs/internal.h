/*
 * internal: what the parts of memfs share.
 *
 * A directory's entries are its pinned dentries, plus the names in its origin: the host directory that it started as.
 * Until an entry from an origin is changed it is only cached. A changed one is pinned, and a removed one leaves a
 * pinned, empty dentry. A regular file reads from its origin until its first change copies it into memory.
 * Sleeping: the lower_* calls that reach the host, and so changing a size. Hold the inode meanwhile.
 */
#pragma once
#include "fs/hostfs/tree.h"
#include "fs/memfs/memfs.h"
#include "fs/memfs/pages.h"
#include "platform/memory/mappable.h"

/* Long work on a file's pages yields after so many. */
enum { PAGES_PER_STEP = 512 };

struct memfs {
	struct superblock sb;
	bool is_disk;		    /* counts against the disk limit */
	uint64_t page_limit, pages; /* its own, within the disk limit */
	struct list layers;	    /* of struct layer */
};

/* One grafted host tree. */
struct layer {
	struct list link;
	struct host_tree tree;
	struct image_layer *image;	/* NULL unless the tree is a stored image */
	struct hash_table linked_files; /* those with several names on the host */
	struct list kept; /* of those, the ones that lost a name: the others may not have been looked up yet */
};

struct origin {
	struct layer *layer;
	struct host_node *node;	    /* for a directory, and for a regular file until it is copied */
	struct hash_node by_number; /* if is_indexed */
	struct list kept;	    /* holds a reference to owner */
	struct memfs_inode *owner;
	uint32_t open_files;
	uint32_t image_number; /* of its inode in the image; else 0 */
	bool is_indexed;
};

struct memfs_inode {
	struct inode inode;
	struct origin *origin; /* NULL for a file that the guest made */
	uint32_t seals;
	uint32_t record_count; /* what the disk limit counts besides contents: the inode, and each further name */
	union {
		struct {
			struct tree listed; /* dentries of the names that the origin lacks, by position */
			uint64_t last_position;
		};
		struct {
			struct page_map pages;
			struct mappable contents;
		};
	};
};

static inline struct memfs_inode *memfs_inode(struct inode *inode)
{
	return container_of(inode, struct memfs_inode, inode);
}

static inline struct memfs *memfs_of(const struct inode *inode)
{
	return container_of(inode->sb, struct memfs, sb);
}

/* The host file or directory that it still reads from, or NULL. */
static inline struct host_node *lower_node(const struct memfs_inode *self)
{
	return self->origin ? self->origin->node : NULL;
}

/* memfs.c. Functions that return int give 0 or a negative errno. */

MUST_CHECK struct memfs_inode *memfs_inode_create(struct memfs *fs, uint32_t mode);
void memfs_inode_destroy(struct inode *inode);
MUST_CHECK int memfs_setattr(struct dentry *entry, const struct attributes *change);
/* How many more pages the disk limit lets this file have. */
uint64_t memfs_page_room(const struct memfs_inode *self);
/* Brings the totals up to date after the file's count of pages has changed from `before`. */
void memfs_count_pages(struct memfs_inode *self, uint64_t before);
MUST_CHECK int memfs_add_record(struct memfs_inode *self);
void memfs_drop_record(struct memfs_inode *self);
/* A file_ops.sync for files and directories. */
int memfs_sync(struct file *file, bool data_only);

/* directory.c */

extern const struct inode_ops memfs_directory_ops, memfs_lower_directory_ops;
extern const struct file_ops memfs_directory_file_ops;

/* contents.c */

extern const struct file_ops memfs_file_ops;
void memfs_contents_init(struct memfs_inode *self);
void memfs_contents_destroy(struct memfs_inode *self);
MUST_CHECK int memfs_truncate(struct memfs_inode *self, int64_t size);
/* Whether the limits could let the file have this many pages. */
bool memfs_could_hold(const struct memfs_inode *self, uint64_t pages);
/* Gives every hole in [first, end) a page, or fails with -ENOSPC. */
MUST_CHECK int memfs_fill(struct memfs_inode *self, uint64_t first, uint64_t end, enum pool_fill fill);

/* lower.c */

/* Takes node, which may be NULL for a file without contents, over on success. */
MUST_CHECK int lower_set_origin(struct memfs_inode *self, struct layer *layer, struct host_node *node,
				const struct stat *status);
/* With is_linked, lower_find_linked then gives new references to it. */
void lower_set_number(struct memfs_inode *self, uint64_t number, bool is_linked);
MUST_CHECK struct inode *lower_find_linked(struct layer *layer, uint64_t number);
MUST_CHECK int lower_list(const struct origin *directory, struct host_listing *listing);
MUST_CHECK int lower_lookup(struct inode *dir, const char *name, struct inode **found);
MUST_CHECK int lower_open(struct file *file);
void lower_release(struct file *file);
MUST_CHECK ssize_t lower_read(struct memfs_inode *self, struct iter *to, int64_t offset);
/* Readies contents for mapping straight from the host, or failing that copies them. */
MUST_CHECK int lower_map(struct memfs_inode *self);
/*
 * Copies at least the first size bytes into memory and lets go of the host file. Does nothing to a file without one.
 * It sleeps, so call it before looking at the file. For this and lower_map, hold inode.writing.
 */
MUST_CHECK int lower_copy_up(struct memfs_inode *self, int64_t size);
/* Call it after lowering the link count. */
void lower_name_removed(struct memfs_inode *self);
void lower_forget(struct memfs_inode *self);
void lower_destroy_layers(struct memfs *fs);
/* Makes a host tree or file the origin of an empty in-memory one. Takes fd over, even on failure. */
MUST_CHECK int lower_graft(struct dentry *entry, int fd, enum host_owners owners);

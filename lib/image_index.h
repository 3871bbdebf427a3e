/*
 * image_index: reads an image's index piece by piece, so that opening one costs the same whatever its size.
 *
 * Trust:    the index may be damaged, hostile or changing. All that is handed out has been copied and checked.
 * Sleeping: never. Functions that return int give 0 or a negative errno: -EIO for damage.
 */
#pragma once
#include <limits.h>

#include "control/image_format.h"
#include "lib/cursor.h"
#include "lib/text.h"

enum { IMAGE_CACHED_BLOCKS = 32 };

struct image_index {
	int fd; /* borrowed */
	struct image_header header;
	uint64_t held[IMAGE_CACHED_BLOCKS]; /* one more than the number of each block below; 0 for none */
	struct image_block *blocks;
};

struct image_name {
	uint32_t number;
	uint8_t type; /* DT_* */
	char name[NAME_MAX + 1];
};

struct image_xattr {
	const char *name;
	const void *value;
	size_t size;
};

/* -EPROTONOSUPPORT if header.version is a later one. Close it afterwards, also on failure. */
MUST_CHECK int image_index_open(struct image_index *index, int fd);
void image_index_close(struct image_index *index);

MUST_CHECK int image_index_inode(struct image_index *index, uint32_t number, struct image_inode *inode);
/* The entry at a position below directory->size. */
MUST_CHECK int image_index_entry(struct image_index *index, const struct image_inode *directory, uint64_t position,
				 struct image_name *entry);
/* Replaces *number and *inode, a directory's, with those of what it holds under name. -ENOENT if nothing. */
MUST_CHECK int image_index_step(struct image_index *index, const char *name, uint32_t *number,
				struct image_inode *inode);
/* These append a symbolic link's target, an inode's attributes, and the settings. */
MUST_CHECK int image_index_target(struct image_index *index, const struct image_inode *link, struct text *target);
MUST_CHECK int image_index_xattrs(struct image_index *index, const struct image_inode *inode, struct text *xattrs);
MUST_CHECK int image_index_settings(struct image_index *index, struct text *settings);

uint64_t image_block_checksum(const struct image_block *block, uint64_t number);
/* Whether the type, owners, time and sizes are possible ones. */
bool image_inode_is_valid(const struct image_inode *inode);
/* Whether it is one component, and neither "." nor "..". */
bool image_name_is_valid(const char *name, size_t length);
bool image_xattrs_are_valid(const struct text *xattrs);
/* Returns false at the end, or with the cursor turned bad. The attribute points into the cursor's bytes. */
MUST_CHECK bool image_xattr_next(struct cursor *xattrs, struct image_xattr *xattr);
void image_xattr_append(struct text *xattrs, const struct image_xattr *xattr);

struct image_file_name {
	char text[24];
};
/* The name of the host file with this number. */
struct image_file_name image_file_name(uint64_t number);

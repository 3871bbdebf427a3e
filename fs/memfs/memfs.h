/*
 * memfs: the in-memory filesystem. Its files may start out as those of a read-only host tree, the lower layer.
 *
 * Functions that return int give 0 or a negative errno.
 * Sleeping: memfs_add_seals may. So may the operations on a file that still lies in the lower layer.
 */
#pragma once
#include "fs/vfs/inode.h"

/* Makes an empty filesystem, as a detached mount. mode is the root's permission bits. */
MUST_CHECK int memfs_create(uint32_t mode, unsigned mount_flags, struct mount **mount);

/*
 * Makes a file of zeros in no directory, open for reading and writing, that shows as "/NAME (deleted)".
 * It is memory, not disk: only the memory limit bounds it.
 */
MUST_CHECK int memfs_create_unlinked(const char *name, uint64_t size, struct file **file);
/* The same for memfd_create. flags are MFD_*. */
MUST_CHECK int memfs_create_memfd(const char *name, unsigned flags, struct file **file);

/* F_GET_SEALS and F_ADD_SEALS, for a file of any kind. */
MUST_CHECK int memfs_get_seals(struct file *file);
MUST_CHECK int memfs_add_seals(struct file *file, unsigned seals);

/* How many of the pages in [first, end) are in memory. 0 for a file of another kind. */
uint64_t memfs_pages_within(struct file *file, uint64_t first, uint64_t end);

/* Limits the contents of one in-memory filesystem. 0 lifts that. */
void memfs_set_size(struct superblock *sb, uint64_t bytes);
/* One limit for all in-memory filesystems together. */
void memfs_set_disk_limit(uint64_t bytes);
/* How much of that limit is used. */
uint64_t memfs_disk_bytes(void);
/* The bytes of contents in memory, with those of unlinked files. */
uint64_t memfs_resident_bytes(void);

/*
 * save: tells how an in-memory filesystem differs from the image below it, as a save stream (control/image_format.h).
 *
 * What is mounted on it is left out. Host directories other than an image are sent whole, but for what cannot be read.
 * Sleeping: as the sink does. Nothing may change the filesystem meanwhile, and one save runs at a time.
 */
#pragma once
#include "fs/vfs/inode.h"

struct save_sink {
	/* Takes everything. Returns 0 or a negative errno. */
	int (*write)(struct save_sink *sink, const void *bytes, size_t size);
};

/* Returns 0 or a negative errno. */
MUST_CHECK int memfs_save(struct dentry *root, struct save_sink *sink);

/*
 * image_layer: a lower layer whose host tree is a stored image (control/image_format.h).
 *
 * Trust:    the image may be damaged or hostile. That gives -EIO, and one line in the log.
 * Sleeping: only image_layer_adopt, which opens the host directory. Functions give 0 or a negative errno.
 */
#pragma once
#include "fs/memfs/internal.h"

/* Makes a directory that was just grafted show the image in its host directory, rather than that directory itself. */
MUST_CHECK int image_layer_adopt(struct memfs_inode *root);
void image_layer_free(struct image_layer *image); /* accepts NULL */

MUST_CHECK int image_layer_lookup(const struct origin *directory, const char *name, struct inode **found);
MUST_CHECK int image_layer_list(const struct origin *directory, struct host_listing *listing);
/* Tells the user, once. Returns -EIO. */
int image_layer_damaged(struct layer *layer);

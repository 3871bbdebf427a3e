/*
 * image: the root that --image names, held open: a stored image, or a plain host folder.
 *
 * Trust: what an image holds is hostile. Paths and links in it never lead out of it.
 * Functions return false after setting the problem.
 */
#pragma once
#include "host/base/sandbox_config.h"
#include "host/image/store.h"
#include "lib/image_index.h"

/* A zeroed one is none. */
struct image {
	const char *name;	      /* as given; borrowed */
	struct image_version version; /* a plain folder's path is here too, but it is not held */
	struct image_index index;
	bool has_index;
	struct text settings;
	const char *user, *workdir; /* in settings, and NULL if the image has none */
	const char *variables;	    /* each NUL-ended, up to an empty one */
	char home[PATH_MAX];
};

/* Release it afterwards, also on failure. */
MUST_CHECK bool image_acquire(struct image *image, const char *name_or_folder, struct problem *problem);
void image_release(struct image *image);

/* Appends a regular file's contents. Returns false, with no problem to tell, if there is none or it is too large. */
bool image_read_file(struct image *image, const char *path, size_t most, struct text *contents);
/* accounts.c: reads USER[:GROUP] by the image's own accounts. The user's home lasts as long as the image. */
MUST_CHECK bool image_resolve_user(struct image *image, const char *words, struct guest_user *user,
				   struct problem *problem);

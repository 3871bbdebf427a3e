/*
 * copy: copies between the host's files and a workspace, showing progress on a terminal.
 *
 * Files, folders, symbolic and hard links, holes, permission bits and modification times are kept. Other kinds of
 * file are left out, with a message. What has the same name is replaced, but a folder is merged, and never replaced.
 * A file that fails is named and spares the rest, and the result is then false.
 * Trust: a guest wrote the workspace. No link is followed on the way out, and no setuid bit is set.
 */
#pragma once
#include "host/workspace/workspace.h"

/*
 * Each file or folder goes to the top under its own name; a path that ends in "/." gives a folder's contents. Commits
 * what was copied. The paths end with NULL, and lose their final slashes.
 */
MUST_CHECK bool workspace_put(struct workspace *workspace, char **paths, struct problem *problem);
/* Copies everything into a host folder, which is made if need be. */
MUST_CHECK bool workspace_get(struct workspace *workspace, const char *folder, struct problem *problem);

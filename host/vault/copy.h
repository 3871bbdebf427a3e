/*
 * copy: copies between the host's files and a workspace, showing progress on a terminal.
 *
 * Files, folders, symbolic and hard links, holes, permission bits and modification times are kept. Other kinds of
 * file are left out, with a message. What has the same name is replaced, but a folder is merged, and never replaced.
 * Trust: a guest wrote the workspace. No link is followed on the way out, and no setuid bit is set.
 */
#pragma once
#include "host/vault/workspace.h"

enum { MOST_COPY_DEPTH = 256 };

/* A file or folder goes to the top under its own name; a path that ends in "/." gives a folder's contents. */
MUST_CHECK bool workspace_put(struct workspace *workspace, const char *path, struct problem *problem);
/* Copies everything into a host folder, which is made if need be. */
MUST_CHECK bool workspace_get(struct workspace *workspace, const char *folder, struct problem *problem);

/*
 * workspace: an encrypted folder that lasts, as programs outside a sandbox use it.
 *
 * An open workspace shows the state of its last commit before the opening, with its own changes. One writer and any
 * number of readers may have it open, in any processes. Changes last only if they are committed, all or none.
 *
 * Paths:   relative to the top, with or without a leading slash. ".." is refused, and links are never followed.
 * Errors:  functions that return int give 0 or a negative errno, as a filesystem does. Damage gives -EIO, and
 *          spares other files. Once a write to the disk has failed, nothing more can be changed or committed.
 *          workspace_check tells of both.
 * Threads: any, also on one workspace; each call is atomic. A callback must not use the workspace.
 */
#pragma once
#include "control/workspace.h"
#include "host/base/problem.h"

#define WORKSPACES_FOLDER "workspaces"
/* The service's volumes are workspaces in a folder of their own. Their names are this prefix and an id. */
#define VOLUMES_FOLDER "volumes"
#define VOLUME_PREFIX VOLUMES_FOLDER "/"

struct workspace;

/* These set errno too: EINVAL for a bad name, EEXIST, ENOENT, EBUSY if it is in use, or else EIO. */
MUST_CHECK bool workspace_create(const char *name, struct problem *problem);
MUST_CHECK bool workspace_delete(const char *name, struct problem *problem);
MUST_CHECK struct workspace *workspace_open(const char *name, bool writable, struct problem *problem);

/* Calls back for each entry of WORKSPACES_FOLDER or VOLUMES_FOLDER, in order, with its size. Needs no key. */
MUST_CHECK bool workspaces_list(const char *place, void (*each)(void *context, const char *name, uint64_t bytes),
				void *context, struct problem *problem);
/* What it takes on the disk, or 0 if it does not exist. Needs no key. */
uint64_t workspace_disk_bytes(const char *name);

/* The record that a sandbox could not save its changes. It stays until the next sandbox that writes has shown it. */
struct save_failure {
	char sandbox[32]; /* its id, if it had one */
	char line[512];
};

/* Returns whether the workspace has such a record. Needs no key. */
bool workspace_failure(const char *name, struct save_failure *failure);

/* Does nothing if nothing changed. More changes and commits may follow. */
MUST_CHECK bool workspace_commit(struct workspace *workspace, struct problem *problem);
/* Returns whether the storage has been sound so far. */
MUST_CHECK bool workspace_check(struct workspace *workspace, struct problem *problem);
/* Drops what was not committed. Accepts NULL. */
void workspace_close(struct workspace *workspace);

MUST_CHECK int workspace_stat(struct workspace *workspace, const char *path, struct node_status *status);
/* Calls back for each name in a folder, in byte order, until that returns false. */
MUST_CHECK int workspace_list(struct workspace *workspace, const char *path,
			      bool (*each)(void *context, const char *name, const struct node_status *status),
			      void *context);
/* Reads a file, or a link's target. Returns the count, which is short only at the end, or a negative errno. */
MUST_CHECK ssize_t workspace_read(struct workspace *workspace, const char *path, uint64_t offset, void *bytes,
				  size_t size);

enum workspace_flags {
	WORKSPACE_MAKE_PARENTS = 1, /* for mkdir, a folder that exists is then no error */
	WORKSPACE_TRUNCATE = 2,	    /* the file ends where the write does */
	WORKSPACE_RECURSIVE = 4,
};

/* Makes the file, with mode 0644, if need be. */
MUST_CHECK int workspace_write(struct workspace *workspace, const char *path, uint64_t offset, const void *bytes,
			       size_t size, unsigned flags);
MUST_CHECK int workspace_mkdir(struct workspace *workspace, const char *path, uint32_t mode, unsigned flags);
MUST_CHECK int workspace_remove(struct workspace *workspace, const char *path, unsigned flags);
/* UINT32_MAX leaves a value as it is. */
MUST_CHECK int workspace_set_access(struct workspace *workspace, const char *path, uint32_t mode, uint32_t uid,
				    uint32_t gid);

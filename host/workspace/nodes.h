/*
 * nodes: an open workspace as a filesystem of numbered nodes, for the other files of this folder.
 *
 * Trust:   every argument may come from a sentry that was taken over. No call can leave the tree inconsistent: a
 *          refusal changes nothing, and after a failure to write nothing is committed.
 * Errors:  functions that return int give 0 or a negative errno. A node that does not exist is -ENOENT.
 * Threads: these take no lock.
 */
#pragma once
#include <pthread.h>

#include "host/workspace/index.h"
#include "host/workspace/workspace.h"

enum { MAX_WORKSPACE_NAME_BYTES = 100 };

struct workspace {
	char name[sizeof VOLUME_PREFIX + MAX_WORKSPACE_NAME_BYTES];
	pthread_mutex_t mutex;
	int folder, lock;
	uint64_t next_number;
	bool changed; /* since the last commit */
	struct objects objects;
	struct index index;
	uint8_t chunk[WORKSPACE_CHUNK_BYTES]; /* scratch */
};

/* A key is a node's number, one of these, and for an entry or a chunk the name or the chunk's index. */
enum record_kind { RECORD_STATUS, RECORD_ENTRY, RECORD_CHUNK, RECORD_XATTRS };
enum { KEY_HEAD_BYTES = 9 };

struct entry {
	uint64_t number;
	uint8_t type; /* DT_* */
	char name[NAME_MAX + 1];
};

/* workspace.c */

/* Commits, and keeps the nodes that have no name. After -ENOSPC without a failure in the objects, it can be retried. */
MUST_CHECK int workspace_checkpoint(struct workspace *workspace);
/* Describes an error of that. Returns false. */
bool workspace_say_unsaved(const struct workspace *workspace, int error, struct problem *problem);

/* records.c */

struct index_key record_key(uint64_t node, enum record_kind kind, const void *tail, size_t size);
/* Finds the first record from a key on that has its node and kind. */
MUST_CHECK int record_from(struct workspace *workspace, const struct index_key *key, struct record *found);
/* Every change starts here. Returns -EROFS, or the failure that keeps changes from being committed. */
MUST_CHECK int workspace_may_change(const struct workspace *workspace);
MUST_CHECK int record_put(struct workspace *workspace, const struct index_key *key, const void *value, size_t size);
MUST_CHECK int record_delete(struct workspace *workspace, const struct index_key *key);
MUST_CHECK int node_stat(struct workspace *workspace, uint64_t node, struct node_status *status);
MUST_CHECK int node_save(struct workspace *workspace, const struct node_status *status);
struct node_time node_now(void);

/* names.c */

MUST_CHECK int node_lookup(struct workspace *workspace, uint64_t folder, const char *name, struct node_status *status);
/* Replaces *entry with the one after its name, which is empty at first. -ENOENT at the end. */
MUST_CHECK int node_next_entry(struct workspace *workspace, uint64_t folder, struct entry *entry);
/* Takes the mode, owners, rdev and times from *status, and fills in the rest. With an empty name the node has none. */
MUST_CHECK int node_create(struct workspace *workspace, uint64_t folder, const char *name, const char *link_target,
			   struct node_status *status);
MUST_CHECK int node_link(struct workspace *workspace, uint64_t folder, const char *name, uint64_t node,
			 struct node_time now);
/* A node that loses its last name stays usable until it is forgotten, or until workspace_commit or the next writer. */
MUST_CHECK int node_remove(struct workspace *workspace, uint64_t folder, const char *name, struct node_time now);
/* flags are RENAME_NOREPLACE or RENAME_EXCHANGE. */
MUST_CHECK int node_rename(struct workspace *workspace, uint64_t from_folder, const char *from_name, uint64_t to_folder,
			   const char *to_name, unsigned flags, struct node_time now);
MUST_CHECK int node_forget(struct workspace *workspace, uint64_t node);
/* Those that the disk has no room to forget are left for later. */
MUST_CHECK int nodes_forget_all(struct workspace *workspace);

/* contents.c. Writing changes no time. */

/* Fills a whole chunk. Returns how many of its bytes are stored, the rest being zeros, or a negative errno. */
MUST_CHECK ssize_t node_read_chunk(struct workspace *workspace, uint64_t node, uint64_t index, void *chunk);
/* Moves *index on to the first chunk that holds data (or -ENXIO), or to the first that holds none. */
MUST_CHECK int node_seek(struct workspace *workspace, uint64_t node, bool to_data, uint64_t *index);
MUST_CHECK int node_write(struct workspace *workspace, uint64_t node, uint64_t offset, const void *bytes, size_t size);
MUST_CHECK int node_punch(struct workspace *workspace, uint64_t node, uint64_t offset, uint64_t size);
/* Stores the chunk that holds this byte from its start to there, zeros too. The file is then at least that long. */
MUST_CHECK int node_allocate(struct workspace *workspace, uint64_t node, uint64_t last_byte);
/* Sets the permission bits, owners, times and a regular file's size from *status, and fills in the rest. */
MUST_CHECK int node_update(struct workspace *workspace, uint64_t node, struct node_status *status);
/* All of a node's extended attributes, which are stored as a chunk is. Reading is as for node_read_chunk. */
MUST_CHECK ssize_t node_read_xattrs(struct workspace *workspace, uint64_t node, void *chunk);
MUST_CHECK int node_write_xattrs(struct workspace *workspace, uint64_t node, const void *bytes, size_t size);
/* These two change *status and leave it to the caller to save. */
MUST_CHECK int contents_write(struct workspace *workspace, struct node_status *status, uint64_t offset,
			      const void *bytes, size_t size);
MUST_CHECK int contents_erase(struct workspace *workspace, struct node_status *status, uint64_t start, uint64_t end);

/*
 * storage: where volumes lie, and how much of the disk each tenant's take.
 *
 * They lie apart from the user's own workspaces. A volume's id is TENANT.NAME, or the bare NAME for the default tenant.
 * Neither part has a dot.
 *
 * Threads: any, but for storage_start.
 */
#pragma once
#include "host/cmd/serve/state/tenants.h"
#include "host/workspace/workspace.h"

/* What the smallest volume counts as: an empty one takes inodes too, and room that is kept for removing files. */
#define LEAST_VOLUME_BYTES (1024 * 1024UL)

#define MAX_VOLUME_NAME 64
#define VOLUME_ID_SIZE (MAX_TENANT_NAME + 1 + MAX_VOLUME_NAME + 1)

/* The name of its workspace, which lasts to the end of the block. */
#define VOLUME_WORKSPACE(id) volume_workspace((char[sizeof VOLUME_PREFIX + VOLUME_ID_SIZE]){0}, id)
const char *volume_workspace(char name[sizeof VOLUME_PREFIX + VOLUME_ID_SIZE], const char *id);
/* NULL if the id is malformed, or of no tenant. */
const struct tenant *volume_owner(const char *id);
/* The NAME in an id. */
const char *volume_name(const char *id);
bool is_volume_name(const char *name);

/* Moves in the volumes that lie among the user's workspaces, and measures them all. */
MUST_CHECK bool storage_start(struct problem *problem);
/* Call it when a volume may have changed, or gone. */
void storage_measure(const char *id);
/* How many more bytes the tenant's volumes may take. */
uint64_t storage_room(const struct tenant *tenant);
/*
 * A volume's serial is random, and is part of its token, so that the token of a removed volume does not open a later
 * one of the same name. It is empty for a volume that was made without one. Both return 0 or a negative errno.
 */
#define VOLUME_SERIAL_SIZE 17
MUST_CHECK int storage_make_serial(const char *id);
MUST_CHECK int storage_read_serial(const char *id, char serial[VOLUME_SERIAL_SIZE]);
/* Tells the operator if the volume holds the record that a sandbox could not save it. Its next sandbox clears that. */
void storage_note_failure(const char *id);
/* Tells the operator if a volume that a tenant misses may be a workspace that was not moved in. */
void storage_note_missing(const char *id);

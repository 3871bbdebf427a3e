/*
 * volumes: workspaces, as tenants see them.
 *
 * They lie apart from the user's own. A volume's id is TENANT.NAME, or the bare NAME for the default tenant. Neither
 * part has a dot. Its token is derived from the tenant's key, the id and the volume's serial.
 */
#pragma once
#include "host/cmd/serve/http/reply.h"
#include "host/cmd/serve/state/tenants.h"
#include "host/workspace/workspace.h"

#define MAX_VOLUME_NAME 64
#define VOLUME_ID_SIZE (MAX_TENANT_NAME + 1 + MAX_VOLUME_NAME + 1)

/* The name of its workspace, which lasts to the end of the block. */
#define VOLUME_WORKSPACE(id) volume_workspace((char[sizeof VOLUME_PREFIX + VOLUME_ID_SIZE]){0}, id)
const char *volume_workspace(char name[sizeof VOLUME_PREFIX + VOLUME_ID_SIZE], const char *id);
/* NULL if the id is malformed, or of no tenant. */
const struct tenant *volume_owner(const char *id);

/* These answer with an error before they return false. */
/* Gives the id of the tenant's volume of that name, if it exists and has no writer. name may be NULL. */
MUST_CHECK bool find_free_volume(struct request *request, const char *name, char id[VOLUME_ID_SIZE]);
/* Checks the token for the id in request->captured, sets request->tenant, and admits the request. */
MUST_CHECK bool check_volume_token(struct request *request);
/* Takes bytes from the tenant's share of the disk, until the volume has been measured. */
MUST_CHECK bool hold_storage(struct request *request, uint64_t bytes);
/* For what workspace_open and its kin leave in errno and in the problem. */
bool reply_volume_problem(struct request *request, int code, const char *id, const struct problem *problem);

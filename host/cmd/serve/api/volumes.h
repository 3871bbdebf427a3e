/*
 * volumes: workspaces, as tenants see them.
 *
 * A volume's token is derived from the tenant's key, the id and the volume's serial.
 */
#pragma once
#include "host/cmd/serve/api/reply.h"
#include "host/cmd/serve/state/storage.h"

/* These answer with an error before they return false. */
/* Gives the id of the tenant's volume of that name, if it exists and has no writer. name may be NULL. */
MUST_CHECK bool find_free_volume(struct request *request, const char *name, char id[VOLUME_ID_SIZE]);
/* Checks the token for the id in request->captured, sets request->tenant, and admits the request. */
MUST_CHECK bool check_volume_token(struct request *request);
/* Takes bytes from the tenant's share of the disk, until the volume has been measured. */
MUST_CHECK bool hold_storage(struct request *request, uint64_t bytes);
/* For what workspace_open and its kin leave in errno and in the problem. */
bool reply_volume_problem(struct request *request, int code, const char *id, const struct problem *problem);

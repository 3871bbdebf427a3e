/*
 * volumes: workspaces, as tenants see them.
 *
 * A volume's id is its workspace's name: TENANT.NAME, or the bare NAME for the default tenant. Neither part has a dot.
 * Its token is derived from the tenant's key, so the service stores nothing.
 */
#pragma once
#include "host/serve/reply.h"
#include "host/serve/tenants.h"

#define MAX_VOLUME_NAME 64
#define VOLUME_ID_SIZE (MAX_TENANT_NAME + 1 + MAX_VOLUME_NAME + 1)

/* These answer with an error before they return false. */
/* Gives the id of the tenant's volume of that name, if it exists and has no writer. name may be NULL. */
MUST_CHECK bool find_free_volume(struct request *request, const char *name, char id[VOLUME_ID_SIZE]);
/* Checks the token for the id in request->captured, and sets request->tenant. */
MUST_CHECK bool check_volume_token(struct request *request);
/* For what workspace_open and its kin leave in errno and in the problem. */
bool reply_volume_problem(struct request *request, int code, const char *id, const struct problem *problem);

/*
 * service: gives a sandbox its workspaces, and says so if their last changes could not be saved.
 *
 * Each is served by a thread of its own, so the monitor's deadlines never wait for the disk. A workspace is
 * committed only when the sentry asks, since only it knows when the changes so far add up to a state of the guest's.
 */
#pragma once
#include "host/base/sandbox_config.h"
#include "host/monitor/service.h"

/* NULL without memory. */
MUST_CHECK struct service *workspace_service_create(void);
/* Call this once, to give it the workspaces and their limit of growth. Nothing is opened until the sandbox starts. */
MUST_CHECK bool workspace_service_configure(struct service *service, const struct sandbox_config *config,
					    struct problem *problem);
/* While the sandbox runs: how much each may grow from now on, within that limit. With 0, files can still be removed. */
void workspace_service_set_room(struct service *service, uint64_t bytes);
/* The sandbox's id, for the record of a failed save. It is borrowed. */
void workspace_service_name_sandbox(struct service *service, const char *id);

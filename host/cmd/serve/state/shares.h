/*
 * shares: how much of each thing that the service can run out of a tenant may hold.
 *
 * Half of each capacity is set aside for the tenants in equal parts, and the other half goes to whoever asks first. So
 * no tenant can keep another from its part, an idle one wastes little, and an only tenant may have everything.
 * Threads: any.
 */
#pragma once
#include "host/cmd/serve/state/tenants.h"

#define NO_LIMIT ((uint64_t)INT64_MAX)
/* So much is not charged, so that a tenant can always be told of its limit, and free something. */
#define SMALL_JSON_BYTES (64 * 1024UL)
/* The largest answer that is built in memory. */
#define MAX_LISTING_BYTES (32 * 1024 * 1024UL)

enum resource {
	SHARE_SANDBOXES,
	SHARE_REQUESTS, /* in progress. Each has a connection and a thread */
	SHARE_VISITS,	/* those of them that are for public ports, and show no token */
	SHARE_COMMANDS, /* with watchers and contexts: what holds descriptors between requests */
	SHARE_BUFFERS,	/* bytes of JSON in the service's memory */
	/* These three grow without asking, and are measured. */
	SHARE_MEMORY,
	SHARE_PROCESSES,
	SHARE_STORAGE, /* bytes of volumes on the disk */
	RESOURCE_COUNT,
};

/* Sets each capacity from the settings and the host's limits, once the tenants are loaded. */
MUST_CHECK bool shares_start(struct problem *problem);
void share_set_capacity(enum resource resource, uint64_t capacity);
uint64_t share_capacity(enum resource resource);
/* NULL stands for all tenants together. */
uint64_t share_held(const struct tenant *tenant, enum resource resource);
/* How much more the tenant may take now. */
uint64_t share_room(const struct tenant *tenant, enum resource resource);
/* Takes nothing unless there is room for all of it. */
MUST_CHECK bool share_take(const struct tenant *tenant, enum resource resource, uint64_t amount);
/* Gives some back, or notes what was measured. */
void share_adjust(const struct tenant *tenant, enum resource resource, int64_t change);
/* Whether little is left, and the tenant holds the most, more than an equal part, and more than it could have taken. */
bool share_is_overdrawn(const struct tenant *tenant, enum resource resource);

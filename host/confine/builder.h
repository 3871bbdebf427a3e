/* builder: a way to make the default world's files. Paths are the guest's; a step returns false with errno set. */
#pragma once
#include "host/confine/launch.h"

struct builder {
	const struct launch *launch;
	int ruleset;
	bool (*file)(const struct builder *builder, const char *path, const char *contents);
	bool (*link)(const struct builder *builder, const char *path, const char *target);
	/* What the host has at the same path, read-only. */
	bool (*show)(const struct builder *builder, const char *path, bool is_folder);
};

/* Together these have the builder make every file of the default world. */
MUST_CHECK bool world_lay_out_made_up(const struct builder *builder, struct problem *problem);
MUST_CHECK bool world_lay_out_host(const struct builder *builder, struct problem *problem);
/* Only those that name the sandbox and its resolver. Returns false with errno set. */
MUST_CHECK bool world_lay_out_network(const struct builder *builder);

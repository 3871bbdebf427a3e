/* steps: the parts of a launch. Each returns false after setting the problem. */
#pragma once
#include "host/confine/launch.h"

/* In the monitor: /proc may belong to an outer pid namespace, where clone's number is another process's. */
pid_t identity_number_in_proc(int pidfd);
/* In the monitor: makes the invoking user root of the child's user namespace. Sets errno, not a problem. */
MUST_CHECK bool identity_map(const struct launch *launch);
/* In the monitor: an id that owns no files, if root started us and may give the sentry that one. Else 0. */
uint32_t identity_find_spare(void);
/* In the monitor: a user namespace that maps no owner of any file, or -1. */
MUST_CHECK int identity_open_empty_map(void);
/* In the monitor: the capabilities that the shared trees call for, as bits. */
uint64_t identity_capabilities(const struct sandbox_config *config);

/* A folder, file or link of the host's in the default world. */
struct public_tree {
	struct public_tree *next;
	int fd; /* a detached, idmapped mount, or -1 */
	bool is_folder;
	const char *target; /* of a link */
	char path[];
};

/* In the monitor: maps as many of the default world's folders as the host allows, and sets enforces_public_root. */
MUST_CHECK bool public_trees_open(struct launch *launch, struct problem *problem);
void public_trees_close(struct launch *launch);

/* In the child, from here on. */
/* Only the kept capabilities survive exec. A change of user clears the parent-death signal. */
MUST_CHECK bool identity_drop_rights(uint32_t spare_id, uint64_t kept, struct problem *problem);
/* Does the slow part of that early. In a new user namespace it cannot fail, and so leaves errno alone. */
void identity_drop_known_bounds(uint64_t kept);
/*
 * Sends the shared trees and the default world, adding a Landlock rule for each. With namespaces, it
 * then enters an empty root.
 */
MUST_CHECK bool grants_send(const struct launch *launch, int ruleset, struct problem *problem);
/* Fills the working folder, an empty tmpfs, with the default world's lower layer. */
MUST_CHECK bool world_build(const struct launch *launch, struct problem *problem);
/* Without mounts: sends an empty root and then the same files one by one, adding Landlock rules for the host's. */
MUST_CHECK bool world_describe(const struct launch *launch, int ruleset, struct problem *problem);
/* After an image: sends the few files of the default world that stand in for an image's own. */
MUST_CHECK bool world_cover_image(const struct launch *launch, struct problem *problem);

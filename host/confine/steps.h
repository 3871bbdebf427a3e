/* steps: the parts of a launch. Each returns false after setting the problem. */
#pragma once
#include "host/confine/launch.h"

#define NEEDS_USER_NAMESPACES \
	"glovebox needs user namespaces: set the sysctls user.max_user_namespaces above 0, " \
	"kernel.unprivileged_userns_clone=1 and kernel.apparmor_restrict_unprivileged_userns=0 where they exist; " \
	"in Docker, add --security-opt seccomp=unconfined --security-opt apparmor=unconfined"

/* In the monitor: makes the invoking user root of the child's user namespace. */
MUST_CHECK bool identity_map(int pidfd, const struct sandbox_config *config, struct problem *problem);
/* In the monitor: the capabilities that the shared trees call for, as bits. */
uint64_t identity_capabilities(const struct sandbox_config *config);

/* In the child, from here on. Only the kept capabilities survive exec. */
MUST_CHECK bool identity_drop_capabilities(uint64_t kept, struct problem *problem);
/* Sends the shared trees and the default world, adding a Landlock rule for each, and enters an empty root. */
MUST_CHECK bool grants_send(const struct launch *launch, int ruleset, struct problem *problem);
/* Fills the working folder, an empty tmpfs, with the default world's lower layer. */
MUST_CHECK bool world_build(const struct guest_user *user, struct problem *problem);

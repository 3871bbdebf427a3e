/*
 * acting: lets a fiber that is no task's use files as a given user would.
 *
 * Ownership: all is borrowed until the fiber ends or stops acting. Sleeping: never.
 */
#pragma once
#include "runtime/fiber.h"

struct acting_credentials {
	struct cred *cred;
	struct fs_context *fs; /* NULL: the first root */
};

/* Sets what caller_cred and caller_fs give on this fiber. NULL makes it the sentry's own again. */
static inline void act_as(struct acting_credentials *acting)
{
	fiber_set_acting(fiber_current(), acting);
}

/*
 * deputy: lets a fiber that is no task's use files as a given user would.
 *
 * Ownership: all is borrowed until the fiber ends or stops acting. Sleeping: never.
 */
#pragma once
#include "runtime/fiber.h"

struct deputy {
	struct cred *cred;
	struct fs_context *fs; /* NULL: the first root */
};

/* Sets what caller_cred and caller_fs give on this fiber. NULL makes it the sentry's own again. */
static inline void deputy_act(struct deputy *deputy)
{
	fiber_set_deputy(fiber_current(), deputy);
}

/* priority: who may change how a task is scheduled. Sleeping: never. */
#pragma once
#include "sentry/task/task.h"

/* Whether t owns target and has all its capabilities, or has CAP_SYS_NICE. */
bool may_schedule(const struct task *t, const struct task *target);
/* Whether RLIMIT_NICE lets target go down to nice. */
bool nice_is_within_limit(const struct task *target, int nice);
int nice_clamp(int nice);

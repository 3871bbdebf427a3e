/*
 * filter: the seccomp filters of a stub. What they do not allow raises SIGSYS.
 *
 * Each returns its length, at most MAX_FILTER_STEPS.
 */
#pragma once
#include "platform/stub/layout.h"

/* The flags of the only two clones a stub makes. */
#define CLONE_AS_STUB (CLONE_FILES | CLONE_PARENT | CLONE_PARENT_SETTID | SIGCHLD)
#define CLONE_AS_THREAD (CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_SIGHAND | CLONE_THREAD | CLONE_PARENT_SETTID)

/* For the spawner, and so for every thread of every stub. */
unsigned short filter_for_mapper(struct sock_filter *steps);
/* Added to that before a thread runs guest code. These calls are all that guest code can reach. */
unsigned short filter_for_carrier(struct sock_filter *steps);

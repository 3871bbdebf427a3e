/*
 * futex: sleeping on, and waking, words of guest memory.
 *
 * Trust:    the words and robust lists are the guest's, and change at any moment.
 * Sleeping: the waits and locks. The calls in this header never do.
 */
#pragma once
#include "kernel/types.h"

struct task;

/* Stores 0 at a CLONE_CHILD_CLEARTID address and wakes one waiter. */
void futex_clear_and_wake(struct task *t, gaddr_t address);
/* At exit and exec, while t still has its old address space and tid: gives up the locks that it holds. */
void futex_release_task(struct task *t);

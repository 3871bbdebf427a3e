/*
 * frame: the frames of signal handlers on a guest's stack, and the alternate stack. sentry/x86 defines these.
 *
 * Trust:    a frame that is popped is the guest's own work.
 * Sleeping: never.
 */
#pragma once
#include "abi/signal.h"
#include "sentry/task/task.h"

/* Sets the thread up to run a handler, which restores mask when it returns. Returns 0 or -EFAULT. */
MUST_CHECK int signal_push_frame(struct task *t, const struct abi_sigaction *action, const siginfo_t *info,
				 sigmask_t mask);
/* Restores the state in the frame at the thread's stack pointer. Returns 0 or -EFAULT. */
MUST_CHECK int signal_pop_frame(struct task *t);
/* sigaltstack's two halves, for a thread whose stack pointer is sp. */
struct abi_stack signal_get_stack(const struct task *t, uint64_t sp);
int signal_set_stack(struct task *t, const struct abi_stack *stack, uint64_t sp);

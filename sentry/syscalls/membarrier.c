/* Memory barriers in other threads. Stopping a thread is one: it passes through the host kernel or a locked word. */
#include <linux/membarrier.h>

#include "runtime/clock.h"
#include "sentry/mm/mm.h"
#include "sentry/syscalls/syscall.h"
#include "sentry/task/task.h"

#ifndef MEMBARRIER_CMD_GET_REGISTRATIONS
#define MEMBARRIER_CMD_GET_REGISTRATIONS (1 << 9)
#endif

#define REGISTRATIONS \
	(MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED | MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED | \
	 MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED_SYNC_CORE)
#define GLOBAL_BARRIERS (MEMBARRIER_CMD_GLOBAL | MEMBARRIER_CMD_GLOBAL_EXPEDITED)
#define PRIVATE_BARRIERS (MEMBARRIER_CMD_PRIVATE_EXPEDITED | MEMBARRIER_CMD_PRIVATE_EXPEDITED_SYNC_CORE)
#define COMMANDS (REGISTRATIONS | GLOBAL_BARRIERS | PRIVATE_BARRIERS | MEMBARRIER_CMD_GET_REGISTRATIONS)
#define PAUSE (20 * NS_PER_US)

/* Sleeps until other has left guest code once. Returns 0 or -ERESTARTNOINTR. */
static int await_stop(struct task *other)
{
	uint64_t stops = other->stops;
	int error = 0;
	task_get(other);
	while (other->in_guest && other->stops == stops && error != -ERESTARTSYS) {
		context_interrupt(other->context);
		error = fiber_sleep(deadline_after(PAUSE));
	}
	task_put(other);
	return error == -ERESTARTSYS ? -ERESTARTNOINTR : 0;
}

/* NULL stands for every address space. */
static int stop_each_thread(struct task *t, const struct mm *only)
{
	int error = 0;
	pid_t tid = 0;
	for (struct task *other; !error && (other = task_next(t->pids, tid));) {
		tid = other->tid;
		if (!only || other->mm == only)
			error = await_stop(other);
	}
	return error;
}

SYSCALL(membarrier, unsigned, command, unsigned, flags)
{
	if (flags || (command & ~COMMANDS) || (command & (command - 1)))
		return -EINVAL;
	if (command == MEMBARRIER_CMD_QUERY)
		return COMMANDS;
	if (command == MEMBARRIER_CMD_GET_REGISTRATIONS)
		return t->process->barriers;
	if (command & REGISTRATIONS) {
		t->process->barriers |= (int)command;
		return 0;
	}
	if (command & GLOBAL_BARRIERS)
		return stop_each_thread(t, NULL);
	/* Each command's registration is the next bit. */
	return t->process->barriers & command << 1 ? stop_each_thread(t, t->mm) : -EPERM;
}

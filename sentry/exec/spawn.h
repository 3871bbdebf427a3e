/*
 * spawn: how the sentry's control side starts guest processes and sets their limits.
 *
 * Sleeping: only spawn.
 */
#pragma once
#include "sentry/task/task.h"

struct file;

struct task_settings {
	uint32_t task_limit; /* processes and threads */
	uint32_t cpus;	     /* how many the guest sees */
	/* If set, receives each syscall, decoded and escaped, as a line with its newline. It may sleep. */
	void (*trace)(const char *line, size_t length);
};

/* Call it before the first spawn. */
void tasks_configure(const struct task_settings *settings);

/* Everything is borrowed. */
struct spawn_request {
	const char *program; /* without a slash, it is looked for along environment's PATH. NULL: arguments[0] */
	const char *const *arguments, *const *environment; /* each ends with NULL */
	struct cred *cred;
	struct fs_context *fs; /* root, working directory and umask; the process gets a copy */
	struct mount_namespace *mounts;
	struct pid_namespace *pids;
	struct uts_namespace *uts;
	struct file *streams[3]; /* NULL leaves one closed */
	/*
	 * Makes the process the leader of its session and group, as one with a controlling terminal must be.
	 * Otherwise it is an ordinary member of a new session and group.
	 */
	bool leads_session;
	/* Optional: adjusts the task and its process before the program is loaded. Must not sleep. */
	void (*prepare)(struct task *t, void *argument);
	/*
	 * Called once, when the last thread has exited and closed its files: read exit_status and killed_for_memory.
	 * Must not sleep. The process is reaped afterwards.
	 */
	void (*on_exit)(struct process *process, void *argument);
	void *argument;
};

struct spawn_result {
	struct process *process; /* a reference, on success */
	char interpreter[256];	 /* on failure: the #! or ELF interpreter that was at fault, or "" */
};

/*
 * Call it on a fiber. Returns 0 once the program is loaded; it first runs when the caller next sleeps. Otherwise
 * on_exit is never called, and the result is -ENOENT with no interpreter named (not found), -ENOENT with one (the
 * interpreter is missing), or another errno (it cannot be run).
 */
MUST_CHECK int spawn(const struct spawn_request *request, struct spawn_result *result);

/*
 * exec: replaces a task's program.
 *
 * Open the file, gather the strings, then prepare: all that can be refused is refused by then, and the task is
 * untouched. Loading cannot be undone.
 * Trust:    names, strings and files are the guest's.
 * Sleeping: any of these may. They run as the task, and return 0 or a negative errno.
 */
#pragma once
#include "sentry/exec/elf.h"
#include "sentry/task/task.h"

/* The arguments and then the environment, each ending in a NUL. */
struct exec_strings {
	char *bytes;
	size_t size, capacity;
	size_t argument_count, variable_count;
};

struct exec {
	struct task *task;
	const char *name;	  /* as the caller gave it; borrowed */
	bool name_dies_with_exec; /* it goes through a close-on-exec descriptor, so no interpreter could open it */
	struct file *file;	  /* the script or program reached so far; nobody may write to it meanwhile */
	struct exec_strings strings;
	char interpreter_name[PATH_MAX]; /* the last one tried, or "" */
	struct elf program, interpreter; /* interpreter.file is NULL for a static program */
	struct cred *cred;
	bool is_secure; /* AT_SECURE */
	bool is_readable;
	struct mm *fresh_mm; /* NULL if the task's own address space is reused */
	struct context *fresh_context;
};

void exec_free(struct exec *exec);
#define AUTO_EXEC __attribute__((cleanup(exec_free)))

MUST_CHECK int exec_open(struct exec *exec, const struct path *start, const char *name, unsigned lookup_flags);
MUST_CHECK int exec_strings_from_guest(struct exec *exec, gaddr_t arguments, gaddr_t environment);
MUST_CHECK int exec_strings_from_sentry(struct exec *exec, const char *const *arguments,
					const char *const *environment);
MUST_CHECK int exec_prepare(struct exec *exec);
/* For a task that has run nothing yet. */
MUST_CHECK int exec_load(struct exec *exec);
/* For a running one: loads, and resets all that exec resets. A failure kills the process. */
MUST_CHECK int exec_replace(struct exec *exec);

/* Between the files of sentry/exec/. */

/* If head begins a script, rewrites the arguments and interpreter_name. -ENOEXEC if it does not. */
MUST_CHECK int exec_follow_script(struct exec *exec, const struct file_head *head);
/* Works out cred, is_secure and is_readable. The answer is final only once the task has no siblings. */
MUST_CHECK int exec_choose_cred(struct exec *exec);
/* Fills the task's empty address space and points its registers at the program. */
MUST_CHECK int exec_build_image(struct exec *exec);

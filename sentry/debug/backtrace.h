/*
 * backtrace: tells the user where a guest was when it died of a fault or ran out of time.
 *
 * Trust:    registers, stacks, unwind tables and symbols are the guest's. Every read is checked and counted, and
 *           every name is escaped.
 * Sleeping: as marked, since symbols are read from files.
 */
#pragma once
#include <signal.h>

struct pid_namespace;
struct process;
struct task;

/* Sleeps. On t's own fiber, once a signal has killed its process: notes where, if it is the thread's own doing. */
void backtrace_note_crash(struct task *t, const siginfo_t *info);
/*
 * Logs the note if a process that the user started has ended with that signal's status: by itself, or as a shell
 * does after its last command. Other crashes are the guest's own business.
 */
void backtrace_at_exit(const struct process *process);
/* Sleeps briefly. Logs where a few threads are, running ones first, and leaves those frozen: kill them next. */
void backtrace_log_timeout(struct pid_namespace *pids);

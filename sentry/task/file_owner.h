/*
 * file_owner: who is signalled about a file: SIGIO under O_ASYNC and for leases, SIGURG for urgent data.
 *
 * Ownership: the file owns the record, which holds a reference to the thread, process or group that it names.
 * Sleeping:  never.
 * Functions that return int give 0 or a negative errno.
 */
#pragma once
#include "fs/vfs/file.h"

struct task;

/* A pid of 0 names nobody. */
MUST_CHECK int file_owner_set(struct task *t, struct file *file, struct f_owner_ex who);
/* The pid is 0 once whoever it named is gone. */
struct f_owner_ex file_owner_get(const struct file *file);

/* The same as one number, as F_SETOWN has it: a process, or a group negated. */
MUST_CHECK int file_owner_set_number(struct task *t, struct file *file, int number);
int file_owner_number(const struct file *file);

/* F_SETSIG and F_GETSIG. 0 means a plain SIGIO. */
MUST_CHECK int file_owner_set_signal(struct file *file, unsigned signal);
int file_owner_signal(const struct file *file);

/* Signals will name fd. If the file has no owner, the calling process becomes it. */
MUST_CHECK int file_owner_claim(struct task *t, struct file *file, int fd);

/* Sets or clears O_ASYNC on a file that signals_io. Signals will name fd. */
MUST_CHECK int file_set_async(struct file *file, int fd, bool on);

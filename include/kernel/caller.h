/*
 * caller: what fs/ and net/ may know of the task whose syscall they serve.
 *
 * On a fiber that is no task's, the caller has pid 0 and no limits, and is root unless it has acting credentials.
 * Sleeping: never.
 */
#pragma once
#include "kernel/cred.h"

/* Borrowed: take a reference to keep it past the syscall. */
struct cred *caller_cred(void);
pid_t caller_pid(void); /* of the process, not the thread */
/* The soft limit for an RLIMIT_* resource. */
uint64_t caller_rlimit(int resource);
/* Sends the calling thread SIGPIPE, SIGXFSZ or the like. */
void caller_raise(int signal);
/* Long work that no other signal interrupts gives up with -EINTR once this holds. */
bool caller_is_killed(void);
/* The calling thread runs no guest code until workspaces_await_freezes has returned. */
void caller_hold_for_freeze(void);
/* How many bytes of memory in-memory files may take next, whatever their own limit. Ask again after taking them. */
uint64_t caller_room_for_files(void);

/* For ioctl and socket option arguments. They return 0 or -EFAULT. */
MUST_CHECK int caller_copy_in(void *to, gaddr_t from, size_t size);
MUST_CHECK int caller_copy_out(gaddr_t to, const void *from, size_t size);

/* Names a feature we lack in the report, such as "ioctl 0x5412". Bounded; repeats are dropped. */
__attribute__((format(printf, 1, 2))) void note_unsupported(const char *format, ...);

/*
 * problem: why something failed, as one line for the user and the exit status that goes with it.
 *
 * Functions outside the sentry return false and fill one in. A zeroed problem is none.
 */
#pragma once
#include <stdarg.h>

#include "kernel/types.h"

#define MESSAGE_PREFIX "glovebox: "

enum { EXIT_TIMED_OUT = 124, EXIT_CANNOT_RUN = 126, EXIT_NOT_FOUND = 127, EXIT_SIGNAL_BASE = 128 };

struct problem {
	int exit_code;
	char line[1024]; /* without "glovebox: " or a line end; control characters are escaped */
	int error;	 /* a positive errno, where one is passed on to a client of the library; otherwise 0 */
};

/* Keeps the first problem, with exit status 125. Returns false, for `return problem_set(...)`. %m works. */
__attribute__((format(printf, 2, 3))) bool problem_set(struct problem *problem, const char *format, ...);
/* The same, with an errno. */
__attribute__((format(printf, 3, 4))) bool problem_set_error(struct problem *problem, int error, const char *format,
							     ...);
__attribute__((format(printf, 2, 0))) void problem_set_list(struct problem *problem, const char *format,
							    va_list arguments);

/* Copies text of any origin so that it is one line of valid UTF-8 that cannot steer a terminal. Returns its length. */
/* Secrets become stars (host/base/mask.h). */
size_t printable(char *to, size_t capacity, const char *text, size_t size);

/* Writes "glovebox: ", the line made printable and a line end to standard error. Drops it rather than hang. */
__attribute__((format(printf, 1, 2))) void tell_user(const char *format, ...);
/* Returns a non-blocking pipe, not to be closed, that gets a copy of each later line while it has room; or -1. */
int tell_user_keep_copies(void);
/* Adds a line that is about to reach the user some other way. */
void tell_user_copy(const char *line, size_t size);

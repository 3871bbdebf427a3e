/*
 * log: the sentry's own messages, and its way to die.
 *
 * Lines go to descriptor 2, which the monitor reads, escapes and shows.
 */
#pragma once
#include "lib/util.h"

#define EXIT_GLOVEBOX_FAILED 125

__attribute__((format(printf, 1, 2))) void log_line(const char *format, ...);
/* Prints the line and a stack trace, and exits 125. For our own bugs: guest input never leads here. */
__attribute__((format(printf, 1, 2), noreturn)) void panic(const char *format, ...);

#define INVARIANT(condition) (likely(condition) ? (void)0 : panic("%s:%d: broken: %s", __FILE__, __LINE__, #condition))

/* Makes a fatal signal a panic. */
void crash_install_handlers(void);
/* Lets survive() repair a SIGBUS at an address; it returns whether it did. */
void crash_on_bus_error(bool (*survive)(void *address));

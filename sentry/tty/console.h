/*
 * console: terminals, as the sentry's control side sees them.
 *
 * A console is a pty whose master side is a channel to the user's terminal (see control/console.h).
 * Sleeping: all but console_adopt may sleep.
 */
#pragma once
#include "kernel/types.h"

struct console;
struct file;
struct process;

/* Makes /dev/tty and /dev/ptmx work, and mounts devpts on a directory. Returns 0 or a negative errno. */
MUST_CHECK int devpts_mount(const char *target);

/*
 * Makes a pty in /dev/pts, owned by uid, and takes over channel. Sets files[N] to a new reference for each bit N of
 * streams, and leaves the others alone. Returns 0 or a negative errno.
 */
MUST_CHECK int console_open(int channel, unsigned streams, uint32_t uid, struct file *files[3],
			    struct console **opened);
/* Call it straight after spawning with leads_session: gives the process its controlling terminal. */
void console_adopt(struct console *console, struct process *process);
/* Sends the remaining output, hangs the pty up and frees the console. Accepts NULL. */
void console_close(struct console *console);

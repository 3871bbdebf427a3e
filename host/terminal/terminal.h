/*
 * terminal: connects the user's terminal to a pty in the sandbox.
 *
 * A small relay process does the work, so the terminal is restored even when glovebox is killed. It leaves the
 * terminal alone until the guest reads from it or changes its settings: until then Ctrl-C signals glovebox, and
 * pipelines and background jobs behave as usual. The guest gets the keyboard only if standard input is the terminal.
 * Trust: the sentry's messages are hostile. They can only draw (host/terminal/screen_filter.h), and ask for the
 * keyboard.
 */
#pragma once
#include "kernel/types.h"

struct terminal {
	unsigned streams; /* bit N: descriptor N is the terminal. If 0, there is no channel and no relay */
	int channel;	  /* for the sentry's console_open; close it once it is handed over */
	pid_t relay;
};

/* Looks at descriptors 0 to 2, and forks if one is a terminal. Returns 0 or a negative errno. */
MUST_CHECK int terminal_start(struct terminal *terminal);
/* Call it once the sentry is gone, before any last message. Waits until all output is shown and all is restored. */
void terminal_finish(struct terminal *terminal);

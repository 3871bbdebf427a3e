/* terminal: what the rest of the sentry may ask of a process's controlling terminal. Sleeping: never. */
#pragma once
#include "kernel/types.h"

struct process;

struct terminal_summary {
	dev_t device;	  /* 0 if there is no terminal */
	pid_t foreground; /* -1 then */
};

struct terminal_summary terminal_summarise(const struct process *process);
/* vhangup(2): ends every open file on it. Does nothing if there is none. */
void terminal_hang_up(const struct process *process);

/* verdict: turns how a run ended into its exit status, the report's reason and a word to the user. */
#pragma once
#include "host/monitor/monitor.h"

struct verdict {
	int exit_code;
	const char *reason;
	struct problem why; /* for a limit that was met; its line is empty otherwise */
};

/*
 * process is NULL if none started. interrupted_by is the signal that ended the run from outside; an interruption with
 * none is the regular end of a sandbox that stays up.
 */
struct verdict verdict_reach(const struct sandbox_config *config, const struct outcome *outcome,
			     const struct guest_process *process, int interrupted_by);

/* run: the `glovebox run` command. */
#pragma once
#include "host/sandbox/options.h"

/* Runs what the options describe, tells the user of any trouble, and returns the exit status. */
int run_sandbox(struct run_options *options, unsigned closed_streams);

/*
 * options: the runtime's options, which containerd passes as the path of a TOML file or as its text.
 *
 * Trust: any text may arrive. Only lines of `name = value` and comments are understood.
 */
#pragma once
#include "host/base/problem.h"
#include "task.pb-c.h"

struct shim_options {
	char platform[16]; /* empty: the default */
};

/* NULL, and options meant for another kind of runtime, set nothing. */
MUST_CHECK bool shim_options_read(const Pb__Any *given, struct shim_options *options, struct problem *problem);
/* Overwrites the text. */
MUST_CHECK bool shim_options_parse(char *text, const char *label, struct shim_options *options,
				   struct problem *problem);

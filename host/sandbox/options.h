/* options: the command line of `glovebox run`, checked as far as that takes no sandbox. */
#pragma once
#include <stdio.h>

#include "host/base/sandbox_config.h"
#include "host/base/words.h"

#define WORK_FOLDER "/work"

struct run_options {
	struct sandbox_config sandbox;
	struct service *network, *workspaces; /* the sandbox's services; NULL once a monitor owns them */
	struct words environment, inputs;
	const char *workdir, *out, *report, *language;
	const char *image, *save_image, *user; /* as given, or NULL. With an image, lifecycle_prepare finds the user */
	bool has_workdir, help;

	const char *script; /* "-" for standard input; NULL for a command */
	char **arguments;   /* the script's, or the command with its own */
	struct words kept;  /* strings that the rest points into */
};

/* words ends with NULL. Free the options afterwards, also on failure. */
MUST_CHECK bool options_parse(struct run_options *options, char **words, struct problem *problem);
/* The same for a sandbox that stays up: it has no program, and no timeout unless one is given. */
MUST_CHECK bool options_parse_staying_up(struct run_options *options, char **words, struct problem *problem);
void options_free(struct run_options *options);
void options_print_help(FILE *to);

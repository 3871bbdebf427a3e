/*
 * options: the command line of `glovebox run`, checked as far as that takes no sandbox.
 *
 * This is the one place that knows how the options are spelled. A front end that makes its sandboxes through
 * libglovebox, as the service and the MCP server do, parses what its user gave, reads and sets the fields, and has
 * options_to_words spell the result for the library.
 */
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

	char **given; /* the words that were parsed, which must last */
	size_t given_workspace_count;
	bool skips_variables;
};

/* words ends with NULL. Free the options afterwards, also on failure. */
MUST_CHECK bool options_parse(struct run_options *options, char **words, struct problem *problem);
/* The same for a sandbox that stays up: it has no program, and no timeout unless one is given. */
MUST_CHECK bool options_parse_staying_up(struct run_options *options, char **words, struct problem *problem);
/* The same, but --env, --env-file and --secret are left for the sandbox to read: a pipe can be read only once. */
MUST_CHECK bool options_parse_to_pass_on(struct run_options *options, char **words, struct problem *problem);
/* The strings must last. */
MUST_CHECK bool options_add_workspace(struct run_options *options, struct shared_tree workspace,
				      struct problem *problem);
/* Adds the given words, and then the image, user, workdir, environment, workspaces and their growth as they now are. */
MUST_CHECK bool options_to_words(const struct run_options *options, struct words *words, struct problem *problem);
void options_free(struct run_options *options);
void options_print_help(FILE *to);

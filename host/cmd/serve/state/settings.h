/* settings: the command line of `glovebox serve`. It is read once, before there are threads. */
#pragma once
#include "host/sandbox/options.h"

/* For a number whose default is not a number. */
#define NOT_GIVEN UINT64_MAX

struct serve_settings {
	const char *listen, *keys_file, *domain;
	uint64_t max_sandboxes, max_per_tenant, max_memory, max_connections, max_body, max_upload;
	uint64_t max_memory_used, max_storage, volume_growth;
	uint64_t default_seconds, max_seconds, client_timeout_ms;
	bool help, public_ports; /* for a sandbox whose request does not say */
	struct words adopted;

	struct words sandbox_words; /* the options of `glovebox run` among them */
	struct run_options options; /* what those say. Each sandbox starts from a shallow copy */
};

extern struct serve_settings serve_settings;

/* words ends with NULL, and must last. */
MUST_CHECK bool settings_parse(char **words, struct problem *problem);
void settings_print_help(FILE *to);

/*
 * command: one of glovebox-oci's commands, and what it is called with.
 *
 * A command returns its exit status. If it sets the problem, that is reported as runc would, and the status is 1.
 */
#pragma once
#include "host/base/command_line.h"
#include "host/container/container.h"

/* What was given of a table of flags, which are spelled as Go reads them. */
struct parsed_flags {
	const struct option_spec *table;
	json_t *values; /* for each name that was given, a list of strings */
};

/* Takes flags off the front of *words, which ends with NULL. */
MUST_CHECK bool flags_parse(struct parsed_flags *flags, char ***words, struct problem *problem);
/* The last value, or NULL. */
const char *flag_value(const struct parsed_flags *flags, const char *name);
json_t *flag_values(const struct parsed_flags *flags, const char *name);
bool flag_is_on(const struct parsed_flags *flags, const char *name);

struct call {
	struct container_runtime runtime;
	struct parsed_flags flags;
	const char *id;
	char **rest; /* the words after the id */
	struct problem problem;
};

struct command {
	const char *name, *operands, *summary;
	const struct option_spec *flags;
	int least_operands, max_operands;
	int (*run)(struct call *call);
};

extern const struct command create_command, run_command, exec_command;
extern const struct command start_command, kill_command, delete_command, pause_command, resume_command, update_command;
extern const struct command state_command, list_command, ps_command, events_command;
extern const struct command spec_command, features_command;

/* Prints a document and a line end, and releases it. Accepts NULL, after a problem. */
int print_json(struct call *call, json_t *document, size_t format);
/* "-" is standard input. */
MUST_CHECK json_t *read_json_file(const char *path, struct problem *problem);

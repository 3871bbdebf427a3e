/*
 * command: one of glovebox-oci's commands, and what it is called with.
 *
 * A command returns its exit status. If it sets the problem, that is reported as runc would, and the status is 1.
 */
#pragma once
#include "host/container/container.h"

struct flag {
	const char *name;
	char letter;
	const char *argument; /* its name in the help; NULL for a switch */
	const char *help;     /* NULL: it is accepted for runc's sake, and changes nothing */
};

/* Flags as Go reads them: one dash or two, a value after "=" or in the next word, and no abbreviations. */
struct parsed_flags {
	const struct flag *table; /* ends with a NULL name */
	json_t *values;		  /* for each name that was given, a list of strings */
};

/* Takes flags off the front of *words, which ends with NULL. */
MUST_CHECK bool flags_parse(struct parsed_flags *flags, char ***words, struct problem *problem);
/* The last value, or NULL. */
const char *flag_value(const struct parsed_flags *flags, const char *name);
json_t *flag_values(const struct parsed_flags *flags, const char *name);
bool flag_is_on(const struct parsed_flags *flags, const char *name);
void flags_print(const struct flag *table);

struct call {
	struct container_runtime runtime;
	struct parsed_flags flags;
	const char *id;
	char **rest; /* the words after the id */
	struct problem problem;
};

struct command {
	const char *name, *operands, *summary;
	const struct flag *flags;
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

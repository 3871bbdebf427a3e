/*
 * command_line: the parser behind every program's options and subcommands. A program describes them in tables.
 *
 * Ownership: nothing is copied or allocated, so values point into the words, which end with NULL.
 */
#pragma once
#include <stdio.h>

#include "host/base/problem.h"

struct option_use;

/* A table of these ends with a NULL name. */
struct option_spec {
	const char *name; /* without dashes */
	char letter;
	const char *value_name;			    /* for the help; NULL for a switch */
	const char *help;			    /* NULL: it is accepted for another program's sake */
	bool (*take)(const struct option_use *use); /* may be NULL */
	size_t field;				    /* the offset in the target of what `take` sets */
	uint64_t least, most;			    /* for a `take` that checks a range */
};

struct option_table {
	const struct option_spec *specs; /* may be NULL */
	enum {
		/* --name VALUE, --name=VALUE, -x VALUE or -xVALUE. No value is empty, nor is a next word with "--". */
		SYNTAX_GNU,
		/* The same, but any next word is a value. */
		SYNTAX_GNU_GREEDY,
		/* As Go reads flags: one dash or two before a name or letter, any value, and switches with =false. */
		SYNTAX_GO,
	} syntax;
	/* Sets the problem, in the program's words, for an option that lacks its value or, if spec is NULL, is unknown.
	 */
	bool (*refuse)(const struct option_use *use);
};

/* One use of an option. The caller of option_take fills in the first two members. */
struct option_use {
	void *target;
	struct problem *problem;

	const struct option_spec *spec;
	const char *word;  /* as it was typed */
	int length;	   /* of the word before any "=" */
	const char *value; /* "true" or "false" for a switch */
	void *field;
};

/* Whether the word, which may be NULL, starts with a dash and is neither "-" nor "--". */
bool is_option(const char *word);
/* Whether the word, which may be NULL, is -h or --help. */
bool asks_for_help(const char *word);
/* Returns NULL if the word is no option of that table. */
const struct option_spec *option_find(const struct option_table *table, const char *word);
/* Reads the option at *words, moves past it and its value, and calls its `take`. */
MUST_CHECK bool option_take(const struct option_table *table, char ***words, struct option_use *use);
/* Each is a `take`, for a field that is a const char *, a bool or a struct words. */
bool take_text(const struct option_use *use);
bool take_switch(const struct option_use *use);
bool take_list(const struct option_use *use);
/* Prints a line for each, with columns of these widths for its letter and for its name and value. */
void option_print_help(FILE *to, const struct option_spec *specs, int letter_width, int name_width);

/* A subcommand, such as the ls of `glovebox image ls`. A table of these ends with a NULL name. */
struct action {
	const char *name, *operands; /* for the help, with a space in front of any operands */
	size_t least, most;	     /* operands */
	bool (*run)(char **operands, struct problem *problem);
	const char *help;
};

struct action_table {
	const char *command; /* the word after "glovebox" */
	const struct action *actions;
	const char *heading; /* of the help */
	int width;	     /* of the help's column of names and operands */
	const char *refusal; /* for a missing or unknown action; NULL for the usual lines */
};

/* Returns the action that the words call for. Otherwise it has set the problem, or was asked for help and gave it. */
const struct action *action_choose(const struct action_table *table, char **words, struct problem *problem);

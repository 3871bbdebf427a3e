/*
 * command: the strings of a request to start a process, from a monitor or from a pod's front end.
 *
 * Trust:    the counts and the file are checked here. Sleeping: never.
 */
#pragma once
#include "lib/message.h"

struct command {
	const char *directory;
	const char **arguments, **environment; /* each ends with NULL; the environment has room for one more */
	char *strings;
	const char **words;
};

/*
 * Reads the request's next descriptor: size bytes that hold the working directory, the arguments and the variables,
 * each ended by NUL. Returns 0, -EINVAL or -ENOMEM. Free a zeroed command afterwards, also on failure.
 */
MUST_CHECK int command_read(struct command *command, struct message *request, size_t size, size_t arguments,
			    size_t variables);
void command_free(struct command *command);

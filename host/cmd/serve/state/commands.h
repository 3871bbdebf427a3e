/*
 * commands: the processes that clients have started in a sandbox, and who listens to them.
 *
 * Each has a thread that passes its output to every listener through a socket, so the service holds none of it: a slow
 * listener slows the process, and without a listener the output is dropped.
 *
 * Ownership: a function that returns one gives a reference, which must not outlive the caller's to the sandbox.
 */
#pragma once
#include "host/cmd/serve/state/hosted.h"

#define MAX_COMMANDS 128
#define MAX_LISTENERS 16
#define MAX_OUTPUT_PIECE (48 * 1024)

/* The first byte of each message to a listener. The last message holds a struct glovebox_end. */
enum { NEWS_STDOUT = 1, NEWS_STDERR, NEWS_TERMINAL, NEWS_END };

struct hosted_command {
	struct glovebox_process *process;
	json_t *description; /* as List shows it */
	bool has_terminal;

	/* commands.c's own, under the sandbox's lock. */
	struct hosted *sandbox;
	struct list link;
	unsigned references, listener_count;
	uint64_t charged_bytes; /* for the description */
	int listeners[MAX_LISTENERS];
	bool is_telling; /* the thread is going through the listeners */
	int64_t deadline_ms;
	atomic_bool was_killed;
};

/* Gives a first listener, who misses nothing. config and tag, which may be NULL, are for the description. */
struct hosted_command *hosted_command_start(struct hosted *sandbox, const struct glovebox_command *order,
					    json_t *config, const char *tag, int *listener,
					    struct glovebox_error *error);
/* By its tag, unless that is NULL. */
struct hosted_command *hosted_command_find(struct hosted *sandbox, uint64_t pid, const char *tag);
json_t *hosted_command_list(struct hosted *sandbox);
/* Returns a socket to read and close, or ENOENT if it has ended, or EAGAIN if it has too many listeners. */
int hosted_command_listen(struct hosted_command *command);
int hosted_command_signal(struct hosted_command *command, int signal, struct glovebox_error *error);
void hosted_command_release(struct hosted_command **command);
#define AUTO_COMMAND __attribute__((cleanup(hosted_command_release)))

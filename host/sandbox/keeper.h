/*
 * keeper: serves the clients of a sandbox that stays up or of a pod, on its monitor's event loop.
 *
 * The order is monitor_start, create, listen or admit, serve, monitor_stop, monitor_finish, finish, monitor_destroy.
 * Nothing here waits for a client or for the sentry, and an idle keeper never wakes.
 * Trust: only processes of our own user are admitted. See control/keeper.h.
 */
#pragma once
#include "control/keeper.h"
#include "host/base/words.h"
#include "host/sandbox/verdict.h"

/* Everything is borrowed until keeper_finish. */
struct keeper_config {
	struct monitor *monitor;
	struct sandbox_config *sandbox; /* the monitor's; its timeout follows what clients set */
	const char *id, *workdir;
	const struct words *environment; /* of every command; may be NULL */
	struct service *network;	 /* the one that clients may narrow, or NULL */
	struct service *workspaces;	 /* may be NULL */
};

/* NULL with errno set on failure. */
MUST_CHECK struct keeper *keeper_create(const struct keeper_config *config);
/* Makes a socket in a folder that is open for reading. The sandbox ends if somebody removes it. Blocks SIGIO. */
MUST_CHECK bool keeper_listen(struct keeper *keeper, int folder, const char *name, struct problem *problem);
/* Takes a connected socket over as a connection. Returns whether its client was welcomed. */
bool keeper_admit(struct keeper *keeper, int connection);
/* Returns, with the socket removed, once the sandbox is ending. */
void keeper_serve(struct keeper *keeper);
/* Tells every client of the end, and frees the keeper. problem may be none, and report NULL. */
void keeper_finish(struct keeper *keeper, const struct verdict *verdict, const struct problem *problem, json_t *report);

/*
 * A pod calls these in place of serve and finish, so that its programs need not link the network and workspaces. The
 * first only passes requests on to the sentry, and also returns once the last client has gone.
 */
void keeper_pass_on(struct keeper *keeper);
/* Sends each client the message, if there is one. */
void keeper_destroy(struct keeper *keeper, const struct outgoing *last);

/* Tells the first client, in place of a welcome, why there is no sandbox. */
void keeper_turn_away(int connection, const struct problem *refusal);
/* Reads a descriptor of strings. Returns false with errno set. */
MUST_CHECK bool keeper_read_strings(int fd, struct words *strings);

/*
 * keeper: serves the clients of a sandbox that stays up, on its monitor's event loop.
 *
 * The order is monitor_start, create, listen or admit, serve, monitor_stop, monitor_finish, finish, monitor_destroy.
 * Nothing here waits for a client or for the sentry, and an idle keeper never wakes.
 * Trust: only processes of our own user are admitted. See protocol.h.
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
	/* Serves types from KEEPER_FIRST_EXTRA on, and owns reply. It must not wait. May be NULL. */
	void (*serve_extra)(void *argument, struct message *request, int reply);
	void *argument;
};

/* NULL with errno set on failure. */
MUST_CHECK struct keeper *keeper_create(const struct keeper_config *config);
/* Makes a socket in a folder that is open for reading. The sandbox ends if somebody removes it. Blocks SIGIO. */
MUST_CHECK bool keeper_listen(struct keeper *keeper, int folder, const char *name, struct problem *problem);
/* Takes a connected socket over as a door. Returns whether its client was welcomed. */
bool keeper_admit(struct keeper *keeper, int door);
/* Returns, with the socket removed, once the sandbox is ending. */
void keeper_serve(struct keeper *keeper);
/* Tells every client of the end, and frees the keeper. problem may be none, and report NULL. */
void keeper_finish(struct keeper *keeper, const struct verdict *verdict, const struct problem *problem, json_t *report);

/* These answer a request, and close its socket. */
void keeper_answer(int reply, const void *body, size_t size);
__attribute__((format(printf, 3, 4))) void keeper_refuse(int reply, int error, const char *format, ...);
void keeper_deny(int reply, const struct denial *denial);
/* Reads a descriptor of strings. Returns false with errno set. */
MUST_CHECK bool keeper_read_strings(int fd, struct words *strings);

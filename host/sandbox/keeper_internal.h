/* internal: what the keeper's own files share. */
#pragma once
#include <limits.h>

#include "host/sandbox/keeper.h"

#define MALFORMED "the request is malformed; are the library and the glovebox program of one version?"

struct listener {
	struct event_watch socket, removals;
	struct event_alarm retry;
	int folder;
	char name[NAME_MAX + 1];
};

struct keeper {
	struct keeper_config config;
	struct events *events;
	/* Serves a request of control/keeper.h. NULL in a pod. */
	void (*serve_own)(struct keeper *keeper, struct message *request);
	ktime_t start_time;
	int64_t created_ms;
	int pidfd;
	struct listener listener;
	struct list connections, commands;
};

/* Ends the sandbox in good order, unless it is ending. */
void keeper_wind_down(struct keeper *keeper);
void listener_close(struct keeper *keeper);
/* Whether fd is a socket of this type, and could be made non-blocking. */
MUST_CHECK bool adopt_socket(int fd, int type);
struct keeper_ended describe_end(const struct verdict *verdict, const struct problem *problem);

void keeper_reply(int connection, struct reply head, const void *bytes);
/* With EINVAL, if the refusal has no errno. */
void keeper_refuse(int connection, const struct problem *refusal);

/* Serves KEEPER_SPAWN, and takes its connection over. */
void command_start(struct keeper *keeper, struct message *request, int connection);
uint32_t commands_running(const struct keeper *keeper);
/* The monitor has finished: tells those who still wait, and frees every command. */
void commands_finish(struct keeper *keeper, const struct keeper_ended *sandbox_end);

/*
 * keeper: what a keeper and its clients say to each other, as lib/message.h messages.
 *
 * A client holds a SOCK_SEQPACKET connection to the keeper, on which the keeper says WELCOME first and ENDED last. The
 * client sends its requests there. Each brings, as its first descriptor, a connection of its own on which it is
 * answered, so clients need no lock and no answer waits for another. The keeper passes the requests of
 * control/request.h on to the sentry as they are. It serves those below itself, because they concern what the sentry
 * is not trusted with, and replies in the same form.
 *
 * Trust: a client is the sandbox's owner, but may be broken. A malformed request is refused or dropped.
 */
#pragma once
#include "control/request.h"
#include "glovebox/glovebox.h"

#define KEEPER_VERSION 2
/* The runtime folder that has a socket for each named sandbox. */
#define KEEPER_FOLDER "sandboxes"
/* `glovebox KEEPER_COMMAND FD` becomes a keeper, with that descriptor as its first connection. */
#define KEEPER_COMMAND "keep"

/* "Strings" is a plain file of strings that each end with a NUL. */
enum keeper_type {
	/* From a client, with no connection of their own. */
	KEEPER_BEGIN = 1, /* keeper_begin, first of all; descriptors: the options as strings, our pidfd */
	KEEPER_DESTROY,

	/* Requests, written as in control/request.h. */
	KEEPER_INFO,	    /* -> glovebox_info */
	KEEPER_SET_TIMEOUT, /* uint64_t milliseconds */
	KEEPER_NARROW,	    /* descriptor: the rules as strings; none lifts them */
	KEEPER_SET_ROOM,    /* uint64_t bytes: see workspace_service_set_room */
	KEEPER_SPAWN,	    /* keeper_spawn -> the uint32_t pid, later keeper_ended. Signals go as for REQUEST_SPAWN */

	/* From the keeper. These numbers stay, so that the first word of any release is known for what it is. */
	KEEPER_WELCOME = 9,  /* keeper_welcome; tail: the working folder; descriptor: its pidfd */
	KEEPER_REFUSAL = 11, /* glovebox_error, in place of WELCOME */
	KEEPER_ENDED,	     /* keeper_ended; descriptor: the report, if there is one */
};

/* Beside the flags of glovebox_create. */
#define KEEPER_LOG_AT_START (1ULL << 32)

struct keeper_begin {
	uint64_t version, flags;
};

struct keeper_welcome {
	uint64_t version, memory_bytes;
	char id[GLOVEBOX_ID_SIZE];
};

enum keeper_stream { KEEPER_STREAM_NOTHING, KEEPER_STREAM_PIPE, KEEPER_STREAM_FD, KEEPER_STREAM_TERMINAL };

/*
 * Descriptors, after the connection: strings (the working folder, the home, the arguments, the environment); one for
 * each PIPE or FD stream; a channel of control/console.h, if a stream is the terminal.
 */
struct keeper_spawn {
	uint64_t flags, timeout_ms, max_output;
	uint32_t argument_count, uid, gid;
	uint8_t names_user; /* otherwise uid, gid and the home are the sandbox's */
	uint8_t streams[3]; /* enum keeper_stream */
};

struct keeper_ended {
	struct glovebox_end end;
	uint64_t lost_something; /* the message says what */
};

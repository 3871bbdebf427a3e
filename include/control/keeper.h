/*
 * protocol: what a keeper and its clients say to each other, as lib/message.h messages.
 *
 * A client holds a door: a SOCK_SEQPACKET connection, on which the keeper says WELCOME first and ENDED last. Requests
 * go in by the door. Each brings, as its first descriptor, a socket of its own on which it is answered by ANSWER or
 * REFUSAL, so clients need no lock and no answer waits for another.
 *
 * Trust: a client is the sandbox's owner, but may be broken. A malformed request is refused or dropped.
 */
#pragma once
#include "glovebox/glovebox.h"

#define KEEPER_VERSION 2
/* The runtime folder that has a socket for each named sandbox. */
#define KEEPER_FOLDER "sandboxes"
/* `glovebox KEEPER_COMMAND FD` becomes a keeper, with that descriptor as its first door. */
#define KEEPER_COMMAND "keep"

/* "Strings" is a plain file of strings that each end with a NUL. */
enum keeper_type {
	/* From a client, with no socket for an answer. */
	KEEPER_BEGIN = 1, /* keeper_begin, first on the first door; descriptors: the options as strings, our pidfd */
	KEEPER_DESTROY,
	KEEPER_SIGNAL, /* keeper_signal, on the socket of a SPAWN */

	/* Requests. */
	KEEPER_INFO,	    /* answer: glovebox_info */
	KEEPER_SET_TIMEOUT, /* uint64_t milliseconds */
	KEEPER_NARROW,	    /* descriptor: the rules as strings; none lifts them */
	KEEPER_ERRAND,	    /* its socket is a stream, which is passed on to the sentry: see control/errand.h */
	KEEPER_SPAWN,	    /* keeper_spawn; answer: the pid as a uint32_t. Later comes ENDED */

	/* From the keeper. */
	KEEPER_WELCOME, /* keeper_welcome; tail: the working folder; descriptor: its pidfd */
	KEEPER_ANSWER,
	KEEPER_REFUSAL, /* glovebox_error; also in place of WELCOME */
	KEEPER_ENDED,	/* keeper_ended; on a door, with a descriptor: the report, if there is one */

	/* Requests again. The numbers above stay, so that the welcome of any release is known as one. */
	KEEPER_SET_ROOM, /* uint64_t bytes: see workspace_service_set_room */

	KEEPER_FIRST_EXTRA = 256, /* requests that a front end adds */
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
 * Descriptors, after the socket: strings (the working folder, the home, the arguments, the environment); one for each
 * PIPE or FD stream; a channel of control/console.h, if a stream is the terminal.
 */
struct keeper_spawn {
	uint64_t flags, timeout_ms, max_output;
	uint32_t argument_count, uid, gid;
	uint8_t names_user; /* otherwise uid, gid and the home are the sandbox's */
	uint8_t streams[3]; /* enum keeper_stream */
};

struct keeper_signal {
	uint32_t signal, whole_group;
};

struct keeper_ended {
	struct glovebox_end end;
	uint64_t lost_something; /* the message says what */
};

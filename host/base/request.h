/*
 * request: the asking side of control/request.h, for the monitor, the library and the front ends of pods.
 *
 * Trust: a received reply is whole and has a possible errno. What its bytes mean is the receiver's to check.
 */
#pragma once
#include "control/request.h"
#include "host/base/problem.h"
#include "lib/message.h"

/* A request whose first descriptor is the far end of its connection. Close that once the message is sent. */
struct connected_request {
	struct outgoing message;
	int fds[CONTROL_MAX_FDS];
};

/* Makes a request's connection, of a type as for socketpair. Returns our end or a negative errno. */
MUST_CHECK int request_connect(const struct outgoing *request, int socket_type, struct connected_request *connected);

struct received_reply {
	struct reply head;
	char bytes[CONTROL_MAX_BYTES + 1]; /* followed by a NUL, so that the line of a failure is a string */
	struct cursor rest;		   /* over bytes */
};

/* Reads from a SOCK_SEQPACKET connection. Returns 0, -EPIPE at its end, -EPROTO or another errno. */
MUST_CHECK int reply_receive(int connection, struct received_reply *reply);
/* The exit status that goes with a refusal. */
int reply_exit_code(const struct reply *refusal);

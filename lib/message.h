/*
 * message: one typed datagram with descriptors, on a SOCK_SEQPACKET socket between monitor and sentry.
 *
 * Trust:     a received message has a known version and fits its buffer. All else is the receiver's to check.
 * Ownership: sending leaves descriptors with the sender. Received ones belong to the message until taken.
 * Sleeping:  only as the socket itself blocks.
 */
#pragma once
#include "control/protocol.h"
#include "lib/cursor.h"

struct outgoing {
	uint16_t type;
	uint32_t id;
	const void *body, *tail;
	size_t body_size, tail_size;
	const int *fds;
	unsigned fd_count;
};

struct message {
	struct control_header header;
	uint8_t bytes[CONTROL_MAX_BYTES];
	struct cursor rest; /* over bytes: the body, then the tail */
	int fds[CONTROL_MAX_FDS];
	unsigned fd_count, fds_taken;
};

/* Returns 0 or a negative errno. Never raises SIGPIPE. */
MUST_CHECK int message_send(int socket, const struct outgoing *message);
/* Returns 0, -EPIPE at the end, -EPROTO for a malformed message or one with over max_fds, or another errno. */
MUST_CHECK int message_receive(int socket, struct message *message, unsigned max_fds);
/* Hands over the next descriptor, or returns -1. */
int message_take_fd(struct message *message);
/* Copies the rest as a string. Returns false if it does not fit or holds a NUL. */
MUST_CHECK bool message_take_text(struct message *message, char *text, size_t capacity);
/* Closes the descriptors nobody took. */
void message_release(struct message *message);

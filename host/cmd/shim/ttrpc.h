/*
 * ttrpc: serves the unary calls of one service, on any number of connections. Answers may go out of order.
 *
 * Trust:     any bytes may arrive. A frame that is not a call of the service gets an error, and the connection stays.
 * Ownership: a handler borrows its call and its request. It answers once, or postpones.
 */
#pragma once
#include "host/base/events.h"
#include "host/cmd/shim/wire.h"

/* gRPC's numbers. */
enum ttrpc_code {
	TTRPC_UNKNOWN = 2,
	TTRPC_INVALID = 3,
	TTRPC_NOT_FOUND = 5,
	TTRPC_EXISTS = 6,
	TTRPC_EXHAUSTED = 8,
	TTRPC_WRONG_STATE = 9,
	TTRPC_UNIMPLEMENTED = 12,
};

struct ttrpc_call {
	struct ttrpc_server *server;
	struct ttrpc_connection *connection;
	uint32_t stream;
};

struct ttrpc_method {
	const char *name;
	const ProtobufCMessageDescriptor *request;
	void (*handle)(const struct ttrpc_call *call, const void *request);
};

struct ttrpc_server {
	struct events *events;
	const char *service;
	const struct ttrpc_method *methods; /* ends with a zeroed one */
	struct list connections;
};

/* Takes the socket, even if it fails. */
void ttrpc_serve(struct ttrpc_server *server, int socket);

/* NULL is the empty message. */
void ttrpc_answer(const struct ttrpc_call *call, const ProtobufCMessage *message);
__attribute__((format(printf, 3, 4))) void ttrpc_fail(const struct ttrpc_call *call, enum ttrpc_code code,
						      const char *format, ...);
/* Puts the call on a list, which it leaves by itself if its connection ends. */
void ttrpc_postpone(const struct ttrpc_call *call, struct list *waiting);
void ttrpc_answer_all(struct list *waiting, const ProtobufCMessage *message);

/*
 * rpc: the Model Context Protocol's messages, which are JSON-RPC 2.0, one on each line.
 *
 * Trust: any bytes. Every request gets one answer, except a tool's call that is cancelled.
 */
#pragma once
#include "host/cmd/mcp/tool.h"

#define MAX_MESSAGE_BYTES (32 << 20)

enum rpc_code {
	RPC_BUSY = -32000,
	RPC_INVALID_REQUEST = -32600,
	RPC_UNKNOWN_METHOD = -32601,
	RPC_INVALID_PARAMETERS = -32602,
	RPC_INTERNAL = -32603,
	RPC_NOT_JSON = -32700,
};

/* Set the functions, which borrow their arguments, and zero the rest. */
struct rpc {
	void (*send)(struct rpc *rpc, const json_t *message);
	/* It is to be answered later. arguments is an object or NULL. */
	void (*call)(struct rpc *rpc, json_t *id, const struct tool *tool, json_t *arguments);
	void (*cancel)(struct rpc *rpc, const json_t *id);
	const char *about_files; /* ends the instructions; may be NULL */

	char *line;
	size_t size, capacity;
	bool is_too_long;
};

void rpc_feed(struct rpc *rpc, const char *bytes, size_t size);
/* Acts on a last line that has no end, and frees the rest. */
void rpc_finish(struct rpc *rpc);

/* These only use send, so any thread may call them. The first takes over the result, which may be NULL. */
void rpc_answer(struct rpc *rpc, json_t *id, json_t *result);
void rpc_refuse(struct rpc *rpc, json_t *id, enum rpc_code code, const char *message);

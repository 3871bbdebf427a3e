/*
 * What an MCP client sends, in pieces. No line gets more than one response, and every answer is JSON-RPC.
 *
 * Covers: host/cmd/mcp/rpc.c
 * Options: -max_len=1024
 */
#include <stdlib.h>
#include <string.h>

#include "host/cmd/mcp/rpc.h"
#include "lib/util.h"
#include "tests/fuzz/fuzz.h"

static size_t responses;

static void check_answer(struct rpc *rpc, const json_t *message)
{
	char *line = json_dumps(message, JSON_COMPACT);
	FUZZ_CHECK(line && !strchr(line, '\n'));
	FUZZ_CHECK(json_object_size(message) == 3 && json_object_get(message, "id"));
	FUZZ_CHECK(json_object_get(message, "result") || json_object_get(message, "error"));
	free(line);
	responses++;
}

static void check_call(struct rpc *rpc, json_t *id, const struct tool *tool, json_t *arguments)
{
	FUZZ_CHECK(tool && (json_is_string(id) || json_is_number(id)) && (!arguments || json_is_object(arguments)));
	rpc_answer(rpc, id, json_object());
}

static void check_cancel(struct rpc *rpc, const json_t *id)
{
	FUZZ_CHECK(id);
	responses++;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct rpc rpc = {check_answer, check_call, check_cancel};
	size_t lines = 1;
	responses = 0;
	for (size_t at = 1; at < size; at++)
		lines += data[at] == '\n';
	for (size_t at = 1; at < size; at += 1 + data[0])
		rpc_feed(&rpc, (const char *)data + at, MIN(1 + data[0], size - at));
	rpc_finish(&rpc);
	FUZZ_CHECK(responses <= lines);
	return 0;
}

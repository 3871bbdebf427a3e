/*
 * The shim's server reads the input in pieces, and must answer every whole frame once. The arguments are parsed as
 * the Task service's are, but then only sent back. The first byte sets the size of a piece.
 *
 * Covers: host/cmd/shim/wire.c host/cmd/shim/ttrpc.c host/cmd/shim/options.c
 * Options: -max_len=2048
 */
#include <sys/socket.h>
#include <unistd.h>

#include "host/cmd/shim/options.h"
#include "host/cmd/shim/tasks.h"
#include "tests/fuzz/fuzz.h"
#include "ttrpc.pb-c.h"

static struct list waiting = LIST_INIT(waiting);

static void echo(const struct ttrpc_call *call, const void *request)
{
	ttrpc_answer(call, request);
}

static void postpone(const struct ttrpc_call *call, const void *request)
{
	ttrpc_postpone(call, &waiting);
}

static void read_options(const struct ttrpc_call *call, const void *request)
{
	const Pb__Any *given = ((const Pb__Create *)request)->options;
	AUTO_MESSAGE Pb__Options *source = given ? wire_unpack(&pb__options__descriptor, given->value) : NULL;
	struct problem problem = {0};
	if ((source && *source->path) || shim_options_read(given, &(struct shim_options){0}, &problem))
		return echo(call, request);
	FUZZ_CHECK(problem.exit_code && *problem.line);
	ttrpc_fail(call, TTRPC_INVALID, "%s", problem.line);
}

static const struct ttrpc_method *harmless_methods(void)
{
	static struct ttrpc_method methods[32];
	for (size_t i = 0; shim_methods[i].name; i++) {
		methods[i] = shim_methods[i];
		methods[i].handle = methods[i].request == &pb__create__descriptor ? read_options : echo;
		if (strcmp(methods[i].name, "Wait") == 0)
			methods[i].handle = postpone;
	}
	return methods;
}

static size_t count_frames(struct cursor input)
{
	for (size_t count = 0;; count++) {
		uint32_t size = cursor_be32(&input);
		cursor_take(&input, 6);
		if (!input.bad && size > WIRE_MAX_PAYLOAD)
			return count + 1;
		if (cursor_take(&input, size).bad)
			return count;
	}
}

static size_t count_answers(struct wire *wire, int socket)
{
	size_t count = 0;
	for (char byte; recv(socket, &byte, 1, MSG_PEEK) == 1;) {
		FUZZ_CHECK(wire_receive(wire, socket));
		for (struct wire_frame frame; wire_next(wire, &frame); count++) {
			AUTO_MESSAGE Pb__Response *response =
				wire_unpack(&pb__response__descriptor,
					    (ProtobufCBinaryData){frame.payload.left, (uint8_t *)frame.payload.at});
			FUZZ_CHECK(frame.type == WIRE_RESPONSE && response && response->status);
			FUZZ_CHECK(!response->status->code == !*response->status->message);
		}
	}
	return count;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct cursor input = cursor_over(data, size);
	size_t piece_size = cursor_u8(&input) + 1, frames = count_frames(input), answers = 0;
	struct ttrpc_server server = {events_create(), SHIM_SERVICE, harmless_methods(), LIST_INIT(server.connections)};
	struct wire client = {0};
	int ends[2];
	FUZZ_CHECK(server.events && socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
	ttrpc_serve(&server, ends[1]);
	while (input.left) {
		struct cursor piece = cursor_take(&input, MIN(piece_size, input.left));
		FUZZ_CHECK(write(ends[0], piece.at, piece.left) == piece.left);
		events_run_once(server.events);
		answers += count_answers(&client, ends[0]);
	}
	/* Otherwise the postponed calls go with their connection. */
	if (piece_size % 2) {
		ttrpc_answer_all(&waiting, NULL);
		FUZZ_CHECK(answers + count_answers(&client, ends[0]) == frames);
	}
	close(ends[0]);
	events_run_once(server.events);
	FUZZ_CHECK(list_empty(&server.connections) && list_empty(&waiting));
	wire_free(&client);
	events_destroy(server.events);
	return 0;
}

#include "host/cmd/shim/ttrpc.h"

#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "host/base/problem.h"
#include "ttrpc.pb-c.h"

struct ttrpc_connection {
	struct ttrpc_server *server;
	struct event_watch watch;
	struct wire wire;
	struct list link, postponed;
};

struct postponed {
	struct ttrpc_call call;
	struct list in_connection, in_waiting;
};

static void forget(struct postponed *postponed)
{
	list_remove(&postponed->in_connection);
	list_remove(&postponed->in_waiting);
	free(postponed);
}

static void hang_up(struct ttrpc_connection *connection)
{
	list_for_each (postponed, &connection->postponed, struct postponed, in_connection)
		forget(postponed);
	events_unwatch(connection->server->events, &connection->watch);
	close(connection->watch.fd);
	wire_free(&connection->wire);
	list_remove(&connection->link);
	free(connection);
}

/* Nothing is read from a peer that leaves its answers unread. A failure comes back as a hang-up, from the loop. */
static void flush(struct ttrpc_connection *connection)
{
	if (!wire_send(&connection->wire, connection->watch.fd) ||
	    events_watch(connection->server->events, &connection->watch,
			 wire_has_unsent(&connection->wire) ? EPOLLOUT : EPOLLIN) < 0)
		shutdown(connection->watch.fd, SHUT_RDWR);
}

static void respond(const struct ttrpc_call *call, Pb__Status *status, ProtobufCBinaryData payload)
{
	Pb__Response response = PB__RESPONSE__INIT;
	response.status = status;
	response.payload = payload;
	wire_queue(&call->connection->wire, call->stream, WIRE_RESPONSE, &response.base);
	flush(call->connection);
}

void ttrpc_fail(const struct ttrpc_call *call, enum ttrpc_code code, const char *format, ...)
{
	struct problem problem = {0};
	va_list arguments;
	va_start(arguments, format);
	problem_set_list(&problem, format, arguments);
	va_end(arguments);
	Pb__Status status = PB__STATUS__INIT;
	status.code = (int32_t)code;
	status.message = problem.line;
	respond(call, &status, (ProtobufCBinaryData){0});
}

void ttrpc_answer(const struct ttrpc_call *call, const ProtobufCMessage *message)
{
	AUTO_TEXT struct text storage = {0};
	ProtobufCBinaryData payload = message ? wire_pack(message, &storage) : (ProtobufCBinaryData){0};
	if (storage.failed)
		ttrpc_fail(call, TTRPC_EXHAUSTED, "out of memory");
	else
		respond(call, &(Pb__Status)PB__STATUS__INIT, payload);
}

void ttrpc_postpone(const struct ttrpc_call *call, struct list *waiting)
{
	struct postponed *postponed = malloc(sizeof *postponed);
	if (!postponed)
		return ttrpc_fail(call, TTRPC_EXHAUSTED, "out of memory");
	postponed->call = *call;
	list_append(&call->connection->postponed, &postponed->in_connection);
	list_append(waiting, &postponed->in_waiting);
}

void ttrpc_answer_all(struct list *waiting, const ProtobufCMessage *message)
{
	list_for_each (postponed, waiting, struct postponed, in_waiting) {
		ttrpc_answer(&postponed->call, message);
		forget(postponed);
	}
}

static void dispatch(const struct ttrpc_call *call, const Pb__Request *request)
{
	if (strcmp(request->service, call->server->service) != 0)
		return ttrpc_fail(call, TTRPC_UNIMPLEMENTED, "no service is called \"%.100s\"; this is %s",
				  request->service, call->server->service);
	const struct ttrpc_method *method = call->server->methods;
	while (method->name && strcmp(method->name, request->method) != 0)
		method++;
	if (!method->name)
		return ttrpc_fail(call, TTRPC_UNIMPLEMENTED, "no method is called \"%.100s\"", request->method);
	AUTO_MESSAGE void *arguments = wire_unpack(method->request, request->payload);
	if (!arguments)
		return ttrpc_fail(call, TTRPC_INVALID, "the arguments of %s are malformed", method->name);
	method->handle(call, arguments);
}

static void take_frame(struct ttrpc_connection *connection, const struct wire_frame *frame)
{
	struct ttrpc_call call = {connection->server, connection, frame->stream};
	if (frame->payload.bad)
		return ttrpc_fail(&call, TTRPC_EXHAUSTED, "the frame is larger than %d bytes", WIRE_MAX_PAYLOAD);
	if (frame->type != WIRE_REQUEST)
		return ttrpc_fail(&call, TTRPC_INVALID, "a frame of type %u is not a request", frame->type);
	if (frame->stream % 2 == 0)
		return ttrpc_fail(&call, TTRPC_INVALID, "a client's stream id must be odd");
	AUTO_MESSAGE Pb__Request *request = wire_unpack(
		&pb__request__descriptor, (ProtobufCBinaryData){frame->payload.left, (uint8_t *)frame->payload.at});
	if (!request)
		return ttrpc_fail(&call, TTRPC_INVALID, "the request is malformed");
	dispatch(&call, request);
}

static void connection_ready(struct event_watch *watch, uint32_t epoll_events)
{
	struct ttrpc_connection *connection = container_of(watch, struct ttrpc_connection, watch);
	if (epoll_events == EPOLLOUT)
		return flush(connection);
	if (!wire_receive(&connection->wire, watch->fd))
		return hang_up(connection);
	for (struct wire_frame frame; wire_next(&connection->wire, &frame);)
		take_frame(connection, &frame);
}

void ttrpc_serve(struct ttrpc_server *server, int socket)
{
	struct ttrpc_connection *connection = malloc(sizeof *connection);
	if (!connection) {
		close(socket);
		return;
	}
	*connection = (struct ttrpc_connection){server, {socket, connection_ready}};
	list_init(&connection->postponed);
	list_append(&server->connections, &connection->link);
	if (events_watch(server->events, &connection->watch, EPOLLIN) < 0)
		hang_up(connection);
}

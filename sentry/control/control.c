#include "sentry/control/control.h"

#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "lib/log.h"
#include "net/egress/egress.h"
#include "net/link/link.h"
#include "platform/platform.h"
#include "runtime/charge.h"
#include "sentry/control/host_stream.h"
#include "sentry/task/spawn.h"

static struct host_stream monitor = {.watch.fd = SENTRY_CONTROL_FD, .changes = WAITQ_INIT(monitor.changes)};
static struct waitq all_released = WAITQ_INIT(all_released);
static unsigned holds;

void control_hold(void)
{
	holds++;
}

void control_release(void)
{
	if (--holds == 0)
		waitq_wake(&all_released, WAKE_ANY);
}

/* The sentry sends no descriptors, so write serves and its filter can do without sendmsg. */
void control_send(const struct outgoing *message)
{
	struct {
		struct control_header header;
		char rest[CONTROL_MAX_BYTES];
	} packet;
	size_t size = message->body_size + message->tail_size;
	INVARIANT(size <= sizeof packet.rest);
	packet.header = (struct control_header){CONTROL_VERSION, message->type, message->id};
	if (message->body_size)
		memcpy(packet.rest, message->body, message->body_size);
	if (message->tail_size)
		memcpy(packet.rest + message->body_size, message->tail, message->tail_size);
	if (host_stream_write(&monitor, &packet, sizeof packet.header + size) < 0)
		_exit(EXIT_GLOVEBOX_FAILED); /* Nobody is left to work for. */
}

bool control_receive(struct message *message)
{
	int error;
	while ((error = message_receive(SENTRY_CONTROL_FD, message, CONTROL_MAX_FDS)) == -EAGAIN && fiber_current())
		waitq_park(&monitor.changes);
	if (error && error != -EPIPE)
		boot_fail("the sentry cannot read the monitor's message (%s); are both programs from one build?",
			  strerror(-error));
	return !error;
}

__attribute__((format(printf, 2, 0))) static void set_refusal(struct refusal *refusal, const char *format,
							      va_list arguments)
{
	refusal->exit_code = EXIT_GLOVEBOX_FAILED;
	refusal->error = 0;
	vsnprintf(refusal->line, sizeof refusal->line, format, arguments);
}

bool refuse(struct refusal *refusal, const char *format, ...)
{
	va_list arguments;
	va_start(arguments, format);
	set_refusal(refusal, format, arguments);
	va_end(arguments);
	return false;
}

static void send_refusal(uint32_t id, const struct refusal *refusal)
{
	struct control_failed body = {refusal->exit_code, refusal->error};
	control_send(&(struct outgoing){CONTROL_FAILED, id, &body, refusal->line, sizeof body, strlen(refusal->line)});
}

void boot_fail(const char *format, ...)
{
	struct refusal refusal;
	va_list arguments;
	va_start(arguments, format);
	set_refusal(&refusal, format, arguments);
	va_end(arguments);
	send_refusal(0, &refusal);
	_exit(EXIT_GLOVEBOX_FAILED);
}

static bool serve_usage(const struct world *world, struct message *request, struct refusal *refusal)
{
	uint32_t id = request->header.id;
	const char *feature;
	for (size_t i = 0; (feature = unsupported_feature(i)); i++)
		control_send(
			&(struct outgoing){CONTROL_UNSUPPORTED, id, .tail = feature, .tail_size = strlen(feature)});
	struct control_used used = {charge_usage()->peak, task_totals()->syscalls, platform_total_cpu_time()};
	control_send(&(struct outgoing){CONTROL_USED, id, .body = &used, .body_size = sizeof used});
	return true;
}

static bool serve_ping(const struct world *world, struct message *request, struct refusal *refusal)
{
	return true;
}

static request_server *const servers[] = {
	[CONTROL_START] = serve_start,	 [CONTROL_SIGNAL] = serve_signal, [CONTROL_STOP] = serve_stop,
	[CONTROL_PUT] = serve_put,	 [CONTROL_GET] = serve_get,	  [CONTROL_USAGE] = serve_usage,
	[CONTROL_ERRAND] = serve_errand, [CONTROL_PING] = serve_ping,	  [CONTROL_SAVE] = serve_save,
};

static void serve_request(const struct world *world, struct message *request)
{
	struct refusal refusal;
	unsigned type = request->header.type;
	request_server *server = type < ARRAY_SIZE(servers) ? servers[type] : NULL;
	bool done =
		server ? server(world, request, &refusal) : refuse(&refusal, "the sentry knows no request %u", type);
	message_release(request);
	if (done)
		control_send(&(struct outgoing){CONTROL_DONE, request->header.id});
	else
		send_refusal(request->header.id, &refusal);
}

void control_serve(void *unused)
{
	INVARIANT(host_stream_open(&monitor, SENTRY_CONTROL_FD) == 0);
	const struct world *world = boot_world();
	for (struct message request; control_receive(&request);)
		serve_request(world, &request);
	while (holds)
		waitq_park(&all_released);
	link_flush(egress_tell_unacknowledged);
	loop_stop();
}
